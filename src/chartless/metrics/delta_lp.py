"""Δlp as a torchmetric."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from chartless.pcfg.grammar import Grammar
from chartless.pcfg.likelihood import SmoothedGrammar
from chartless.trees.tree import Tree

# Whole numbers add up to the same in any order, on any number of processes, and on devices without float64.
_UNIT = 1e-9


class DeltaLogProb(Metric):
    """The mean over sentences of `(log p(target) - log p(pred)) / (2T - 1)`, as `chartless score --grammar` prints it.

    Args:
        grammar: Both trees are scored under its smoothed form. They must be binary, and the target CKY's.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    sums: Tensor

    def __init__(self, grammar: Grammar) -> None:
        super().__init__()
        self.smoothed = SmoothedGrammar(grammar)
        self.add_state("sums", torch.zeros(2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, preds: Sequence[Tree], target: Sequence[Tree]) -> None:
        units = sum(round(self.smoothed.delta_lp(*pair) / _UNIT) for pair in zip(target, preds, strict=True))
        self.sums = self.sums + self.sums.new_tensor([units, len(target)])

    def compute(self) -> Tensor:
        units, sentences = self.sums.tolist()
        return torch.tensor(units * _UNIT / max(sentences, 1), dtype=torch.float64)
