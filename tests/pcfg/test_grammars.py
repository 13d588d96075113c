"""Grammar files, generation and sampling."""

import json
import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from chartless import InputError
from chartless.pcfg.generation import GrammarRecipe, random_grammar
from chartless.pcfg.grammar_files import grammar_lines, read_grammar
from chartless.pcfg.lengths import em_step, length_chart
from chartless.pcfg.sampling import conditional_entropy, samples
from support import AMBIGUOUS, SHARED, all_parses, needs_shared, small_grammar, trees_of

SMALL = ["--nonterminals", 4, "--terminals", 9, "--binary-rules", 14, "--lexical-rules", 15, "--em-steps", 40]


@pytest.fixture
def grammar_of(tmp_path):
    def read(text):
        (tmp_path / "g.pcfg").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_grammar(tmp_path / "g.pcfg")

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rule for the start symbol"),
        ("0.5 S -> a", "not normalised: the rules of S sum to 0.5"),
        ("0.6 S -> S S\n0.4 S -> a", "inconsistent: derivations grow 1.2 times"),
        ("0.5 S -> a\n0.5 S -> S A\n1 A -> A S", "inconsistent: A can never produce words"),
        ("1 S -> A\n1 A -> a", "line 1: not in Chomsky normal form: A is a nonterminal on its own"),
        ("1 A -> a\n1 S -> A b", "line 2: not in Chomsky normal form: b is in a pair"),
        ("1 S -> A A A\n1 A -> a", "line 1: not in Chomsky normal form: the rule has 3 children"),
        ("0.5 S -> a\n0.5 S -> a", "line 2: the rule repeats that of line 1"),
        ("S -> a [1.0]", "line 1: expected `probability LHS -> RHS`"),
        ("1,0 S -> a", "must be a number from 0 to 1, not '1,0'"),
        ("nan S -> a", "must be a number from 0 to 1"),
        ("1 S -> a\n1 A( -> a", "line 2: the nonterminal 'A(' holds a bracket"),
        ("# chartless grammar, format 2\n1 S -> a", "upgrade chartless"),
    ],
)
def test_an_unusable_grammar_is_explained(grammar_of, text, message):
    with pytest.raises(InputError) as raised:
        grammar_of(text)
    assert "g.pcfg" in str(raised.value)
    assert message in str(raised.value)


def test_comments_and_files_as_people_save_them(grammar_of):
    grammar = grammar_of("#title\r\n\r\n0.5\tS\t->\t# # a hash\r\n5e-1 S -> ( \r\n0 S -> S S # never".encode("utf-16"))
    assert (grammar.words, len(grammar.rules)) == (("#", "("), 0)


