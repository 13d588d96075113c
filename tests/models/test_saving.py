"""Saving a model loses nothing of the user's, and its card tells the truth."""

import itertools
import os
import shutil
import stat
from pathlib import Path
from unittest import mock

import pytest
import yaml

from chartless import InputError
from chartless.models.cards import model_card
from chartless.models.provenance import record_fine_tuning, record_provenance
from chartless.models.storage import load_model, pack_model, save_model
from rnng_oracle import small_rnng
from support import DATA, FEW_TREES, full_disk, tiny_module, trees_of

SPAN_PARSER, RNNG = DATA / "format-1", DATA / "format-3"
CREDIT = "\nThe trees are Zoë's, under CC BY 4.0.\n".encode("cp1252")


@pytest.fixture
def folder(tmp_path):
    save_model(load_model(SPAN_PARSER), tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def add_credit(folder):
    (folder / "README.md").write_bytes(card := (folder / "README.md").read_bytes() + CREDIT)
    return card


def test_exporting_again_keeps_the_users_credit_and_files(cli, folder):
    own = {"README.md": add_credit(folder), "LICENSE": b"mine", ".gitattributes": b"*", ".DS_Store": b"\0"}
    for name, content in own.items():
        (folder / name).write_bytes(content)
    for source, warns in [(SPAN_PARSER, False), (SPAN_PARSER, False), (RNNG, True)]:
        result = cli("export", source, folder, "--int8")
        assert (result.status, "README.md is kept" in result.err) == (0, warns)
        assert contents(folder).items() >= own.items()
    assert contents(folder).keys() - own.keys() == {"chartless.json", "lexicons.json", "model.safetensors"}


def test_a_card_is_replaced_only_if_it_is_known_to_be_unedited(folder, tmp_path):
    (folder / "README.md").write_bytes((folder / "README.md").read_bytes().replace(b"\n", b"\r\n"))
    old = shutil.copytree(SPAN_PARSER, tmp_path / "old")
    (old / "README.md").write_bytes(CREDIT)
    for each in (folder, old):
        save_model(model := load_model(RNNG), each)
    assert [contents(each)["README.md"] for each in (folder, old)] == [model_card(model).encode(), CREDIT]


def test_an_edited_card_goes_with_copies_of_the_model_until_it_is_trained_again(folder, tmp_path):
    card = add_credit(folder)
    save_model(load_model(folder), tmp_path / "copy", int8=True)
    save_model(record_fine_tuning(load_model(folder), trees_of(FEW_TREES), None), tmp_path / "tuned")
    assert contents(tmp_path / "copy")["README.md"] == card
    assert CREDIT not in contents(tmp_path / "tuned")["README.md"]


def test_a_private_model_stays_private(folder):
    for path in folder.iterdir():
        path.chmod(0o600)
    folder.chmod(0o700)
    save_model(load_model(RNNG), folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


@pytest.mark.parametrize("litter", [".DS_Store", "Thumbs.db", "desktop.ini", ".git"])
def test_a_model_is_exported_into_the_working_folder(cli, tmp_path, monkeypatch, litter):
    monkeypatch.chdir(tmp_path)
    Path(litter).touch()
    for source in (SPAN_PARSER, RNNG):
        assert cli("export", source, ".").status == 0
        assert {litter, "chartless.json"} <= {*os.listdir()}


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for place in (tmp_path, tmp_path / "README.md"):
        with pytest.raises(InputError, match=r"README\.md"):
            save_model(load_model(RNNG), place)
    assert contents(tmp_path) == {"README.md": b"mine"}


@pytest.mark.parametrize("name", ["model", "new"])
def test_a_full_disk_is_reported_and_changes_nothing(cli, folder, name):
    before = contents(folder)
    with full_disk():
        result = cli("export", RNNG, folder.with_name(name))
    assert result.status == 2
    assert f"cannot write the model {folder.with_name(name)}: " in result.err
    assert (contents(folder), list(folder.parent.iterdir())) == (before, [folder])


def test_a_save_that_is_killed_at_any_point_leaves_one_whole_model(folder):
    old, new, replace = load_model(SPAN_PARSER), load_model(RNNG), os.replace
    files = contents(folder)

    def killed_at(last, calls):
        def move(source, target):
            if next(calls) == last:
                raise KeyboardInterrupt
            replace(source, target)

        return move

    for last in range(5):
        move = killed_at(last, itertools.count())
        with mock.patch("os.replace", move), mock.patch("os.rename", move), pytest.raises(KeyboardInterrupt):
            save_model(new, folder)
        assert pack_model(load_model(folder)) == pack_model(new if last else old)
        save_model(old, folder)
        assert contents(folder) == files


@pytest.mark.parametrize(
    ("corpus", "language", "phrases"),
    [
        ("craft", "en", ["University of Colorado", "CC BY 3.0", "non-commercial"]),
        ("icon", "id", ["Lim et al.", "CC BY-SA 4.0"]),
        ("ptb", "en", ["Linguistic Data Consortium", "licence agreement"]),
        ("auto", None, ["add the data's credit and licence"]),
    ],
)
def test_the_card_credits_the_data_and_claims_clitics_only_for_english(corpus, language, phrases):
    trees = trees_of(FEW_TREES)
    _, header, body = model_card(record_provenance(small_rnng(True), trees, corpus)).split("---\n")
    assert (yaml.safe_load(header)["library_name"], yaml.safe_load(header).get("language")) == ("chartless", language)
    assert [phrase for phrase in ["6 trees", "chartless surprisal", *phrases] if phrase not in body] == []
    assert ("clitics" in body.lower()) == (language == "en")


def test_the_card_names_a_hub_encoder_but_no_folder_and_every_run_has_one(runs, pcfg_runs, tmp_path):
    trees = trees_of(FEW_TREES)
    model = tiny_module("classifier").new_model(trees)
    for name, is_named in [("some-lab/encoder", True), (str(tmp_path), False)]:
        model.network.encoder.transformer.name_or_path = name
        assert (name in model_card(record_provenance(model, trees, None))) == is_named
    assert "trained on 60 trees" in (runs() / "model/README.md").read_text()
    assert "context-free grammar" in (pcfg_runs() / "model/README.md").read_text()
