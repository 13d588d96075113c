"""`TreeDistribution` against enumeration, closed forms and numerical derivatives."""

import doctest
import math
from collections import Counter
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from chartless import InputError, Tree, TreeDistribution
from chartless.models.spans import tree_distribution
from chartless.trees.transforms import join_chains
from support import binary_trees, random_trees, tree_of

METHODS = ("log_partition", "marginals", "entropy", "best_tree")
LABELS = pytest.mark.parametrize("labels", [(), (3,)], ids=["unlabelled", "labelled"])


def random_scores(lengths, labels=(), *, seed=0, spare=0, dtype=torch.float64):
    posts = max(lengths) + 1 + spare
    return torch.randn(len(lengths), posts, posts, *labels, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def is_padding(scores, lengths):
    posts = torch.arange(scores.shape[1])
    padding = (posts[:, None] >= posts) | (posts > torch.tensor(lengths)[:, None, None])
    return padding.view(*padding.shape, *[1] * (scores.ndim - 3)).expand_as(scores)


def every_tree(scores, length):
    """Return the indicators of all of one sentence's trees, and their scores."""
    trees = []
    for spans in binary_trees(0, length):
        for labels in product(range(scores.shape[2]), repeat=len(spans)) if scores.ndim == 3 else [None]:
            trees.append(torch.zeros(scores.shape, dtype=torch.bool))
            trees[-1][(*zip(*spans, strict=True), *([labels] if labels else []))] = True
    stacked = torch.stack(trees)
    return stacked, scores.where(stacked, 0).flatten(1).sum(1)


@st.composite
def batches(draw):
    """Scores of any scale, with forbidden spans and labels, and with rubbish where there is no span."""
    labels = draw(st.sampled_from([(), (1,), (2,)]))
    lengths = draw(st.lists(st.integers(1, 3 if labels == (2,) else 6), min_size=1, max_size=3))
    scores = random_scores(lengths, labels, seed=draw(st.integers(0, 999)), spare=draw(st.integers(0, 2)))
    forbidden = random_scores(lengths, labels, seed=1000, spare=scores.shape[1] - max(lengths) - 1)
    scores = (scores * draw(st.sampled_from([1, 5, 300]))).masked_fill(
        forbidden > draw(st.sampled_from([9, 1.5, 0.7])), -torch.inf
    )
    rubbish = draw(st.sampled_from([torch.nan, torch.inf, -torch.inf, 1e9]))
    return scores.masked_fill(is_padding(scores, lengths), rubbish), lengths


@given(batches())
def test_everything_agrees_with_enumeration(batch):
    scores, lengths = batch
    distribution = TreeDistribution(scores.requires_grad_(), lengths)
    log_partition, marginals, entropy, best = (getattr(distribution, name)() for name in METHODS)
    (of_partition,), (of_entropy,) = (torch.autograd.grad(each.sum(), scores) for each in (log_partition, entropy))
    assert_close(of_partition, marginals)
    samples = distribution.sample(3, generator=torch.Generator().manual_seed(0))
    for row, length in enumerate(lengths):
        trees, totals = every_tree(scores[row], length)
        trees, totals = trees[totals.isfinite()], totals[totals.isfinite()]
        if not len(trees):
            assert log_partition[row] == -torch.inf
            assert not any(each.any() for each in (marginals[row], entropy[row], of_entropy[row], best[row]))
            assert not samples[:, row].any()
            continue
        logs = totals.log_softmax(0)
        expected_entropy = -(logs.exp() * logs).sum()
        assert_close(log_partition[row], totals.logsumexp(0))
        assert_close(marginals[row], torch.tensordot(logs.exp(), trees.double(), 1))
        assert_close(entropy[row], expected_entropy)
        assert_close(of_entropy[row], torch.autograd.grad(expected_entropy, scores)[0][row])
        assert torch.equal(best[row], trees[totals.argmax()])
        assert all(any(torch.equal(sample, tree) for tree in trees) for sample in samples[:, row])
        assert_close(TreeDistribution(scores[row : row + 1], [length]).log_prob(trees[:, None])[:, 0], logs)


@pytest.mark.parametrize("labels", [1, 7])
def test_equal_scores_count_the_catalan_numbers(labels):
    def catalan(words):
        return math.comb(2 * words - 2, words - 1) // words

    lengths = [1, 2, 5, 60]
    distribution = TreeDistribution(torch.zeros(4, 61, 61, labels, dtype=torch.float64), lengths)
    counts = [math.log(catalan(each)) + (2 * each - 1) * math.log(labels) for each in lengths]
    assert distribution.log_partition().tolist() == pytest.approx(counts)
    assert distribution.entropy().tolist() == pytest.approx(counts)
    # The trees that have a span of 20 words are those within it, times those in which it is one word.
    assert float(distribution.marginals()[3, 10, 30].sum()) == pytest.approx(catalan(20) * catalan(41) / catalan(60))


@LABELS
@pytest.mark.parametrize("forbidden", [False, True])
def test_first_and_second_derivatives_are_the_numerical_ones(labels, forbidden):
    scores, lengths = random_scores([4, 1, 3], labels), [4, 1, 3]
    mask = torch.zeros_like(scores)
    mask[0, 1, 3] = mask[2, 0, 2] = -torch.inf if forbidden else 0

    def call(name):
        return lambda scores: getattr(TreeDistribution(scores + mask, lengths), name)()

    for name in METHODS[:3]:
        assert torch.autograd.gradcheck(call(name), scores.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(call("log_partition"), scores, fast_mode=True)
    best = call("best_tree")(scores)
    assert torch.autograd.gradcheck(
        lambda each: TreeDistribution(each + mask, lengths).log_prob(best), scores, fast_mode=True
    )


@LABELS
def test_a_loss_that_is_undefined_for_impossible_spans_still_has_a_finite_gradient(labels):
    scores = random_scores([5, 2], labels)
    scores[0, 1, 3] = -torch.inf
    marginals = TreeDistribution(scores.requires_grad_(), [5, 2]).marginals()
    torch.special.entr(marginals).sum().backward()
    assert scores.grad.isfinite().all()
    assert scores.grad.any()


@pytest.mark.parametrize(("length", "labels"), [(5, ()), (3, (2,))])
def test_samples_are_as_frequent_as_they_are_probable(length, labels):
    scores, count = random_scores([length, 2], labels) / 2, 8_000
    samples = TreeDistribution(scores, [length, 2]).sample(count, generator=torch.Generator().manual_seed(0))
    seen = Counter(each.tobytes() for each in samples[:, 0].numpy())
    trees, totals = every_tree(scores[0], length)
    observed, expected = torch.tensor([seen[tree.numpy().tobytes()] for tree in trees]), count * totals.softmax(0)
    assert observed.sum() == count
    # Pearson's statistic, against its mean plus four standard deviations.
    assert ((observed - expected) ** 2 / expected).sum() < len(trees) + 4 * math.sqrt(2 * len(trees))


def test_samples_follow_the_generator_or_else_the_global_seed():
    distribution, state = TreeDistribution(torch.zeros(2, 13, 13, 2)), torch.get_rng_state()
    generator = torch.Generator().manual_seed(1)
    first, second = (distribution.sample(generator=generator) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(distribution.sample(), first)
    assert (first.shape, distribution.sample(0).shape) == ((2, 13, 13, 2), (0, 2, 13, 13, 2))


def results(scores, lengths):
    distribution = TreeDistribution(scores, lengths)
    found = [getattr(distribution, name)() for name in METHODS]
    return [*found, distribution.log_prob(found[-1])]


@LABELS
def test_large_charts_and_many_chunks_give_the_same_results(labels, monkeypatch):
    def with_gradient():
        found = results(scores, [9, 4])
        return [*found, *torch.autograd.grad(found[2].sum(), scores)]

    scores = random_scores([9, 4], labels).requires_grad_()
    expected = with_gradient()
    monkeypatch.setattr("chartless.models.spans.decoding.cky._SMALL_CHART", 0)
    monkeypatch.setattr("chartless.models.spans.forest._CPU_CHUNK", 20)
    assert_close(with_gradient(), expected)


@LABELS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int64])
def test_narrow_scores_are_summed_in_single_precision_even_under_autocast(labels, dtype):
    scores = (3 * random_scores([30, 7], labels)).to(dtype).requires_grad_(dtype.is_floating_point)
    with torch.autocast("cpu", torch.bfloat16):
        found = results(scores, [30, 7])
    assert {each.dtype for each in found} == {torch.float32, torch.bool}
    assert_close(found, results(scores.double(), [30, 7]), check_dtype=False, atol=1e-3, rtol=0)
    if scores.requires_grad:
        assert_close(torch.autograd.grad(found[0].sum(), scores)[0], found[1].to(dtype))


@LABELS
def test_the_smallest_float_forbids_as_minus_infinity_does(labels):
    scores = random_scores([5, 2], labels, dtype=torch.float32)
    forbidden = torch.zeros_like(scores, dtype=torch.bool)
    forbidden[0, 1, 3] = forbidden[0, 1, 4] = forbidden[0, 0, 2] = True
    masked = (scores.masked_fill(forbidden, each) for each in (-torch.inf, torch.finfo().min))
    assert_close(*(results(each, [5, 2]) for each in masked))


@LABELS
def test_nan_in_a_real_span_shows_in_its_own_sentence_only(labels):
    scores = random_scores([4, 4], labels)
    expected, scores[0, 1, 3] = results(scores, None), torch.nan
    distribution = TreeDistribution(scores)
    assert distribution.log_partition()[0].isnan()
    assert distribution.log_prob(expected[3])[0].isnan()
    assert_close([getattr(distribution, name)()[1] for name in METHODS], [each[1] for each in expected[:4]])


@LABELS
def test_any_grad_mode_or_layout_works_and_no_tensor_of_the_callers_changes(labels):
    scores, lengths = random_scores([5, 3], labels, spare=1)[:, 1:, 1:].transpose(1, 2), torch.tensor([5, 3])
    before = scores.clone(memory_format=torch.contiguous_format)
    expected = results(before.clone(), [5, 3])
    with torch.inference_mode():
        assert_close(results(scores.clone(), lengths), expected)
    assert_close(results(scores, lengths), expected)
    assert (torch.equal(scores, before), scores.requires_grad, lengths.tolist()) == (True, False, [5, 3])

    distribution = TreeDistribution(scores.requires_grad_(), lengths)
    with torch.inference_mode():
        distribution.marginals().zero_(), distribution.log_partition().zero_()
    assert_close(distribution.log_partition(), expected[0])
    assert_close(torch.autograd.grad(distribution.log_partition().sum(), scores)[0], expected[1])


@LABELS
def test_a_batch_may_be_empty(labels):
    assert [len(each) for each in results(torch.zeros(0, 4, 4, *labels), [])] == [0] * 5


@settings(max_examples=10)
@given(st.lists(random_trees(), min_size=1, max_size=3))
def test_trees_become_indicators_and_come_back(trees):
    labels = ["", *sorted({"S", *(name for tree in trees for name in join_chains(tree).values())})]
    sentences = [tree.words for tree in trees]
    lengths = list(map(len, sentences))
    gold = TreeDistribution(random_scores(lengths, (len(labels),)), lengths).from_trees(trees, labels)
    peaked = TreeDistribution(50.0 * gold, lengths)
    assert peaked.log_prob(gold).tolist() == pytest.approx([0] * len(trees), abs=1e-3)
    untagged = [Tree(tree.words, ["XX"] * len(tree.words), tree.phrases) for tree in trees]
    assert peaked.to_trees(peaked.best_tree(), sentences, labels) == untagged


def test_unlabelled_trees_are_binarised_to_the_right():
    distribution, tree = TreeDistribution(torch.zeros(1, 4, 4)), tree_of("(NP (DT the) (JJ old) (NN owl))")
    indicators = distribution.from_trees([tree])
    assert distribution.to_spans(indicators) == [[(0, 3, 0), (0, 1, 0), (1, 3, 0), (1, 2, 0), (2, 3, 0)]]
    (back,) = distribution.to_trees(indicators, [tree.words])
    assert back.brackets() == "(X (X (XX the)) (X (X (XX old)) (X (XX owl))))"


@given(st.sets(st.sampled_from([(i, j) for i in range(5) for j in range(6) if j - i > 1]), min_size=3, max_size=5))
def test_log_prob_takes_exactly_the_binary_trees(phrases):
    spans, indicators = phrases | {(0, 5), *((at, at + 1) for at in range(5))}, torch.zeros(1, 6, 6)
    indicators[(0, *zip(*spans, strict=True))] = 1
    distribution = TreeDistribution(torch.zeros(1, 6, 6))
    if spans in map(set, binary_trees(0, 5)):
        assert float(distribution.log_prob(indicators)) == pytest.approx(-math.log(14))
    else:
        with pytest.raises(InputError, match="sentence 1 are not a binary tree"):
            distribution.log_prob(indicators)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: TreeDistribution([[0.0]]), "must be a tensor"),
        (lambda _: TreeDistribution(torch.zeros(4, 4)), r"their shape is \(4, 4\)"),
        (lambda _: TreeDistribution(torch.zeros(2, 4, 3, 5)), "start and end both"),
        (lambda _: TreeDistribution(torch.zeros(2, 4, 4, 0)), "their shape"),
        (lambda own: TreeDistribution(own.scores, [3]), "must be 2 whole number"),
        (lambda own: TreeDistribution(own.scores, torch.tensor([3.0, 2.0])), "must be 2 whole number"),
        (lambda own: TreeDistribution(own.scores, torch.ones(2, 3, dtype=torch.bool)), "must be 2 whole number"),
        (lambda own: TreeDistribution(own.scores, [4, 2]), "4 boundaries fit sentences of 1 to 3 words, not 4"),
        (lambda own: TreeDistribution(own.scores, [3, 0]), "not 0"),
        (lambda own: own.sample(-1), "number of samples"),
        (lambda own: own.log_prob(own.best_tree()[0]), r"shape ends in \(2, 4, 4, 2\)"),
        (lambda own: own.log_prob(own.best_tree().flip(0)), "not a binary tree"),
        (lambda own: own.log_prob(own.marginals()), "not a binary tree"),
        (lambda own: own.to_spans(own.sample(3)), "one tree for each sentence"),
        (lambda own: own.to_trees(own.best_tree(), ["abc", "de"]), "2 label"),
        (lambda own: own.to_trees(own.best_tree(), ["abc"], ["", "S"]), r"have \[3\] words"),
        (lambda own: own.from_trees([tree_of("(S (A a) (A b) (A c))"), tree_of("(Q (A a) (A b))")], ["", "S"]), "'Q'"),
    ],
)
def test_wrong_arguments_get_a_clear_error(call, message):
    with pytest.raises(InputError, match=message):
        call(TreeDistribution(torch.zeros(2, 4, 4, 2), [3, 2]))


def test_the_docstrings_example_is_true():
    failed, attempted = doctest.testmod(tree_distribution)
    assert (failed, attempted > 0) == (0, True)
