"""Run the tests and benchmarks that need a real CUDA GPU, in about half an hour. Nothing is downloaded.

Each stage takes under 10 minutes and saves its results as it goes. A stage that fails does not stop the others.
Run the same command again to go on: stages that have passed are skipped, and training resumes.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from gpu_stages import REPOSITORY, STAGES, Command, Setting, Stage

from chartless.experiments.reproduce.records import origin
from chartless.files import write_text
from chartless.inference.hardware import describe_device
from chartless.text.printing import format_table

PASSED, FAILED, OUT_OF_TIME = "passed", "failed", "out of time"
# How long a command that is told to stop has for saving its checkpoint or report.
GRACE_SECONDS = 25
# With less time left than this, a stage would spend it all on starting.
LEAST_SECONDS = 60


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    setting = Setting(options.output.absolute(), options.encoder, options.treebank, options.rehearse)
    setting.output.mkdir(parents=True, exist_ok=True)
    path, end = setting.output / "results.json", time.monotonic() + 60 * options.minutes - GRACE_SECONDS
    results = json.loads(path.read_bytes())["stages"] if path.exists() else {}
    if any(each["rehearsal"] != setting.rehearsal for each in results.values()):
        sys.exit(f"{setting.output} cannot hold both a rehearsal and a real run; choose another --output")
    machine = origin(describe_device(torch.device(setting.device)))
    names = options.stages or list(STAGES)
    for name in names:
        stage = STAGES[name]
        if setting.rehearsal and not stage.can_rehearse:
            continue
        while results.get(name, {}).get("status") != PASSED and (left := end - time.monotonic()) >= LEAST_SECONDS:
            print(f"{name}: running; its log is {setting.output / name}.log", file=sys.stderr, flush=True)
            outcome = run_stage(name, stage, setting, min(left, 60 * stage.minutes))
            results[name] = {**outcome, "rehearsal": setting.rehearsal, **machine}
            write_text(path, json.dumps({"format_version": 1, "stages": results}, indent=1) + "\n")
            if not (stage.resumes and results[name]["status"] == OUT_OF_TIME):
                break
    statuses = {name: results.get(name, {}).get("status", "not run") for name in names}
    print(format_table(statuses.items(), "<", widths=(14,)))
    return int(FAILED in statuses.values())


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"run only these; by default all of {', '.join(STAGES)}")
    add("--minutes", type=float, default=30, help="stop after this many minutes (default: %(default)s)")
    add("--output", type=Path, metavar="FOLDER", help="for logs and results (default: runs/gpu or runs/gpu-rehearsal)")
    add("--encoder", type=folder, metavar="FOLDER", help="a Hugging Face encoder; by default, an untrained BERT")
    add("--treebank", type=folder, metavar="FOLDER", help="a treebank to train on; by default, sampled trees")
    add("--rehearse", action="store_true", help="run every stage but ddp-nccl on the CPU, at toy size")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.stages if name not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}; choose from {', '.join(STAGES)}")
    if not 60 * options.minutes > LEAST_SECONDS + GRACE_SECONDS:
        parser.error("--minutes is too short for any stage; give at least 1.5")
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU; --rehearse runs without one")
    options.output = options.output or Path("runs", "gpu-rehearsal" if options.rehearse else "gpu")
    return options


def folder(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return path.absolute()


def run_stage(name: str, stage: Stage, setting: Setting, seconds: float) -> dict[str, Any]:
    """Run the stage's steps in order, until one fails or time is up. Return its status, and the seconds it took."""
    started, status = time.monotonic(), PASSED
    for step in stage.steps(setting):
        status = run_together(step, setting.output / f"{name}.log", started + seconds, rehearsal=setting.rehearsal)
        if status != PASSED:
            break
    return {"status": status, "seconds": round(time.monotonic() - started)}


def run_together(commands: Sequence[Command], log: Path, deadline: float, *, rehearsal: bool) -> str:
    """Run the commands at once, and return their status. If one fails, the others are stopped."""
    if rehearsal:
        # Importing takes longer than a toy stage does, so the forked commands share this one import.
        import chartless.commands.fit.lightning_cli  # noqa: F401
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=become, args=(command, log, rehearsal)) for command in commands]
    for process in processes:
        process.start()
    try:
        while None in (codes := [process.exitcode for process in processes]) and not any(codes):
            if time.monotonic() > deadline:
                return OUT_OF_TIME
            time.sleep(0.05)
        return FAILED if any(codes) else PASSED
    finally:
        stop(processes, commands[0].stop_signal)


def become(command: Command, log: Path, rehearsal: bool) -> None:
    """Turn this forked process into the command, in a process group of its own."""
    os.setsid()
    os.chdir(REPOSITORY)
    os.environ.update(command.environment, HF_HUB_OFFLINE="1", PYTHONUNBUFFERED="1")
    with log.open("a") as file:
        print("$ python -m", *command.arguments, file=file, flush=True)
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv = list(map(str, command.arguments))
    if rehearsal:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # CUDA does not survive a fork, so the command needs a new interpreter.
        os.execv(sys.executable, [sys.executable, "-m", *sys.argv])


def stop(processes: Sequence[BaseProcess], request: signal.Signals) -> None:
    """Ask the processes that still run to stop. Then kill what is left of them, so that the GPU is free again."""
    for process in processes:
        if process.pid and process.is_alive():
            os.kill(process.pid, request)
    deadline = time.monotonic() + GRACE_SECONDS
    while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        assert process.pid
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


if __name__ == "__main__":
    # The commands have process groups of their own, so this process must handle SIGTERM and stop them.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    sys.exit(main(sys.argv[1:]))
