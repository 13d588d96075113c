"""One contract for the compiled charts and the torch ones."""

import json
import math
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless import InputError
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.tensors import torch_struct_cky
from chartless.pcfg.tensors.charts import TorchCharts
from support import SHARED, all_parses, needs_shared, small_grammar, tree_of

PATHS = pytest.mark.parametrize("path", [ExactParser, TorchCharts])
SENTENCES = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1, max_size=4)
CATALAN = "0.4 S -> S S\n0.001 S -> a\n0.599 S -> b"


@pytest.fixture
def write(tmp_path):
    def written(text):
        (tmp_path / "g.pcfg").write_text(text)
        return tmp_path / "g.pcfg"

    return written


def log(probability):
    return math.log(probability) if probability else -math.inf


def plain_cky(grammar, words):
    """Viterbi CKY in Python floats, with ties to the first rule and then the leftmost split."""
    logs = np.log(grammar.probabilities).tolist()
    rules = list(zip(grammar.rules.tolist(), logs, strict=True))

    @cache
    def best(start, end, symbol):
        node = [[start, end, symbol]]
        if end - start == 1:
            return log(grammar.lexicon[grammar.words.index(words[start]), symbol]), node
        options = [
            (one[0] + other[0] + weight, node + one[1] + other[1])
            for (parent, left, right), weight in rules
            if parent == symbol
            for one, other in ((best(start, split, left), best(split, end, right)) for split in range(start + 1, end))
        ]
        top = max((score for score, _ in options), default=-math.inf)
        return top, next((nodes for score, nodes in options if score >= top - 1e-9), node)

    return best(0, len(words), 0)


def nearly_tied_grammar(seed, symbols, noise, scale):
    """Random rules whose weights are `scale` or half of it, but for a relative `noise`."""
    draw = np.random.default_rng(seed)

    def weights(*shape):
        return scale / draw.integers(1, 3, shape) * (1 + noise * draw.random(shape))

    rules = np.argwhere(draw.random((symbols,) * 3) < 0.8 / symbols**0.5)
    lexicon = weights(3, symbols) * (draw.random((3, symbols)) < 0.6)
    return Grammar(tuple(f"X{each}" for each in range(symbols)), tuple("abc"), rules, weights(len(rules)), lexicon)


@PATHS
@settings(max_examples=30)
@given(seed=st.integers(0, 99), sentences=SENTENCES)
def test_best_parses_and_inside_scores_equal_enumeration(path, seed, sentences):
    grammar = small_grammar(seed)
    parser = path(grammar)
    with torch.inference_mode():
        results = zip(parser.parse(sentences), ExactParser(grammar).log_inside(sentences), strict=True)
    for words, ((tree, log_prob), inside) in zip(sentences, results, strict=True):
        parses = all_parses(grammar, words)
        assert log_prob == pytest.approx(log(max(parses.values(), default=0)))
        assert log(parses[tree] if parses else 0) == pytest.approx(log_prob)
        assert (tree is None) == (not parses)
        assert inside == pytest.approx(log(sum(parses.values())), abs=1e-10)


@needs_shared
@PATHS
@pytest.mark.parametrize("name", ["rules100", "rules400", "rules800", "syntheticpcfg-output"])
def test_the_yardstick_answers(path, name):
    grammar = read_grammar(SHARED / f"grammars/{name}.pcfg")
    records = [json.loads(line) for line in (SHARED / f"grammars/{name}.expected.jsonl").read_text().splitlines()]
    records.sort(key=lambda record: len(record["sentence"].split()))
    parser = path(grammar)
    for offset in range(0, len(records), 10):
        batch = records[offset : offset + 10]
        sentences = [record["sentence"].split() for record in batch]
        for record, parse, inside in zip(
            batch, parser.parse(sentences), ExactParser(grammar).log_inside(sentences), strict=True
        ):
            assert (parse.log_prob, inside) == pytest.approx((record["log_prob"], record["log_inside"]), abs=1e-5)
            # Ties exist, so the tree is checked by its probability.
            assert log(all_parses(grammar, parse.tree.words, like=parse.tree)[parse.tree]) == pytest.approx(
                parse.log_prob
            )


