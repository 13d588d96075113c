"""The k best trees, constraints and confidence, against enumeration."""

import json
import math
from functools import cache
from itertools import combinations, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chartless import Constraints, InputError, Parser
from chartless.lightning_modules import HeadOptions
from chartless.limits import MAX_WORDS
from chartless.models.spans.decoding import decoders
from chartless.models.spans.decoding.constraints import make_rules
from chartless.models.spans.decoding.k_best import MAX_K_BEST_WORDS, has_tree, k_best_trees
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.vocabulary import Vocabulary
from rnng_oracle import small_rnng
from support import FEW_TREES, assert_well_formed, binary_trees, crosses, tiny_module, toy_treebank, trees_of

CHAINS, SYMBOLS = Vocabulary(("", "A", "A B"), ()), Vocabulary.from_symbols(("A", "B"))
SENTENCES = [tree.words for tree in trees_of(toy_treebank(12, seed=9))]
WORDS = ["the", "owl", "sees", "the", "barn", "."]


@cache
def every_tree(length, normal_form):
    """Each is a tuple of `(start, end, label id)` in bracket order."""
    if normal_form:
        shapes = [[span for span in tree if span[1] - span[0] > 1] for tree in binary_trees(0, length)]
    else:
        spans = sorted(combinations(range(length + 1), 2), key=lambda span: (span[0], -span[1]))
        subsets = (each for size in range(2 * length) for each in combinations(spans, size))
        shapes = [each for each in subsets if not any(crosses(*pair) for pair in combinations(each, 2))]
    return [
        tuple((*span, label) for span, label in zip(shape, labels, strict=True))
        for shape in shapes
        for labels in product((1, 2), repeat=len(shape))
    ]


def obeys(phrases, constraints):
    held = {*phrases, *(phrase[:2] for phrase in phrases)}
    return held.issuperset(constraints.required) and held.isdisjoint(constraints.forbidden)


@st.composite
def problems(draw):
    vocabulary = draw(st.sampled_from([CHAINS, SYMBOLS]))
    length = draw(st.integers(1, 6 if vocabulary.normal_form else 4))
    bounds = st.sampled_from(list(combinations(range(length + 1), 2)))
    spans = st.lists(st.builds(tuple.__add__, bounds, st.sampled_from([(), (), ("A",), ("B",)])), max_size=2)
    return vocabulary, length, Constraints(required=draw(spans), forbidden=draw(spans))


@pytest.mark.parametrize("k", [1, 2, 40])
@given(problem=problems(), seed=st.integers(0, 10_000), ties=st.booleans())
def test_the_search_equals_enumeration(k, problem, seed, ties):
    vocabulary, length, constraints = problem
    table = torch.randn(length, length + 1, 3, generator=torch.Generator().manual_seed(seed))
    table = table.round() if ties else table
    margins = (table - table[..., :1]).tolist()
    expected = {
        tree: sum(margins[start][end][label] for start, end, label in tree)
        for tree in every_tree(length, vocabulary.normal_form)
        if obeys([(*span, name) for *span, label in tree for name in vocabulary.chains[label]], constraints)
    }
    try:
        rules = make_rules(constraints, length, vocabulary)
    except InputError:
        assert not expected
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoders, "_CPU_CHUNK", 4)
        index = SpanIndex(torch.tensor([length]))
        found = k_best_trees(lambda spans: table[spans.first, spans.last + 1], index, vocabulary, k, rules)
    scores = [each.score for each in found]
    assert scores == pytest.approx(sorted(expected.values(), reverse=True)[:k], abs=1e-9)
    assert scores == pytest.approx([expected[tuple(each.phrases)] for each in found], abs=1e-9)
    assert len({tuple(each.phrases) for each in found}) == len(found)
    assert has_tree(length, vocabulary, rules) == bool(expected)


def test_every_tree_is_found_once_and_no_depth_recurses():
    def flat(spans):
        return torch.tensor([0.0, 1.0, 0.5]).expand(len(spans.first), -1)

    found = k_best_trees(flat, SpanIndex(torch.tensor([3])), CHAINS, 1_000)
    assert sorted(tuple(each.phrases) for each in found) == sorted(every_tree(3, False))
    (deep,) = k_best_trees(flat, SpanIndex(torch.tensor([1_100])), CHAINS, 1)
    assert len(deep.phrases) == deep.score == 2 * 1_100 - 1


