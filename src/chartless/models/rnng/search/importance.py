"""Derivations from a discriminative RNNG: its greedy one, or samples that a generative RNNG then weighs."""

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import SHIFT
from chartless.models.rnng.search.machine import Floats, SentenceMachine, Trail, log_softmax
from chartless.models.rnng.search.stacks import Ints

# Turns a proposal's derivation of a tree into the generative model's, which may open its phrases in another order.
Translation = Callable[[list[int]], list[int]]


class Draws(NamedTuple):
    """Several derivations of each sentence.

    Attributes:
        trail: Holds their actions.
        entries: Each derivation's last entry in the trail, `(sentences, samples)`. Equal derivations share one.
        log_probs: Under the distribution that they were drawn from, `(sentences, samples)`.
    """

    trail: Trail
    entries: Ints
    log_probs: Floats


class Estimate(NamedTuple):
    """What importance sampling finds for each sentence.

    Attributes:
        derivations: The sample with the best `p(words, tree)`.
        log_probs: `log p(words)`.
        effective_samples: `(Σ w)² / Σ w²`, from 1 if one sample has all the weight, up to the number of samples.
    """

    derivations: list[list[int]]
    log_probs: Floats
    effective_samples: Floats


def greedy_derivations(network: RNNG, batch: WordBatch) -> list[list[int]]:
    """Take the most probable legal action at every step."""
    draws = _draw(network, batch, 1, 1.0, lambda log_probs, rows, _: log_probs.argmax(1)[rows])
    return draws.trail.derivations(draws.entries[:, 0])


def sample_derivations(network: RNNG, batch: WordBatch, *, samples: int, flatten: float, seed: int) -> Draws:
    """Sample with the logits times `flatten`. A sentence's draws depend on it and the seed, and not on its batch."""
    sentences = zip(batch.words.tolist(), batch.lengths.tolist(), strict=True)
    sources = [np.random.default_rng([seed, length, *words[:length]]) for words, length in sentences]

    def choose(log_probs: Floats, rows: Ints, running: Ints) -> Ints:
        uniform = np.concatenate([source.random(samples, np.float32) for source in sources], dtype=np.float64)
        return choose_by_draws(log_probs, rows, uniform[running])

    return _draw(network, batch, samples, flatten, choose)


def choose_by_draws(log_probs: Floats, rows: Ints, uniform: Floats) -> Ints:
    """Return a column for each of the `rows`, by a draw from [0, 1). One of probability 0 is never chosen."""
    sums = np.exp(log_probs).cumsum(1)[rows]
    chosen: Ints = (sums < (1 - uniform[:, None]) * sums[:, -1:]).sum(1)
    return chosen


def weigh(network: RNNG, batch: WordBatch, draws: Draws, translate: Translation = list) -> Estimate:
    """Estimate a sentence's probability from `N` trees that were drawn from `q`, duplicates included (Dyer et al.):

        w_i  = p(x, y_i) / q(y_i | x)
        p(x) = Σ_y p(x, y) ≈ Σ_i w_i / N

    The parse is the `y_i` with the highest `p(x, y_i)`.
    """
    joint = rescore(network, batch, draws, translate)
    weights = joint.log_probs - draws.log_probs
    best = joint.entries[np.arange(len(weights)), joint.log_probs.argmax(1)]
    log_probs = np.logaddexp.reduce(weights, 1) - math.log(weights.shape[1])
    return Estimate(joint.trail.derivations(best), log_probs, 1 / np.exp(2 * log_softmax(weights)).sum(1))


def rescore(network: RNNG, batch: WordBatch, draws: Draws, translate: Translation = list) -> Draws:
    """Return a generative model's derivations of the same trees, with their `log p(words, tree)`."""
    distinct, which = np.unique(draws.entries.flatten(), return_inverse=True)
    steps = map(np.array, zip_longest(*map(translate, draws.trail.derivations(distinct)), fillvalue=0))
    return _draw(network, batch, draws.entries.shape[1], 1.0, lambda _, __, running: next(steps)[which[running]])


def _draw(
    network: RNNG, batch: WordBatch, samples: int, flatten: float, choose: Callable[[Floats, Ints, Ints], Ints]
) -> Draws:
    """Run `samples` derivations of each sentence as a trie, so that the actions which several share are taken once.

    `choose` returns the next action of each unfinished sample. It gets the distinct states' log-probabilities, each
    sample's row among those, and each sample's number.
    """
    machine, trail = SentenceMachine(network, batch), Trail()
    states = machine.start()
    before, rows = np.full_like(states.sentence, Trail.START), states.sentence.repeat(samples)
    running, entries, totals = np.arange(len(rows)), np.zeros_like(rows), np.zeros(len(rows))
    while len(running):
        vectors, log_probs = machine.look(states)
        log_probs = log_softmax(flatten * log_probs)
        ways, way = np.unique(rows * log_probs.shape[1] + choose(log_probs, rows, running), return_inverse=True)
        parents, actions = np.divmod(ways, log_probs.shape[1])
        gains = log_probs[parents, actions]
        if network.generative:
            gains[actions == SHIFT] += machine.word_log_probs(states, vectors, parents[actions == SHIFT])
        totals[running] += gains[way]
        states, before = states.select(parents), trail.extend(before[parents], actions)
        entries[running] = before[way]
        goes_on = ~states.ended_by(actions)
        states, before = machine.advance(states.select(np.flatnonzero(goes_on)), actions[goes_on]), before[goes_on]
        machine.keep_only([states])
        running, rows = running[goes_on[way]], (goes_on.cumsum() - 1)[way[goes_on[way]]]
    return Draws(trail, entries.reshape(-1, samples), totals.reshape(-1, samples))
