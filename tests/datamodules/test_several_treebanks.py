"""Several treebanks in one run, and what a run's config says of its data."""

import json
from collections import Counter

import datasets
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jobs import rows

from chartless import InputError
from chartless.datamodules import Treebank, TreebankDataModule
from chartless.datamodules.batching import TrainingOrder
from chartless.models.storage import load_model
from support import FEW_TREES, OWLS, tiny_module, trainer

NOTHING = ["--trainer.max_steps=0", "--trainer.enable_model_summary=false"]


@pytest.fixture
def few(tmp_path):
    (folder := tmp_path / "few").mkdir()
    for split in ("train", "dev"):
        (folder / f"{split}.trees").write_text(FEW_TREES)
    return folder


def data_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())["data"]["init_args"]


@given(st.lists(st.tuples(st.integers(1, 12), st.sampled_from([0.25, 0.5, 1, 1.5, 3])), min_size=1, max_size=3))
def test_an_epoch_holds_each_treebank_as_often_as_its_weight_says(shares):
    order = TrainingOrder([5] * sum(count for count, _ in shares), 20, 0, shares)
    epochs, start = [], 0
    for epoch in range(60):
        epochs.append(Counter(number for batch in range(order.count) for number in order(epoch, batch)))
    for count, weight in shares:
        own, start = range(start, start + count), start + count
        for times in ([epoch[number] for number in own] for epoch in epochs):
            assert sum(times) == max(1, round(count * weight))
            assert max(times) - min(times) <= 1
        assert all(any(epoch[number] for epoch in epochs) for number in own)


def test_each_treebank_has_the_figures_that_it_has_alone_and_their_mean_picks_the_model(toy, few):
    held_out = Treebank(train=str(toy / "test.trees"), dev=str(toy / "test.trees"), weight=0, label="held_out")
    toys = {"train": str(toy / "train.trees"), "dev": str(toy / "dev.trees"), "label": "toy"}
    data = TreebankDataModule(treebanks=[toys, Treebank(root=str(few), weight=3), held_out], batch_tokens=128)
    drawn = Counter(number for batch in data.train_dataloader() for number in batch.numbers)
    assert drawn == dict.fromkeys(range(60), 1) | dict.fromkeys(range(60, 66), 3)
    module, fitting = tiny_module("classifier"), trainer(max_epochs=1)
    fitting.fit(module, data)
    assert {"PRN", "PP"} <= {*module.model.collator.vocabulary.labels}
    logged, scores = dict(fitting.callback_metrics), []
    for label, dev in [("toy", toy / "dev.trees"), ("few", few / "dev.trees"), ("held_out", toy / "test.trees")]:
        (alone,) = trainer().validate(module, TreebankDataModule(dev=str(dev)), verbose=False)
        assert {name: logged[name.replace("val", f"val_{label}")] for name in alone} == pytest.approx(alone)
        scores.append(alone["val_f1"])
    assert (logged["val_f1"], logged["val_sentences"]) == (pytest.approx(sum(scores) / 3), 21 + 6 + 13)


