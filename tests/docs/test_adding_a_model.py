"""The variants of docs/guides/adding-a-model.md must also learn, reload, and import only public names."""

import ast
import importlib
import json
import re
import sys
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

import chartless
from chartless.lightning_modules import SharedGradientDecoding, SharedLayers, SpanClassifier, TransformerOptions
from chartless.models import FAMILIES
from chartless.models.spans import Layer, SharedEncoder
from chartless.models.spans.encoders import transformer
from chartless.models.storage import load_model
from support import FEW_TREES, REPOSITORY, TINY, slow_after_first, tiny_encoder, trees_of

VARIANTS = (REPOSITORY / "docs/guides/adding-a-model.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"Save it as `(\w+)\.py`:\n\n```python\n(.*?)```", VARIANTS, re.DOTALL))


@pytest.fixture
def fit(cli, toy, pcfg, tmp_path, monkeypatch):
    """Save the page's files, and train one of their classes on a grammar or on a treebank."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, code in FILES.items():
        (tmp_path / f"{name}.py").write_text(code, encoding="utf-8")

    def run(model, data="grammar"):
        trees = ["--data.train", toy / "train.trees", "--data.dev", toy / "dev.trees", "--data.batch_tokens=128"]
        flags = ["-c", "pcfg-transformer", "-c", pcfg / "tiny.yaml", "--model", model, "--trainer.max_steps=40"]
        result = cli("fit", *flags, *(trees if data == "treebank" else []), "--output", "run")
        assert result.status == 0, result.err
        return result

    yield run
    forget()


def forget():
    """Make the page's classes as unknown as in a new process."""
    FAMILIES.pop("recurrent:RecurrentNetwork", None)
    transformer._VARIANTS.pop("looped:LoopedEncoder", None)
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("model", "data"),
    slow_after_first(
        [
            ("looped.Looped", "grammar"),
            ("looped.LoopedGradient", "treebank"),
            ("recurrent.RecurrentParser", "grammar"),
            ("recurrent.RecurrentParser", "treebank"),
        ]
    ),
)
def test_a_variant_learns_and_parses_as_it_validated_once_its_file_is_named(cli, fit, toy, model, data):
    file = model.partition(".")[0]
    assert f"chartless parse run --import {file}" in fit(model, data).err
    forget()
    refused = cli("parse", "run", "--tokenized", stdin="the owl")
    assert (refused.status, "--import" in refused.err) == (2, True)
    command = ["--output", "run", *(["--data.test", toy / "dev.trees"] if data == "treebank" else [])]
    assert json.loads(cli("test", *command).out)["test_f1"] > 30
    predicted = cli("predict", *command).out
    forget()
    assert cli("export", "run", "exported", "--import", file).status == 0
    words = cli("treebank", "--words", stdin=predicted).out
    assert cli("parse", "exported", "--tokenized", "--precision=fp32", "--import", file, stdin=words).out == predicted


def test_the_looped_encoder_differs_from_its_parent_and_cannot_be_loaded_as_it(fit):
    fit("looped.Looped")
    module = sys.modules["looped"].Looped.from_pretrained("run").eval()
    batch, parent = module.collate([["w1", "w2", "w3"]]), SharedEncoder(1, module.network.encoder.options).eval()
    parent.embeddings, parent.layers = module.network.encoder.embeddings, module.network.encoder.layers
    parent.embedding_norm = module.network.encoder.embedding_norm
    assert not torch.allclose(parent(batch), module.network.encoder(batch), atol=0.01)
    with pytest.raises(chartless.InputError, match="cannot use this model"):
        SharedLayers.from_pretrained("run")


def test_a_layer_with_torchs_fused_attention_works_with_gradient_decoding():
    class TorchLayer(Layer):
        def forward(self, states, bias):
            heads = states[:, None]
            return self.output_norm(states + F.scaled_dot_product_attention(heads, heads, heads, bias)[:, 0])

    class Own(SharedGradientDecoding):
        encoder_type = type("OwnEncoder", (SharedEncoder,), {"layer_type": TorchLayer})

    module = Own(encoder=TransformerOptions(**TINY)).build(trees := trees_of(FEW_TREES))
    module.training_loss(module.collate(trees)).backward()
    assert module.network.encoder.embeddings.weight.grad.any()


def test_a_network_never_has_its_parents_family(monkeypatch, tmp_path):
    monkeypatch.setattr(FAMILIES, "data", dict(FAMILIES))

    class Negated(SpanClassifier.network_type):
        def word_states(self, batch):
            return tuple(-each for each in super().word_states(batch))

    module = type("Own", (SpanClassifier,), {"network_type": Negated})(encoder=tiny_encoder())
    module.build(trees_of(FEW_TREES)).save_pretrained(tmp_path)
    assert type(load_model(tmp_path).network) is Negated
    with pytest.raises(chartless.InputError, match="the family 'span' is chartless's own"):
        type("Copy", (Negated,), {"family": "span"})


def test_variants_from_one_function_and_with_their_own_settings_each_load_as_themselves(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Options(TransformerOptions):
        scale: float = 1.0

    def variant(sign):
        class Scaled(SharedEncoder):
            options_type = Options

            def run_layers(self, embeddings, layers):
                yield layers[0](sign * self.options.scale * embeddings)

        return type("Own", (SharedLayers,), {"encoder_type": Scaled})(encoder=Options(**TINY, scale=3)).build(trees)

    trees = trees_of(FEW_TREES)
    for number, module in enumerate([variant(1).eval(), variant(-1).eval()]):
        module.save_pretrained(tmp_path / str(number))
        torch.testing.assert_close(type(module).from_pretrained(tmp_path / str(number)).eval()(trees), module(trees))
    module.network.encoder.layers[0] = type("Swapped", (Layer,), {})(module.network.encoder.options)
    with pytest.raises(chartless.InputError, match=r"Swapped.* where its saved model would be loaded with"):
        module.save_pretrained(tmp_path / "swapped")


def test_a_variant_with_its_own_loss(cli, fit):
    fit("focal.FocalParser")
    module = sys.modules["focal"].FocalParser.load_from_checkpoint("run/checkpoints/last.ckpt", gamma=1).eval()
    batch = module.collate(trees_of(cli("predict", "--output", "run").out)[:3])
    features, gold = module.network(batch), batch.gold_labels()
    right = module.network.head(features.boundaries, batch.index.spans).softmax(-1).gather(1, gold[:, None])
    torch.testing.assert_close(module.span_loss(batch, features), -((1 - right) * right.log()).sum())
    forget()
    assert cli("parse", "run", "--tokenized", stdin="w1 w2").status == 0


def test_the_variants_import_only_public_names():
    trees = map(ast.parse, re.findall(r"```python\n(.*?)```", VARIANTS, re.DOTALL))
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    ours = [(node.module, each.name) for node in imports if node.module.startswith("chartless") for each in node.names]
    assert ours
    assert [name for module, name in ours if name not in getattr(importlib.import_module(module), "__all__", ())] == []
