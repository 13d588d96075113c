"""Two processes under a plain `Trainer(devices=2)`, with none of the command line's settings."""

import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from jobs import assert_gradients_are_the_global_batchs, witnessed
from plain_jobs import FAMILIES, data_for, spawn

from chartless import InputError
from chartless.callbacks import PredictionWriter
from chartless.lightning_modules import SpanClassifier
from chartless.models.storage import load_model
from support import HELPERS, tiny_module, trainer

pytestmark = pytest.mark.slow
TEXT = f"the owl sees the old barn .\n\nthe owl\n{'owl ' * 41}\nthe mouse hears the owl .\n"


@pytest.fixture(scope="module")
def job(toy, pcfg, runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    paths = {"toy": str(toy), "grammar": str(pcfg / "g.pcfg"), "teacher": str(runs())}
    (folder / "paths.json").write_text(json.dumps(paths))
    (folder / "text").write_text(TEXT)
    (folder / "one line").write_text("the owl\n")
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for name in ("MASTER_PORT", "PL_GLOBAL_SEED"):
        environment.pop(name, None)
    script = [sys.executable, HELPERS / "plain_jobs.py", folder]
    result = subprocess.run(script, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-5000:]

    def reports(name):
        return [json.loads((folder / name / f"report-{rank}.json").read_text()) for rank in (0, 1)]

    def module(name):
        """Return the exported model, in the class that trained it."""
        loaded = FAMILIES.get(name, FAMILIES["classifier"])(paths)
        loaded.adopt(load_model(folder / name))
        return loaded

    return SimpleNamespace(folder=folder, paths=paths, reports=reports, module=module)


def predicted(module, paths, text):
    out = io.StringIO()
    trainer(accelerator="cpu", callbacks=[PredictionWriter(out)]).predict(
        module, data_for("", paths, predict=str(text))
    )
    return out.getvalue()


@pytest.mark.parametrize("name", [*FAMILIES, "loaders", "several"])
def test_an_epoch_holds_every_tree_and_the_figures_are_those_of_one_process(job, name):
    data, seen = data_for(name, job.paths), witnessed(job.folder / name)
    numbers = [number for each in seen for batch in each["epochs"][0] for number in batch]
    drawn = 60 + 2 * 13 if name == "several" else len(data.table("train"))
    assert set(numbers) == set(range(len(data.table("train"))))
    # One batch at most is repeated, so that the processes have as many.
    assert 0 <= len(numbers) - drawn <= max(map(len, seen[1]["epochs"][0]))
    torch.testing.assert_close(seen[0]["last"], seen[1]["last"], atol=0, rtol=0)
    alone = trainer(accelerator="cpu").validate(job.module(name), data, verbose=False)[0]
    for report in job.reports(name):
        together = {key: value for key, value in report["figures"].items() if key.startswith("val_")}
        assert together == pytest.approx({key: alone[key] for key in together}, rel=1e-4)
        assert "val_loss" in together


@pytest.mark.parametrize("name", ["classifier", "distilled", "loaders"])
def test_a_steps_gradients_are_those_of_the_global_batch(job, name):
    options = {"teacher": job.paths["teacher"]} if name == "distilled" else {}
    assert_gradients_are_the_global_batchs(job.folder / name, **options)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_has_one_all_reduce_for_its_loss_and_one_for_signals_and_no_barrier_or_pickle(job, name):
    # The broadcast is Lightning's check for SIGTERM, of one number. A learned chart also shares the rules it has seen.
    # A step has two batches. Signals are shared as the first begins, and the loss is summed in the second.
    each = {"broadcast": 1, "all_reduce": 1 + (name == "learned chart")}
    for report in job.reports(name):
        assert report["collectives"][:2] == [each, each]


def test_a_time_limit_stops_both_processes_at_one_step(job):
    first, second = job.reports("timed")
    assert first["steps"] == second["steps"] > 0
    assert "val_f1" in first["figures"]


def test_the_test_figures_and_the_benchmark(job):
    alone = trainer(accelerator="cpu").test(job.module("gradient"), data_for("", job.paths), verbose=False)[0]
    for rank in (0, 1):
        assert json.loads((job.folder / f"test-{rank}.json").read_text()) == [pytest.approx(alone, rel=1e-4)]
    assert alone["test_sentences"] == 13
    assert list((job.folder / "loaders").glob("benchmark*"))


@pytest.mark.parametrize(
    ("name", "text", "parsed"),
    [("gradient", "text", [1, 0, 1, 1, 1]), ("generative", "text", [1, 0, 1, 0, 1]), ("classifier", "one line", [1])],
)
def test_predictions_are_those_of_one_process(job, name, text, parsed):
    written = (job.folder / f"{name}.trees").read_text()
    assert written == predicted(job.module(name), job.paths, job.folder / text)
    assert list(map(bool, written.splitlines())) == parsed


def test_spawned_processes_bring_the_model_back_and_write_to_a_stream(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    paths = {"toy": str(toy)}
    (tmp_path / "text").write_text(TEXT)
    spawn(tmp_path, paths)
    saved, exported = (SpanClassifier.from_pretrained(tmp_path / name) for name in ("saved", "exported"))
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), atol=0, rtol=0)
    assert (tmp_path / "spawned.trees").read_text() == "earlier\n" + predicted(saved, paths, tmp_path / "text")
    spawning = trainer(accelerator="cpu", devices=2, strategy="ddp_spawn", callbacks=[PredictionWriter(io.StringIO())])
    with pytest.raises(InputError, match="give PredictionWriter a path"):
        spawning.predict(tiny_module("classifier"), data_for("", paths))


def test_the_command_predicts_in_spawned_processes(cli, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "text").write_bytes(TEXT.encode() + b"\xff\n")
    command = ["predict", "--output", runs(), "--data.predict", tmp_path / "text", "--trainer.accelerator=cpu"]
    strategy = json.dumps({"class_path": "DDPStrategy", "init_args": {"start_method": "forkserver"}})
    together, alone = cli(*command, "--trainer.devices=2", "--trainer.strategy", strategy), cli(*command)
    assert (together.status, together.out) == (1, alone.out), together.err
