"""Trains one cell of a PCFG table through the command line, and keeps its figures in a small file."""

import io
import json
import os
import platform
import subprocess
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Timer

from chartless.commands.main import main as chartless
from chartless.inference.hardware import describe_device


class Budget(Timer):
    """Ends training after some minutes: of processor time on a CPU, so that other work takes none of them."""

    spent: ClassVar[dict[str, float]] = {}

    def __init__(self, minutes: float) -> None:
        super().__init__(timedelta(minutes=minutes), verbose=False)
        self._clock, self._started = time.process_time, 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._clock = time.process_time if pl_module.device.type == "cpu" else time.monotonic
        self._started = self._clock()
        self.spent.update(sentences=0, parameters=sum(weight.numel() for weight in pl_module.parameters()))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.spent["sentences"] += len(batch.sentences)
        self.spent.update(steps=trainer.global_step + 1, minutes=round(self.time_elapsed() / 60, 2))

    def time_elapsed(self, stage: str = "train") -> float:
        return self._clock() - self._started if self._started else 0.0


@dataclass(frozen=True)
class Cell:
    """A training run. Only a cell that is reported, and not one that is chosen among, is scored on the test split."""

    name: str
    minutes: float
    arguments: Sequence[str]
    tested: bool = True

    def train(self, runs: Path, result: Path) -> None:
        run = ["--output", str(runs / self.name), "--wandb.mode", "disabled", "--trainer.enable_progress_bar", "false"]
        budget = {"class_path": f"{__name__}.Budget", "init_args": {"minutes": self.minutes}}
        _command(
            "fit", *self.arguments, *run, "--trainer.max_time", "null", f"--trainer.callbacks+={json.dumps(budget)}"
        )
        figures = dict(Budget.spent)
        for command in ("validate", "test") if self.tested else ("validate",):
            figures |= json.loads(_command(command, *run, "--trainer.callbacks", "null"))
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        record = {
            # Only the names of files, since their folders differ from machine to machine.
            "arguments": [Path(each).name if os.sep in each else each for each in self.arguments],
            "commit": os.environ.get("CHARTLESS_COMMIT") or _commit(),
            "hardware": describe_device(device),
            "software": f"Python {platform.python_version()}, torch {torch.__version__}",
            "figures": figures,
        }
        result.parent.mkdir(parents=True, exist_ok=True)
        result.write_text(json.dumps(record) + "\n", encoding="utf-8")


def _command(*arguments: str) -> str:
    with redirect_stdout(io.StringIO()) as output:
        if status := chartless(arguments):
            raise RuntimeError(f"chartless {' '.join(arguments)} ended with status {status}")
    return output.getvalue()


def _commit() -> str:
    return subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True).stdout.strip()
