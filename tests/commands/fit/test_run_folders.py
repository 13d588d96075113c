"""A run's folder has one writer at a time, and files that chartless did not write are never lost."""

import errno
import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs import assert_same_training, rows, run_on_two_nodes, untimed_rows
from pytorch_lightning.callbacks import LambdaCallback

from chartless import InputError
from chartless.callbacks import LastCheckpoint, ModelExport
from chartless.callbacks.locking import locked
from chartless.callbacks.metrics_file import MetricsFile
from chartless.commands.fit.lightning_cli import ChartlessCLI
from chartless.datamodules import TreebankDataModule
from chartless.lightning_modules import ParserModule
from chartless.runs import Run
from support import slow_after_first, tiny_module, trainer

BRIEF = ["--trainer.max_steps=4", "--trainer.log_every_n_steps=1", "--trainer.val_check_interval=2"]
LONGER = ["--resume", "--trainer.max_steps=6"]


@pytest.fixture(scope="module")
def fit(cli, toy):
    return lambda run, *flags: cli("fit", "-c", toy / "tiny.yaml", *BRIEF, "--output", run, *flags)


@pytest.fixture(scope="module")
def finished(fit, tmp_path_factory):
    """A folder with the run `short`, and a copy of it, `long`, that was resumed for two more steps."""
    folder = tmp_path_factory.mktemp("finished")
    assert fit(folder / "short").status == 0
    assert fit(shutil.copytree(folder / "short", folder / "long"), *LONGER).status == 0
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_fit_is_refused_while_the_first_trains(fit, finished, tmp_path, monkeypatch):
    run, link, results = tmp_path / "run", tmp_path / "link", []
    link.symlink_to(run)

    def intrude(module):
        monkeypatch.undo()
        module.on_train_start()
        results.extend([fit(run), fit(run, "--resume"), fit(link, "--wandb.mode=offline")])

    monkeypatch.setattr(ParserModule, "on_train_start", intrude)
    assert fit(run).status == 0
    assert [(each.status, "is in use by another training" in each.err) for each in results] == [(2, True)] * 3
    assert contents(run).keys() == contents(finished / "short").keys()
    assert not list(run.rglob("*.lock"))


@pytest.mark.parametrize(("flags", "message"), [([], "already holds a run"), (["--resume"], "another training wrote")])
def test_a_fit_that_another_overtook_before_it_had_the_lock_is_refused(
    fit, finished, tmp_path, monkeypatch, flags, message
):
    def overtake(_):
        shutil.copytree(finished / "short", tmp_path, dirs_exist_ok=True)

    monkeypatch.setattr(ChartlessCLI, "after_instantiate_classes", overtake)
    result = fit(tmp_path, *flags)
    assert (result.status, message in result.err) == (2, True)
    assert contents(tmp_path) == contents(finished / "short")


@pytest.mark.skipif(sys.platform != "linux", reason="needs gloo on Linux's loopback")
def test_every_node_ends_if_the_folder_is_in_use(toy, tmp_path):
    command = {"fit": ["fit", "-c", toy / "tiny.yaml", "--output", tmp_path / "run"]}
    with locked(tmp_path / "run", inside=True):
        run_on_two_nodes(command, tmp_path / "report")
    for rank in "01":
        result = json.loads((tmp_path / f"report.{rank}").read_text())["fit"]
        assert (result["status"], "is in use" in result["err"]) == (2, True), result["err"]


@pytest.mark.parametrize("kind", [ModelExport, LastCheckpoint])
def test_the_callbacks_lock_their_output_in_a_users_script(toy, tmp_path, kind):
    def train(*callbacks):
        own = trainer(max_steps=1, enable_checkpointing=kind is LastCheckpoint, callbacks=[kind(output), *callbacks])
        own.fit(tiny_module("classifier"), TreebankDataModule(train=str(toy / "train.trees")))

    output = str(tmp_path / "output")
    with pytest.raises(InputError, match="output is in use"):
        train(LambdaCallback(on_train_start=lambda *_: train()))
    train()
    assert [path.name for path in tmp_path.iterdir()] == ["output"]


def test_a_file_system_without_locks_gets_a_warning(fit, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    result = fit(tmp_path)
    assert (result.status, result.err.count(f"cannot lock files in {tmp_path} "), len(rows(tmp_path))) == (0, 1, 6)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("config.yaml", []),
        ("config.yaml", ["--resume"]),
        ("metrics.csv", []),
        ("metrics.csv", ["--resume"]),
        ("run.json", []),
        ("benchmark.csv", ["--trainer.callbacks=CKYBenchmark"]),
    ],
)
def test_a_users_file_is_not_replaced(fit, toy, tmp_path, name, flags):
    (tmp_path / name).write_text((toy / "tiny.yaml").read_text() if name == "config.yaml" else "step,mass\n0,12\n")
    before = contents(tmp_path)
    result = fit(tmp_path, *flags)
    assert (result.status, f"fit would replace {tmp_path / name}" in result.err) == (2, True)
    assert contents(tmp_path) == before


