"""Breakdowns, the paired bootstrap, and the gold-against-predicted view."""

import json
import random
import re
from fractions import Fraction
from itertools import product
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless.metrics import SpanF1
from chartless.trees.bootstrap import paired_bootstrap
from chartless.trees.breakdown import break_down, marked_differences
from chartless.trees.error_kinds import analyse_errors
from chartless.trees.evalb import Counts, count_brackets, total
from chartless.trees.parameters import STANDARD
from support import OWLS, random_trees, tree_of

LONG = "(NP " + "(NN a)" * 11 + ")"
GOLD = ["(S (NP (NNS Owls)) (VP (VBP eat) (PRT (RP up)) (NP (NNS mice))) (. .))", OWLS, LONG]
PREDICTED = ["(S (NP (NNS Owls) (NN eat)) (ADVP (RP up)) (NP (NNS mice) (NN .)))", OWLS, LONG.replace("NP", "X")]
PAIR = st.tuples(*[random_trees(st.just("w"), length=5)] * 2)


@pytest.fixture
def score(cli, tmp_path):
    (tmp_path / "gold").write_text("\n".join(GOLD))
    return lambda *flags, trees=PREDICTED: cli("score", tmp_path / "gold", *flags, stdin="\n".join(trees) + "\n")


def test_errors_by_label_and_length(score):
    figures = json.loads(score("--json", "--by", "label", "--by", "length", "--by", "span").out)

    def rows(name):
        return [(key, row["gold"], row["missed"], row["extra"]) for key, row in figures[name].items()]

    assert rows("by_label") == [("NP", 4, 2, 1), ("VP", 2, 1, 0), ("X", 0, 0, 1), ("ADVP", 1, 0, 0), ("S", 2, 0, 0)]
    assert rows("by_length") == [("1-10", 8, 2, 1), ("11-20", 1, 1, 1)]
    assert rows("by_span") == [("1", 5, 1, 0), ("2", 1, 0, 1), ("3-5", 2, 1, 0), ("11-20", 1, 1, 1)]
    table = [line.split() for line in score("--by", "label").out.splitlines()]
    assert ["NP", "4", "3", "2", "2", "1", "50.00", "66.67", "57.14"] in table


@pytest.mark.parametrize(
    ("kind", "brackets", "one", "other"),
    [
        ("PP attachment", 1, "(VP VB (NP (NP NN) (PP IN (NP NN))))", "(VP VB (NP NN) (PP IN (NP NN)))"),
        (
            "PP attachment",
            5,
            "(VP VB (NP (NP NN) (PP IN (NP (NP NN) (PP IN (NP NN))))))",
            "(VP VB (NP (NP NN) (PP IN (NP NN))) (PP IN (NP NN)))",
        ),
        ("Clause attachment", 2, "(S (VP VB , (SBAR IN (S VB))))", "(S (VP VB) , (SBAR IN (S VB)))"),
        ("Modifier attachment", 2, "(S NN (ADVP RB) (VP VB NN))", "(S NN (VP (ADVP RB) VB NN))"),
        ("Modifier attachment", 4, "(VP VB (S (VP TO VB RB)))", "(VP VB (S (VP TO VB)) RB)"),
        ("NP attachment", 2, "(VP VB (PP IN NN) (NP DT NN))", "(VP VB (PP IN NN (NP DT NN)))"),
        ("Coordination", 2, "(NP (NP JJ NN) CC (NP NN))", "(NP JJ NN CC NN)"),
        (
            "Coordination",
            4,
            "(NP (NP NN) (PP IN (NP (NP NN) CC (NP NN))))",
            "(NP (NP (NP NN) (PP IN (NP NN))) CC (NP NN))",
        ),
        ("Inside an NP", 1, "(NP DT (NML NN NN) NN)", "(NP DT NN NN NN)"),
        ("Inside an NP", 1, "(NP DT (ADJP RB JJ) NN)", "(NP DT RB JJ NN)"),
        ("Wrong label", 2, "(VP VB (ADJP RB JJ))", "(VP VB (ADVP RB JJ))"),
        ("Unary", 1, "(VP VB (S (VP TO VB)) .)", "(VP VB (VP TO VB) .)"),
        ("Unary", 1, "(VP VB (ADVP RB))", "(VP VB RB)"),
    ],
)
def test_one_mistake_is_one_error_of_its_kind_in_either_direction(kind, brackets, one, other):
    trees = [tree_of(re.sub(r"(?<= )[^\s()]+", r"(\g<0> w)", each)) for each in (one, other)]
    for pair in (trees, trees[::-1]):
        assert analyse_errors([pair], STANDARD["collins"])["by_kind"] == {kind: {"errors": 1, "brackets": brackets}}


