"""Logging a module's figures for the dev set and for each test set."""

from collections.abc import Mapping
from typing import Any

from chartless.lightning_modules.training import OwnModel, TrainingModule
from chartless.metrics import SpanF1
from chartless.trees.parameters import NOTHING_IGNORED


class EvaluatedModule(TrainingModule[OwnModel]):
    """A subclass updates its metrics in `validation_step`, and reads them out in `_finish_figures`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._finished_tests: list[dict[str, float]] = []

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        self._log_figures("val", self._finish_figures())

    def on_test_epoch_start(self) -> None:
        self._finished_tests = []

    def on_test_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        # Test sets come one after another, and every process has a batch of each, so one set of metrics serves all.
        if dataloader_idx > len(self._finished_tests):
            self._finished_tests.append(self._finish_figures())

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        finished, self._finished_tests = [*self._finished_tests, self._finish_figures()], []
        for name, figures in zip(getattr(self._data, "test_names", ["test"]), finished, strict=False):
            self._log_figures(name, figures)

    def _finish_figures(self) -> dict[str, float]:
        """Return the figures over all processes, and start afresh."""
        raise NotImplementedError

    def _new_span_f1(self) -> SpanF1:
        return SpanF1(NOTHING_IGNORED if self._grammar else getattr(self._data, "params", "collins"))

    def _log_figures(self, prefix: str, figures: dict[str, float]) -> None:
        # The metrics have summed over all processes by now, so the logger must not average them again.
        for name, value in figures.items():
            self.log(f"{prefix}_{name}", value, prog_bar=f"val_{name}" == self.monitor)
