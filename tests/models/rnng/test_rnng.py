"""Transitions, unknown words, and the batched RNNG against a plain one."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless.errors import InputError
from chartless.lightning_modules import DiscriminativeRNNG, GenerativeOptions, RNNGOptions
from chartless.models import int8_training
from chartless.models.rnng.composition import BiLSTMComposition, GatedAttention
from chartless.models.rnng.lexicon import UNKNOWN, Lexicon, word_classes
from chartless.models.rnng.recurrent import Forest, Recurrent
from chartless.models.rnng.word_layers import WordSoftmax
from chartless.trees.transitions import REDUCE, SHIFT, Action, actions_to_tree, most_open, tree_to_actions
from chartless.trees.tree import Span, Tree
from rnng_oracle import IN_ORDER, SHAPES, all_sentences, enumerated, fast_log_probs, plain_log_prob, small_rnng
from support import ANY_WORD, FEW_TREES, random_trees, tree_of, trees_of

MODELS = [*((False, shape) for shape in SHAPES), *((True, shape) for shape in SHAPES | IN_ORDER)]
ORDERS = st.sampled_from(["top-down", "in-order"])
EVERY_SHAPE = pytest.mark.parametrize("shape", SHAPES)
NP, S = Action("NT", "NP"), Action("NT", "S")


def test_the_slides_derivation():
    tree = tree_of("(S (NP (DT The) (JJ hungry) (NN cat)) (VP (VBZ meows)) (. .))")
    verb = [Action("NT", "VP"), SHIFT, REDUCE]
    assert tree_to_actions(tree) == [S, NP, SHIFT, SHIFT, SHIFT, REDUCE, *verb, SHIFT, REDUCE, REDUCE]
    assert most_open(tree) == 2
    subject, verb = [SHIFT, NP, SHIFT, SHIFT, REDUCE], [SHIFT, Action("NT", "VP"), REDUCE]
    assert tree_to_actions(tree, "in-order") == [*subject, S, *verb, SHIFT, REDUCE, REDUCE]


@given(random_trees(), ORDERS)
def test_a_tree_comes_back_from_its_actions(tree, order):
    assert actions_to_tree(tree_to_actions(tree, order), tree.words, tree.tags, order=order) == tree


@settings(max_examples=400)
@given(st.lists(st.sampled_from([SHIFT, SHIFT, REDUCE, REDUCE, NP, S]), max_size=7), ORDERS)
def test_any_actions_are_refused_or_are_their_trees_one_derivation(actions, order):
    actions = [*actions, REDUCE]
    try:
        tree = actions_to_tree(actions, ["w"] * actions.count(SHIFT), order=order)
    except InputError:
        return
    assert tree_to_actions(tree, order) == actions


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([NP, REDUCE, SHIFT, REDUCE], "action 2 closes a phrase that has no words"),
        ([NP, SHIFT, REDUCE], "stops before"),
        ([SHIFT, REDUCE, SHIFT], "action 3 comes after the end"),
        ([SHIFT, SHIFT, REDUCE], "takes 2 word"),
    ],
)
def test_a_faulty_derivation_is_refused(actions, message):
    with pytest.raises(InputError, match=message):
        actions_to_tree(actions, ["w"])


def test_a_very_deep_tree_needs_no_recursion():
    tree = Tree(["w"], ["XX"], [Span(0, 1, "S")] * 4_000)
    assert actions_to_tree(tree_to_actions(tree), ["w"]) == tree
    with torch.no_grad():
        assert fast_log_probs(small_rnng(True, "gated", max_open=4_000), [tree]).isfinite().all()


def test_rare_words_fall_into_the_finest_class_that_has_enough_of_them():
    rare = [f"{a}{b}xing" for a in "abcdef" for b in "abcde"] + [f"Ab-{number}" for number in range(30)] + ["Zed"]
    lexicon = Lexicon.from_words([*rare, "the", "the", "-LRB-", "("], min_count=2)
    assert lexicon.words == ("<unk capital digit hyphen>", "<unk lower -ing>", "(", "the", UNKNOWN)
    assert lexicon.encode(["Cd-7", "walking", "-LRB-", "(", "the", "Zed", "walked", UNKNOWN]) == [
        0,
        1,
        2,
        2,
        3,
        4,
        4,
        4,
    ]
    assert [lexicon.knows(word) for word in ("the", "aaxing", UNKNOWN)] == [True, False, False]


@pytest.mark.parametrize(
    ("word", "shape"),
    [("DNA", "upper"), ("mRNA", "mixed"), ("Owl", "capital"), ("3.5", "caseless digit"), ("猫", "caseless")],
)
def test_a_words_shape(word, shape):
    assert word_classes(word)[-3] == f"<unk {shape}>"


@given(st.lists(ANY_WORD, max_size=40), st.lists(ANY_WORD), st.integers(1, 3))
def test_every_word_has_an_id(seen, others, min_count):
    lexicon = Lexicon.from_words(seen, min_count=min_count)
    assert all(0 <= index < len(lexicon) for index in lexicon.encode(seen + others))
    assert all(lexicon.knows(word) for word in seen if seen.count(word) >= min_count)


def test_the_discriminative_model_reads_half_of_the_singletons_as_unknown_in_training_only():
    trees = trees_of("(S (A once) (A twice) (A twice))")
    model = DiscriminativeRNNG(network=RNNGOptions(width=8, dropout=0)).new_model(trees)
    torch.manual_seed(0)
    with torch.no_grad():
        trained = fast_log_probs(model, trees * 400)
        model.network.eval()
        known, unknown = fast_log_probs(model, [trees[0], tree_of("(S (A never) (A twice) (A twice))")])
    as_known, as_unknown = ((trained - each).abs() < 1e-6 for each in (known, unknown))
    assert (as_known ^ as_unknown).all()
    assert 160 < as_unknown.sum() < 240


@pytest.mark.parametrize(("generative", "shape"), MODELS)
def test_batched_losses_and_gradients_are_the_plain_ones(generative, shape):
    trees = trees_of(FEW_TREES)
    labels = sorted({phrase.label for tree in trees for phrase in tree.phrases})
    model = small_rnng(
        generative, shape, words=("mice", "The", *map(str, range(1_100)), "the", ".", "("), labels=labels, max_open=4
    )
    fast, plain = fast_log_probs(model, trees), torch.stack([plain_log_prob(model, tree) for tree in trees])
    torch.testing.assert_close(fast, plain)
    # Unequal weights, so that a gradient credited to the wrong sentence shows.
    weights, parameters = torch.arange(1.0, len(trees) + 1).double(), list(model.network.parameters())
    gradients = torch.autograd.grad(fast @ weights, parameters)
    torch.testing.assert_close(gradients, torch.autograd.grad(plain @ weights, parameters))
    assert all(gradient.any() for gradient in gradients)


@settings(max_examples=20)
@given(st.lists(random_trees(st.sampled_from("abc")), min_size=1, max_size=3), st.booleans(), ORDERS)
def test_any_batch_of_trees_gets_the_plain_probabilities(trees, generative, order):
    model = small_rnng(generative, layers=1, **({"order": order} if generative else {}))
    with torch.no_grad():
        torch.testing.assert_close(fast_log_probs(model, trees), torch.stack([plain_log_prob(model, t) for t in trees]))


def test_the_forest_lstms_own_gradient_is_right():
    lstm, parents = Recurrent(3, 2, 0).double(), torch.tensor([0, 0, 1, 1, 0, 4, 2])
    inputs = torch.randn(7, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda inputs: lstm.over_forest(inputs, Forest(parents, [2, 3, 2])), inputs)


@pytest.mark.parametrize("kind", [partial(BiLSTMComposition, dropout=0), GatedAttention])
def test_a_phrase_depends_on_its_label_and_every_child_and_nothing_else(kind):
    torch.manual_seed(0)
    compose, children, sizes = kind(3, 16), torch.randn(9, 16, requires_grad=True), [1, 5, 3]
    composed = compose(torch.tensor([0, 1, 2]), children, sizes)
    (gradient,) = torch.autograd.grad(composed[1].sum(), children)
    assert gradient.any(1).tolist() == [False, *[True] * 5, *[False] * 3]
    assert not torch.allclose(composed[1], compose(torch.tensor([0, 2, 2]), children, sizes)[1])


@pytest.mark.parametrize(("width", "words"), [(8, 7), (8, 1_200), (8, 5_000), (1, 5_000)])
def test_the_factored_softmax_sums_to_one(width, words):
    softmax, states, chosen = WordSoftmax(width, words), torch.randn(3, width), torch.tensor([0, words // 2, words - 1])
    everything = softmax.distribution(states)
    torch.testing.assert_close(everything.logsumexp(1), torch.zeros(3))
    torch.testing.assert_close(softmax(states, chosen), everything[range(3), chosen])


@pytest.mark.parametrize("shape", SHAPES | IN_ORDER)
def test_the_generative_probabilities_of_all_sentences_and_trees_sum_to_one(shape):
    model = small_rnng(True, shape, words=("a",), labels=("A", "B"), max_open=2, max_words=3)
    assert math.fsum(p for words in all_sentences(model) for p in enumerated(model, words).values()) == pytest.approx(1)


@EVERY_SHAPE
def test_the_discriminative_probabilities_of_a_sentences_trees_sum_to_one(shape):
    model = small_rnng(False, shape, labels=("A", "B"), max_open=2)
    assert math.fsum(enumerated(model, ["a", "z", "b"]).values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stack": False, "history": False, "words": False}, "must stay on"),
        ({"stack": False, "composition": "gated"}, "needs network.stack"),
        ({"order": "bottom-up"}, "network.order"),
        ({"subwords": 255}, "one for each byte"),
        ({"max_open": 0}, "max_open"),
        ({"max_words": 2_001}, "max_words"),
        ({"dropout": 1.0}, "dropout"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        GenerativeOptions(**options)


@pytest.mark.skipif(not int8_training.is_supported(), reason="needs AVX-512 VNNI")
def test_int8_training_gives_nearly_the_same_gradients_and_changes_no_evaluation():
    trees, gradients, evaluated = trees_of(FEW_TREES), [], []
    labels = sorted({phrase.label for tree in trees for phrase in tree.phrases})
    for int8 in (False, True):
        model = small_rnng(True, labels=labels, width=32, int8_training=int8)
        model.network.float()
        evaluated.append(fast_log_probs(model, trees))
        model.network.train()
        gradients.append(torch.autograd.grad(fast_log_probs(model, trees).sum(), list(model.network.parameters())))
    assert torch.equal(*evaluated)
    errors = [(rounded - exact).norm() / exact.norm() for exact, rounded in zip(*gradients, strict=True)]
    assert 1e-4 < max(errors) < 0.15
