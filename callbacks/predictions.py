"""Writing the trees of `predict`."""

import os
from collections import defaultdict
from multiprocessing import reduction
from pathlib import Path
from typing import Any, TextIO

from pytorch_lightning import Callback, Trainer

from chartless.distributed import failing_together, gathered
from chartless.errors import InputError
from chartless.files import Source, check_not_input, write_text
from chartless.lightning_modules.data import loaders_in


class PredictionWriter(Callback):
    """Writes a line for each input sentence, in input order, however many processes parsed them.

    A sentence that is blank, faulty or beyond the model's limits gets a blank line. Several loaders' trees follow one
    another.

    Args:
        target: A file's path, or an open text stream. A file is replaced atomically.
    """

    def __init__(self, target: str | os.PathLike[str] | TextIO) -> None:
        self.target: Source | TextIO = target

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        # Each loader's trees, by the number of their line.
        self._trees: defaultdict[int, dict[int, str]] = defaultdict(dict)
        self._is_written = False
        if stage == "predict" and isinstance(self.target, str | os.PathLike):
            check_not_input(Path(self.target).expanduser(), [pl_module.data_info.predict_file])

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # The batches of a user's own loader are not numbered, so they are taken to come in order.
        if not batch.numbers and trainer.world_size > 1:
            raise InputError("several processes can keep the input's order only with a datamodule or its loader")
        trees = self._trees[dataloader_idx]
        trees.update(zip(batch.numbers or range(len(trees), len(trees) + len(outputs)), map(str, outputs), strict=True))

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        shares, self._is_written = gathered(self._trees, trainer.world_size), True
        lines: list[str] = []
        for index, loader in enumerate(loaders_in(trainer.predict_dataloaders)):
            trees = {number: tree for share in shares for number, tree in share[index].items()}
            count = getattr(getattr(loader, "sampler", None), "lines", None) or len(trees)
            lines += (f"{trees.get(number, '')}\n" for number in range(count))
        with failing_together(trainer.world_size):
            if trainer.is_global_zero and isinstance(self.target, str | os.PathLike):
                write_text(Path(self.target).expanduser(), "".join(lines), shared=True)
            elif trainer.is_global_zero:
                print(*lines, sep="", end="", file=self.target, flush=True)  # type: ignore[arg-type]

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        # If every line is blank there are no batches, and Lightning skips the prediction loop and its hooks.
        if stage == "predict" and not self._is_written:
            self.on_predict_epoch_end(trainer, pl_module)

    def __getstate__(self) -> dict[str, Any]:
        """`ddp_spawn` pickles the callbacks. A stream cannot be pickled, but its file descriptor can be handed on."""
        if isinstance(self.target, str | os.PathLike):
            return vars(self)
        try:
            self.target.flush()
            return {"handle": reduction.DupFd(self.target.fileno())}
        except (OSError, AttributeError):
            raise InputError("spawned processes cannot write to this stream; give PredictionWriter a path") from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.target = state.get("target") or open(state["handle"].detach(), "w", encoding="utf-8")  # noqa: SIM115
