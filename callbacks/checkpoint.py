"""The checkpoint that a run resumes from."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from chartless.callbacks.locking import SoleWriter
from chartless.distributed import SharedError, failing_together, gathered
from chartless.files import replacing_file
from chartless.lightning_modules.trainers import is_ending, is_validating_in_fit


class LastCheckpoint(SoleWriter, Checkpoint):
    """Keeps one checkpoint, from which training resumes exactly, with the same random state.

    The file is replaced atomically after each validation (or each epoch, without a dev set) and when training ends.
    It is saved as the next optimiser step begins, when no gradients are pending and the schedulers have been stepped.

    Args:
        path: The checkpoint's file.
    """

    def __init__(self, path: str) -> None:
        super().__init__(Path(path))
        self.path = Path(path)
        self._is_due = False
        self._random_states: list[dict[str, Any]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if len(set(gathered(self.path.exists(), trainer.world_size))) > 1:
            raise SharedError(f"only some nodes have {self.path}; keep the run on a file system that all of them share")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        states, self._random_states = self._random_states, []
        if trainer.global_rank < len(states):
            torch.set_rng_state(states[trainer.global_rank]["cpu"])
            if pl_module.device.type == "cuda" and (on_gpu := states[trainer.global_rank]["cuda"]) is not None:
                torch.cuda.set_rng_state(on_gpu)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._is_due and batch_idx % trainer.accumulate_grad_batches == 0:
            self.save(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_due |= is_validating_in_fit(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_due |= not (trainer.enable_validation and any(trainer.num_val_batches))
        # Not in `on_train_end`, where a weight-averaging callback has already replaced the weights.
        if is_ending(trainer):
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """Save now. Every rank must call this."""
        # Lightning's own writer makes copies in memory and in /tmp, and on a failure leaves the other ranks waiting.
        own_writer, trainer.strategy.checkpoint_io = trainer.strategy.checkpoint_io, (collector := _Collector())
        try:
            trainer.save_checkpoint(self.path, weights_only=False)
        finally:
            trainer.strategy.checkpoint_io = own_writer
        with failing_together(trainer.world_size):
            if trainer.is_global_zero:
                with replacing_file(self.path) as file:
                    torch.save(collector.checkpoint, file)
        self._is_due = False

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Store every rank's random state, which dropout depends on."""
        on_gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        first, *others = gathered({"cpu": torch.get_rng_state(), "cuda": on_gpu}, trainer.world_size)
        checkpoint["callbacks"][self.state_key] = {**first, "others": others}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._random_states = [state_dict, *state_dict.get("others", ())]


class _Collector(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        self.checkpoint = checkpoint