def test_a_run_from_yaml_and_flags_resumes_and_tests_from_any_folder(cli, toy, few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more.trees").write_text(OWLS)
    entries = [{"root": "few", "weight": 2.5, "test": "few/dev.trees"}, "more.trees"]
    (tmp_path / "two.yaml").write_text(yaml.safe_dump({"data": {"init_args": {"treebanks": entries}}}))
    toys = json.dumps({"root": str(toy), "label": "toy"})
    flags = ["-c", toy / "tiny.yaml", "-c", "two.yaml", "--data.treebanks+", toys, "--trainer.max_epochs=1"]
    result = cli("fit", *flags, "--output", run := tmp_path / "run")
    assert (result.status, "15 of few, 1 of more, 60 of toy" in result.err) == (0, True), result.err
    assert (data_of(run)["train"], data_of(run)["dev"]) == (None, None)
    (row,) = (row for row in rows(run) if "val_f1" in row)
    assert f"dev F1 {(row['val_few_f1'] + row['val_toy_f1']) / 2:.2f}" in result.err
    monkeypatch.chdir(few)
    assert cli("fit", "--output", run, "--resume", "--trainer.max_epochs=2").status == 0
    figures = json.loads(cli("test", "--output", run).out)
    assert [figures[f"test{name}_sentences"] for name in ("_few", "_toy", "")] == [6, 13, 19]
    assert cli("validate", "--output", run, "--data.dev", tmp_path / "more.trees").out.count("_f1") == 1


def test_known_treebanks_are_named_on_the_card_only_if_all_are_known(toy):
    assert TreebankDataModule(treebanks=["craft", {"name": "masc", "weight": 2}]).describe().name == "craft+masc"
    assert TreebankDataModule(treebanks=["craft", str(toy)]).describe().name is None
    assert TreebankDataModule(treebanks=["craft", "masc"]).describe().dev_names == ["val_craft", "val_masc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treebanks": ["craft"], "train": "a"}, "takes the place of train"),
        ({"treebanks": ["a/x.trees", "b/x.mrg"]}, "called 'x'; give each a label"),
        ({"treebanks": [{"name": "craft", "train": "a"}]}, "exactly one source"),
        ({"treebanks": [{"weight": 2}]}, "exactly one source"),
        ({"treebanks": [{"name": "craft", "weight": -1}]}, "weight must be from 0"),
        ({"treebanks": [{"name": "craft", "weight": float("nan")}]}, "weight must be from 0"),
        ({"treebanks": [{"name": "craft", "wieght": 1}]}, "unknown key 'wieght'"),
        ({"treebanks": [{"name": "craft", "weight": 0}]}, "no treebank to train on"),
        ({"treebanks": ["carft"]}, "carft: no such file"),
    ],
)
def test_a_wrong_list_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        TreebankDataModule(**options).setup("fit")


@pytest.mark.parametrize(
    "flags",
    [
        ["--data.train", "TREES"],
        ["--data.train+", "TREES"],
        ["--data.train", "TREES", "--data.name", "craft"],
        ["--data.init_args", '{"train": "TREES"}'],
        ["--data", '{"init_args": {"train": "TREES"}}'],
        ["--data", "section.yaml"],
        ["-c", "edited.yaml"],
        ["--data.dataset", "set", "--data.name", "craft"],
        ["--data.treebanks", '["TREES"]'],
    ],
    ids=" ".join,
)
def test_the_config_names_only_the_data_that_was_used(cli, toy, few, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    trees = str(few / "train.trees")
    (tmp_path / "craft.yaml").write_text("data: {init_args: {name: craft, train: null}}")
    (tmp_path / "edited.yaml").write_text(f"data: {{init_args: {{name: craft, train: {trees}}}}}")
    (tmp_path / "section.yaml").write_text(f"{{class_path: TreebankDataModule, init_args: {{train: {trees}}}}}")
    datasets.Dataset.from_dict({"tree": FEW_TREES.splitlines()}).save_to_disk("set")
    flags = [each.replace("TREES", trees) for each in flags]
    result = cli("fit", "-c", toy / "tiny.yaml", "-c", "craft.yaml", *flags, *NOTHING, "--output", "run")
    assert result.status == 0, result.err
    origin = load_model("run").provenance
    assert (data_of(tmp_path / "run")["name"], origin.corpus, origin.trees) == (None, None, 6)


def test_skip_bad_reaches_every_kind_of_source(tmp_path, caplog):
    lines = [OWLS, "(TOP (S (NP (NNS Owls)) (VP hunt (VBP))))", "(TOP (S (NP (NNS Owls))", OWLS]
    (tmp_path / "own").mkdir()
    (tmp_path / "own/train.trees").write_text("\n".join(lines))
    datasets.Dataset.from_dict({"tree": lines}).save_to_disk(tmp_path / "set")
    own, stored = str(tmp_path / "own"), str(tmp_path / "set")
    for source in ({"train": own}, {"root": own}, {"dataset": stored}, {"treebanks": [own]}):
        # A dataset's rows are checked for whole trees as they are read ahead.
        with pytest.raises(InputError, match="line 3" if "dataset" in source else "line 2"):
            TreebankDataModule(**source).table("train")
        caplog.clear()
        assert len(TreebankDataModule(**source, skip_bad=True).table("train")) == 2
        assert all(f"line {number}" in caplog.text for number in (2, 3))
