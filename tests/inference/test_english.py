"""The shipped `english` parser, and the recipe that trains it. The expected trees are model-labelled."""

import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import spacy

from chartless import Parser
from chartless.metrics import SpanF1
from chartless.models.locations import locate
from chartless.trees.corpora import read_split
from chartless.trees.download import masc_documents
from support import DATA, REPOSITORY, SHARED, needs_shared, toy_treebank

QUESTION = "Who did you say was coming?"


@pytest.fixture(autouse=True)
def _offline_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("this must not use the network"))


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_the_readme_shows_what_the_first_command_prints(cli, precision):
    result = cli("parse", "english", "--precision", precision, stdin=QUESTION)
    assert result.out.startswith("(TOP (SBARQ (WHNP (WP Who)) (SQ (VBD did) (NP (PRP you))")
    assert result.out in (REPOSITORY / "README.md").read_text(encoding="utf-8")


def test_it_is_the_default_in_python_and_spacy(cli):
    nlp = spacy.blank("en")
    nlp.add_pipe("chartless")
    trees = [*Parser.from_pretrained().parse_text(QUESTION), *nlp(QUESTION)._.trees]
    assert list(map(str, trees)) == cli("parse", "english", stdin=QUESTION).out.splitlines() * 2


def test_it_brackets_an_adjectives_complement_as_the_penn_treebank_does():
    (tree,) = Parser.from_pretrained().parse_text("She is proud of her daughter.")
    assert [each.text for each in tree.search("ADJP <1 JJ <2 PP")] == ["proud of her daughter"]


def test_it_takes_at_most_24_megabytes():
    assert sum(path.stat().st_size for path in locate("english").iterdir()) <= 24_000_000


@pytest.mark.slow
@needs_shared
def test_its_f1_on_masc_dev():
    gold = list(read_split("masc", str(SHARED / "treebanks/masc"), "dev"))
    trees = Parser.from_pretrained().parse(tree.words for tree in gold)
    figures = SpanF1()(trees, gold)
    assert figures["f1"] >= 91
    assert abs(figures["precision"] - figures["recall"]) < 1
    assert all(tree.phrases[0][:2] == (0, len(tree.words)) for tree in trees)


@pytest.mark.parametrize("name", ["englsh", "English", "runs/none"])
def test_a_mistyped_name_lists_the_shipped_models(cli, tmp_path, name):
    (tmp_path / "runs").mkdir()
    result = cli("parse", name, stdin=QUESTION)
    assert (result.status, "The shipped models are: english" in result.err) == (2, True)


def test_the_users_own_model_of_that_name_wins_but_a_folder_of_texts_does_not(tmp_path):
    shipped = locate("english")
    (tmp_path / "english").mkdir()
    (tmp_path / "english/novel.txt").write_text(QUESTION)
    assert locate("english") == shipped
    shutil.copytree(DATA / "format-1", tmp_path / "english", dirs_exist_ok=True)
    assert locate("english").resolve() == tmp_path / "english"


def test_it_can_be_fine_tuned_and_keeps_its_credit(cli, tmp_path):
    (tmp_path / "own.trees").write_text("(CAPTION (NP (NNS Owls)) (PP (IN at) (NP (NN night))))")
    (tmp_path / "english").mkdir()
    data = ["--data.train", "own.trees", "--trainer.max_steps", 2]
    assert cli("fit", "--config", "finetune", "--init", "english", *data, "--output", "run").status == 0
    assert "CAPTION" in (tmp_path / "run/model/chartless.json").read_text()
    assert "init: english\n" in (tmp_path / "run/config.yaml").read_text()
    assert all(name in (tmp_path / "run/model/README.md").read_text() for name in ("MASC", "OpenStax", "CaSiNo"))
    assert cli("parse", "run", stdin=QUESTION).out.startswith("(TOP (SBARQ")


@pytest.mark.slow
def test_the_recipe_runs_at_toy_size(cli, tmp_path, monkeypatch):
    (tmp_path / "masc/penn").mkdir(parents=True)
    for seed, row in enumerate([*masc_documents("train"), *masc_documents("dev")]):
        (tmp_path / f"masc/penn/{row['document']}.mrg").write_text(toy_treebank(1, seed), encoding="utf-8")
    (tmp_path / "text").write_text("The owl sees the well-known mouse.\n\n" + "owl " * 121)
    small = "--model.encoder.name null --model.encoder.width 32 --model.encoder.layers 1 --trainer.max_steps 2"
    monkeypatch.setattr(sys, "argv", f"english.py text --masc masc --output out {small}".split())
    real = subprocess.run

    def in_this_process(command, **options):
        is_ours = command[1:3] == ["-m", "chartless"]
        return SimpleNamespace(returncode=cli(*command[3:]).status) if is_ours else real(command, **options)

    monkeypatch.setattr(subprocess, "run", in_this_process)
    runpy.run_path(str(REPOSITORY / "recipes/english.py"), run_name="__main__")
    assert (tmp_path / "out/text.txt").read_text() == "The owl sees the well - known mouse .\n"
    assert len(Parser.from_pretrained("out/model").parse([["the", "owl"]])[0].tags) == 2
