"""Counting the operations that training takes."""

from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.flop_counter import FlopCounterMode


class OperationCount(Callback):
    """In `validate`, logs the operations of the matrix products, forward and backward, that train on a dev sentence."""

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        with torch.enable_grad(), FlopCounterMode(display=False) as counter:
            pl_module.train().training_loss(batch).backward()
        mean = counter.get_total_flops() / len(batch.sentences)
        pl_module.eval().log("operations_per_sentence", mean, batch_size=len(batch.sentences), add_dataloader_idx=False)
