"""Span heads. Each projects every word once, and scores a span from the sum of two projections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.errors import InputError
from chartless.models.spans.index import SpanIndex, Spans
from chartless.models.spans.vocabulary import NULL
from chartless.models.transfer import upload

# Nearly all spans are not phrases. Starting with a high bias for the null label saves the first training steps from
# learning only that.
_NULL_BIAS = 7.0


@dataclass(frozen=True, kw_only=True)
class HeadOptions:
    """What is predicted from the word vectors, and how.

    Args:
        width: The hidden layer's size. If null, that of the word vectors, as in BERT's heads.
        length_embeddings: Add an embedding of the span's length to the hidden layer, with this many distinct lengths.
            The papers have none.
        neighbours: First mix each word's vector with its two neighbours', by a residual convolution. The papers do not.
        capitals: Add an embedding of each word's capitalisation to its vector, for an encoder that reads lower case.
        tags: Predict part-of-speech tags too.
        binarize: Train on right-branching binarised trees. Output is n-ary either way.
    """

    width: int | None = 256
    length_embeddings: int = 0
    neighbours: bool = False
    capitals: bool = False
    tags: bool = True
    binarize: bool = False

    def __post_init__(self) -> None:
        if (self.width is not None and self.width < 1) or self.length_embeddings < 0:
            raise InputError("head.width must be positive, and head.length_embeddings not negative")


class Boundaries(NamedTuple):
    """Two projections of each word, both `(words, head width)`.

    A span's hidden layer is the sum of `first` at its first word and `last` at its last word.
    """

    first: Tensor
    last: Tensor


class SpanHead(nn.Module):
    """Scores spans from word vectors. A subclass defines `boundaries` and `classify`.

    The hidden layer is linear in a span's two ends, so each word is projected once and a span costs one addition. The
    `T x T x d` input of the papers' formulas is never built.
    """

    def __init__(self, width: int, options: HeadOptions) -> None:
        super().__init__()
        self.hidden = options.width or width
        self.neighbours = nn.Linear(3 * width, width) if options.neighbours else None
        self.norm = nn.LayerNorm(self.hidden)
        self.length = nn.Embedding(options.length_embeddings, self.hidden) if options.length_embeddings else None
        if self.length is not None:
            nn.init.normal_(self.length.weight, std=0.1)
        self.capitals = nn.Parameter(torch.zeros(4, width)) if options.capitals else None

    def embed_capitals(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """Return the embedding of each word's capitalisation, `(words, width)`."""
        assert self.capitals is not None
        return self.capitals.index_select(
            0, *upload([np.array(capitalisations(sentences), np.int64)], self.capitals.device)
        )

    def project(self, states: Tensor, index: SpanIndex) -> Boundaries:
        """Project word vectors `(words, width)`."""
        if self.neighbours is not None:
            nothing = states.new_zeros(())
            around = [_previous(states, index, nothing), states, _following(states, index, nothing)]
            states = states + F.gelu(self.neighbours(torch.cat(around, -1)))
        return self.boundaries(states, index)

    def boundaries(self, states: Tensor, index: SpanIndex) -> Boundaries:
        raise NotImplementedError

    def classify(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, boundaries: Boundaries, spans: Spans) -> Tensor:
        """Return scores `(spans, labels)` in full precision; label 0 means "not a constituent"."""
        hidden = boundaries.first.index_select(0, spans.first)
        hidden += boundaries.last.index_select(0, spans.last)
        if self.length is not None:
            hidden += self.length.weight.index_select(
                0, (spans.last - spans.first).clamp(max=len(self.length.weight) - 1)
            )
        scores = self.classify(hidden)
        return scores.to(torch.promote_types(scores.dtype, torch.float32))


class ConcatenationHead(SpanHead):
    """Equation 1 of Khalighinejad et al., where h_i and h_j are the vectors of the span's first and last word:

    p(label | i, j) = softmax(FFN([h_i[:d/2]; h_j[d/2:]]))
    """

    def __init__(self, width: int, labels: int, options: HeadOptions) -> None:
        super().__init__(width, options)
        self.first = nn.Linear(width // 2, self.hidden)
        self.last = nn.Linear(width - width // 2, self.hidden, bias=False)
        self.output = nn.Linear(self.hidden, labels)
        with torch.no_grad():
            self.output.bias[NULL] = _NULL_BIAS

    def boundaries(self, states: Tensor, index: SpanIndex) -> Boundaries:
        half = states.shape[1] // 2
        return Boundaries(self.first(states[:, :half]), self.last(states[:, half:]))

    def classify(self, hidden: Tensor) -> Tensor:
        scores: Tensor = self.output(self.norm(F.gelu(hidden)))
        return scores


class FencepostHead(SpanHead):
    """Kitaev and Klein (2018): an FFN over the difference of a span's two fenceposts. The null label scores 0.

    A fencepost joins the even features of the word before it and the odd features of the word after it.
    """

    def __init__(self, width: int, labels: int, options: HeadOptions) -> None:
        super().__init__(width, options)
        self.before = nn.Linear(width - width // 2, self.hidden, bias=False)
        self.after = nn.Linear(width // 2, self.hidden, bias=False)
        # Learned stand-ins for the missing words before and after a sentence, and the hidden layer's bias.
        self.start, self.stop, self.bias = (nn.Parameter(torch.zeros(self.hidden)) for _ in range(3))
        self.output = nn.Linear(self.hidden, labels - 1)

    def boundaries(self, states: Tensor, index: SpanIndex) -> Boundaries:
        before, after = self.before(states[:, 0::2]), self.after(states[:, 1::2])
        left = _previous(before, index, self.start) + after
        right = before + _following(after, index, self.stop)
        return Boundaries(self.bias - left, right)

    def classify(self, hidden: Tensor) -> Tensor:
        return F.pad(self.output(F.relu(self.norm(hidden))), (1, 0))


def capitalisations(sentences: Sequence[Sequence[str]]) -> list[int]:
    """Return the kind of capitalisation of every word of the sentences."""
    return [_capitalisation(word, at) for words in sentences for at, word in enumerate(words)]


def _capitalisation(word: str, position: int) -> int:
    """Return 0 for no initial capital, 1 for one that starts the sentence, 2 for any other, and 3 for all capitals."""
    if not word[:1].isupper():
        return 0
    return 3 if len(word) > 1 and word.isupper() else 2 if position else 1


def _previous(states: Tensor, index: SpanIndex, edge: Tensor) -> Tensor:
    """Return for each word the vector of the word before it, or `edge` at the start of a sentence."""
    return torch.where((index.position == 0)[:, None], edge, states.roll(1, 0))


def _following(states: Tensor, index: SpanIndex, edge: Tensor) -> Tensor:
    return torch.where((index.position == 0).roll(-1)[:, None], edge, states.roll(-1, 0))
