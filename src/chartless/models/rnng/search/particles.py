"""Word-synchronous particle search for a generative RNNG, whose prefix probabilities are unbiased estimates.

Beam search forgets the derivations that it drops, so it underestimates every probability. This search prunes by
priority sampling (Duffield et al. 2007) instead. A derivation of weight `w` has the priority `w / u`, with `u` uniform
in (0, 1), and survives if that is above a threshold `t`. A heavy derivation, with `w > t`, always survives and keeps
its weight, as in a beam. A light one survives with probability `w / t` and takes the weight `t`, so that it stands for
the others. No derivation is ever held twice, as in the particle filter of Fearnhead and Clifford (2003).
"""

import math

import numpy as np

from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import SHIFT
from chartless.models.rnng.search.machine import Floats, Mask
from chartless.models.rnng.search.stacks import Ints
from chartless.models.rnng.search.word_by_word import Hypotheses, WordSearch, ranks

# Among `n` particles, a derivation is worth extending if it may add `1 / (_PATIENCE n)` of the word's probability.
_PATIENCE = 10
# Below any word's log-probability. It is finite, so that it can be subtracted from minus infinity.
_LEAST = -1e300
# The odd constants of the SplitMix64 generator, as signed integers.
_STEP, _MIXERS = -0x61C8864680B583EB, (-0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)


class ParticleSearch(WordSearch):
    """Keeps the probable derivations, and a weighted sample of the improbable ones.

    A derivation's `u` is a hash of the seed and its actions. So the result does not depend on the batch, and sentences
    that begin alike get the same probabilities until they differ.

    Args:
        particles: The most derivations that survive each action and each word.
        seed: Chooses the sample. An array gives each sentence its own seed.
    """

    def __init__(self, network: RNNG, batch: WordBatch, *, particles: int, seed: int | Ints) -> None:
        super().__init__(network, batch, seed)
        self._particles = particles
        # For each sentence: the word's probability so far, and the highest that any one state has given it.
        self._total, self._likeliest = np.full(self.count, -np.inf), np.full(self.count, _LEAST)

    def step(self, current: Hypotheses, arrived: Hypotheses) -> tuple[Hypotheses, Hypotheses, Ints]:
        vectors, log_probs, ending = self.action_log_probs(current.states)
        hashes = _extend_hashes(current.hashes, log_probs.shape[1])
        weights = current.weights[:, None] + log_probs
        priorities = weights - _log_uniform(hashes)

        # The word's probability is costly, so it is computed only for the ways to it that survive the floor.
        floor = self._floor()[current.sentence]
        rows = np.flatnonzero(priorities[:, SHIFT] > floor)
        word, needed = np.zeros(len(ending)), rows[~ending[rows]]
        word[needed] = self.machine.word_log_probs(current.states, vectors, needed)
        new = current._replace(
            scores=current.scores + log_probs[:, SHIFT] + word,
            weights=np.maximum(weights[:, SHIFT], floor) + word,
            priorities=priorities[:, SHIFT] + word,
            hashes=hashes[:, SHIFT],
        ).select(rows)
        # Every derivation that arrives counts towards the word's probability, before any is dropped.
        np.logaddexp.at(self._total, new.sentence, new.weights)
        np.maximum.at(self._likeliest, new.sentence, word[rows])
        arrived = Hypotheses.join([arrived, new])
        # Those that cannot survive are dropped early only to bound the memory.
        if len(arrived.scores) > 4 * self._particles * np.isfinite(self._total).sum():
            arrived = arrived.where(ranks(arrived.sentence, arrived.priorities) <= self._particles)

        # The others open or close a phrase.
        priorities[:, SHIFT], floor = -np.inf, self._floor()
        rows, actions = np.nonzero(priorities > floor[current.sentence, None])
        sentences, priorities = current.sentence[rows], priorities[rows, actions]
        threshold = np.maximum(self.nth_best(sentences, priorities, self._particles + 1), floor)[sentences]
        kept = priorities > threshold
        rows, actions = rows[kept], actions[kept]
        going = current.select(rows)._replace(
            scores=current.scores[rows] + log_probs[rows, actions],
            weights=np.maximum(weights[rows, actions], threshold[kept]),
            hashes=hashes[rows, actions],
        )
        return arrived, going, actions

    def finish(self, arrived: Hypotheses, done: Mask) -> tuple[Hypotheses, Floats]:
        totals, self._total[done], self._likeliest[done] = self._total[done], -np.inf, _LEAST
        threshold = self.nth_best(arrived.sentence, arrived.priorities, self._particles + 1)[arrived.sentence]
        raised = arrived._replace(weights=np.maximum(arrived.weights, threshold))
        return raised.where(arrived.priorities > threshold), totals

    def _floor(self) -> Floats:
        """Return each sentence's least threshold. It thins out derivations that could add little to the total."""
        return np.asarray(self._total - self._likeliest - math.log(_PATIENCE * self._particles))


def _extend_hashes(hashes: Ints, actions: int) -> Ints:
    """Return each derivation's hash after each action, `(derivations, actions)`. The products wrap around."""
    mixed = hashes[:, None] * _MIXERS[1] + np.arange(1, actions + 1) * _STEP
    for mixer in _MIXERS:
        mixed ^= mixed >> 31
        mixed *= mixer
    return mixed


def _log_uniform(hashes: Ints) -> Floats:
    """Return the log of a number in (0, 1), made from each hash's 23 highest bits."""
    return np.log(((hashes >> 41) + (2**22 + 0.5)) / 2**23)