@pytest.mark.parametrize("model", ["SpanClassifier", "GradientDecoding", "ChartParser"])
def test_the_first_of_the_k_best_is_the_cky_tree_alone_or_in_a_batch(runs, model):
    parser = Parser.from_pretrained(runs(model), decoder="cky", precision="fp32")
    lists = parser.parse_k_best([*SENTENCES, []], 4)
    for trees, best in zip(lists, parser.parse(SENTENCES), strict=False):
        assert (trees[0], len(set(trees))) == (best, 4)
        assert trees[0].probabilities == pytest.approx(best.probabilities, abs=1e-4)
        assert trees[0].confidence == pytest.approx(best.confidence, abs=1e-4)
        assert [tree.score for tree in trees] == sorted((tree.score for tree in trees), reverse=True)
    assert (lists[3], list(map(str, lists[-1]))) == (parser.parse_k_best([SENTENCES[3]], 4)[0], [""])


@pytest.mark.parametrize("binarize", [False, True])
def test_scores_charts_and_confidence_follow_from_the_spans_distributions(binarize):
    module = tiny_module("classifier", head=HeadOptions(width=32, binarize=binarize))
    model, words = module.new_model(trees_of(FEW_TREES)), ["Owls", "hunt", "mice", "."]
    torch.nn.init.normal_(model.network.head.output.weight, std=0.5)
    torch.nn.init.constant_(model.network.head.output.bias[:1], 3.0)
    parser, batch, chains = (
        Parser(model, precision="fp32", device="cpu"),
        model.collator([words]),
        model.collator.vocabulary.chains,
    )
    rows = model.network.head(model.network(batch).boundaries, batch.index.spans).softmax(-1).tolist()
    spans = {
        span: list(zip(chains, row, strict=True)) for span, row in zip(combinations(range(5), 2), rows, strict=True)
    }

    def probability(tree, span):
        chain = [label for *own, label in tree.phrases if tuple(own) == span]
        return sum(p for labels, p in spans[span] if labels == chain)

    expected_phrases = sum(len(chain) * p for each in spans.values() for chain, p in each)
    ranked, chart = parser.parse_k_best([words], 30)[0], parser.span_chart(words)
    assert len(set(ranked)) == 30
    for tree in [*ranked, parser.parse([["Hide"], words])[1], chart.tree]:
        own = [probability(tree, phrase[:2]) for phrase in tree.phrases]
        assert tree.probabilities == pytest.approx(own, abs=1e-4)
        assert tree.confidence == pytest.approx(2 * (1 + sum(own)) / (2 + len(own) + expected_phrases), abs=1e-4)
    for tree in ranked:
        odds = sum(math.log(probability(tree, span) / probability(ranked[0], span)) for span in spans)
        assert tree.score - ranked[0].score == pytest.approx(odds, abs=1e-3)
    for span, each in spans.items():
        phrases = [(p, " ".join(chain)) for chain, p in each if chain]
        assert chart.probabilities[span] == pytest.approx(sum(p for p, _ in phrases), abs=1e-4)
        assert chart.labels[span] == max(phrases)[1]


@pytest.mark.parametrize("model", ["SpanClassifier", "ChartParser"])
def test_constraints_bind_only_their_own_sentence(runs, model):
    parser = Parser.from_pretrained(runs(model), precision="fp32")
    (free,) = parser.parse([WORDS])
    wishes = Constraints(required=[(1, 3, "PP")], forbidden=[(0, 6)])
    assert not obeys(free.phrases, wishes)
    one, bound, other = parser.parse([WORDS] * 3, constraints=[None, wishes, Constraints()])
    assert one == other == free
    for tree in [bound, *parser.parse_k_best([WORDS], 5, constraints=[wishes])[0]]:
        assert obeys(tree.phrases, wishes)
        assert_well_formed(tree, WORDS)
    if model == "SpanClassifier":
        # The probability is what the model thought before it was told.
        assert bound.probabilities[bound.phrases.index((1, 3, "PP"))] < 0.1
        assert bound.confidence < free.confidence


