"""Keeping the best model of a run."""

import hashlib
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, WeightAveraging

from chartless.callbacks.locking import SoleWriter
from chartless.distributed import failing_together
from chartless.errors import InputError
from chartless.lightning_modules.optimization import Schedule
from chartless.lightning_modules.trainers import callbacks_of, is_ending, is_validating_in_fit
from chartless.models.locations import MANIFEST
from chartless.models.storage import check_replaceable, save_model

logger = logging.getLogger(__name__)


class ModelExport(SoleWriter):
    """Saves the model at each new best validation score, or the last weights if no validation ran.

    Args:
        folder: Where to save the model, for `Parser.from_pretrained`. The folder must be new, empty or an earlier
            model's. Any files that you add beside the model are kept.

    Attributes:
        best: The best dev score so far, negated if lower is better.
        scores: Every `val_` metric of the best validation.
        position: The `step` and `epoch` under which the saved model's metrics were logged.
    """

    def __init__(self, folder: str) -> None:
        super().__init__(Path(folder).expanduser())
        self.folder = Path(folder).expanduser()
        self.best, self._dev_digest = -math.inf, ""
        self.scores: dict[str, float] = {}
        self.position: dict[str, int] = {}
        self._every_n_epochs: int | None = None

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit" and not pl_module.is_trained:
            # This callback may have served another module before.
            self.best, self.scores = -math.inf, {}

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        with failing_together(trainer.world_size):
            if trainer.is_global_zero:
                check_replaceable(self.folder)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        dev = "".join(map(str, pl_module.data_info.dev_trees()))
        digest = hashlib.sha256(dev.encode()).hexdigest()
        if self.best > -math.inf and digest != self._dev_digest:
            if not dev:
                raise InputError("this run chose its model on a dev split, and now has none; give that split again")
            logger.warning("the dev trees have changed, so the best score so far no longer counts")
            self.best, self.scores = -math.inf, {}
            for stopping in callbacks_of(trainer, EarlyStopping):
                stopping.wait_count = 0
                stopping.best_score.fill_(math.inf if stopping.mode == "min" else -math.inf)
            if isinstance(schedule := pl_module.lr_schedulers(), Schedule):
                schedule.best = -math.inf
        self._dev_digest, self._every_n_epochs = digest, trainer.check_val_every_n_epoch

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        # Have the last weights validated. Lightning does so for `should_stop`, but only in an epoch that validates.
        if is_ending(trainer):
            trainer.should_stop = True
            trainer.check_val_every_n_epoch = None if self._every_n_epochs is None else 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        trainer.check_val_every_n_epoch = self._every_n_epochs

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        score = pl_module.dev_score() if is_validating_in_fit(trainer) else None
        # A tie goes to the later weights, which have had more training.
        if score is not None and trainer.strategy.broadcast(score >= self.best):
            with validated_weights(trainer):
                self._save(trainer, pl_module)
            self.best, self.position = score, {"step": self._step, "epoch": trainer.current_epoch}
            self.scores = {key: float(each) for key, each in trainer.callback_metrics.items() if key.startswith("val_")}

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.strategy.broadcast(self.best == -math.inf):
            self._save(trainer, pl_module)
            self.position = {"step": max(0, trainer.global_step - 1), "epoch": max(0, trainer.current_epoch - 1)}

    def _save(self, trainer: Trainer, module: Any) -> None:
        with failing_together(trainer.world_size):
            if trainer.is_global_zero:
                save_model(module.model, self.folder)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "figures": self.scores, "position": self.position, "dev_digest": self._dev_digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The checkpoint may be another run's. Its best score counts only if a saved model is here to match it.
        if (self.folder / MANIFEST).is_file():
            self.best, self._dev_digest = state_dict["best"], state_dict["dev_digest"]
            self.scores, self.position = state_dict.get("figures", {}), state_dict.get("position", {})


@contextmanager
def validated_weights(trainer: Trainer) -> Iterator[None]:
    """After a validation, have any weight-averaging callback swap the averaged weights in once more."""
    for each in callbacks_of(trainer, WeightAveraging):
        each.on_validation_epoch_start(trainer, trainer.lightning_module)
    try:
        yield
    finally:
        for each in callbacks_of(trainer, WeightAveraging):
            each.on_validation_epoch_end(trainer, trainer.lightning_module)