def test_confusions_go_from_gold_to_predicted(score):
    figures = json.loads(score("--json", "--by", "kind").out)
    assert figures["label_confusions"] == {"NP -> X": {"count": 1}}
    assert figures["tag_confusions"] == {"VBP -> NN": {"count": 1}}
    table = [line.split() for line in score("--by", "kind").out.splitlines()]
    assert ["Wrong", "label", "1", "2"] in table
    assert ["VBP", "->", "NN", "1"] in table


@pytest.mark.parametrize(
    ("leaf", "params", "is_named"),
    [
        ("(PU \u3002)", "collins", True),
        ("($. .)", "collins", True),
        ("(PU .)", "spmrl", False),
        ("(HYPH -) (-LRB- -LRB-) (SYM :) (. .)", "collins", False),
    ],
)
def test_punctuation_that_collins_does_not_ignore_is_named_once(cli, tmp_path, caplog, leaf, params, is_named):
    text = f"(S (NN a) {leaf})"
    metric = SpanF1(params)
    for _ in range(2):
        metric.update([tree_of(text)], [tree_of(text)])
    assert caplog.text.count("punctuation is tagged") == is_named
    (tmp_path / "gold").write_text(text, encoding="utf-8")
    result = cli("score", tmp_path / "gold", tmp_path / "gold", "--params", params)
    assert (result.status, f"DELETE_LABEL {leaf[1:3]}" in result.err) == (0, is_named)


@given(st.lists(PAIR, min_size=1, max_size=2), st.sampled_from(["collins", "spmrl"]))
def test_groups_and_marks_add_up_to_the_score(pairs, params):
    parameters = STANDARD[params]
    whole = total(count_brackets(*pair, parameters) for pair in pairs)
    for by in ("label", "length", "span"):
        rows = break_down(pairs, parameters, by).values()
        for key in ("gold", "predicted", "matched"):
            assert sum(row[key] for row in rows) == getattr(whole, key)
    tables = analyse_errors(pairs, parameters)
    assert sum(row["brackets"] for row in tables["by_kind"].values()) == whole.wrong_brackets
    assert sum(row["count"] for row in tables["tag_confusions"].values()) == whole.words - whole.correct_tags
    gold, predicted = zip(*(marked_differences(*pair, parameters) for pair in pairs), strict=True)
    assert sum(len(each.marked_phrases) for each in gold) == whole.gold - whole.matched
    assert sum(len(each.marked_phrases) for each in predicted) == whole.predicted - whole.matched
    assert sum(len(each.marked_tags) for each in predicted) == whole.words - whole.correct_tags


@pytest.mark.parametrize(
    "rows",
    [
        # A sentence's gold brackets, and each parser's matched and predicted ones.
        [(9, 8, 9, 6, 8), (4, 4, 4, 2, 5), (12, 7, 11, 9, 12), (6, 6, 7, 5, 6), (2, 1, 2, 1, 3)],
        # Many resamples tie with the bound here, and floating point would split them.
        [(3, 3, 3, 2, 3), (3, 1, 3, 1, 3), (3, 2, 3, 2, 3), (3, 2, 3, 1, 3)],
        [(0, 0, 0, 0, 1), (700, 699, 900, 300, 700), (1, 0, 0, 1, 1)],
    ],
)
def test_the_bootstrap_agrees_with_every_resample_enumerated(rows):
    def difference(sample):
        gold, matched, predicted, other_matched, other_predicted = map(sum, zip(*sample, strict=True))
        return Fraction(200 * matched, gold + predicted or 1) - Fraction(200 * other_matched, gold + other_predicted)

    observed, exact = difference(rows), sorted(map(difference, product(rows, repeat=len(rows))))
    p = sum(abs(each - observed) >= abs(observed) for each in exact) / len(exact)
    first, other = ([Counts(gold=row[0], matched=row[at], predicted=row[at + 1]) for row in rows] for at in (1, 3))
    found = paired_bootstrap(first, other, samples=10_000, seed=0)
    assert found.difference == float(observed)
    assert 0.05 < p < 0.95
    assert found.p_value == pytest.approx(p, abs=4 * (p * (1 - p) / 10_000) ** 0.5)
    for end, share in ((found.low, 0.025), (found.high, 0.975)):
        assert float(exact[int((share - 0.007) * len(exact))]) <= end <= float(exact[int((share + 0.007) * len(exact))])


