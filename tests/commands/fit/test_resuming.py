"""Signals, kills and full disks, and going on after them."""

import json
import resource
import shutil
import signal
import sys

import pytest
import safetensors.torch
import torch
from jobs import assert_gradients_are_the_global_batchs, assert_same_training, callback, finish, rows, start

from chartless import Parser
from chartless.callbacks.metrics_file import MetricsFile
from chartless.runs import Run
from support import slow_after_first

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /dev/full")

# An epoch has 8 batches.
COMMON = ["--model.encoder.dropout=0.2", "--trainer.max_epochs=3", "--trainer.log_every_n_steps=1"]
LIMITED = ["--trainer.limit_train_batches=7"]
SETTINGS = {
    "plain": ["--model.optimizer.schedule=plateau", "--model.optimizer.plateau_patience=0"],
    "no dev, workers": ["--data.dev=null", "--data.num_workers=1", "--model.optimizer.schedule=linear"],
    "accumulating": ["--trainer.accumulate_grad_batches=3", "--trainer.val_check_interval=4"],
    "by steps": ["--trainer.val_check_interval=5", "--trainer.check_val_every_n_epoch=null", *LIMITED],
}


@pytest.fixture(scope="module")
def fit(toy):
    return lambda setting, run: ["fit", "-c", toy / "tiny.yaml", *COMMON, *SETTINGS[setting], "--output", run]


@pytest.fixture(scope="module")
def whole(cli, fit, tmp_path_factory):
    """Give the run that nothing interrupted."""
    folder = tmp_path_factory.mktemp("whole")

    def trained(setting):
        if not (folder / setting).exists():
            assert cli(*fit(setting, folder / setting)).status == 0
        return folder / setting

    return trained


@pytest.fixture
def resume(cli, tmp_path):
    return lambda *flags: cli("fit", "--output", tmp_path, "--resume", "--trainer.callbacks=null", *flags)


def step_of(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"]


@pytest.mark.parametrize(
    ("setting", "stops"),
    slow_after_first([("plain", {2: 3, 7: 8}), ("accumulating", {3: 2, 9: 4}), ("by steps", {6: 7, 9: 10})]),
)
def test_sigterm_saves_the_step_in_progress(cli, fit, whole, resume, tmp_path, setting, stops):
    for number, (batch, step) in enumerate(stops.items()):
        sigterm = callback("Mishap", what="SIGTERM", batch=batch)
        result = resume(sigterm) if number else cli(*fit(setting, tmp_path), sigterm)
        assert (result.status, step_of(tmp_path)) == (143, step), result.err
        assert f"after step {step}, which is saved" in result.err
    assert resume().status == 0
    assert_same_training(tmp_path, whole(setting))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
def test_sigterm_to_the_workers_and_wandb_too(fit, whole, resume, tmp_path):
    for batch in (7, 10):
        command = [*fit("no dev, workers", tmp_path), "--resume", callback("Mishap", what="scheduler", batch=batch)]
        assert finish(start({"fit": command}, tmp_path / "report", WANDB_MODE="offline", WANDB_SERVICE="")) == 0
        result = json.loads((tmp_path / "report").read_text())["fit"]
        assert (result["status"], step_of(tmp_path)) == (143, batch + 1), result["err"]
        assert result["err"].count("cannot log the metrics") == 1
    assert resume().status == 0
    assert_same_training(tmp_path, whole("no dev, workers"))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["DiscriminativeRNNG", "GenerativeRNNG", "LSTMLanguageModel"])
def test_the_models_of_words_resume_exactly_too(cli, toy, resume, tmp_path, model):
    command = ["fit", "--model", model, "--model.network.width=16", "--data.train", toy / "train.trees"]
    command += ["--data.batch_tokens=128", "--trainer.max_steps=4", "--trainer.accelerator=cpu"]
    command += ["--trainer.log_every_n_steps=1"]
    assert cli(*command, "--output", tmp_path / "whole").status == 0
    assert cli(*command, "--output", tmp_path, callback("Mishap", what="SIGTERM", batch=1)).status == 143
    assert resume().status == 0
    assert_same_training(tmp_path, tmp_path / "whole")


@pytest.mark.parametrize(
    ("what", "batch", "flags", "step"),
    slow_after_first(
        [
            ("SIGKILL", 13, [], 8),
            ("SIGKILL", 13, ["--checkpoint_minutes=0"], 13),
            ("kill in saving", 9, [], 8),
            # The first model has been exported by then, and there is no checkpoint at all.
            ("kill in saving", 1, [], None),
        ]
    ),
)
def test_a_killed_run_goes_on_from_the_last_whole_checkpoint(fit, whole, resume, tmp_path, what, batch, flags, step):
    command = [*fit("plain", tmp_path), *flags, callback("Mishap", what=what, batch=batch)]
    assert finish(start({"fit": command}, tmp_path / "report")) == -signal.SIGKILL
    assert step == (step_of(tmp_path) if (tmp_path / "checkpoints/last.ckpt").exists() else None)
    assert Parser.from_pretrained(tmp_path).parse([["the", "owl"]])[0].words == ("the", "owl")
    assert resume("--checkpoint_minutes=null").status == 0
    assert_same_training(tmp_path, whole("plain"))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.ckpt"]


