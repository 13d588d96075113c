"""One contract for the compiled charts and the torch ones."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless import InputError
from chartless.decoding import torch_struct_cky
from chartless.decoding.pcfg_charts import TorchCharts
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar_files import read_grammar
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


@PATHS
@settings(max_examples=30)
@given(seed=st.integers(0, 99), sentences=SENTENCES)
def test_best_parses_inside_scores_and_marginals_equal_enumeration(path, seed, sentences):
    grammar = small_grammar(seed)
    parser = path(grammar)
    with torch.inference_mode():
        results = zip(parser.parse(sentences), parser.log_inside(sentences), parser.marginals(sentences), strict=True)
    for words, ((tree, log_prob), inside, marginals) in zip(sentences, results, strict=True):
        parses = all_parses(grammar, words)
        assert log_prob == pytest.approx(log(max(parses.values(), default=0)))
        assert log(parses[tree] if parses else 0) == pytest.approx(log_prob)
        assert (tree is None) == (not parses)
        assert float(inside) == pytest.approx(log(sum(parses.values())), abs=1e-10)
        expected = np.zeros(marginals.shape)
        for each, probability in parses.items():
            for start, end, label in [*each.phrases, *((at, at + 1, tag) for at, tag in enumerate(each.tags))]:
                expected[start, end, grammar.symbols.index(label)] += probability / sum(parses.values())
        np.testing.assert_allclose(marginals, expected, atol=1e-10)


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
        for record, parse, inside in zip(batch, parser.parse(sentences), parser.log_inside(sentences), strict=True):
            assert (parse.log_prob, float(inside)) == pytest.approx(
                (record["log_prob"], record["log_inside"]), abs=1e-5
            )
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
    assert float(parser.log_inside([words])[0]) == pytest.approx(
        one_tree + math.log(math.comb(598, 299) // 300), abs=1e-7
    )
    assert float(parser.marginals([words])[0].sum()) == pytest.approx(599)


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