def test_a_model_of_a_grammar_keeps_its_trees_binary(pcfg_runs):
    parser = Parser.from_pretrained(pcfg_runs(), decoder="cky", precision="fp32")
    words = list(parser._model.collator.tokenizer.ids)[-5:]
    (trees,) = parser.parse_k_best([words], 20)
    assert [trees[0]] == parser.parse([words])
    assert {len(tree.phrases) for tree in trees} == {4}
    assert trees[0].confidence == pytest.approx((1 + sum(trees[0].probabilities)) / 5)
    with pytest.raises(InputError, match="sentence 1: a model of a grammar gives only full binary trees"):
        parser.parse([words[:3]], constraints=[Constraints(forbidden=[(0, 2), (1, 3)])])


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        ({"required": [(0, 3), (2, 5)]}, r"the required spans \(0, 3\) and \(2, 5\) cross"),
        ({"required": [(0, 2)], "forbidden": [(0, 2)]}, r"no label .* the span \(0, 2\)"),
        ({"required": [(0, 2, "Np")]}, "no label 'Np'; it has NP, PP, S, VP"),
        ({"forbidden": [(4, 7)]}, "end <= 6"),
        ({"required": [(2, 2)]}, "start < end"),
        ({"required": (0, 2)}, "a constraint is"),
        ({"required": [(0.0, 2)]}, "a constraint is"),
        ({"forbidden": "NP"}, "must be a list"),
    ],
)
def test_impossible_constraints_are_explained(runs, wishes, message):
    with pytest.raises(InputError, match=message):
        Parser.from_pretrained(runs()).parse([WORDS], constraints=[Constraints(**wishes)])


def test_what_a_model_cannot_do_is_refused_before_any_work(runs):
    rnng, span, chart = (
        Parser(small_rnng(False)),
        *(Parser.from_pretrained(runs(n)) for n in ("SpanClassifier", "ChartParser")),
    )
    assert rnng.parse([["a"]])[0].confidence is chart.parse([WORDS])[0].confidence is None
    for parser in (rnng, span, chart):
        parser._batcher.batches = None
    for call, message in [
        (lambda: rnng.parse_k_best([], 2), "only a span parser gives k best trees"),
        (
            lambda: rnng.parse([["a"]], constraints=[Constraints(required=[(0, 1)])]),
            "only a span parser takes constraints",
        ),
        (lambda: rnng.span_chart(["a"]), "span probabilities, and this is a discriminative"),
        (lambda: chart.span_chart(WORDS), "trained with a margin loss"),
        (lambda: span.span_chart([]), "no words"),
        (lambda: span.span_chart(["a"] * (MAX_WORDS + 1)), "the limit is 2,000"),
        (lambda: span.parse_k_best([WORDS], 0), "from 1 to 1,000"),
        (lambda: span.parse_k_best([WORDS], 1_001), "from 1 to 1,000"),
        (lambda: span.parse_k_best([WORDS, ["a"] * (MAX_K_BEST_WORDS + 1)], 2), "sentence 2: .* is 500"),
        (lambda: span.parse([WORDS], constraints=[]), "constraints for 0"),
        (lambda: span.parse([WORDS], constraints=Constraints()), "must be a list"),
        (lambda: span.parse([WORDS], constraints=[[(0, 2)]]), "a Constraints or None"),
        (lambda: span.parse("Owls hunt."), "parse_text"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_command_keeps_the_k_best_on_their_sentences_line(cli, runs):
    text = f"{' '.join(WORDS)}\n\n{'a ' * (MAX_K_BEST_WORDS + 1)}\n"
    (expected,) = Parser.from_pretrained(runs()).parse_k_best([WORDS], 3)
    result = cli("parse", runs(), "--tokenized", "--k-best", 3, stdin=text)
    assert (result.status, result.out) == (1, "\t".join(map(str, expected)) + "\n\n\n")
    lines = cli("parse", runs(), "--tokenized", "--k-best", 3, "--format", "jsonl", stdin=text).out.splitlines()
    first, blank, refused = map(json.loads, lines)
    assert [each["tree"] for each in first["k_best"]] == list(map(str, expected))
    assert [each["score"] for each in first["k_best"]] == pytest.approx([tree.score for tree in expected], abs=1e-4)
    assert (first["tree"], blank["k_best"], "line 3" in refused["error"]) == (str(expected[0]), [], True)


def test_the_command_reads_constraints_and_goes_on_past_bad_ones(cli, runs):
    bad = [
        {"words": WORDS, "require": []},
        {"words": "a b"},
        {"words": [1]},
        {"words": ["a"], "required": [[0, 2]]},
        [],
    ]
    records = [{"words": WORDS, "required": [[1, 3, "PP"]]}, *bad, {"words": WORDS}]
    result = cli("parse", runs(), "--constrained", stdin="\n".join(map(json.dumps, records)) + "\n\n{\n" + "[" * 9_999)
    lines = result.out.splitlines()
    assert (result.status, [bool(line) for line in lines]) == (1, [True, *[False] * 5, True, *[False] * 3])
    assert [(1, 3, "PP") in tree.phrases for tree in trees_of(result.out)] == [True, False]
    assert [number for number in range(1, 11) if f"line {number}:" in result.err] == [2, 3, 4, 5, 6, 9, 10]
