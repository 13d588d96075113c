"""Counting the operations that training takes."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.flop_counter import FlopCounterMode


class OperationCount(Callback):
    """In `validate`, writes to `file` the operations of the matrix products that train on an average dev sentence."""

    def __init__(self, file: str) -> None:
        self.file = Path(file)
        self._operations = self._sentences = 0

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        with torch.enable_grad(), FlopCounterMode(display=False) as counter:
            pl_module.train().training_loss(batch).backward()
        pl_module.eval()
        self._operations += counter.get_total_flops()
        self._sentences += len(batch.sentences)
        self.file.write_text(str(self._operations // self._sentences))
