"""benchmarks/gpu.py, rehearsed on the CPU."""

import importlib
import json
import os
import subprocess
import sys
import time

import pytest
import torch

from support import REPOSITORY

# NCCL has no CPU backend, so a rehearsal leaves its stage out.
STAGES = ["tests", "encoder", "ddp-gloo", "tables-5-11", "table-4"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module("gpu")


def results(folder):
    return {name: each["status"] for name, each in json.loads((folder / "results.json").read_text())["stages"].items()}


@pytest.mark.slow
def test_the_rehearsal_passes_every_stage_and_keeps_its_results(tmp_path):
    done = subprocess.run(
        [sys.executable, REPOSITORY / "benchmarks/gpu.py", "--rehearse", "--output", tmp_path],
        env={**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    logs = {path.stem: path.read_text() for path in tmp_path.glob("*.log")}
    assert done.returncode == 0, (done.stderr, logs)
    assert results(tmp_path) == dict.fromkeys(STAGES, "passed")
    assert all(f"{precision}] PASSED" in logs["tests"] for precision in ("32-true", "bf16-mixed", "-16-mixed"))
    assert "tumors)" in logs["encoder"]
    assert torch.load(tmp_path / "ddp-gloo/checkpoints/last.ckpt")["global_step"] == 2
    assert "Table 5:" in logs["tables-5-11"]
    assert {path.stem for path in tmp_path.glob("records/*/*.json")} == {"speed-400", "gradient-decoding-800"}


def test_a_failure_stops_only_its_stage_and_a_second_run_repeats_only_that(script, tmp_path, monkeypatch, capsys):
    ran = []

    def run_stage(name, stage, setting, seconds):
        ran.append(name)
        assert seconds + script.GRACE_SECONDS < 600
        is_cut = name == "table-4" and ran.count(name) < 3
        return {"status": "failed" if ran == ["tests"] else "out of time" if is_cut else "passed"}

    monkeypatch.setattr(script, "run_stage", run_stage)
    arguments = ["--rehearse", "--output", str(tmp_path)]
    assert script.main(arguments) == 1
    assert capsys.readouterr().out.split()[:7] == ["tests", "failed", "encoder", "passed", "ddp-nccl", "not", "run"]
    assert script.main(arguments) == 0
    assert ran == [*STAGES, "table-4", "table-4", "tests"]
    # A rehearsal's passes must not count for the GPU.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(SystemExit, match="cannot hold both"):
        script.main(arguments[1:])


def test_commands_get_a_new_interpreter_and_are_stopped_by_a_failure_or_the_deadline(script, tmp_path):
    (tmp_path / "chore.py").write_text("import sys, time; print('at work'); time.sleep(int(sys.argv[1]))")

    def run(*naps, seconds=300):
        commands = [script.Command(["chore", nap], {"PYTHONPATH": str(tmp_path)}) for nap in naps]
        return script.run_together(commands, tmp_path / "log", time.monotonic() + seconds, rehearsal=False)

    assert run(0, 0) == "passed"
    assert (tmp_path / "log").read_text().count("at work") == 2
    assert run(3_000, "no number") == "failed"
    assert run(3_000, seconds=1) == "out of time"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tabel-4"], "no stage 'tabel-4'"),
        (["--encoder", "absent"], "absent is not a folder"),
        (["--minutes", "1"], "too short"),
        ([], "no CUDA GPU"),
    ],
)
def test_a_wrong_call_is_refused_at_once(script, monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        script.main(arguments)
    assert message in capsys.readouterr().err
