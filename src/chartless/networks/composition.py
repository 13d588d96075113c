"""One vector for a finished phrase, from its label and its children.

Both functions take many phrases at once: their `labels`, `(phrases,)`, all their `children` left to right,
`(children, width)`, and the `sizes`, which say how many children each has.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from chartless.networks.recurrent import Recurrent
from chartless.networks.word_layers import embedding


class BiLSTMComposition(nn.Module):
    """`ReLU(W [forwards; backwards] + b)`, where each LSTM reads the label first and then every child."""

    def __init__(self, labels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.labels = embedding(labels, width)
        self.forwards, self.backwards = Recurrent(width, 1, 0), Recurrent(width, 1, 0)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * width, width)

    def forward(self, labels: Tensor, children: Tensor, sizes: Sequence[int]) -> Tensor:
        # Each phrase is a chain in a forest. With the longest first, those that reach a depth are a prefix.
        size, count = np.array(sizes), len(sizes)
        order = np.argsort(-size, kind="stable")
        depth, chain = np.nonzero(np.arange(size.max() + 1)[:, None] <= size[order])
        levels, phrase = np.bincount(depth), order[chain]
        starts, end = levels.cumsum() - levels, count + size.cumsum()[phrase]
        reading = np.where(depth > 0, [end - size[phrase] + depth - 1, end - depth], phrase)
        parents, last = starts[depth - 1] + chain, starts[size] + np.argsort(order)
        forwards, backwards, above, ends = (torch.from_numpy(x).to(labels.device) for x in (*reading, parents, last))
        inputs = torch.cat([self.labels(labels), self.dropout(children)])
        read = [
            lstm.over_forest(inputs.index_select(0, rows), above, levels.tolist()).index_select(0, ends)
            for lstm, rows in ((self.forwards, forwards), (self.backwards, backwards))
        ]
        return torch.relu(self.output(torch.cat(read, 1)))


class GatedAttention(nn.Module):
    """`g t + (1 - g) m`, where `m` is the children's mean under the label's attention (Kuncoro et al. 2017).

    `t` is an embedding of the label, and `g = sigmoid(W₁ t + W₂ m + b)`.
    """

    def __init__(self, labels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.labels, self.queries = embedding(labels, width), embedding(labels, width)
        self.similarity = nn.Linear(width, width, bias=False)
        self.gate = nn.Linear(2 * width, width)

    def forward(self, labels: Tensor, children: Tensor, sizes: Sequence[int]) -> Tensor:
        owner, label = _owners(sizes, labels.device), self.labels(labels)
        weighted = self.attention(labels, children, sizes)[:, None] * children
        mean = weighted.new_zeros(label.shape).index_add(0, owner, weighted)
        gate = torch.sigmoid(self.gate(torch.cat([label, mean], 1)))
        composed: Tensor = gate * label + (1 - gate) * mean
        return composed

    def attention(self, labels: Tensor, children: Tensor, sizes: Sequence[int]) -> Tensor:
        """Return each child's weight, `(children,)`: the softmax of `child · V query(label)` within its phrase."""
        owner = _owners(sizes, labels.device)
        scores = (self.similarity(self.queries(labels)).index_select(0, owner) * children).sum(1)
        highest = scores.new_zeros(len(labels)).scatter_reduce(0, owner, scores.detach(), "amax", include_self=False)
        weights = (scores - highest[owner]).exp()
        shares: Tensor = weights / weights.new_zeros(len(labels)).index_add(0, owner, weights)[owner]
        return shares


def _owners(sizes: Sequence[int], device: torch.device) -> Tensor:
    return torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes)).to(device)
