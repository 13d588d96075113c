"""One vector for a finished phrase, from its label and its children.

Both functions take many phrases at once: their `labels`, `(phrases,)`, all their `children` left to right,
`(children, width)`, and the `sizes`, which say how many children each has. What follows from the sizes alone is the
phrases' `Layout`. A caller with several groups of phrases can make all their layouts first, in one upload.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from chartless.models.rnng.recurrent import Forest, Recurrent
from chartless.models.rnng.word_layers import embedding
from chartless.models.transfer import upload


class Layout(NamedTuple):
    """The indices by which a composition reads some phrases, and how many of its inputs lie at each depth."""

    indices: Sequence[Tensor]
    levels: Sequence[int]


class Composition(nn.Module):
    """A subclass says in `_lay_out` which indices its forward pass needs."""

    def layouts(self, groups: Sequence[Sequence[int]], device: torch.device) -> list[Layout]:
        """Return a layout for the `sizes` of each group of phrases."""
        on_host = [self._lay_out(np.array(sizes)) for sizes in groups]
        indices = iter(upload([array for arrays, _ in on_host for array in arrays], device))
        return [Layout(list(islice(indices, len(arrays))), levels) for arrays, levels in on_host]

    def _lay_out(self, size: NDArray[np.int64]) -> tuple[list[NDArray[np.int64]], list[int]]:
        raise NotImplementedError


class BiLSTMComposition(Composition):
    """The composition of Dyer et al. (2016), for a phrase with the label's embedding `t` and children `c_1 ... c_n`:

        forwards  = LSTM(t, c_1, ..., c_n)
        backwards = LSTM'(t, c_n, ..., c_1)
        phrase    = ReLU(W [forwards; backwards] + b)

    Each LSTM's last output is used.
    """

    def __init__(self, labels: int, width: int, dropout: float, *, int8: bool = False) -> None:
        super().__init__()
        self.labels = embedding(labels, width)
        self.forwards, self.backwards = Recurrent(width, 1, 0, int8=int8), Recurrent(width, 1, 0, int8=int8)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * width, width)

    def forward(self, labels: Tensor, children: Tensor, sizes: Sequence[int], layout: Layout | None = None) -> Tensor:
        (forwards, backwards, order, later, ends), levels = layout or self.layouts([sizes], labels.device)[0]
        # The labels are the forest's roots. Among many phrases, those with the same label share a root.
        if levels[0] < len(sizes):
            roots, parents = self.labels.weight, labels[order]
        else:
            roots, parents = self.labels(labels), order
        forest = Forest(torch.cat([order[: levels[0]], parents, later]), levels, [levels[0], *levels[2:]])
        inputs = torch.cat([roots, self.dropout(children)])
        read = [
            lstm.over_forest(inputs.index_select(0, rows), forest).index_select(0, ends)
            for lstm, rows in ((self.forwards, forwards), (self.backwards, backwards))
        ]
        return torch.relu(self.output(torch.cat(read, 1)))

    def _lay_out(self, size: NDArray[np.int64]) -> tuple[list[NDArray[np.int64]], list[int]]:
        # A phrase's children are a chain under its root. With the longest first, those that reach a depth are a prefix.
        roots, order = min(len(size), self.labels.num_embeddings), np.argsort(-size, kind="stable")
        depth, chain = np.nonzero(np.arange(size.max())[:, None] < size[order])
        levels, phrase = np.bincount(depth), order[chain]
        starts, end = roots + levels.cumsum() - levels, roots + size.cumsum()[phrase]
        reading = [np.concatenate([np.arange(roots), rows]) for rows in (end - size[phrase] + depth, end - depth - 1)]
        later, last = (starts[depth - 1] + chain)[len(size) :], starts[size - 1] + np.argsort(order)
        return [*reading, order, later, last], [roots, *levels.tolist()]


class GatedAttention(Composition):
    """The composition of Kuncoro et al. (2017), for a phrase with the label's embedding `t` and children `c_i`:

        a      = softmax_i(c_i · V query(label))
        m      = Σ_i a_i c_i
        g      = sigmoid(W₁ t + W₂ m + b)
        phrase = g t + (1 - g) m

    Their query also holds the parser's state. Without it, all the phrases of one height can be composed at once.
    """

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.labels, self.queries = embedding(labels, width), embedding(labels, width)
        self.similarity = nn.Linear(width, width, bias=False)
        self.gate = nn.Linear(2 * width, width)

    def forward(self, labels: Tensor, children: Tensor, sizes: Sequence[int], layout: Layout | None = None) -> Tensor:
        layout = layout or self.layouts([sizes], labels.device)[0]
        (owner,), label = layout.indices, self.labels(labels)
        weighted = self.attention(labels, children, sizes, layout)[:, None] * children
        mean = weighted.new_zeros(label.shape).index_add(0, owner, weighted)
        gate = torch.sigmoid(self.gate(torch.cat([label, mean], 1)))
        composed: Tensor = gate * label + (1 - gate) * mean
        return composed

    def attention(self, labels: Tensor, children: Tensor, sizes: Sequence[int], layout: Layout | None = None) -> Tensor:
        """Return each child's weight, `(children,)`: the softmax of `child · V query(label)` within its phrase."""
        (owner,), _ = layout or self.layouts([sizes], labels.device)[0]
        # There are few labels, so scoring each child under all of them is cheaper than gathering a query for each.
        scores = F.linear(children, self.similarity(self.queries.weight)).gather(1, labels[owner, None]).squeeze(1)
        highest = scores.new_zeros(len(labels)).scatter_reduce(0, owner, scores.detach(), "amax", include_self=False)
        weights = (scores - highest[owner]).exp()
        shares: Tensor = weights / weights.new_zeros(len(labels)).index_add(0, owner, weights)[owner]
        return shares

    def _lay_out(self, size: NDArray[np.int64]) -> tuple[list[NDArray[np.int64]], list[int]]:
        """The one index holds the phrase that each child belongs to."""
        return [np.repeat(np.arange(len(size)), size)], []
