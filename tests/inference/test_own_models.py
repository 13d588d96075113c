"""Parsing with a module that is still in memory, and with a network from a user's own file."""

import json
import pickle
import shutil
import sys

import pytest
import torch

import chartless
from chartless import InputError, Parser
from chartless.lightning_modules import GradientDecoding, SpanClassifier
from chartless.models import FAMILIES
from chartless.user_code import import_user_modules

NETWORK = """
from chartless.models import FAMILIES
from chartless.models.spans.networks import ClassifierNetwork

class Mine(ClassifierNetwork):
    family = "mine"

FAMILIES[Mine.family] = Mine
"""


def forget_my_network():
    FAMILIES.pop("mine", None)
    for name in ("my_net", "my_nets", "my_nets.my_net"):
        sys.modules.pop(name, None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "my_nets").mkdir()
    for file in ("my_net.py", "my_nets/my_net.py"):
        (tmp_path / file).write_text(NETWORK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    yield tmp_path
    forget_my_network()


@pytest.fixture
def mine(project, runs):
    manifest = shutil.copytree(runs() / "model", project / "model") / "chartless.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"family": "mine"}))
    return manifest.parent


@pytest.mark.parametrize("name", ["my_net", "my_nets.my_net", "my_net.py", "my_nets/my_net.py"])
def test_a_saved_model_loads_only_once_its_module_is_named(cli, runs, mine, name):
    refused = cli("parse", mine, stdin="The dog ran.")
    assert (refused.status, "--import MODULE" in refused.err) == (2, True)
    expected = cli("parse", runs(), stdin="The dog ran.")
    assert cli("parse", mine, "--import", name, "--import", name, stdin="The dog ran.") == expected
    forget_my_network()
    assert cli("export", "--import", name, mine, "copy").status == 0


def test_a_worker_imports_the_modules_again(mine):
    parser = Parser.from_pretrained(mine, imports=["my_nets/my_net.py"])
    sent = pickle.dumps(parser)
    forget_my_network()
    assert pickle.loads(sent).parse_text("The dog ran.") == parser.parse_text("The dog ran.")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "No module named 'absent'"),
        ("absent.py", "no such file"),
        ("broken", r"ZeroDivisionError.*broken\.py, line 2"),
        ("json.py", "already has a module 'json'"),
    ],
)
def test_a_failed_import_names_its_cause(project, name, cause):
    (project / "broken.py").write_text("x = 0\n1 / x\n")
    (project / "json.py").touch()
    with pytest.raises(InputError, match=f"cannot import {name}: .*{cause}"):
        import_user_modules([name])


@pytest.mark.parametrize("kind", [SpanClassifier, GradientDecoding])
def test_a_module_parses_as_its_saved_model_does_and_is_left_alone(runs, toy, kind):
    run, sentences = runs(kind.__name__), [tree.words for tree in chartless.read_trees(toy / "dev.trees")]
    module = kind.from_pretrained(run).train()
    before = {name: weight.clone() for name, weight in module.state_dict().items()}
    parser = Parser(module)
    trees = parser.parse(sentences)
    assert trees == Parser.from_pretrained(run).parse(sentences)
    assert all(part.training for part in module.modules())
    assert all(weight.requires_grad for weight in module.parameters())
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0)
    for weight in module.parameters():
        weight.detach().zero_()
    assert parser.parse(sentences) == trees


def test_a_parser_needs_a_trained_module():
    for untrained in (SpanClassifier(), "english"):
        with pytest.raises(InputError, match="trained"):
            Parser(untrained)
