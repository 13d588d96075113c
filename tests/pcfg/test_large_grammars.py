"""Grammars with many nonterminals work, or are refused at a stated limit."""

import json
import math
import tracemalloc

import numpy as np
import pytest

from chartless import InputError
from chartless.datamodules import PCFGDataModule
from chartless.pcfg import arrays, consistency, lengths
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar_files import read_grammar
from support import small_grammar

SYMBOLS = 12_000


def ring(onward):
    """Symbol `i` is its own word, or with probability `onward[i]` two copies of the next symbol round a ring."""
    names = ["S", *(f"N{each}" for each in range(1, len(onward))), "S"]
    return "".join(
        f"{p} {names[i]} -> {names[i + 1]} {names[i + 1]}\n{1 - p} {names[i]} -> w{i}\n" for i, p in enumerate(onward)
    )


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "g.pcfg"
    path.write_text(ring([0.25] * SYMBOLS))
    return path


def test_loading_makes_no_table_of_symbols_by_symbols_or_words(large):
    tracemalloc.start()
    try:
        ExactParser(grammar := read_grammar(large))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2_000 * 2 * SYMBOLS
    with pytest.raises(InputError, match="12,000 words by its 12,000 nonterminals, and the limit is 100,000,000"):
        _ = grammar.lexicon


def test_cky_parses_what_fits_and_reports_the_line_that_does_not(cli, large):
    result = cli("cky", large, "--format", "jsonl", "--inside", stdin="w1 w2 w2\n" + "w0 " * 183 + "\nw0\n")
    first, second, third = map(json.loads, result.out.splitlines())
    assert (result.status, first["tree"], third["tree"]) == (1, "(S (N1 w1) (N1 (N2 w2) (N2 w2)))", "(S w0)")
    assert first["log_prob"] == pytest.approx(math.log(0.25**2 * 0.75**3)) == first["log_inside"]
    assert "line 2: a sentence of 183 words is too long: the limit is 182" in second["error"]


def test_sampling_and_info(cli, large):
    drawn = cli("grammar", "sample", large, "--min-length", 3, "--max-length", 3, "--count", 20).out
    assert {*drawn.splitlines()} == {"w1 w2 w2", "w2 w2 w1"}
    figures = json.loads(cli("grammar", "info", large, "--json", "--samples", 20).out)
    # The expected length L satisfies L = 0.75 + 0.25 * 2 L, and a sentence has one tree.
    assert (figures["mean_length"], figures["conditional_entropy"]) == (pytest.approx(1.5, abs=1e-3), 0)
    assert figures["nonterminals"] == figures["lexical_rules"] == SYMBOLS


def test_info_takes_fewer_samples_when_charts_are_large(cli, large, monkeypatch):
    monkeypatch.setattr("chartless.pcfg.sampling._ENTROPY_STEPS", 10**6)
    assert "estimated from only 3 sentences" in cli("grammar", "info", large, "--min-length=3", "--max-length=3").err


def test_training_is_refused_past_its_limit(large):
    with pytest.raises(InputError, match=r"12,000 nonterminals, and the limit for training .* is 10,000"):
        PCFGDataModule(grammar=str(large)).table("train")


@pytest.mark.parametrize(("onward", "is_same"), [(0.25 + 1e-15, True), (0.2501, False)])
def test_a_run_recognises_its_grammar_despite_rounding(tmp_path, onward, is_same):
    for name, probability in (("given", 0.25), ("stored", onward)):
        (tmp_path / name).write_text(ring([probability] * 3))
    assert PCFGDataModule(grammar=str(tmp_path / "given")).uses(tmp_path / "stored") == is_same


def test_a_large_random_grammar(cli):
    sizes = ["--nonterminals=5000", "--terminals=1000000", "--binary-rules=15000", "--lexical-rules=20000"]
    made = cli("grammar", "new", *sizes, "--em-steps=3").out
    assert len({line.split()[1] for line in made.splitlines()[2:]}) > 4_500
    sentences = cli("grammar", "sample", "-", "--count=3", stdin=made).out
    assert len(sentences.splitlines()) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new --nonterminals=10000000000", "at most 2,000,000 nonterminals"),
        ("new --terminals=10000000000", "at most 2,000,000 terminals"),
        ("new --nonterminals=1000 --binary-rules=100000", "limited to 500 steps of EM, not 1,000"),
        ("sample - --max-length=2000", "sentences of 2,000 words are too long: the limit is 1,000"),
    ],
)
def test_too_much_work_is_refused(cli, monkeypatch, arguments, message):
    monkeypatch.setattr(lengths, "MAX_TABLE_CELLS", 3_000)
    result = cli("grammar", *arguments.split(), stdin=ring([0.25] * 3))
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize("binary", [0.499, 0.501])
def test_growth_of_a_large_tangled_grammar(binary):
    random = np.random.default_rng(0)
    rules = np.column_stack([np.arange(3_000).repeat(4), random.integers(3_000, size=(12_000, 2))])
    # Rescaling the rows by a positive vector's entries makes it an eigenvector, and 2 x binary the growth.
    vector = random.uniform(0.7, 1, 3_000)
    scales = 2 * binary * vector / np.bincount(rules[:, 0], vector[rules[:, 1:]].sum(1))
    assert bool(consistency.endless_growth(rules, scales[rules[:, 0]], 1.0001)) == (binary > 0.5)


@pytest.mark.parametrize("seed", range(3))
def test_the_sparse_methods_agree_with_the_dense_ones(monkeypatch, seed):
    grammar, target = small_grammar(seed), np.array([0, 0.1, 0.2, 0.3, 0.2, 0.2])

    def results():
        stepped = lengths.em_step(grammar.rules, grammar.probabilities, grammar.lexical_totals, target)
        return *stepped, lengths.length_distribution(grammar, 1, 9)[1]

    dense = results()
    monkeypatch.setattr(lengths, "_is_sparse", lambda *_: True)
    for one, other in zip(dense, results(), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-12)
    monkeypatch.setattr(arrays, "_SMALL_LEXICON", 0)
    ids = np.array([2, 0, 0, 1])
    np.testing.assert_allclose(np.exp(arrays.WordScores(grammar, logs=True)(ids)), grammar.lexicon[ids])
