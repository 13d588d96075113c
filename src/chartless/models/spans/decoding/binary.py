"""Decoding for a grammar in Chomsky normal form, whose trees have `T - 1` phrases of two or more words."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from chartless.errors import check_choice
from chartless.models.spans.decoding.cky import best_binary_trees
from chartless.models.spans.decoding.decoders import (
    Candidates,
    Decoder,
    ScoreSpans,
    in_bracket_order,
    place,
    summarise_spans,
)
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.vocabulary import NULL
from chartless.pcfg.compiling import kernel

_place: Any = kernel()(place)


def label_every_span(score: ScoreSpans, index: SpanIndex) -> Candidates:
    """Return all the spans in their order, each with its best label other than the null one."""

    def summary(_: slice, scores: Tensor) -> tuple[Tensor, ...]:
        best, label = scores[:, NULL + 1 :].max(-1)
        return label + NULL + 1, best - scores[:, NULL], best - scores.logsumexp(-1)

    return Candidates(torch.arange(len(index), device=index.lengths.device), *summarise_spans(score, index, summary))


def best_spans(labelled: Candidates, index: SpanIndex) -> Candidates:
    """Return each sentence's `T - 1` most probable spans (Khalighinejad et al., footnote 1). They may cross."""
    return _choose(labelled, index, repair=False, leftmost_first=False)


def decode_binary(labelled: Candidates, index: SpanIndex, decoder: Decoder) -> Candidates:
    """Return the spans of a full binary tree for each sentence, in the order that their brackets open.

    `confident` goes down the spans by probability and places each that crosses none, in `O(T² log T)`. `greedy` first
    places the `T - 1` best left to right. `cky` maximises the sum of the margins.
    """
    check_choice("decoder", decoder, Decoder)
    if decoder != "cky":
        return _choose(labelled, index, repair=True, leftmost_first=decoder == "greedy")
    numbers = best_binary_trees(labelled.margin, index)
    return in_bracket_order(labelled.select(numbers[index.spans.first[numbers] < index.spans.last[numbers]]), index)


def _choose(labelled: Candidates, index: SpanIndex, *, repair: bool, leftmost_first: bool) -> Candidates:
    scores: Tensor = labelled.log_probability.float().nan_to_num()
    numbers = _chosen_numbers(scores.cpu().numpy(), index.lengths.cpu().numpy(), repair, leftmost_first)
    return labelled.select(torch.from_numpy(numbers).to(scores.device))


@kernel()
def _chosen_numbers(
    scores: NDArray[np.float32], lengths: NDArray[np.int64], repair: bool, leftmost_first: bool
) -> NDArray[np.int64]:
    chosen = np.empty(lengths.sum() - len(lengths), np.int64)
    offset = filled = 0
    for length in lengths:
        count = length * (length + 1) // 2
        starts, ends = np.empty(count, np.int64), np.empty(count, np.int64)
        costs, span = -scores[offset : offset + count], 0
        for start in range(length):
            costs[span] = np.inf
            for end in range(start + 1, length + 1):
                starts[span], ends[span] = start, end
                span += 1
        order, bracket_rank = np.argsort(costs, kind="mergesort"), starts * length - ends
        best = order[: length - 1]
        if leftmost_first:
            best[:] = best[np.argsort(bracket_rank[best], kind="mergesort")]
        if repair:
            # Single words come last and cross nothing, so the first `length - 1` to be placed are the phrases.
            best = order[np.array(_place(starts[order], ends[order], length)[: length - 1], np.int64)]
        for span in best[np.argsort(bracket_rank[best], kind="mergesort")]:
            chosen[filled] = offset + span
            filled += 1
        offset += count
    return chosen
