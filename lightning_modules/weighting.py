"""Making one optimiser step over many batches equal the step over the one batch that holds them all."""

from collections.abc import Iterable

import torch
from torch import Tensor


class StepLoss:
    """The mean loss over a step's batches, each counted by its weight: the number of terms that its own mean has.

    DDP averages over processes, and Lightning divides by the batches it accumulates. Left at that, a word in a small
    batch would count for more than one in a large batch.
    """

    def __init__(self) -> None:
        self._first = self._weight = self._sum = 0.0

    @property
    def mean(self) -> float:
        return self._sum / self._weight

    def add(self, weighted_sum: float, weight: float) -> float:
        """Count the batches that the processes have now, and return the weight to divide theirs by.

        The step's whole weight is not yet known, so its first batches stand in for it until `correct`.
        """
        self._first = self._first or weight
        self._sum, self._weight = self._sum + weighted_sum, self._weight + weight
        return self._first

    def correct(self, parameters: Iterable[Tensor], accumulated: int) -> None:
        """Rescale the step's gradients, which Lightning has divided by `accumulated` even if it had fewer batches."""
        if (factor := self._first * accumulated / self._weight) != 1:
            torch._foreach_mul_([each.grad for each in parameters if each.grad is not None], factor)
