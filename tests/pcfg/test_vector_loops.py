"""The vector loops of exact parsing give the same results at every width that this processor has."""

import math
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless.cpu_features import InstructionSet
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.tensors.charts import TorchCharts
from support import small_grammar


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


def plain_inside(grammar, words):
    """The inside algorithm in log space. `rows[width - 1]` is `(starts, symbols)`."""
    parent, left, right = grammar.rules.T
    with np.errstate(divide="ignore"):
        rows = [np.log(grammar.lexicon[grammar.word_ids(words)])]
    for starts in range(len(words) - 1, 0, -1):
        splits = [one[:starts, left] + other[-starts:, right] for one, other in zip(rows, reversed(rows), strict=True)]
        rows.append(np.full((starts, len(grammar.symbols)), -np.inf))
        np.logaddexp.at(rows[-1].T, parent, (np.logaddexp.reduce(splits) + np.log(grammar.probabilities)).T)
    return rows[-1][0, 0]


@pytest.mark.parametrize("scale", [1e-150, 1e-6, 0.1, 50.0])
@pytest.mark.parametrize("count", [1, 5, 9, 37])
def test_every_width_gives_the_results_of_a_plain_chart(scale, count, monkeypatch):
    grammar, sentences = random_grammar(count, scale), random_sentences(count, 25)
    best = [each.log_prob for each in TorchCharts(grammar).parse(sentences)]
    totals = [plain_inside(grammar, words) for words in sentences]
    trees = set()
    for limit in get_args(InstructionSet):
        monkeypatch.setenv("CHARTLESS_KERNELS", limit)
        parser = ExactParser(grammar, threads=1)
        trees.add(parses := tuple(parser.parse(sentences)))
        assert [each.log_prob for each in parses] == pytest.approx(best, rel=1e-12, abs=1e-11)
        assert parser.log_inside(sentences) == pytest.approx(totals, rel=1e-12, abs=1e-11)
    assert len(trees) == 1


def test_ordinary_sentences_need_no_log_space_chart(monkeypatch):
    monkeypatch.delenv("CHARTLESS_KERNELS", raising=False)
    monkeypatch.setattr("chartless.pcfg.charts.log_space_total", None)
    totals = ExactParser(random_grammar(0)).log_inside(random_sentences(50, 120))
    assert sum(map(math.isfinite, totals)) > 40


def test_a_sentence_s_total_does_not_depend_on_its_batch():
    parser, sentences = ExactParser(random_grammar(1)), random_sentences(40, 30)
    assert parser.log_inside(sentences) == [parser.log_inside([words])[0] for words in sentences]


WORDS = ("(", "é\U0001f600", "a\\")


@given(seed=st.integers(0, 20), sentences=st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6)))
def test_brackets_are_those_of_the_trees(seed, sentences):
    small = small_grammar(seed)
    parser = ExactParser(Grammar(small.symbols, WORDS, small.rules, small.probabilities, small.lexicon))
    expected = [(tree.brackets() if tree else "", log_prob) for tree, log_prob in parser.parse(sentences)]
    assert parser.brackets(sentences) == expected
