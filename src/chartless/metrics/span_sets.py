"""Metrics over sets of labelled spans, which need not form trees."""

from bisect import bisect_right
from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from chartless.trees.tree import Span, in_bracket_order

SpanSets = Sequence[Collection[Span]]

# The least width of each band.
_WIDTHS = (1, 2, 3, 4, 6, 11, 21)
_BANDS = ("1", "2", "3", "4-5", "6-10", "11-20", "21+")


class F1ByWidth(Metric):
    """Labelled F1 in percent: `f1` over all spans, and `f1_width_4-5` and so on for each band that has any."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(len(_WIDTHS), 2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, preds: SpanSets, target: SpanSets) -> None:
        counts = [[0, 0] for _ in _WIDTHS]
        for found, gold in zip(map(set, preds), map(set, target), strict=True):
            for span in (*found, *gold):
                band = counts[bisect_right(_WIDTHS, span.end - span.start) - 1]
                band[0] += span in found and span in gold
                band[1] += 1
        self.counts = self.counts + self.counts.new_tensor(counts)

    def compute(self) -> dict[str, Tensor]:
        bands = {f"f1_width_{name}": row for name, row in zip(_BANDS, self.counts.tolist(), strict=True) if row[1]}
        return {
            name: torch.tensor(100 * matched / max(spans, 1), dtype=torch.float64)
            for name, (matched, spans) in {"f1": self.counts.sum(0).tolist(), **bands}.items()
        }


class ValidTrees(Metric):
    """The percentage of sentences none of whose spans cross."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, preds: SpanSets) -> None:
        self.counts = self.counts + self.counts.new_tensor([sum(map(_nest, preds)), len(preds)])

    def compute(self) -> Tensor:
        valid, sentences = self.counts.tolist()
        return torch.tensor(100 * valid / max(sentences, 1), dtype=torch.float64)


def _nest(spans: Collection[Span]) -> bool:
    open_ends: list[int] = []
    for start, end, _ in in_bracket_order(spans):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if open_ends and open_ends[-1] < end:
            return False
        open_ends.append(end)
    return True
