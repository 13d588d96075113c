"""The bonus that closes the gap between precision and recall, and the single root."""

import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless import Constraints, Parser, read_trees
from chartless.datamodules import TreebankDataModule
from chartless.lightning_modules import SpanClassifier
from chartless.metrics import SpanF1
from chartless.metrics.bonus_search import BONUSES, F1_TOLERANCE, BonusSearch, best_bonus
from chartless.models.provenance import record_provenance
from chartless.models.spans.decoding.decoders import DecodeOptions
from chartless.models.storage import load_model
from support import DATA, FEW_TREES, OWLS, assert_well_formed, tiny_module, trainer, trees_of

TREES = trees_of(FEW_TREES)
SENTENCES = st.lists(st.lists(st.sampled_from(TREES[1].words), min_size=1, max_size=8), min_size=1, max_size=3)


@pytest.fixture(scope="module", params=["classifier", "classifier-extras", "chart"])
def model(request):
    """An untrained model whose margins lie round zero, so that every bonus matters."""
    built = tiny_module(request.param).new_model(TREES)
    torch.nn.init.constant_(built.network.head.output.bias, -2.0)
    if request.param != "chart":
        built.network.head.output.bias.data[0] = 0
    built.network.eval()
    return built


@settings(max_examples=10)
@given(sentences=SENTENCES, bonus=st.sampled_from(BONUSES), single_root=st.booleans())
def test_a_bonus_is_a_lower_null_score_in_every_search_and_one_root_holds(model, sentences, bonus, single_root):
    own = replace(model, selection=DecodeOptions(bonus=bonus, single_root=single_root), decoder="cky")
    parser, batch = Parser(own, precision="fp32"), model.collator(sentences)
    features, trees = model.network(batch), parser.parse(sentences)

    def lowered(spans):
        scores = model.network.head(features.boundaries, spans)
        scores[:, 0] -= bonus
        return scores

    without = replace(own, selection=DecodeOptions(single_root=single_root))
    assert trees == without.trees(batch, features, score=lowered)
    assert trees == without.trees_by_bonus(batch, features, BONUSES)[BONUSES.index(bonus)]
    if "()" not in model.collator.vocabulary.labels:
        assert trees == [best for (best,) in parser.parse_k_best(sentences, 1)]
    others = [Parser(own, decoder=name, precision="fp32").parse(sentences) for name in ("greedy", "confident")]
    for found in (trees, *others, [last for *_, last in parser.parse_k_best(sentences, 3)]):
        for tree, words in zip(found, sentences, strict=True):
            assert_well_formed(tree, words)
            assert not single_root or tree.phrases[0][:2] == (0, len(words))


def test_a_constraint_overrules_the_single_root(model):
    parser = Parser(replace(model, selection=DecodeOptions(single_root=True)), precision="fp32")
    (tree,) = parser.parse([["The", "owl"]], constraints=[Constraints(forbidden=[(0, 2)])])
    assert (0, 2) not in [phrase[:2] for phrase in tree.phrases]


@pytest.mark.parametrize(("rooted", "is_single"), [(19, True), (18, False)])
def test_one_root_is_kept_if_the_treebank_nearly_always_has_one(model, rooted, is_single):
    trees = trees_of(f"{OWLS}\n" * rooted + "(TOP (NP (NN owl)) (NP (NN mouse)))")
    assert record_provenance(replace(model), trees, None).selection.single_root == is_single


def test_fit_saves_the_bonus_with_the_best_dev_f1_and_logs_that_f1(cli, toy, tmp_path):
    assert cli("fit", "--config", toy / "tiny.yaml", "--trainer.max_epochs", 1, "--output", tmp_path).status == 0
    model, gold, scores = load_model(tmp_path), list(read_trees(toy / "dev.trees")), {}
    for bonus in BONUSES:
        parser = Parser(replace(model, selection=replace(model.selection, bonus=bonus)), precision="fp32")
        scores[bonus] = float(SpanF1()(parser.parse(tree.words for tree in gold), gold)["f1"])
    chosen = scores[model.selection.bonus]
    assert model.selection.single_root
    assert chosen >= max(scores.values()) - F1_TOLERANCE > scores[0.0]
    assert json.loads(cli("validate", "--output", tmp_path).out)["val_f1"] == round(chosen, 2)
    assert f"{chosen:.3f}"[:-1] in (tmp_path / "metrics.csv").read_text()


def test_of_bonuses_with_about_the_best_f1_the_one_that_evens_precision_and_recall_wins():
    search = BonusSearch("collins")
    # Matched, gold and predicted brackets. The F1 is 90.05, 90.00, 89.90 and then 0.
    search.counts[:3, 2:5] = torch.tensor([[8_825, 10_000, 9_600], [8_955, 10_000, 9_900], [8_990, 10_000, 10_000]])
    search.update([[TREES[-1]]] * len(BONUSES), TREES[-1:])
    assert best_bonus(search.compute()) == BONUSES[1]


def test_a_subclass_that_validates_in_its_own_way_keeps_the_bonus_that_it_scored(runs, toy):
    class Own(SpanClassifier):
        def validation_step(self, batch, batch_idx):
            self.log("val_f1", SpanF1()(self.predict_step(batch, batch_idx), batch.trees)["f1"], batch_size=1)

    module = Own.from_pretrained(runs())
    module.model.selection = DecodeOptions(bonus=2.0)
    trainer(max_epochs=1).fit(module, TreebankDataModule(root=str(toy)))
    assert module.model.selection.bonus == 2.0


def test_a_model_of_an_earlier_format_has_neither():
    assert load_model(DATA / "format-1").selection == DecodeOptions()
