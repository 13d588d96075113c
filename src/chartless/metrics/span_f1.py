"""EVALB's figures as a torchmetric."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from chartless.trees.parameters import load_parameters
from chartless.trees.scoring import Counts, count_brackets, total
from chartless.trees.tree import Tree

_LOGGED = ("f1", "precision", "recall", "exact_match", "average_crossing", "tagging_accuracy", "sentences")


class SpanF1(Metric):
    """Labelled bracket F1 and its companions, equal to what `chartless score` prints, in one process or many.

    `compute` returns the keys of `chartless score --json`, unrounded; `errors` counts sentences whose words differ.

    Args:
        params: `collins`, `spmrl` or a `.prm` file.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self, params: str = "collins") -> None:
        super().__init__()
        self.scoring = load_parameters(params)
        self.add_state("counts", torch.zeros(len(Counts._fields), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, preds: Sequence[Tree], target: Sequence[Tree]) -> None:
        counts = total(count_brackets(gold, tree, self.scoring) for tree, gold in zip(preds, target, strict=True))
        # Not in place: after a reset in inference mode the state could not be changed outside it.
        self.counts = self.counts + self.counts.new_tensor(counts)

    def compute(self) -> dict[str, Tensor]:
        summary = Counts(*self.counts.tolist()).summary()
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in summary.items()}

    def finish(self) -> dict[str, float]:
        """Return the figures that a parser logs, over all processes, and start afresh."""
        figures = self.compute()
        self.reset()
        return {name: float(figures[name]) for name in _LOGGED}
