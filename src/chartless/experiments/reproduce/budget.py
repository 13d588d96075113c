"""The callbacks that stop a cell's training when its time is up, and save what the training cost."""

import json
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Timer
from torch.utils.flop_counter import FlopCounterMode

from chartless.experiments.reproduce.records import CURVE, origin
from chartless.files import write_text
from chartless.inference.hardware import describe_device


class Budget(Timer):
    """A timer that counts CPU time on a CPU, so that other jobs do not use up the budget, and wall time on a GPU.

    The elapsed time is saved in checkpoints, so a resumed run gets only the time that is left.

    Args:
        minutes: The time limit. With `None` the time is only measured.
        report: The name of a file in the run's folder. When training ends, the time, steps and sentences go there.
    """

    def __init__(self, minutes: float | None, report: str) -> None:
        super().__init__(None if minutes is None else timedelta(minutes=minutes), verbose=False)
        self.report = report
        self._sentences, self._seconds = 0, 0.0
        self._clock: Callable[[], float] | None = None
        self._started = 0.0

    def time_elapsed(self, stage: str = "train") -> float:
        return self._seconds + (self._clock() - self._started if self._clock else 0.0)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._clock = time.process_time if pl_module.device.type == "cpu" else time.monotonic
        self._started = self._clock()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._sentences += len(batch.sentences)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._seconds, self._clock = self.time_elapsed(), None

    def figures(self, trainer: Trainer, module: LightningModule) -> dict[str, float]:
        return {
            "sentences": self._sentences,
            "parameters": sum(weight.numel() for weight in module.parameters()),
            "steps": trainer.global_step,
            "minutes": round(self.time_elapsed() / 60, 2),
        }

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = self.figures(trainer, pl_module)
        cost = {"origin": origin(describe_device(trainer.strategy.root_device)), "figures": figures}
        write_text(Path(trainer.default_root_dir, self.report), json.dumps(cost) + "\n")

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.time_elapsed(), "sentences": self._sentences}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._seconds, self._sentences = state_dict["seconds"], state_dict["sentences"]


class BudgetWithCurve(Budget):
    """Also reports a learning curve: the dev F1 of the best spans, by the number of sentences trained on so far.

    To plot that against operations, it reports the operations of the matrix products for one training sentence,
    forward and backward. They are counted after the last step, on the dev sentences, which every seed shares.
    """

    def __init__(self, minutes: float | None, report: str) -> None:
        super().__init__(minutes, report)
        self._curve: dict[str, float] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._curve[f"{CURVE}{self._sentences}"] = round(float(trainer.callback_metrics["val_raw_f1"]), 3)

    def figures(self, trainer: Trainer, module: Any) -> dict[str, float]:
        batches = list(module.trainer.datamodule.val_dataloader())
        with FlopCounterMode(display=False) as counter:
            for batch in batches:
                module.train().training_loss(trainer.strategy.batch_to_device(batch)).backward()
        operations = counter.get_total_flops() // sum(len(batch.sentences) for batch in batches)
        return {**super().figures(trainer, module), "operations_per_sentence": operations, **self._curve}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "curve": dict(self._curve)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._curve = state_dict["curve"]
