"""Keeping the best model of a run."""

import hashlib
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import WeightAveraging

from chartless import private_apis
from chartless.callbacks.locking import SoleWriter
from chartless.files import surviving_folder
from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.connection import trainer_data_info
from chartless.lightning_modules.trainers import callbacks_of, is_validating_in_fit
from chartless.models.locations import MANIFEST
from chartless.models.storage import check_replaceable, save_model
from chartless.processes import failing_together

logger = logging.getLogger(__name__)


class ModelExport(SoleWriter):
    """Saves the model at each new best validation score, or the last weights if no validation ran.

    Args:
        folder: Where to save the model, for `Parser.from_pretrained`. The folder must be new, empty or an earlier
            model's. Any files that you add beside the model are kept.

    Attributes:
        best: The best dev score so far, negated if lower is better.
        figures: Every `val_` metric of the best validation.
        position: The `step` and `epoch` under which the saved model's metrics were logged.
        improved: Whether the latest validation was the best.
    """

    def __init__(self, folder: str) -> None:
        super().__init__(Path(folder))
        self.folder = Path(folder)
        self.best = -math.inf
        self.figures: dict[str, float] = {}
        self.position: dict[str, int] = {}
        self.improved = False
        self._dev_digest = ""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with failing_together(trainer.world_size):
            if trainer.is_global_zero:
                check_replaceable(self.folder.expanduser())

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        dev = "".join(map(str, trainer_data_info(trainer).dev_trees()))
        digest = hashlib.sha256(dev.encode()).hexdigest()
        if self.best > -math.inf and digest != self._dev_digest:
            logger.warning("the dev trees have changed, so the best score so far no longer counts")
            self.best, self.figures = -math.inf, {}
        self._dev_digest = digest

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Make sure that the last weights are validated. Lightning does so for `should_stop`, but not at its limits.
        last_epoch = trainer.max_epochs == trainer.current_epoch + 1 and trainer.is_last_batch
        if last_epoch or trainer.global_step == trainer.max_steps:
            trainer.should_stop = True
        if trainer.should_stop and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Save here, because the module resets its metrics before `on_validation_end`.
        if is_validating_in_fit(trainer):
            module = cast(ParserModule, pl_module)
            score = module.evaluation.mean_score(module)
            # A tie goes to the later weights, which have had more training.
            self.improved = trainer.strategy.broadcast(score >= self.best)
            if self.improved:
                with self._validated_weights(trainer, module):
                    self._save(trainer, module)
                self.best = score
                self.position = {"step": private_apis.logged_step(trainer), "epoch": trainer.current_epoch}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.improved and is_validating_in_fit(trainer):
            logged = trainer.callback_metrics
            self.figures = {key: float(logged[key]) for key in logged if key.startswith("val_")}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.strategy.broadcast(self.best == -math.inf):
            self._save(trainer, pl_module)
            self.position = {"step": max(0, trainer.global_step - 1), "epoch": max(0, trainer.current_epoch - 1)}

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "figures": self.figures, "position": self.position, "dev_digest": self._dev_digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The checkpoint may be another run's. Its best score counts only if a saved model is here to match it.
        if (surviving_folder(self.folder.expanduser().resolve()) / MANIFEST).is_file():
            self.best, self._dev_digest = state_dict["best"], state_dict["dev_digest"]
            self.figures, self.position = state_dict.get("figures", {}), state_dict.get("position", {})

    @contextmanager
    def _validated_weights(self, trainer: Trainer, module: LightningModule) -> Iterator[None]:
        """If a weight-averaging callback ran before this one, have it swap the averaged weights in once more."""
        callbacks = callbacks_of(trainer, Callback)
        earlier = [each for each in callbacks[: callbacks.index(self)] if isinstance(each, WeightAveraging)]
        for each in earlier:
            each.on_validation_epoch_start(trainer, module)
        try:
            yield
        finally:
            for each in earlier:
                each.on_validation_epoch_end(trainer, module)

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        with failing_together(trainer.world_size):
            if trainer.is_global_zero:
                save_model(cast(ParserModule, module).model, self.folder)
