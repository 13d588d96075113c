"""The checkpoint that a run resumes from."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from chartless.lightning_modules.training import is_validating_in_fit


class LastCheckpoint(Checkpoint):
    """Keeps one checkpoint, replaced whole after each validation (each epoch if there is none) and at the end.

    Args:
        path: The checkpoint's file.
    """

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self._saved_step = -1
        self._random_state: dict[str, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_step = trainer.global_step
        if self._random_state:
            torch.set_rng_state(self._random_state["cpu"])
            if pl_module.device.type == "cuda" and self._random_state["cuda"] is not None:
                torch.cuda.set_rng_state(self._random_state["cuda"])

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_validating_in_fit(trainer):
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Saved any later, an epoch that was cut short would count as done.
        validates = trainer.enable_validation and any(trainer.num_val_batches)
        if not validates and (trainer.is_last_batch or trainer.should_stop):
            self._save(trainer)

    def state_dict(self) -> dict[str, Any]:
        """Return the random state that dropout draws on."""
        return {
            "cpu": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._random_state = state_dict

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if trainer.global_step == self._saved_step:
            return
        partial = self.path.with_name(f".{self.path.name}.new")
        try:
            trainer.save_checkpoint(partial, weights_only=False)
            if trainer.is_global_zero:
                partial.replace(self.path)
        finally:
            if trainer.is_global_zero:
                partial.unlink(missing_ok=True)
        self._saved_step = trainer.global_step
