"""What users stored with earlier releases must load, give the same output and resume.

The files in `tests/data/release` and `tests/data/format-*` stand for those. Never make them again to pass a test.
"""

import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from jobs import rows

import observations as observe
from chartless import Parser, SearchOptions, read_trees
from chartless.datamodules import PCFGDataModule
from support import AMBIGUOUS, DATA, RELEASE, forget_variants, slow_after_first

OUTPUTS = json.loads((RELEASE / "outputs.json").read_text())
RUNS = [name for name in OUTPUTS if name.startswith("runs/")]
TEXT = "Owls hunt small mice. Yes"


def assert_close(found, stored):
    """Compare nested values, and allow numbers the rounding that another processor gives."""
    if isinstance(stored, dict):
        for key in stored:
            assert_close(found[key], stored[key])
    elif isinstance(stored, list):
        for one, other in zip(found, stored, strict=True):
            assert_close(one, other)
    else:
        assert found == pytest.approx(stored, abs=1e-3)


@pytest.fixture
def released_variants(monkeypatch):
    """Put the released manual's two examples, `focal.py` and `recurrent.py`, on Python's path."""
    monkeypatch.syspath_prepend(RELEASE / "variants")
    yield
    forget_variants()


@pytest.fixture
def users_folder(tmp_path, monkeypatch, released_variants):
    """Work in a folder with the data, and the user's own classes, that the runs' configs name."""
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(DATA / "format-1.trees", "train.trees")
    shutil.copytree(RELEASE / "models/roberta", "models/roberta")


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_model_of_each_earlier_format_gives_the_same_trees(version):
    (manifest,) = (DATA / f"format-{version}").rglob("chartless.json")
    assert json.loads(manifest.read_text())["format_version"] == version
    expected = list(read_trees(DATA / f"format-{version}.trees"))
    assert observe.load_parser(manifest.parent).parse(tree.words for tree in expected) == expected != []


@pytest.mark.parametrize("name", [name for name in OUTPUTS if name != "runs/masked"])
def test_a_model_of_each_family_and_encoder_gives_the_same_output(name, released_variants):
    if name == "runs/recurrent":
        import recurrent  # noqa: F401
    stored = OUTPUTS[name]
    assert {"parser", "language_model"} & stored.keys()
    # The beam was a generative RNNG's default search. Setting one of its options still chooses it.
    is_generative = {"parser", "language_model"} <= stored.keys()
    options = {"search": SearchOptions(beam=100)} if is_generative else {}
    if "parser" in stored:
        parser = observe.load_parser(RELEASE / name, **options)
        assert_close(observe.parser_outputs(parser, stored["sentences"]), stored["parser"])
    if "language_model" in stored:
        found = observe.language_model_outputs(
            observe.load_language_model(RELEASE / name, **options), stored["sentences"]
        )
        assert_close(found, stored["language_model"])


@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("name", slow_after_first(RUNS))
def test_a_run_validates_and_resumes_as_it_did(name):
    stored, run = OUTPUTS[name], shutil.copytree(RELEASE / name, name)
    found = observe.validation_figures(run)
    assert {key: found[key] for key in stored["validated"]} == pytest.approx(stored["validated"], abs=0.011, rel=1e-3)

    observe.printed("fit", "--output", run, "--resume", "--trainer.max_steps", 43)
    checkpoint = f"{run}/checkpoints/last.ckpt"
    state = torch.load(checkpoint)
    assert state["global_step"] == stored["resumed_steps"]
    # An optimiser that had lost its state would count from zero.
    steps = {each["step"].item() for own in state["optimizer_states"] for each in own.get("state", {}).values()}
    assert steps == (set() if name == "runs/kneser-ney" else {43})
    loss = observe.validation_figures(run, "--ckpt_path", checkpoint)["val_loss"]
    assert loss == pytest.approx(stored["resumed_loss"], abs=0.011)


@pytest.mark.parametrize("name", [name for name in RUNS if name not in ("runs/focal", "runs/recurrent")])
def test_a_checkpoint_loads_into_its_class_with_the_runs_weights(name):
    path = RELEASE / name / "checkpoints/last.ckpt"
    class_path = yaml.safe_load((RELEASE / name / "config.yaml").read_text())["model"]["class_path"]
    module = pkgutil.resolve_name(class_path).load_from_checkpoint(path, weights_only=True)
    torch.testing.assert_close(module.state_dict(), torch.load(path)["state_dict"], atol=0, rtol=0)


@pytest.mark.usefixtures("users_folder")
def test_a_span_classifiers_run_validates_resumes_and_fine_tunes(cli):
    shutil.copytree(DATA / "format-4", "run")
    expected, checkpoint = list(read_trees(DATA / "format-4.trees")), "run/checkpoints/last.ckpt"
    assert Parser.from_pretrained(checkpoint, precision="fp32").parse(tree.words for tree in expected) == expected
    assert json.loads(cli("validate", "--output", "run").out)["val_f1"] == 90.48

    resumed = cli("fit", "--output", "run", "--resume", "--trainer.max_epochs", 52)
    assert resumed.status == 0, resumed.err
    state = torch.load(checkpoint)
    assert state["global_step"] == state["optimizer_states"][0]["state"][0]["step"] == 52
    assert cli("fit", "--init", DATA / "format-4", "--data.train", "train.trees", "--trainer.max_steps", 1).status == 0


@pytest.mark.usefixtures("users_folder")
def test_a_run_that_a_signal_stopped_in_mid_epoch_ends_as_the_uninterrupted_one_did():
    observe.printed("fit", "--output", shutil.copytree(RELEASE / "stopped", "run"), "--resume")
    shutil.copytree(RELEASE / "stopped", "whole")
    shutil.copyfile(RELEASE / "stopped-uninterrupted.csv", "whole/metrics.csv")
    for found, stored in zip(rows(Path("run")), rows(Path("whole")), strict=True):
        assert_close(found, stored)


def test_a_saved_spacy_pipeline_and_a_document_that_it_parsed():
    import spacy

    import chartless.integrations.spacy_component  # noqa: F401

    nlp = spacy.load(RELEASE / "spacy")
    (stored,) = spacy.tokens.DocBin().from_disk(RELEASE / "parsed.spacy").get_docs(nlp.vocab)
    assert [tree.text for tree in stored._.trees] == ["Owls hunt small mice.", "Yes"]
    assert_close(*([tree.to_dict() for tree in doc._.trees] for doc in (nlp(TEXT), stored)))


def test_a_runs_grammar_file_gives_the_same_sentences(tmp_path):
    (tmp_path / "typed.pcfg").write_text(AMBIGUOUS)
    sizes = {"max_length": 7, "train_size": 30, "dev_size": 6}
    stored, typed = (
        PCFGDataModule(grammar=str(path), **sizes)
        for path in (RELEASE / "runs/masked/grammar.pcfg", tmp_path / "typed.pcfg")
    )
    assert stored.trees("dev") == typed.trees("dev")


def test_a_cells_record_is_read_into_its_table(cli):
    result = cli("reproduce", "table-4", "--no-train", "--results", RELEASE / "results")
    assert (result.status, "12.2" in result.out) == (0, True), result.err