def test_scores_are_not_added_to_a_users_file(cli, finished, tmp_path):
    run = finished / "short"
    command = [
        "validate",
        "-c",
        run / "config.yaml",
        "--ckpt_path",
        run / "checkpoints/last.ckpt",
        "--output",
        tmp_path,
    ]
    (tmp_path / "metrics.csv").write_text("step,mass\n0,12\n")
    result = cli(*command)
    assert ("val_f1" in result.out, "scores are not added" in result.err) == (True, True)
    assert (tmp_path / "metrics.csv").read_text() == "step,mass\n0,12\n"


def test_a_failed_attempt_can_be_made_again_and_an_edited_config_is_kept(fit, finished, tmp_path):
    assert fit(tmp_path, "--model.optimizer.lr=1e30", "--trainer.val_check_interval=8").status == 2
    edited = "# Too high a rate.\n" + (tmp_path / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(edited)
    assert fit(tmp_path).status == 0
    assert_same_training(tmp_path, finished / "short")
    assert [path.read_text() for path in tmp_path.glob("earlier-*")] == [edited]


SAVED_AGAIN = {
    "semicolons": lambda text: ("sep=;\n" + text.replace(",", ";").replace(".", ",")).encode("utf-8-sig"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "no last line ending": lambda text: text.rstrip().encode(),
    "title and empty cells": lambda text: (
        "My run\n,,\n" + text.replace("_", " ").title().replace("\n", ",,\n,\n")
    ).encode(),
    "quotes and decimals": lambda text: "".join(
        ",".join(f'"{cell}.0"' if cell.isdigit() else f'"{cell}"' for cell in line.split(",")) + "\r"
        for line in text.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("form", slow_after_first(SAVED_AGAIN))
def test_metrics_that_a_spreadsheet_saved_again_lose_no_row(fit, finished, tmp_path, form):
    run = shutil.copytree(finished / "short", tmp_path / "run")
    saved = SAVED_AGAIN[form]((run / "metrics.csv").read_text())
    (run / "metrics.csv").write_bytes(saved)
    assert fit(run, *LONGER).status == 0
    assert untimed_rows(run) == untimed_rows(finished / "long")
    assert (run / "earlier-1-metrics.csv").read_bytes() == saved


@given(st.lists(st.floats(-1e7, 1e7), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_are_read_in_any_locale(tmp_path_factory, values, marks):
    table = [(1000 * number, round(value, 2)) for number, value in enumerate(values)]
    spelled = str.maketrans(",.", marks)
    lines = [f"{step:,};{value:,.2f}\n".translate(spelled) for step, value in table]
    run = Run(tmp_path_factory.getbasetemp())
    run.metrics.write_text("step;loss\n" + "".join(lines))
    assert [(int(row["step"]), float(row["loss"])) for row in run.read_metrics()] == table


def test_a_users_notes_stay_and_a_file_that_is_no_table_is_set_aside(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text('note,step,loss\n"good, so far",0,2\n,1,1\n,Mean,1.5\n')
    MetricsFile(Run(tmp_path)).forget_from(1)
    assert path.read_text() == 'step,note,loss\n0,"good, so far",2\nMean,,1.5\n'
    path.write_bytes(b"PK\x03\x04\x00\xff")
    MetricsFile(Run(tmp_path)).log_metrics({"loss": 1}, 2)
    assert rows(tmp_path) == [{"step": 2, "loss": 1}]
    assert (tmp_path / "earlier-2-metrics.csv").read_bytes() == b"PK\x03\x04\x00\xff"


def test_rows_wait_while_the_file_cannot_be_written_and_another_writers_rows_stay(tmp_path, caplog):
    path = tmp_path / "metrics.csv"
    ours, theirs = MetricsFile(Run(tmp_path)), MetricsFile(Run(tmp_path))
    path.mkdir()
    ours.log_metrics({"loss": 3}, 0)
    ours.log_metrics({"loss": 2}, 1)
    path.rmdir()
    ours.log_metrics({"loss": 2.5}, 1)
    theirs.log_metrics({"f1": 9}, 1)
    ours.log_metrics({"loss": 1}, 2)
    assert [list(row.values()) for row in rows(tmp_path)] == [[0, 3], [1, 2], [1, 2.5], [1, 9], [2, 1]]
    assert caplog.text.count("lacks the latest rows") == 1
