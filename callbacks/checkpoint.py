"""The checkpoint that a run resumes from."""

from pathlib import Path

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from chartless.callbacks.export import is_validating_in_fit


class LastCheckpoint(Checkpoint):
    """Keeps one checkpoint, replaced whole after each validation (each epoch if there is none) and at the end.

    Args:
        path: The checkpoint's file.
    """

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self._saved_step = -1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_step = trainer.global_step

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_validating_in_fit(trainer):
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation or not sum(trainer.num_val_batches):
            self._save(trainer)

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
