import json
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError, LanguageModel, score_syntaxgym
from chartless.experiments.syntaxgym import CIRCUITS
from chartless.experiments.syntaxgym_predictions import Formula
from chartless.models.storage import save_model
from support import SHARED
from trigrams import trigram_model

MODEL = LanguageModel(trigram_model(), device="cpu")
RIGHT, WRONG = "(3;%good%) < (3;%bad%)", "(*;%good%) > (*;%bad%)"

# Pairs of a formula and the same expression in Python, whose precedence is the oracle.
NUMBERS = st.recursive(
    st.integers(-3, 3).map(lambda n: (str(n), str(n))) | st.integers(1, 3).map(lambda n: (f"({n};%a-b%)", str(n))),
    lambda inner: (
        st.builds(
            lambda a, sign, b: (f"{a[0]}{sign}{b[0]}", f"{a[1]}{sign}{b[1]}"), inner, st.sampled_from("+-"), inner
        )
        | inner.map(lambda a: (f"({a[0]})", f"({a[1]})"))
    ),
    max_leaves=4,
)
PYTHON = {"<": "<", ">": ">", "=": "==", "&": "and", "|": "or"}


def joined(operands, symbols):
    return st.builds(
        lambda a, symbol, b: (f"{a[0]} {symbol} {b[0]}", f"{a[1]} {PYTHON[symbol]} {b[1]}"),
        operands,
        st.sampled_from(symbols),
        operands,
    )


FORMULAS = st.recursive(
    joined(NUMBERS, "<>="),
    lambda inner: joined(inner, "&|") | inner.map(lambda a: (f"[{a[0]}]", f"({a[1]})")),
    max_leaves=5,
)


def suite(name="toy", formulas=(RIGHT,), metric="sum"):
    sentences = {"good": [" The horse", "", "fell."], "bad": ["The horse", "", "barn."]}
    conditions = [
        {"condition_name": key, "regions": [{"region_number": n, "content": text} for n, text in enumerate(texts, 1)]}
        for key, texts in sentences.items()
    ]
    predictions = [{"type": "formula", "formula": each} for each in formulas]
    items = [{"item_number": 5, "conditions": conditions}]
    return json.dumps({"meta": {"name": name, "metric": metric}, "predictions": predictions, "items": items})


@given(FORMULAS)
def test_a_formula_means_what_it_would_in_python(formula):
    assert Formula(formula[0]).holds(lambda reference: reference.region) == eval(formula[1])


@pytest.mark.parametrize(
    ("text", "holds", "is_ambiguous"),
    [
        ("1 = 1.0009", True, False),
        ("1 = 1.002", False, False),
        ("1 < 2 | 1 < 2 & 2 < 1", True, True),
        ("[1 < 2 | 1 < 2] & 2 < 1", False, False),
        ("1 < 2 & 1 < 2 & 2 < 1", False, False),
        ("1 < 2 | (1 < 2 & 2 < 1)", True, False),
        ("007 > -.5e1", True, False),
    ],
)
def test_tolerance_and_precedence(text, holds, is_ambiguous):
    assert (Formula(text).holds(None), Formula(text).is_ambiguous) == (holds, is_ambiguous)


@pytest.mark.parametrize(
    "text",
    [
        *("", "1", "1 <", "[1 < 2", "[1 < 2)", "1 < 2]", "1 < 2 < 3", "1 & 2", "1 2", "id(1) > 0", "1 [2] > 0"),
        pytest.param("[" * 5_000 + "1 < 2" + "]" * 5_000, id="deep"),
        pytest.param("1 + " * 50_000 + "1 < 2", id="long"),
    ],
)
def test_a_malformed_formula_is_refused(text):
    with pytest.raises(InputError):
        Formula(text)


@pytest.mark.parametrize(("metric", "combine"), [("sum", sum), ("mean", lambda x: sum(x) / 2), ("max", max)])
def test_a_region_combines_its_words_surprisals(tmp_path, metric, combine):
    (tmp_path / "a.json").write_text(suite(metric=metric), encoding="utf-8-sig")
    (item,) = score_syntaxgym(MODEL, tmp_path)["suites"]["toy"]["items"]
    (bits,) = MODEL.surprisals([["The", "horse", "fell", "."]])
    assert item["surprisals"]["good"] == pytest.approx({1: combine(bits[:2]), 2: 0, 3: combine(bits[2:])})
    assert (item["item"], item["predictions"]) == (5, [True])


def test_the_score_needs_all_predictions_and_leaves_out_the_unscored_suites(cli, tmp_path):
    (tmp_path / "suites").mkdir()
    for name, formulas in {"mvrr": [RIGHT, WRONG], "mine": [RIGHT, RIGHT], "nn-nv-rpl": [RIGHT]}.items():
        (tmp_path / "suites" / f"{name}.json").write_text(suite(name, formulas))
    save_model(model := trigram_model(), tmp_path / "model")
    with mock.patch.object(model, "read", wraps=model.read) as read:
        result = score_syntaxgym(LanguageModel(model, device="cpu"), [tmp_path / "suites" / "*.json"])
    assert sum(len(call.args[0].sentences) for call in read.call_args_list) == 2
    assert (result["score"], result["circuits"]) == (50, {"garden paths": 0})
    assert (result["suites"]["mvrr"]["predictions"], result["suites"]["mvrr"]["accuracy"]) == ([100, 0], 0)
    assert score_syntaxgym(MODEL, tmp_path / "suites" / "nn-nv-rpl.json")["score"] == 100
    arguments = "syntaxgym", tmp_path / "model", tmp_path / "suites"
    assert cli(*arguments).out.split()[-2:] == ["2", "50.0"]
    assert json.loads(cli(*arguments, "--json").out)["suites"]["mine"]["accuracy"] == 100
    assert "3/3" in cli(*arguments, "--progress").err
    assert [json.loads(line)["suite"] for line in cli(*arguments, "--each").out.splitlines()] == list(result["suites"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "cannot read it as JSON"),
        ("[]", "expected a list under the key 'items'"),
        (suite(formulas=[]), "the suite has no predictions"),
        (suite(formulas=["(9;%good%) > 0"]), "prediction 1: item 5 has no region 9"),
        (suite(formulas=[RIGHT, "(1;%god%) > 0"]), "prediction 2: item 5 has no condition 'god'"),
        (suite(metric="mode"), "meta.metric must be one of"),
        (suite().replace('"bad"', '"good"'), "item 5: two conditions are named 'good'"),
        (suite().replace('"region_number": 2', '"region_number": 1'), "item 5: each region of 'good' needs"),
    ],
    ids=range(8),
)
def test_a_malformed_suite_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=re.escape(f"a.json: {message}")):
        score_syntaxgym(MODEL, tmp_path)


@pytest.mark.skipif(not (SHARED / "syntax").is_dir(), reason="needs ../shared/syntax")
def test_the_published_suites_give_a_score_over_31():
    suites = score_syntaxgym(MODEL, SHARED / "syntax" / "syntaxgym")["suites"]
    scored = {name for name, each in suites.items() if each["in_score"]}
    assert (len(suites), len(scored), scored) == (34, 31, {name for names in CIRCUITS.values() for name in names})
