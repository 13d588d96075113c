"""What the two incremental searches share: they extend all of a sentence's derivations by one word at a time.

A word costs far more than a bracket, so derivations are compared only with those that have as many words. The search
for a word sees no later word, nor whether the sentence ends there. The sentences of a batch do not wait for each other:
in every step each takes one action, at whichever word it has come to.
"""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain
from typing import NamedTuple

import numpy as np
from torch import Tensor

from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import NT, REDUCE, SHIFT
from chartless.models.rnng.search.machine import Floats, Mask, SentenceMachine, States, Trail
from chartless.models.rnng.search.stacks import Ints


class SearchResult(NamedTuple):
    """What a search finds for each sentence.

    Attributes:
        derivations: The most probable derivation that it found.
        prefixes: The log-probability of the sentence's first word, first two words and so on, `(sentences, longest)`.
        log_probs: The log-probability of all its words and its end, `(sentences,)`.
    """

    derivations: list[list[int]]
    prefixes: Floats
    log_probs: Floats


class Hypotheses(NamedTuple):
    """Unfinished derivations of a batch's sentences. Every field has a row for each.

    Attributes:
        scores: The log-probability of the derivation so far.
        weights: The log of the probability that it stands for, which in particle search includes dropped derivations.
        priorities: What particle search ranks it by, once it has arrived at the word.
        entries: Its last action's entry in the trail.
        hashes: A hash of its actions, from which particle search takes its random numbers.
    """

    states: States
    scores: Floats
    weights: Floats
    priorities: Floats
    entries: Ints
    hashes: Ints

    @property
    def sentence(self) -> Ints:
        return self.states.sentence

    def select(self, rows: Ints) -> "Hypotheses":
        return Hypotheses._make([self.states.select(rows), *[field[rows] for field in self[1:]]])

    def where(self, mask: Mask) -> "Hypotheses":
        return self.select(np.flatnonzero(mask))

    @staticmethod
    def join(parts: Sequence["Hypotheses"]) -> "Hypotheses":
        states, *others = zip(*parts, strict=True)
        return Hypotheses._make([States.join(states), *map(np.concatenate, others)])