@given(
    st.lists(
        st.sampled_from(["1 S -> a", "0.5 S -> a", "0.5 S -> A S", "1 A -> S S", "1 A -> b", "0 A -> c", "1 ->", "#"])
    )
)
@example(lines=["0.5 S -> a", "0.5 S -> A S", "1 A -> b"])
def test_any_file_gives_a_usable_grammar_or_a_clear_error(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any.pcfg"
    path.write_text("\n".join(lines))
    try:
        grammar = read_grammar(path)
    except InputError:
        return
    assert next(samples(grammar, seed=0)).log_prob <= 0


@pytest.mark.parametrize("seed", range(5))
def test_a_generated_grammar_reads_back_exactly_in_any_order(grammar_of, seed):
    grammar = random_grammar(
        GrammarRecipe(nonterminals=12, terminals=30, binary_rules=40, lexical_rules=20, em_steps=9), seed
    )
    lines = list(grammar_lines(grammar))
    assert list(grammar_lines(grammar_of("\n".join(reversed(lines))))) == lines
    assert not (grammar.rules[:, 1:] == 0).any()


def test_an_em_step_is_the_normalised_gradient_and_never_lowers_the_likelihood():
    grammar, target = small_grammar(0), np.array([0, 0.1, 0.2, 0.3, 0.4])
    rules, weights = grammar.rules, np.concatenate([grammar.probabilities, grammar.lexicon.sum(0)])
    owners = np.concatenate([rules[:, 0], np.arange(len(grammar.symbols))])

    def likelihood(weights):
        return target[1:] @ np.log(length_chart(rules, *np.split(weights, [len(rules)]), 4)[1:, 0])

    nudges = 1e-6 * np.diag(weights)
    counts = np.array([likelihood(weights + nudge) - likelihood(weights - nudge) for nudge in nudges]) / 2e-6
    stepped = np.concatenate(em_step(rules, *np.split(weights, [len(rules)]), target))
    np.testing.assert_allclose(stepped, counts / np.bincount(owners, counts)[owners], atol=1e-7)
    assert likelihood(stepped) > likelihood(weights)


def test_samples_and_the_entropy_follow_the_enumerated_distribution(grammar_of):
    grammar = grammar_of(AMBIGUOUS)
    sentences = [words for n in (2, 3) for words in np.array(list(np.ndindex(*[2] * n))).choose(["a", "b"]).tolist()]
    parses = [all_parses(grammar, words) for words in sentences]
    exact = {tree: probability for each in parses for tree, probability in each.items()}
    total, count = sum(exact.values()), 20_000
    drawn = list(islice(samples(grammar, seed=0, min_length=2, max_length=3), count))
    assert all(math.isclose(sample.log_prob, math.log(exact[sample.tree])) for sample in drawn)
    seen = Counter(sample.tree for sample in drawn)
    assert all(abs(seen[tree] - count * p / total) < 4 * math.sqrt(count * p / total) + 1 for tree, p in exact.items())
    entropy = -sum(p / total * math.log(p / sum(each.values())) for each in parses for p in each.values())
    estimate, error = conditional_entropy(grammar, count=count, seed=1, min_length=2, max_length=3)
    assert abs(estimate - entropy) < 4 * error < 0.1 * entropy


def test_the_commands_repeat_themselves_for_a_seed(cli, tmp_path):
    path = tmp_path / "g.pcfg"
    assert cli("grammar", "new", *SMALL, "--seed", 1, "--output", path) == (0, "", "")
    assert path.read_text() == cli("grammar", "new", *SMALL, "--seed", 1).out != cli("grammar", "new", *SMALL).out
    sentences = cli("grammar", "sample", path, "--count", 9, "--seed", 3, "--max-length", 6).out
    trees = trees_of(cli("grammar", "sample", path, "--count", 5, "--seed", 3, "--max-length", 6, "--trees").out)
    assert [" ".join(tree.words) for tree in trees] == sentences.splitlines()[:5]
    assert max(len(line.split()) for line in sentences.splitlines()) <= 6
    assert sentences != cli("grammar", "sample", path, "--count", 9, "--max-length", 6).out
    assert (
        len(cli("grammar", "sample", path, "--count", 1, "--min-length", 300, "--max-length", 300).out.split()) == 300
    )


def test_the_default_grammar_is_like_the_papers(cli):
    figures = json.loads(cli("grammar", "info", "-", "--json", stdin=cli("grammar", "new").out).out)
    assert (figures["nonterminals"], figures["binary_rules"], figures["lexical_rules"]) == (20, 400, 5000)
    assert figures["mean_length"] == pytest.approx(18, abs=0.5)
    assert figures["conditional_entropy"] == pytest.approx(4, abs=0.5)


def test_lengths_can_be_fitted_to_any_corpus(cli, tmp_path):
    (tmp_path / "text").write_text("a b\n\na b c d\na b c d e f\n")
    grammar = cli("grammar", "new", *SMALL, "--lengths", tmp_path / "text").out
    figures = json.loads(cli("grammar", "info", "-", "--json", "--max-length", 200, "--samples", 2, stdin=grammar).out)
    assert figures["mean_length"] == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize(("target", "pick"), [(0, min), (99, max)])
def test_seeds_can_be_searched_for_an_entropy(cli, target, pick):
    result = cli("grammar", "new", *SMALL, "--entropy", target, "--tries", 3)
    entropies = [float(line.split()[-1]) for line in result.err.splitlines()]
    assert result.out == cli("grammar", "new", *SMALL, "--seed", entropies.index(pick(entropies))).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new", "--nonterminals", 3], "from 1 to 12 binary rules, not 400"),
        (["new", "--binary-rules", 1, "--lexical-rules", 1], "no usable binary rule"),
        (["sample", "-", "--min-length", 2], "no sentence of 2 to 30 words"),
        (["sample", "-", "--max-length", 9999], "from 1 to 2,000"),
        (["sample", "-", "--seed", -1], "must be at least 0"),
    ],
)
def test_a_wrong_call_is_explained(cli, arguments, message):
    result = cli("grammar", *arguments, stdin="1 S -> a")
    assert result.status == 2
    assert message in result.err


@needs_shared
@pytest.mark.parametrize(("name", "entropy", "length"), [("rules100", 0.31, 17.4), ("rules400", 4.08, 18.0)])
def test_the_yardstick_grammars_have_their_recorded_figures(cli, name, entropy, length):
    figures = json.loads(cli("grammar", "info", SHARED / f"grammars/{name}.pcfg", "--json", "--min-length", 2).out)
    assert figures["conditional_entropy"] == pytest.approx(entropy, abs=4 * figures["entropy_standard_error"])
    assert figures["mean_length"] == pytest.approx(length, abs=0.3)
