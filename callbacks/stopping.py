"""Early stopping that holds when a run is resumed."""

import logging
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping

from chartless.lightning_modules.trainers import callbacks_of

logger = logging.getLogger(__name__)


class ResumedStopping(Callback):
    """Keeps a run that stopped early from training on, unless the user has raised the patience.

    By itself, `EarlyStopping` would train on, and would replace a new patience by the checkpoint's.
    """

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        for stopping in callbacks_of(trainer, EarlyStopping):
            state = checkpoint["callbacks"].get(stopping.state_key, {"wait_count": 0})
            state["patience"] = stopping.patience
            if state["wait_count"] >= max(1, stopping.patience):
                logger.info("this run stopped early; give a patience above %d to train it further", state["wait_count"])
                trainer.should_stop = True
