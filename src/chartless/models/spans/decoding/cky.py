"""Batched CKY over span scores, on any device (Stern et al. 2017). Decoders and the tree CRF share its chart."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from chartless.models.batching import unpadded_places
from chartless.models.spans.index import SpanIndex

# A chart with fewer cells is worked on in NumPy. Torch would use one thread for it anyway, and its calls cost more.
_SMALL_CHART = 2**17


class Chart(NamedTuple):
    """A number for each span, kept twice so that the left and the right parts of all splits are two plain slices.

    The copies are `[width - 1, first word, sentence]` and `[longest - width, last word, sentence]`. With the sentences
    innermost, every step works on long contiguous rows. Both are tensors, or both NumPy arrays, so the code that works
    on charts keeps to what the two libraries share.
    """

    by_first: Any
    by_last: Any

    @classmethod
    def of(cls, by_first: Tensor, by_last: Tensor) -> "Chart":
        is_small = by_first.is_cpu and by_first.numel() < _SMALL_CHART and by_first.dtype != torch.bfloat16
        return cls(by_first.numpy(), by_last.numpy()) if is_small else cls(by_first, by_last)

    def cells(self, width: int) -> tuple[Any, Any]:
        """Return both copies of the spans of a width, `(starts, sentences)`."""
        return self.by_first[width - 1, : 1 - width or None], self.by_last[-width, width - 1 :]

    def parts(self, width: int) -> tuple[Any, Any]:
        """Return the left and the right part of each split of the spans of a width, `(splits, starts, sentences)`."""
        return self.by_first[: width - 1, : 1 - width], self.by_last[1 - width :, width - 1 :]

    def splits(self, width: int) -> Any:
        left, right = self.parts(width)
        return left + right

    @property
    def values(self) -> Tensor:
        return self.by_first if isinstance(self.by_first, Tensor) else torch.from_numpy(self.by_first)


def fill_chart(scores: Tensor, combine: Callable[[Any], Any]) -> Chart:
    """Return the chart in which a span holds its own score, plus what `combine` makes of its splits' sums.

    Args:
        scores: `[width - 1, first word, sentence]`. They are overwritten.
        combine: Reduces `(splits, starts, sentences)` over the splits: by the maximum for the best tree, or by
            `logsumexp` for the inside algorithm.
    """
    chart = Chart.of(scores, scores.flip(0))
    with np.errstate(all="ignore"):
        for width in range(2, len(scores) + 1):
            by_first, by_last = chart.cells(width)
            by_first += combine(chart.splits(width))
            by_last[:] = by_first
    return chart


@torch.no_grad()
def best_binary_trees(scores: Tensor, index: SpanIndex) -> Tensor:
    """Find for each sentence the binary tree whose spans' scores add up highest. Ties go to the leftmost split.

    Args:
        scores: One for each span of `index`, `(spans,)`.

    Returns:
        The numbers of the chosen spans: `2T - 1` for a sentence of `T` words.
    """
    sentence, start, end = index.locate(index.spans)
    by_width = scores.new_zeros(index.longest, index.longest, len(index.lengths))
    by_width[end - start - 1, start, sentence] = scores
    splits = torch.empty_like(by_width, dtype=torch.int32)

    def best_split(sums: Any) -> Any:
        best, split = sums.max(0) if isinstance(sums, Tensor) else (sums.max(0), sums.argmax(0))
        (splits if isinstance(sums, Tensor) else splits.numpy())[len(sums), : len(best)] = split
        return best

    fill_chart(by_width, best_split)
    leaves = index.find(index.sentence, index.position, index.position + 1)
    return torch.cat([index.find(*_phrases(splits, index)), leaves])


def _phrases(splits: Tensor, index: SpanIndex) -> tuple[Tensor, Tensor, Tensor]:
    """Return `(sentence, start, end)` of the best trees' spans of two or more words.

    Each gap between two words is the split of exactly one such span, and finds it by walking down from the root. So no
    tensor's size depends on the trees, and the host never has to wait for an accelerator.
    """
    sentence, position = unpadded_places(index.lengths - 1, len(index.sentence) - len(index.lengths))
    gap, start, end = position + 1, torch.zeros_like(position), index.lengths[sentence]
    for _ in range(index.longest - 2):
        middle = start + splits[end - start - 1, start, sentence] + 1
        if middle.is_cpu and torch.equal(middle, gap):
            break
        start, end = torch.where(middle < gap, middle, start), torch.where(middle > gap, middle, end)
    return sentence, start, end
