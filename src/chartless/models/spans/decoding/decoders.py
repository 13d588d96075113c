"""The decoders. Each picks spans that do not cross, among those whose best label beats the null label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from chartless.errors import check_choice
from chartless.models.spans.decoding.cky import best_binary_trees
from chartless.models.spans.index import SpanIndex, Spans
from chartless.models.spans.vocabulary import NULL, Vocabulary

Decoder = Literal["greedy", "confident", "cky"]
ScoreSpans = Callable[[Spans], Tensor]

# How many spans are scored at once: few enough to fit a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2_048, 131_072


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """Which spans may become phrases. The defaults are the papers': those whose best label beats the null one.

    Attributes:
        bonus: Added to every other label's score before it is compared with the null label's. A classifier that is
            unsure of a phrase's label or ends gives it to the null label, so without a bonus recall trails precision.
        single_root: The whole sentence is always a phrase.
    """

    bonus: float = 0.0
    single_root: bool = False


class Candidates(NamedTuple):
    """Spans that may be phrases, each with its best label. Every field is `(candidates,)`.

    Attributes:
        number: The span's number in the batch's `SpanIndex`.
        margin: The best label's score less the null label's, plus any bonus. A required root's is infinite.
        log_probability: The best label's, under a softmax of the span's scores.
    """

    number: Tensor
    label: Tensor
    margin: Tensor
    log_probability: Tensor

    def select(self, which: Tensor) -> "Candidates":
        return Candidates(*(field[which] for field in self))


def scores_in_chunks(score: ScoreSpans, index: SpanIndex) -> Iterator[tuple[slice, Tensor]]:
    """Score all the spans, a bounded number at a time. Yields which they are, and their `(spans, labels)`."""
    spans = index.spans
    size = _CPU_CHUNK if spans.first.is_cpu else _ACCELERATOR_CHUNK
    for offset in range(0, max(1, len(spans.first)), size):
        chunk = slice(offset, offset + size)
        yield chunk, score(spans.select(chunk))


def summarise_spans(
    score: ScoreSpans, index: SpanIndex, summary: Callable[[slice, Tensor], tuple[Tensor, ...]]
) -> list[Tensor]:
    """Return what `summary` makes of each chunk and its scores, as columns `(spans,)`."""
    # Allocate the columns once and copy into them. Keeping each chunk's small result instead would fragment the heap,
    # and a very long sentence could then take gigabytes.
    columns: list[Tensor] = []
    for chunk, scores in scores_in_chunks(score, index):
        parts = summary(chunk, scores)
        columns = columns or [part.new_empty(len(index)) for part in parts]
        for column, part in zip(columns, parts, strict=True):
            column[chunk] = part
    return columns


def find_candidates(score: ScoreSpans, index: SpanIndex, bonus: float = 0.0) -> Candidates:
    """Return the spans whose best label, with the bonus, beats the null label, in the order of the index.

    The softmax is computed only for those spans.
    """

    def best(_: slice, scores: Tensor) -> tuple[Tensor, ...]:
        margin = scores[:, NULL + 1 :].amax(-1) - scores[:, NULL] + bonus
        kept = (margin > 0).nonzero().squeeze(-1)
        label, log_probability = torch.empty_like(margin, dtype=torch.long), torch.empty_like(margin)
        log_probability[kept], label[kept] = scores[kept].log_softmax(-1)[:, NULL + 1 :].max(-1)
        return label + (NULL + 1), margin, log_probability

    label, margin, log_probability = summarise_spans(score, index, best)
    kept = (margin > 0).nonzero().squeeze(-1)
    return Candidates(kept, label[kept], margin[kept], log_probability[kept])


def with_roots(candidates: Candidates, score: ScoreSpans, index: SpanIndex, vocabulary: Vocabulary) -> Candidates:
    """Return the candidates with each whole sentence among them, under its best label that stands for a phrase."""
    numbers = index.find(
        torch.arange(len(index.lengths), device=index.lengths.device), 0 * index.lengths, index.lengths
    )
    logs = score(index.spans.select(numbers)).log_softmax(-1)
    logs[:, [label for label, chain in enumerate(vocabulary.chains) if not chain]] = -torch.inf
    log_probability, label = logs.max(-1)
    roots = Candidates(numbers, label, torch.full_like(log_probability, torch.inf), log_probability)
    others = candidates.select(~torch.isin(candidates.number, numbers))
    return Candidates(*map(torch.cat, zip(others, roots, strict=True)))


def decode(candidates: Candidates, index: SpanIndex, decoder: Decoder) -> Candidates:
    """Return the candidates that form each sentence's tree, in the order that their brackets open.

    `greedy` places them left to right, longest first (Khalighinejad et al., section 3), and `confident` by falling
    probability; both drop a span that crosses one already placed. `cky` maximises the sum of the margins, which for
    a classifier is the joint probability of all the spans' labels.
    """
    check_choice("decoder", decoder, Decoder)
    candidates = in_bracket_order(candidates, index)
    if decoder == "cky":
        chart = candidates.margin.new_zeros(len(index))
        # Every tree holds the root's span, so its score decides nothing.
        chart[candidates.number] = candidates.margin.nan_to_num(posinf=0.0)
        return candidates.select(torch.isin(candidates.number, best_binary_trees(chart, index)))
    priority = torch.arange(len(candidates.number), device=candidates.number.device)
    if decoder == "confident":
        priority = candidates.log_probability.argsort(descending=True, stable=True)
    spans = index.spans.select(candidates.number[priority])
    placed = place(spans.first.tolist(), (spans.last + 1).tolist(), len(index.sentence))
    return candidates.select(priority[placed].sort().values)


def in_bracket_order(candidates: Candidates, index: SpanIndex) -> Candidates:
    spans = index.spans.select(candidates.number)
    return candidates.select((spans.first * len(index.sentence) - spans.last).argsort())


def place(starts: Sequence[int], ends: Sequence[int], words: int) -> list[int]:
    """Place spans in the given order, and return the positions of those that crossed no earlier one.

    Each test takes constant time and at most `2T` spans are placed, so the cost is quadratic in a sentence's length.
    `binary.py` compiles this function, so it keeps to what numba takes.
    """
    # For each word boundary, the ends of the innermost placed span that has it strictly inside.
    inner_start, inner_end = [0] * (words + 1), [words] * (words + 1)
    placed = []
    for position, start in enumerate(starts):
        end = ends[position]
        if inner_end[start] < end or inner_start[end] > start:
            continue
        placed.append(position)
        for boundary in range(start + 1, end):
            if inner_start[boundary] <= start and inner_end[boundary] >= end:
                inner_start[boundary], inner_end[boundary] = start, end
    return placed
