"""Training goes on whatever becomes of Weights & Biases. The server is a stand-in on the loopback interface."""

import json
import os
import signal
import sys

import pytest
import wandb
from jobs import assert_same_training, callback, finish, rows, start
from wandb_support import Server, logged

from chartless.datamodules import TreebankDataModule
from chartless.lightning_modules import ParserModule
from support import slow_after_first

BRIEF = ["--trainer.max_steps=6", "--trainer.log_every_n_steps=1", "--trainer.val_check_interval=2"]
SWEEP = {"WANDB_SWEEP_ID": "grid", "WANDB_RUN_ID": "point"}


@pytest.fixture(scope="module")
def command(toy):
    return ["fit", "-c", toy / "tiny.yaml", *BRIEF]


@pytest.fixture(scope="module")
def untracked(cli, command, tmp_path_factory):
    run = tmp_path_factory.mktemp("untracked")
    assert cli(*command, "--output", run).status == 0
    return run


@pytest.fixture
def server(monkeypatch, tmp_path):
    made = Server()
    for name, value in (made.variables() | {"NETRC": str(tmp_path / "netrc")}).items():
        monkeypatch.setenv(name, value)
    # wandb reads its variables once in a process.
    wandb.teardown()
    yield made
    made.close()
    wandb.teardown()


def losses(history):
    return [row["train_loss"] for row in history if "train_loss" in row]


@pytest.mark.parametrize("state", slow_after_first(["closed", "refusing", "silent"]))
def test_a_server_that_is_out_at_the_start_leaves_an_offline_run(
    cli, command, untracked, server, tmp_path, monkeypatch, state
):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    server.state = state
    if state == "closed":
        server.close()
    result = cli(*command, "--output", tmp_path)
    assert (result.status, "so this run is logged offline" in result.err) == (0, True), result.err
    assert_same_training(tmp_path, untracked)
    assert losses(logged(tmp_path)[0].history) == losses(rows(untracked))


@pytest.mark.slow
@pytest.mark.parametrize(("state", "warning"), [("refusing", "cannot log trees/dev"), ("silent", "is not answering")])
def test_a_server_that_fails_later_costs_no_row(cli, command, untracked, server, tmp_path, monkeypatch, state, warning):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "3")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    monkeypatch.setattr(ParserModule, "on_fit_start", lambda _: setattr(server, "state", state))
    result = cli(*command, "--output", tmp_path)
    assert (result.status, result.err.count(warning)) == (0, 1), result.err
    assert_same_training(tmp_path, untracked)
    assert losses(logged(tmp_path, "run")[0].history) == losses(rows(untracked))


@pytest.mark.parametrize("own", slow_after_first([False, True]), ids=["built-in", "the user's WandbLogger"])
def test_training_survives_any_error(cli, command, untracked, server, tmp_path, monkeypatch, own):
    def fail(*_, **__):
        raise RuntimeError("out of order")

    for name in ("log", "log_artifact"):
        monkeypatch.setattr(wandb.Run, name, fail)
    monkeypatch.setattr(wandb, "Html", lambda *_, **__: 1 / 0)
    monkeypatch.setenv("WANDB_MODE", "offline")
    logger = {"class_path": "WandbLogger", "init_args": {"save_dir": str(tmp_path)}}
    result = cli(*command, "--output", tmp_path, *([f"--trainer.logger={json.dumps(logger)}"] if own else []))
    assert result.status == 0, result.err
    assert [result.err.count(f"cannot log {what} ") for what in ("the metrics", "trees/dev", "the model")] == [1, 1, 1]
    assert_same_training(tmp_path, untracked)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")
@pytest.mark.parametrize("what", ["SIGTERM", "scheduler"])
def test_a_sweep_hears_of_a_preemption_and_the_requeued_run_goes_on(
    cli, command, untracked, server, tmp_path, monkeypatch, what
):
    monkeypatch.chdir(tmp_path)
    stopped = [*command, "--wandb.trees=0", callback("Mishap", what=what, batch=2)]
    assert finish(start({"fit": stopped}, tmp_path / "report", **SWEEP, WANDB_SERVICE="")) == 0
    result = json.loads((tmp_path / "report").read_text())["fit"]
    assert result["status"] == 143, result["err"]
    assert any(each.get("preempting") for each in server.streamed), result["err"]
    assert server.streamed[-1]["exitcode"] == 143
    for name, value in SWEEP.items():
        monkeypatch.setenv(name, value)
    assert cli(*stopped, "--wandb.mode=disabled").status == 0
    (run,) = tmp_path.glob("runs/*")
    assert_same_training(run, untracked)


def test_so_it_does_before_training_has_begun(cli, command, server, tmp_path, monkeypatch):
    for name, value in SWEEP.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(TreebankDataModule, "prepare_data", lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert cli(*command, "--output", tmp_path).status == 143
    assert any(each.get("preempting") for each in server.streamed)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
def test_nothing_needs_the_home_folder(cli, command, server, tmp_path, monkeypatch):
    # Not even root can make a folder inside a file.
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("NETRC", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for mode in ("offline", "online"):
        result = cli(*command, "--output", tmp_path / mode, f"--wandb.mode={mode}")
        # The stand-in cannot take an artifact, so online only a fault with a folder counts.
        complaint = "Weights & Biases" if mode == "offline" else "Not a directory"
        assert (result.status, complaint in result.err) == (0, False), result.err
        wandb.teardown()
    assert {each.type for each in logged(tmp_path / "offline")[0].artifacts} == {"model", "run_table"}
