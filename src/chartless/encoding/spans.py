"""Numbering the real spans of a batch: no padding, and no lower triangle."""

from typing import NamedTuple

import torch
from torch import Tensor


class Spans(NamedTuple):
    """Spans as the indices of their first and last words among all the words of a batch, each `(spans,)`."""

    first: Tensor
    last: Tensor

    def select(self, which: Tensor | slice) -> "Spans":
        return Spans(self.first[which], self.last[which])


class SpanIndex:
    """Every span of a batch, ordered by sentence, then start, then end.

    Attributes:
        lengths: Words in each sentence, `(sentences,)`.
        sentence_starts: Each sentence's first word, `(sentences,)`.
        sentence, position: Each word's sentence and its place in it, `(words,)`.
        spans: All the spans.
    """

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        self.sentence_starts = lengths.cumsum(0) - lengths
        self.sentence = torch.repeat_interleave(lengths)
        self.position = torch.arange(len(self.sentence), device=lengths.device) - self.sentence_starts[self.sentence]
        starting_here = lengths[self.sentence] - self.position
        self._offsets = starting_here.cumsum(0) - starting_here
        first = torch.repeat_interleave(starting_here)
        self.spans = Spans(first, first + torch.arange(len(first), device=lengths.device) - self._offsets[first])

    def __len__(self) -> int:
        return len(self.spans.first)

    def find(self, sentence: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Return the numbers of the spans `words[start:end]` of the given sentences."""
        return self._offsets[self.sentence_starts[sentence] + start] + end - 1 - start

    def locate(self, spans: Spans) -> tuple[Tensor, Tensor, Tensor]:
        """Return the spans' `(sentence, start, end)`."""
        return self.sentence[spans.first], self.position[spans.first], self.position[spans.last] + 1
