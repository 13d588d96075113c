"""Starting from a saved model: new labels and tags, a new optimiser, and the model's earlier credit."""

import json
import shutil

import pytest
import torch
import yaml

from chartless import InputError, Parser
from chartless.datamodules import TreebankDataModule
from chartless.lightning_modules import GenerativeOptions, KneserNey, OptimizerOptions, RNNGOptions, SpanClassifier
from chartless.models.extension import extended
from chartless.models.rnng.lexicon import Lexicon
from chartless.models.rnng.model import RNNGModel
from chartless.models.storage import load_model
from support import DATA, FEW_TREES, VARIANTS, slow_after_first, tiny_module, toy_treebank, trainer, trees_of

# Its new labels and tags sort before, between and after the old ones.
NEW = "(AA (NP (AAA the) (NN owl)) (OO (VBZ sees) (ZZ (NP (ZZZ barn)))))\n"
OLD_TREES, NEW_TREES = trees_of(FEW_TREES), trees_of(NEW)


@pytest.fixture
def shifted(tmp_path):
    """The toy treebank under other conventions, as training and dev flags."""
    for split, seed in (("train", 5), ("dev", 6)):
        (tmp_path / split).write_text(toy_treebank(30, seed).replace("(PP", "(AA").replace("(JJ", "(ADJ"))
    return ["--data.train", tmp_path / "train", "--data.dev", tmp_path / "dev"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_new_labels_leave_a_span_parsers_trees_as_they_were(variant):
    model = tiny_module(variant).new_model(OLD_TREES)
    torch.nn.init.normal_(model.network.head.output.bias, std=0.1)
    model.network.head.output.bias.data[0] = -2
    larger, sentences = extended(model, NEW_TREES), [tree.words for tree in OLD_TREES]
    assert {"AA", "OO", "ZZ NP"} < {*larger.collator.vocabulary.labels}
    assert {"AAA", "ZZZ"} < {*larger.collator.vocabulary.tags}
    before, after = (Parser(each, decoder="cky", precision="fp32").parse(sentences) for each in (model, larger))
    assert before == after
    assert any(tree.phrases for tree in before)
    assert extended(larger, NEW_TREES) is larger


@pytest.mark.parametrize("composition", ["bilstm", "gated"])
def test_new_labels_leave_an_rnngs_and_its_proposals_old_actions_as_they_were(composition):
    lexicon = Lexicon.from_words((word for tree in OLD_TREES for word in tree.words), min_count=1)
    labels = sorted({phrase.label for tree in OLD_TREES for phrase in tree.phrases})
    model, proposal = (
        RNNGModel.new(lexicon, labels, kind(width=16, composition=composition))
        for kind in (GenerativeOptions, RNNGOptions)
    )
    model.propose_with(proposal)
    larger = extended(model, NEW_TREES)
    for old, new in ((model, larger), (proposal, larger.proposal)):
        assert new.actions.labels == tuple(sorted([*labels, "AA", "OO", "ZZ"]))
        # With the new actions ruled out, every old derivation keeps its probability.
        new.network.action_layer.bias.data[[2 + new.actions.labels.index(name) for name in ("AA", "OO", "ZZ")]] = -1e4
        before, after = (
            each.network.eval()(each.collator([tree.words for tree in OLD_TREES], OLD_TREES)) for each in (old, new)
        )
        torch.testing.assert_close(before, after)


def test_a_grammars_model_refuses_new_symbols(pcfg_runs):
    with pytest.raises(InputError, match="cannot learn the trees' label or tag 'AA'"):
        extended(load_model(pcfg_runs()), NEW_TREES)


@pytest.mark.parametrize("kind", slow_after_first(["SpanClassifier", "ChartParser"]))
def test_init_learns_new_conventions_and_its_run_is_like_any_other(cli, runs, shifted, tmp_path, kind):
    before = json.loads(cli("validate", "--ckpt_path", runs(kind) / "checkpoints/last.ckpt", *shifted[2:]).out)
    run, rate = tmp_path / "run", ["--model.optimizer.lr", "3e-3", "--model.optimizer.head_lr", "2e-2"]
    result = cli("fit", "--config", "finetune", "--init", runs(kind), *shifted, *rate, "--output", run)
    assert result.status == 0, result.err
    assert "adding 1 new label(s) and 1 new tag(s)" in result.err
    config = yaml.safe_load((run / "config.yaml").read_text())
    assert (config["model"]["class_path"].endswith(kind), config["init"]) == (True, str(runs(kind)))
    assert json.loads(cli("validate", "--output", run).out)["val_f1"] > before["val_f1"] + 5
    assert "(AA (IN in)" in cli("parse", run, "--tokenized", stdin="the owl sees the mouse in the barn .").out
    assert cli("fit", "--output", run, "--resume", "--trainer.max_steps", "62").status == 0
    assert torch.load(run / "checkpoints/last.ckpt")["global_step"] == 62


@pytest.mark.parametrize("resume", [[], ["--resume"]])
def test_init_takes_an_rnng_with_flags_of_its_own_class(cli, shifted, tmp_path, resume):
    old = load_model(DATA / "format-3")
    flags = ["--model.network.width", old.network.options.width, "--trainer.max_steps", 2, *resume]
    result = cli("fit", "--config", "finetune", "--init", DATA / "format-3", *shifted[:2], *flags, "--output", tmp_path)
    assert result.status == 0, result.err
    new = load_model(tmp_path)
    assert {*new.actions.labels} >= {*old.actions.labels, "AA"}
    assert new.collator.lexicon.words == old.collator.lexicon.words


def test_init_and_a_checkpoint_exclude_each_other(cli, runs, shifted, tmp_path):
    both = ["--init", runs(), "--ckpt_path", runs() / "checkpoints/last.ckpt"]
    assert "give one of them" in cli("fit", *both, *shifted, "--output", tmp_path / "run").err


def test_a_models_folder_cannot_hold_the_run_that_fine_tunes_it(cli, runs, shifted, tmp_path):
    folder = shutil.copytree(runs() / "model", tmp_path / "saved")
    before = sorted(folder.iterdir())
    result = cli("fit", "--config", "finetune", "--init", folder, *shifted, "--output", folder)
    assert (result.status, "is a saved model" in result.err, sorted(folder.iterdir())) == (2, True, before)


def test_the_config_names_the_model_that_the_run_really_started_from(cli, runs, tmp_path):
    def fit(source, *flags):
        result = cli("fit", "--init", source, *flags, "--output", tmp_path)
        assert result.status == 0, result.err
        assert yaml.safe_load((tmp_path / "config.yaml").read_text())["init"] == str(runs())
        return result.err

    # That config comes after the flag, and has `init: null`.
    fit(runs(), "--config", runs() / "config.yaml", "--trainer.max_steps=1")
    assert "has no effect" not in fit(runs(), "--resume", "--trainer.max_steps=2")
    assert f"--init {tmp_path} has no effect" in fit(tmp_path, "--resume", "--trainer.max_steps=3")


def test_from_python_it_starts_from_the_saved_weights_and_keeps_the_earlier_credit(runs, shifted, tmp_path):
    module = SpanClassifier.from_pretrained(runs(), optimizer=OptimizerOptions(lr=0.0))
    module.model.provenance = type(module.model.provenance)("hyphens", ("dr",), "craft", 60)
    trainer(max_steps=1).fit(module, TreebankDataModule(train=str(shifted[1])))
    assert "AA" in module.model.collator.vocabulary.labels
    torch.testing.assert_close(module.network.encoder.state_dict(), load_model(runs()).network.encoder.state_dict())
    module.save_pretrained(tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text()
    assert ("CRAFT project" in card, "add the data's credit" in card) == (True, True)
    assert Parser.from_pretrained(tmp_path / "model").tokenization == "hyphens"


@pytest.mark.parametrize("start", ["an earlier fit", "load_from_checkpoint"])
def test_any_trained_module_gains_the_labels_and_the_credit_of_its_next_fit(runs, toy, shifted, start):
    if start == "an earlier fit":
        trainer(max_steps=1).fit(module := tiny_module("classifier"), TreebankDataModule(root=str(toy)))
    else:
        module = SpanClassifier.load_from_checkpoint(runs() / "checkpoints/last.ckpt", weights_only=True)
    module.model.provenance = type(module.model.provenance)(corpus="craft")
    trainer(max_steps=1).fit(module, TreebankDataModule(train=str(shifted[1])))
    assert "AA" in module.model.collator.vocabulary.labels
    assert module.model.provenance.corpus == "craft+unknown"


def test_a_counted_model_refuses_to_be_fine_tuned(shifted, tmp_path):
    KneserNey(order=2).build(OLD_TREES).save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="cannot be fine-tuned"):
        trainer(max_steps=1).fit(
            KneserNey.from_pretrained(tmp_path / "model"), TreebankDataModule(train=str(shifted[1]))
        )
