"""Writing the trees of `predict`."""

from pathlib import Path
from typing import Any, TextIO, cast

from pytorch_lightning import Callback, LightningModule, Trainer

from chartless.encoding.batch import Batch
from chartless.processes import gathered
from chartless.trees.tree import Tree


class PredictionWriter(Callback):
    """Writes a line for each input sentence, in input order, however many processes parsed them.

    Args:
        target: A file's path, or an open stream.
    """

    def __init__(self, target: str | TextIO) -> None:
        self.target = target
        self._lines: dict[int, str] = {}

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: list[Tree], batch: Batch, *_: Any, **__: Any
    ) -> None:
        self._lines.update(zip(batch.numbers, map(str, outputs), strict=True))

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shares, self._lines = gathered(self._lines, trainer.world_size), {}
        if not trainer.is_global_zero:
            return
        lines = {number: line for share in shares for number, line in share.items()}
        count = len(cast(Any, trainer).datamodule.sentences)
        text = "".join(f"{lines.get(number, '')}\n" for number in range(count))
        if isinstance(self.target, str):
            Path(self.target).parent.mkdir(parents=True, exist_ok=True)
            Path(self.target).write_text(text, encoding="utf-8")
        else:
            self.target.write(text)