@PATHS
def test_nothing_underflows_at_300_words(path, write):
    # X explains every span far better than S does, which defeats scaling a span's scores by their maximum.
    parser, words = path(read_grammar(write(f"{CATALAN}\n0.5 X -> X X\n0.5 X -> a"))), ["a"] * 300
    one_tree = 299 * math.log(0.4) + 300 * math.log(0.001)
    ((tree, log_prob),) = parser.parse([words])
    assert (len(tree.phrases), log_prob) == (299, pytest.approx(one_tree))
    assert ExactParser(parser.grammar).log_inside([words])[0] == pytest.approx(
        one_tree + math.log(math.comb(598, 299) // 300), abs=1e-7
    )


@PATHS
def test_a_grammar_with_no_binary_rule_and_unusable_sentences(path, write):
    parser = path(read_grammar(write("1 S -> a")))
    assert parser.parse([["a"], ["a", "a"]]) == [(tree_of("(S a)"), 0), (None, -math.inf)]
    for words, message in [(["z"], "the word 'z' is not in the grammar"), ([], "word")]:
        with pytest.raises(InputError, match=message):
            parser.parse([words])


def test_ties_go_to_the_leftmost_split_whatever_the_block_or_threads(write):
    grammar, words = read_grammar(write(CATALAN)), list("abbab")
    expected = tree_of("(S (S a) (S (S b) (S (S b) (S (S a) (S b)))))")
    for threads, copies in [(1, 1), (3, 200)]:
        assert {parse.tree for parse in ExactParser(grammar, threads=threads).parse([words] * copies)} == {expected}


@pytest.mark.parametrize("symbols", [2, 5, 9])
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-7, 1e-5])
@pytest.mark.parametrize("scale", [1e-200, 0.1, 3.0])
def test_differences_too_small_for_float32_are_settled_as_in_float64(symbols, noise, scale):
    grammar, draw = nearly_tied_grammar(symbols, symbols, noise, scale), np.random.default_rng(0)
    sentences = [draw.choice(list("abc"), length).tolist() for length in draw.integers(1, 9, 11)]
    parser = ExactParser(grammar)
    for words, parse in zip(sentences, parser.parse(sentences), strict=True):
        score, nodes = plain_cky(grammar, words)
        parsed = score > -math.inf
        assert parse == (grammar.tree(words, nodes) if parsed else None, pytest.approx(score, rel=1e-14, abs=1e-14))
        found = parser.derivations(np.array([grammar.word_ids(words)]))[0].tolist()
        assert found == (nodes if parsed else [[0, 0, 0]] * (2 * len(words) - 1))


def test_a_parse_depends_on_no_other_sentence_however_the_work_is_divided():
    grammar, draw = nearly_tied_grammar(0, 4, 1e-3, 0.1), np.random.default_rng(0)
    lengths = draw.permutation([*draw.integers(1, 30, 600), 299, 300, 301, 310])
    sentences = [draw.choice(list("abc"), length).tolist() for length in lengths]
    parser = ExactParser(grammar, threads=2)
    alone = [parser.parse([words])[0] for words in sentences]
    for count in [*range(10), len(sentences)]:
        assert parser.parse(sentences[:count]) == alone[:count]
    ids = draw.integers(0, 3, (900, 10))
    np.testing.assert_array_equal(parser.derivations(ids), [parser.derivations(row[None])[0] for row in ids])
    assert parser.derivations(ids[:0]).shape == (0, 19, 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ab", "a sentence is a list of words"),
        (["a", ["b"]], "word 2 must be a non-empty string"),
        (["a"] * 2001, "the sentence has 2,001 words"),
    ],
)
def test_an_unusable_sentence_is_named(words, message):
    with pytest.raises(InputError, match=f"sentence 2: {message}"):
        ExactParser(small_grammar(0)).parse([["a"], words])


@pytest.mark.skipif(not torch_struct_cky.is_available(), reason="torch-struct is not installed")
@settings(max_examples=30)
@given(seed=st.integers(0, 99), sentences=SENTENCES)
def test_torch_struct_finds_trees_that_score_the_same(seed, sentences):
    grammar = small_grammar(seed)
    with torch.inference_mode():
        found = torch_struct_cky.TorchStructCKY(grammar, torch.device("cpu")).parse(sentences)
    for words, (tree, log_prob), exact in zip(sentences, found, ExactParser(grammar).parse(sentences), strict=True):
        assert log_prob == pytest.approx(exact.log_prob, abs=1e-4)
        assert log(all_parses(grammar, words)[tree] if tree else 0) == pytest.approx(exact.log_prob, abs=1e-4)


def test_the_command_reports_failed_lines_and_goes_on(cli, write):
    path, text = write("0.5 S -> A A\n0.5 S -> (\n1 A -> a"), "a a\na\n\na z\n(\n"
    result = cli("cky", path, stdin=text)
    assert (result.status, result.out) == (1, "(S (A a) (A a))\n\n\n\n(S -LRB-)\n")
    assert "line 2: the grammar gives this sentence no parse" in result.err
    assert "line 4: the word 'z' is not in the grammar" in result.err
    records = [
        json.loads(line) for line in cli("cky", path, "--format", "jsonl", "--inside", stdin=text).out.splitlines()
    ]
    assert ["error" in record for record in records] == [False, True, False, True, False]
    assert (records[0]["log_prob"], records[0]["log_inside"]) == pytest.approx([math.log(0.5)] * 2)
