"""The stacks of many derivations at once. They share their common parts, so a derivation branches at no cost."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import NT, REDUCE, SHIFT
from chartless.models.transfer import upload

Ints = NDArray[np.int64]

# The rows of the nodes' links: the node under it; the node of the innermost open label, at or under it; that label;
# how many nodes lie above that one; and the most phrases that nest in the node's own item.
_BELOW, _OPENING, _LABEL, _ABOVE, _HEIGHT = range(5)
_FIRST_CAPACITY = 4_096


class Stacks:
    """Linked nodes, one for each action that was taken. A stack is its top node's number, and node 0 holds `TOP`.

    The links are on the host. On the network's device, each node has its item, and the memories of the stack's LSTM
    and of the history's, if the network has those.
    """

    def __init__(self, network: RNNG) -> None:
        self._network, self._device = network, network.action_layer.weight.device
        # In order, a phrase's first child lies under its label.
        self._under_label = int(network.order == "in-order")
        self._links = np.zeros((5, 1), np.int64)
        self._items, self._memory, self._history = (torch.empty(1, 0, device=self._device) for _ in range(3))
        if network.stack:
            self._items = network.label_embeddings.weight[-1:].detach().clone()
            self._memory = network.stack.lstm.step(self._items, network.stack.lstm.start(1))
        if network.history:
            first = network.action_embeddings.weight[-1:]
            self._history = network.history.lstm.step(first, network.history.lstm.start(1))
        # The nodes that no stack holds, and how many more may be taken before they are collected again.
        self._free: Ints = np.empty(0, np.int64)
        self._allowance = _FIRST_CAPACITY

    def summaries(self, tops: Ints) -> list[Tensor]:
        """Return the projected summaries of the stacks and of their histories, each `(stacks, width)`."""
        rows = torch.as_tensor(tops, device=self._device)
        parts = ((self._network.stack, self._memory), (self._network.history, self._history))
        return [part.projection(memory[:, -1, 0].index_select(0, rows)) for part, memory in parts if part]

    def heights(self, tops: Ints) -> Ints:
        """Return the most phrases that nest in each stack's top item."""
        return np.take(self._links[_HEIGHT], tops)

    def apply(self, tops: Ints, actions: Ints, word_table: Tensor, words: Ints) -> Ints:
        """Return the stacks after an action each, none closing `TOP`. A SHIFT pushes its row `words` of the table."""
        if not len(tops):
            return tops
        network, new, below, heights = self._network, self._allocate(len(tops)), tops.copy(), np.zeros_like(tops)
        reduces, shifts, opens = (np.flatnonzero(each) for each in (actions == REDUCE, actions == SHIFT, actions >= NT))
        phrases: list[Tensor] = []
        if len(reduces):
            phrases, heights[reduces], below[reduces] = self._compose(tops[reduces])
        links = self._links[:, below]
        links[_BELOW], links[_HEIGHT] = below, heights
        links[_ABOVE] += 1
        links[_OPENING, opens], links[_LABEL, opens], links[_ABOVE, opens] = new[opens], actions[opens] - NT, 0
        self._links[:, new] = links
        if network.history:
            indices = upload([actions, tops, new], self._device)
            network.history.lstm.push(network.action_embeddings.weight, self._history, *indices)
        if network.stack:
            # The LSTM multiplies each distinct item once: the phrases, the labels and the words.
            rows = np.cumsum(actions == REDUCE) - 1
            (labels, label_rows), (ids, word_rows) = (
                np.unique(each, return_inverse=True) for each in (actions[opens] - NT, words[shifts])
            )
            rows[opens], rows[shifts] = len(reduces) + label_rows, len(reduces) + len(labels) + word_rows
            label_ids, word_ids, item_rows, parents, targets = upload([labels, ids, rows, below, new], self._device)
            pushed = network.label_embeddings.weight.index_select(0, label_ids), word_table.index_select(0, word_ids)
            items = torch.cat([*phrases, *pushed])
            network.stack.lstm.push(items, self._memory, item_rows, parents, targets)
            self._items.index_copy_(0, targets, items.index_select(0, item_rows))
        return new

    def keep_only(self, tops: Iterable[Ints]) -> None:
        """Free the nodes that none of these stacks holds, if enough have been taken since the last time."""
        if self._allowance > 0:
            return
        live, reached = np.zeros(self._links.shape[1], bool), np.concatenate(list(tops))
        live[0] = True
        while len(reached := reached[~live[reached]]):
            live[reached] = True
            reached = self._links[_BELOW][reached]
        self._free, self._allowance = np.flatnonzero(~live), int(live.sum()) // 2 + _FIRST_CAPACITY

    def _compose(self, tops: Ints) -> tuple[list[Tensor], Ints, Ints]:
        """Return the vectors, if any, and the heights of the innermost open phrases, and the stacks under those."""
        above, nodes = self._links[_ABOVE][tops, None], [tops]
        sizes = above + self._under_label
        for _ in range(sizes.max() + 1):
            nodes.append(self._links[_BELOW][nodes[-1]])
        walked, depths = np.array(nodes[::-1]).T, np.arange(len(nodes))[::-1]
        is_child, phrases = (depths != above) & (depths <= sizes), []
        if self._network.stack:
            labels, children = upload([self._links[_LABEL][tops], walked[is_child]], self._device)
            phrases = [self._network.composition(labels, self._items.index_select(0, children), sizes[:, 0].tolist())]
        return phrases, (self.heights(walked) * is_child).max(1) + 1, walked[depths == sizes + 1]

    def _allocate(self, count: int) -> Ints:
        """Return the numbers of so many free nodes."""
        if count > len(self._free):
            size = self._links.shape[1]
            larger = 2 * (size + count) + _FIRST_CAPACITY
            self._links = np.pad(self._links, ((0, 0), (0, larger - size)))
            for table in (self._items, self._memory, self._history):
                table.resize_(larger, *table.shape[1:])
            self._free = np.concatenate([self._free, np.arange(size, larger)])
        new, self._free, self._allowance = self._free[:count], self._free[count:], self._allowance - count
        return new
