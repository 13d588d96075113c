"""Batched CKY over span scores, on any device (Stern et al. 2017)."""

import torch
from torch import Tensor

from chartless.encoding.spans import SpanIndex


@torch.no_grad()
def best_binary_trees(scores: Tensor, index: SpanIndex) -> Tensor:
    """Find for each sentence the binary tree whose spans' scores add up highest. Ties go to the leftmost split.

    Args:
        scores: One for each span of `index`, `(spans,)`.

    Returns:
        The numbers of the chosen spans: `2T - 1` for a sentence of `T` words.
    """
    count, longest = len(index.lengths), int(index.lengths.max())
    sentence, start, end = index.locate(index.spans)
    # The chart is kept twice, as [sentence, first word, length - 1] and as [sentence, last word, longest - length],
    # so that the left and right parts of all the splits of a length are two plain slices.
    by_first = scores.new_zeros(count, longest, longest)
    by_first[sentence, start, end - start - 1] = scores
    by_last = torch.empty_like(by_first)
    by_last[:, :, -1] = by_first[:, :, 0]
    splits = torch.empty_like(by_first, dtype=torch.int32)
    for extra in range(1, longest):
        starts = longest - extra
        best, split = (by_first[:, :starts, :extra] + by_last[:, extra:, starts:]).max(-1)
        best += by_first[:, :starts, extra]
        by_first[:, :starts, extra] = by_last[:, extra:, starts - 1] = best
        splits[:, :starts, extra] = split

    chosen = []
    sentence, start, end = torch.arange(count, device=scores.device), torch.zeros_like(index.lengths), index.lengths
    while len(sentence):
        chosen.append(index.find(sentence, start, end))
        wide = end - start > 1
        sentence, start, end = sentence[wide], start[wide], end[wide]
        middle = start + splits[sentence, start, end - start - 1] + 1
        sentence, start, end = sentence.repeat(2), torch.cat([start, middle]), torch.cat([middle, end])
    return torch.cat(chosen)