class WordSearch:
    """One search over a batch. A subclass says in `step` and `finish` which derivations survive.

    It sums over the derivations that end by generating the word `x_i`, and a surprisal is the fall in that sum:

        p(x_1 ... x_i) = Σ_a p(a)        surprisal(x_i) = log p(x_1 ... x_{i-1}) - log p(x_1 ... x_i)

    A derivation has arrived when its next action generates the word or, after the last word, closes `TOP`. Its score
    and weight then include that action and the word.
    """

    def __init__(self, network: RNNG, batch: WordBatch, seed: int | Ints = 0) -> None:
        self.machine, self._trail, self._sentences = SentenceMachine(network, batch), Trail(), batch.sentences
        self.count = len(batch.sentences)
        self._seeds = np.full(self.count, seed, np.int64)

    def step(self, current: Hypotheses, arrived: Hypotheses) -> tuple[Hypotheses, Hypotheses, Ints]:
        """Consider every action after each of the `current` derivations.

        Returns:
            All that have arrived by now and may survive; those that open or close a phrase, whose scores and weights
            include that action; and their actions.
        """
        raise NotImplementedError

    def finish(self, arrived: Hypotheses, done: Mask) -> tuple[Hypotheses, Floats]:
        """End the word in the sentences that are `done`. Returns the survivors, and those sentences' totals."""
        raise NotImplementedError

    def run(self, at_once: int) -> SearchResult:
        """Search, with at most so many sentences under way at once. The longest start first."""
        lengths, leaders, numbers = self.machine.lengths, self._leaders(), np.arange(self.count)
        # A sentence can start when its `source` has read the words that they share, from that one's derivations.
        shared = (leaders != numbers).sum(0)
        source, positions, is_active = leaders[shared, numbers], shared.copy(), np.zeros(self.count, bool)
        prefixes, best, zeros = np.zeros(leaders.shape), np.full(self.count, Trail.START), np.zeros(self.count)
        starts, waiting = Hypotheses(self.machine.start(), zeros, zeros, zeros, best, self._seeds), _Waiting(lengths)
        waiting.add(shared == 0, source, starts)
        current = arrived = starts.select(numbers[:0])
        # Between two words, `max_open` bounds the number of actions, so this loop ends.
        while waiting.heap or is_active.any():
            if admitted := waiting.take(at_once - int(is_active.sum())):
                current = Hypotheses.join([current, *admitted])
                is_active[current.sentence] = True
            arrived, parents, actions = self.step(current, arrived)
            done = is_active.copy()
            done[parents.sentence] = False
            if done.any():
                ended, leaves = done & (positions == lengths), done[arrived.sentence]
                survivors, prefixes[positions[done], done] = self.finish(arrived.where(leaves), done)
                if (closes := ended[survivors.sentence]).any():
                    winners = survivors.where(closes & (ranks(survivors.sentence, survivors.scores) == 0))
                    best[winners.sentence], survivors = winners.entries, survivors.where(~closes)
                arrived, parents = arrived.where(~leaves), Hypotheses.join([parents, survivors])
                actions = np.concatenate([actions, np.full_like(survivors.entries, SHIFT)])
                done, is_active = done & ~ended, is_active & ~ended
                positions += done
            entries = self._trail.extend(parents.entries, actions)
            current = parents._replace(states=self.machine.advance(parents.states, actions), entries=entries)
            waiting.add(done[source] & (positions[source] == shared), source, current)
            self.machine.keep_only(each.states for each in chain([current, arrived], waiting))
        derivations = self._trail.derivations(self._trail.extend(best, np.full_like(best, REDUCE)))
        return SearchResult(
            derivations, np.take_along_axis(prefixes[:-1], leaders[1:], 1).T, prefixes[lengths, numbers]
        )

    def _leaders(self) -> Ints:
        """Return `[words, sentence]`: the longest sentence that has the same seed and begins with the same words.

        Only that sentence is searched so far, which saves much of the work on minimal pairs. Before its first word and
        after its last, each sentence is its own leader.
        """
        table, firsts = np.tile(np.arange(self.count), (self.machine.lengths.max() + 1, 1)), dict[object, int]()
        for number in np.argsort(-self.machine.lengths, kind="stable").tolist():
            leader = int(self._seeds[number])
            for position, word in enumerate(self._sentences[number], 1):
                table[position, number] = leader = firsts.setdefault((position, leader, word), number)
        return table

    def action_log_probs(self, states: States) -> tuple[Tensor, Floats, Mask]:
        """Return `u`, each useful action's log-probability, and which states have all of their sentence's words.

        For those, SHIFT's column is for closing `TOP`.
        """
        vectors, log_probs = self.machine.look(states)
        # The masks come after the softmax, or a word's probability would depend on knowing that the sentence goes on.
        at_top, ending = states.open == 0, states.position == self.machine.lengths[states.sentence]
        log_probs[ending, SHIFT] = np.where(at_top, log_probs[:, REDUCE], -np.inf)[ending]
        if self.machine.network.order == "top-down":
            log_probs[ending, NT:] = -np.inf
        log_probs[at_top, REDUCE] = -np.inf
        return vectors, log_probs, ending

    def nth_best(self, sentences: Ints, keys: Floats, n: int) -> Floats:
        """Return each sentence's `n`th highest key, or minus infinity if it has fewer, `(sentences,)`."""
        found, is_nth = np.full(self.count, -np.inf), ranks(sentences, keys) == n - 1
        found[sentences[is_nth]] = keys[is_nth]
        return found


def ranks(sentences: Ints, keys: Floats) -> Ints:
    """Return each key's place among those of its sentence, from 0 for the highest."""
    order, sizes, places = np.lexsort((-keys, sentences)), np.bincount(sentences), np.empty_like(sentences)
    places[order] = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return places


class _Waiting:
    """The sentences that could start, each with the derivations that it starts from."""

    def __init__(self, lengths: Ints) -> None:
        self._lengths, self.heap = lengths, list[tuple[int, int, Hypotheses]]()

    def add(self, wanted: Mask, sources: Ints, derivations: Hypotheses) -> None:
        """Give each `wanted` sentence the derivations of its source, as its own."""
        for number in np.flatnonzero(wanted).tolist():
            own = derivations.where(derivations.sentence == sources[number])
            own.sentence.fill(number)
            heappush(self.heap, (-self._lengths[number], number, own))

    def take(self, count: int) -> list[Hypotheses]:
        """Remove the longest sentences, up to so many, and return their derivations."""
        return [heappop(self.heap)[-1] for _ in range(min(count, len(self.heap)))]

    def __iter__(self) -> Iterator[Hypotheses]:
        return (each[-1] for each in self.heap)
