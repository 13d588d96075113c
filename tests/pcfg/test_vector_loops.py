"""The vector loops of exact parsing give the plain loops' results, at every width that this processor has."""

import math
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless.cpu_features import InstructionSet
from chartless.pcfg import inside, vectors, viterbi
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar import Grammar
from support import small_grammar

pytestmark = pytest.mark.slow


def random_grammar(seed, scale=0.1, symbols=9):
    """Most left children have more right children than one tile holds."""
    draw = np.random.default_rng(seed)
    rules = np.argwhere(draw.random((symbols,) * 3) < 0.25)
    lexicon = scale * draw.random((3, symbols)) * (draw.random((3, symbols)) < 0.4)
    names = tuple(f"X{each}" for each in range(symbols))
    return Grammar(names, tuple("abc"), rules, scale * draw.random(len(rules)) ** 4, lexicon)


def random_sentences(count, longest):
    draw = np.random.default_rng(count)
    return [draw.choice(list("abc"), length).tolist() for length in draw.integers(1, longest + 1, count)]


def results(grammar, sentences):
    parser = ExactParser(grammar, threads=1)
    return parser.parse(sentences), parser.log_inside(sentences)


@pytest.mark.parametrize("limit", get_args(InstructionSet)[1:])
@pytest.mark.parametrize("scale", [1e-150, 1e-6, 0.1, 50.0])
@pytest.mark.parametrize("count", [1, 5, 9, 37])
def test_every_width_gives_the_plain_results(limit, scale, count, monkeypatch):
    grammar, sentences = random_grammar(count, scale), random_sentences(count, 25)
    monkeypatch.setenv("CHARTLESS_KERNELS", "off")
    parses, totals = results(grammar, sentences)
    monkeypatch.setenv("CHARTLESS_KERNELS", limit)
    assert results(grammar, sentences) == (parses, pytest.approx(totals, rel=1e-12, abs=1e-11))


def test_ordinary_sentences_need_no_log_space_chart(monkeypatch):
    monkeypatch.delenv("CHARTLESS_KERNELS", raising=False)
    monkeypatch.setattr("chartless.pcfg.charts.log_space_total", None)
    totals = ExactParser(random_grammar(0)).log_inside(random_sentences(50, 120))
    assert sum(map(math.isfinite, totals)) > 40


def test_a_sentence_s_total_does_not_depend_on_its_batch():
    parser, sentences = ExactParser(random_grammar(1)), random_sentences(40, 30)
    assert parser.log_inside(sentences) == [parser.log_inside([words])[0] for words in sentences]


def test_a_failure_to_compile_warns_once_and_changes_no_result(monkeypatch, caplog):
    grammar, sentences, parse = random_grammar(2), random_sentences(20, 12), viterbi._parse
    monkeypatch.delenv("CHARTLESS_KERNELS", raising=False)
    parses, totals = results(grammar, sentences)

    def refuse(*arguments):
        raise RuntimeError("LLVM cannot select the instruction")

    monkeypatch.setattr(vectors, "_compile_errors", [])
    monkeypatch.setattr(inside, "_fill", refuse)
    monkeypatch.setattr(viterbi, "_parse", lambda *arguments: (refuse if arguments[-1] else parse)(*arguments))
    assert results(grammar, sentences) == (parses, pytest.approx(totals, rel=1e-12))
    assert caplog.text.count("LLVM cannot select the instruction") == 1


WORDS = ("(", "é\U0001f600", "a\\")


@given(seed=st.integers(0, 20), sentences=st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6)))
def test_brackets_are_those_of_the_trees(seed, sentences):
    small = small_grammar(seed)
    parser = ExactParser(Grammar(small.symbols, WORDS, small.rules, small.probabilities, small.lexicon))
    expected = [(tree.brackets() if tree else "", log_prob) for tree, log_prob in parser.parse(sentences)]
    assert parser.brackets(sentences) == expected