@pytest.mark.parametrize("seed", [0, 7, 2**70])
def test_a_seed_gives_the_resamples_of_pythons_own_generator(seed):
    rows = [Counts(gold=99, predicted=99, matched=at * at % 97) for at in range(50)]
    found = paired_bootstrap(rows, [Counts(gold=1)] * 50, samples=100, seed=seed)
    draw = random.Random(seed)
    scores = sorted(total(draw.choices(rows, k=50)).summary()["f1"] for _ in range(100))
    assert (found.low, found.high) == (scores[2], scores[-3])


def test_comparing_two_files(score, tmp_path):
    def against(other, *flags):
        (tmp_path / "other").write_text("\n".join(other) + "\n")
        result = score("--against", tmp_path / "other", "--samples", 200, "--json", *flags)
        return result.status, json.loads(result.out)["against"]

    same = {"sentences": 3, "f1": 70.59, "other_f1": 70.59, "difference": 0, "low": 0, "high": 0, "p_value": 1}
    assert against(PREDICTED) == (0, same)
    assert against(GOLD) == against(GOLD, "--seed", 0) != against(GOLD, "--seed", 1)
    # A sentence that either parser failed on counts for neither.
    status, figures = against([*GOLD[:2], ""])
    assert (status, figures["sentences"], figures["f1"], figures["difference"]) == (1, 2, 80, -20)
    assert "Difference            -29.41  95% from -100.00 to +0.00" in score("--against", tmp_path / "gold").out


def test_gold_against_predicted_as_text(score):
    assert score("--diff", "pretty", "--worst", 1).out.split("\n") == [
        "Sentence 1, gold: 2 missed       Predicted: 1 extra",
        "TOP───S─┬─*NP───NNS Owls         TOP───S─┬─*NP─┬─NNS Owls",
        "        ├─*VP─┬─*VBP eat                 │     └─*NN eat",
        "        │     ├─PRT───RP up              ├─ADVP───RP up",
        "        │     └─NP───NNS mice            └─NP─┬─NNS mice",
        "        └─. .                                 └─NN .",
        "",
        "",
    ]


@pytest.mark.parametrize(
    ("flags", "numbers", "marked"),
    [((), "13", ["NP", "VP", "VBP", "NP", "NN", "NP", "X"]), (("--sentence", 3, "--sentence", 2), "32", ["NP", "X"])],
)
def test_gold_against_predicted_as_a_picture(score, flags, numbers, marked):
    texts = ElementTree.fromstring(score("--diff", "svg", *flags).out).findall(".//{*}text")
    assert "".join(each.text[9] for each in texts if each.text.startswith("Sentence")) == numbers
    assert [each.text for each in texts if each.get("text-decoration")] == marked


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--diff", "svg", "--json"), "does not go with --json"),
        (("--worst", 1), "go with --diff"),
        (("--diff", "pretty", "--sentence", 4), "there is no sentence 4"),
        (("--against", "-"), "only one of the files can be standard input"),
        (("--against", "one"), "at least 2 sentences that both parsers are scored on, not 1"),
        (("--by", "label", "--params", "unlabelled.prm"), "LABELED 0"),
    ],
)
def test_a_wrong_call_is_explained(score, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one").write_text(f"\n{OWLS}\n\n")
    (tmp_path / "unlabelled.prm").write_text("LABELED 0")
    result = score(*flags)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
