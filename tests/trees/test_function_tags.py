"""Labels such as NP-SBJ, when they are kept."""

import csv
import json

import nltk
import pytest

from chartless import Tree, read_trees
from chartless.trees.evalb import count_brackets
from chartless.trees.labels import category, without_indices
from chartless.trees.masc import clean_masc
from chartless.trees.parameters import load_parameters

WRITTEN = "( (S-1 (NP-SBJ=2 (PRP We)) (VP (VBD won) (NP-TMP-3 (NN today)) (NP-OBJ (-NONE- *-1)))) )"
KEPT = "(TOP (S (NP-SBJ (PRP We)) (VP (VBD won) (NP-TMP (NN today)))))"


@pytest.mark.parametrize(
    ("label", "kept", "bare"),
    [
        ("NP-SBJ-1", "NP-SBJ", "NP"),
        ("PP-LOC=2-CLR-10", "PP-LOC-CLR", "PP"),
        ("NP-1-SBJ", "NP-SBJ", "NP"),
        ("NP=1", "NP", "NP"),
        ("NP-", "NP", "NP"),
        ("NP-OB1;{MAN-1}", "NP-OB1", "NP"),
        ("-LRB-", "-LRB-", "-LRB-"),
    ],
)
def test_indices_are_always_cut(label, kept, bare):
    assert (without_indices(label), category(label), category(kept)) == (kept, bare, bare)


def test_every_reader_keeps_them_on_request(cli, tmp_path):
    (tmp_path / "train.mrg").write_text(WRITTEN)
    for options, expected in [({"keep_function_tags": True}, KEPT), ({}, KEPT.replace("-SBJ", "").replace("-TMP", ""))]:
        trees = [Tree.from_string(WRITTEN, **options), Tree.from_nltk(nltk.Tree.fromstring(WRITTEN), **options)]
        assert set(map(str, [*trees, *read_trees(tmp_path / "train.mrg", **options)])) == {expected}
        for source in ([tmp_path], ["--root", tmp_path, "--split", "train"]):
            assert cli("treebank", *source, *["--keep-function-tags"] * len(options)).out == f"{expected}\n"


def test_mascs_rules_see_through_them():
    written = "(S (EDITED-UNF (PRP I)) (NP-SBJ (PRP We)) (VP (VBP are) (EQUA-PRD (CD 2))))"
    tree = clean_masc(Tree.from_string(written, keep_function_tags=True))
    assert tree.brackets() == "(S (NP-SBJ (PRP We)) (VP (VBP are) (X-PRD (CD 2))))"


def test_scoring_ignores_them_unless_asked(cli, tmp_path):
    other = KEPT.replace("NP-TMP", "NP-LOC")
    gold, predicted = (Tree.from_string(each, keep_function_tags=True) for each in (KEPT, other))
    assert count_brackets(gold, predicted, load_parameters("collins")).matched == 4
    (tmp_path / "gold").write_text(WRITTEN)
    (tmp_path / "predicted").write_text(other)
    for flags, f1 in [([], 100), (["--keep-function-tags"], 75)]:
        assert json.loads(cli("score", tmp_path / "gold", tmp_path / "predicted", "--json", *flags).out)["f1"] == f1


def test_a_parser_learns_them_and_is_validated_without_them(cli, toy, tmp_path):
    for split, tag in [("train", "SBJ"), ("dev", "LOC")]:
        (tmp_path / split).write_text((toy / f"{split}.trees").read_text().replace("(S (NP", f"(S (NP-{tag}-1"))
    data = ["--data.train", tmp_path / "train", "--data.dev", tmp_path / "dev", "--data.keep_function_tags", "true"]
    assert cli("fit", "--config", toy / "tiny.yaml", *data, "--output", tmp_path / "run").status == 0
    words = cli("treebank", tmp_path / "dev", "--words").out
    parsed = cli("parse", tmp_path / "run", "--tokenized", "--precision", "fp32", stdin=words)
    assert parsed.err == ""
    assert cli("search", "NP-SBJ > S", "--keep-function-tags", stdin=parsed.out).out.count("\n") > 10
    scored = json.loads(cli("score", tmp_path / "dev", "--json", stdin=parsed.out).out)["f1"]
    with (tmp_path / "run/metrics.csv").open() as file:
        logged = [float(row["val_f1"]) for row in csv.DictReader(file) if row["val_f1"]]
    assert max(logged) == pytest.approx(scored, abs=0.01)