def test_moments_in_another_order_than_the_weights_are_refused(cli, fit, resume, tmp_path):
    assert cli(*fit("plain", tmp_path), callback("Mishap", what="SIGTERM", batch=1)).status == 143
    checkpoint = torch.load(path := tmp_path / "checkpoints/last.ckpt")
    for group in checkpoint["optimizer_states"][0]["param_groups"]:
        group["params"].reverse()
    torch.save(checkpoint, path)
    result = resume()
    assert (result.status, "in another order" in result.err) == (2, True), result.err


def test_a_full_disk_harms_no_file_whichever_it_strikes(cli, fit, whole, resume, tmp_path):
    result = cli(*fit("plain", tmp_path), callback("Mishap", what="full disk", batch=9))
    assert (result.status, step_of(tmp_path)) == (2, 8)
    assert "last.ckpt: No space left on device. The previous one is kept" in result.err
    kept = [tmp_path / name for name in ("config.yaml", "checkpoints/last.ckpt", "model/model.safetensors")]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # No file may grow beyond the limit, so the write fails part of the way through.
    for failing, path in zip(("config.yaml", "last.ckpt", "model"), kept, strict=True):
        before = path.read_bytes()
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) * 2 // 3, limits[1]))
        try:
            result = resume()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (result.status, path.read_bytes()) == (2, before)
        assert f"{failing}: " in result.err
        assert "File too large" in result.err
    assert resume().status == 0
    assert_same_training(tmp_path, whole("plain"))


def test_ruined_weights_replace_neither_the_checkpoint_nor_the_model(cli, fit, tmp_path):
    result = cli(*fit("plain", tmp_path), callback("Mishap", what="nan gradient", batch=15))
    assert (result.status, step_of(tmp_path)) == (2, 8)
    assert "the weights are not finite after 16 step(s)" in result.err
    saved = safetensors.torch.load_file(tmp_path / "model/model.safetensors")
    checkpoint = torch.load(tmp_path / "checkpoints/last.ckpt")["state_dict"]
    torch.testing.assert_close({f"network.{name}": weight for name, weight in saved.items()}, checkpoint)


def test_resuming_a_finished_run_changes_nothing(cli, fit, whole, resume, tmp_path):
    shutil.copytree(whole("plain"), tmp_path, dirs_exist_ok=True)
    assert resume().status == 0
    assert_same_training(tmp_path, whole("plain"))
    shutil.rmtree(tmp_path / "checkpoints")
    assert "holds a model, but" in resume().err
    assert "already holds a run" in cli(*fit("plain", tmp_path)).err


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(cli, fit, resume, tmp_path):
    assert cli(*fit("plain", tmp_path), "--model.optimizer.lr=0", "--patience=1", "--trainer.max_epochs=9").status == 0
    assert ("stopped early" in resume().err, step_of(tmp_path)) == (True, 16)
    assert (resume("--patience=3").status, step_of(tmp_path)) == (0, 32)


def test_a_run_that_began_from_another_starts_there_again(cli, fit, whole, resume, tmp_path):
    other = ["--ckpt_path", whole("plain") / "checkpoints/last.ckpt", "--trainer.max_epochs=4"]
    assert cli(*fit("plain", tmp_path), *other, callback("Mishap", what="nan loss", batch=26)).status == 2
    assert resume().status == 0
    assert [row["step"] for row in rows(tmp_path) if "lr" in row] == list(range(24, 32))


def test_the_checkpoints_weights_are_read_once_and_a_damaged_record_is_named(whole, resume, tmp_path, monkeypatch):
    shutil.copytree(whole("plain"), tmp_path, dirs_exist_ok=True)
    reads, load = [], torch.load
    monkeypatch.setattr(
        torch, "load", lambda *args, **kwargs: reads.append(kwargs.get("mmap")) or load(*args, **kwargs)
    )
    assert (resume().status, reads) == (0, [True, None])
    for text, message in [("[", "is damaged"), ('{"format_version": 3}', "newer release")]:
        (tmp_path / "run.json").write_text(text)
        assert message in resume().err


def test_an_epochs_last_step_counts_its_fewer_batches_in_full(cli, fit, tmp_path):
    assert cli(*fit("accumulating", tmp_path), "--trainer.max_epochs=1", callback("Witness", step=2)).status == 0
    assert_gradients_are_the_global_batchs(tmp_path)


def test_a_row_that_was_cut_short_is_dropped(tmp_path):
    (tmp_path / "metrics.csv").write_text("step,loss\n0,1.5\n1,0.")
    MetricsFile(Run(tmp_path)).log_metrics({"loss": 0.25}, 2)
    assert rows(tmp_path) == [{"step": 0, "loss": 1.5}, {"step": 2, "loss": 0.25}]
