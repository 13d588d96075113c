"""Running an RNNG one action at a time, over many derivations at once. Every search is built on this.

Only the network's vectors are tensors. A search keeps its books in NumPy, whose operations on small arrays cost a
fraction of torch's and never wait for an accelerator.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import NT, REDUCE, SHIFT
from chartless.models.rnng.search.stacks import Ints, Stacks

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class States(NamedTuple):
    """Unfinished derivations. Every field has a row for each.

    Attributes:
        sentence: Its place in the batch.
        position, open: The words taken so far, and the phrases open besides `TOP`.
        opening: Whether the last action opened a phrase. At the start, `TOP` has just opened.
        stack: Its number in `Stacks`.
    """

    sentence: Ints
    position: Ints
    open: Ints
    opening: Mask
    stack: Ints

    def select(self, rows: Ints) -> "States":
        return States._make([field[rows] for field in self])

    @staticmethod
    def join(parts: Sequence["States"]) -> "States":
        return States._make(map(np.concatenate, zip(*parts, strict=True)))

    def ended_by(self, actions: Ints) -> Mask:
        """Tell which of the actions close `TOP`."""
        return np.asarray((actions == REDUCE) & (self.open == 0))


class Machine:
    """Takes the actions of many derivations, for a network in evaluation mode. A subclass supplies the words.

    Args:
        network: The RNNG.
        sentences: How many there are.
        word_table: The vectors whose rows `next_words` returns.
    """

    def __init__(self, network: RNNG, sentences: int, word_table: Tensor) -> None:
        self.network, self._count, self._word_table, self._stacks = network, sentences, word_table, Stacks(network)
        self._device = network.action_layer.weight.device

    def start(self) -> States:
        """Return a derivation of each sentence, with no action yet."""
        zero = np.zeros(self._count, np.int64)
        return States(np.arange(self._count), zero, zero, zero == 0, zero)

    def look(self, states: States) -> tuple[Tensor, Floats]:
        """Return `u`, `(states, width)`, and the log-probability of each action, `(states, actions)`."""
        network, nesting = self.network, states.open
        if network.order == "in-order":
            nesting = nesting + self._stacks.heights(states.stack)
        parts = [self._word_summaries(states)] if network.words else []
        vectors = network.state(parts + self._stacks.summaries(states.stack))
        scores = on_host(network.action_layer(vectors))
        reduce, shift, nt = network.legal_actions(nesting, states.opening, self._room(states))
        scores[~reduce, REDUCE] = scores[~shift, SHIFT] = scores[~nt, NT:] = -np.inf
        return vectors, log_softmax(scores)

    def advance(self, states: States, actions: Ints) -> States:
        """Return the states after a legal action each, none of which may close `TOP`."""
        stack = self._stacks.apply(states.stack, actions, self._word_table, self.next_words(states))
        opens = actions >= NT
        opened = states.open + opens - (actions == REDUCE)
        return States(states.sentence, states.position + (actions == SHIFT), opened, opens, stack)

    def keep_only(self, groups: Iterable[States]) -> None:
        """Forget all other states."""
        self._stacks.keep_only(each.stack for each in groups)

    def rows_of(self, table: Tensor, rows: Ints) -> Tensor:
        return table.index_select(0, torch.as_tensor(rows, device=self._device))

    def next_words(self, states: States) -> Ints:
        raise NotImplementedError

    def _word_summaries(self, states: States) -> Tensor:
        raise NotImplementedError

    def _room(self, states: States) -> Ints:
        return self.network.max_words - states.position


class SentenceMachine(Machine):
    """Derives given sentences. A generative model's probabilities use no later word, nor the sentence's length."""

    def __init__(self, network: RNNG, batch: WordBatch) -> None:
        super().__init__(network, len(batch.lengths), network.word_table(batch.spellings))
        self.lengths: Ints = batch.lengths.cpu().numpy()
        self._batch, self._words = batch, np.pad(batch.words.cpu().numpy(), ((0, 0), (0, 1)))
        summaries = network.word_summaries(self._word_table, batch.words, batch.lengths)
        self._summaries = None if summaries is None else summaries.flatten(0, 1)

    def next_words(self, states: States) -> Ints:
        words: Ints = self._words[states.sentence, states.position]
        return words

    def word_log_probs(self, states: States, vectors: Tensor, rows: Ints) -> Floats:
        """Return the log-probability that each of those states, if it generates a word, generates the next one."""
        ids = self.next_words(states)[rows]
        words = torch.as_tensor(ids, device=self._device)
        return on_host(self.network.word_log_probs(self.rows_of(vectors, rows), words, self._batch, ids))

    def _word_summaries(self, states: States) -> Tensor:
        assert self._summaries is not None
        return self.rows_of(self._summaries, states.sentence * self._words.shape[1] + states.position)

    def _room(self, states: States) -> Ints:
        return super()._room(states) if self.network.generative else self.lengths[states.sentence] - states.position


class Trail:
    """Remembers how each derivation came about, as its last action and the entry for the derivation before that."""

    START = -1

    def __init__(self) -> None:
        self._entries: list[NDArray[np.int32]] = []
        self._size = 0

    def extend(self, before: Ints, actions: Ints) -> Ints:
        """Return the entries for an action after each of the entries `before`."""
        self._entries.append(np.array([before, actions], np.int32))
        self._size += len(actions)
        return np.arange(self._size - len(actions), self._size)

    def derivations(self, entries: Ints) -> list[list[int]]:
        table, found = np.concatenate(self._entries, 1).T, list[list[int]]()
        for entry in entries.tolist():
            actions = []
            while entry != self.START:
                entry, action = table[entry].tolist()
                actions.append(action)
            found.append(actions[::-1])
        return found


def on_host(values: Tensor) -> Floats:
    """Return a copy in float64, in which sums over long sentences stay exact."""
    return np.array(values.cpu().double().numpy())


def log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(1, keepdims=True)
    log_probs: Floats = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return log_probs
