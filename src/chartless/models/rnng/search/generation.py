"""Sampling sentences, with their trees, from a generative RNNG."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import REDUCE, SHIFT
from chartless.models.rnng.search.importance import choose_by_draws
from chartless.models.rnng.search.machine import Floats, Machine, Mask, States, Trail, on_host
from chartless.models.rnng.search.stacks import Ints
from chartless.models.rnng.subwords import Spellings

# A word that has not ended by itself is made to end with this subword.
_MOST_SUBWORDS = 50


class Generated(NamedTuple):
    """One sample. `words` holds the ids of its words or, with an open vocabulary, of all their subwords."""

    derivation: list[int]
    words: list[int]
    log_prob: float


class _Writer(Machine):
    """One derivation for each sentence, whose words are made up as it goes. Row `n` of the table is sentence n's."""

    def __init__(self, network: RNNG, sentences: int) -> None:
        super().__init__(network, sentences, network.action_layer.weight.new_zeros(sentences, network.options.width))
        self.words = [list[int]() for _ in range(sentences)]
        if network.words:
            edge = network.word_table(Spellings.of([]))[network.edge].expand(sentences, -1)
            self._memory = network.words.lstm.step(edge, network.words.lstm.start(sentences))

    def write(self, numbers: Ints, words: list[list[int]]) -> None:
        """Set the word that each of these sentences is about to generate, given as its id or its subwords' ids."""
        network, sentences = self.network, torch.as_tensor(numbers, device=self._device)
        for sentence, word in zip(numbers.tolist(), words, strict=True):
            self.words[sentence] += word
        if network.speller:
            self._word_table[sentences] = network.speller.embed(Spellings.of(words))[1:]
        elif network.stack or network.words:
            self._word_table[sentences] = network.word_embeddings(sentences.new_tensor(words).flatten())
        if network.words:
            self._memory[sentences] = network.words.lstm.step(self._word_table[sentences], self._memory[sentences])

    def next_words(self, states: States) -> Ints:
        return states.sentence

    def _word_summaries(self, states: States) -> Tensor:
        assert self.network.words is not None
        summaries: Tensor = self.network.words.projection(self.rows_of(self._memory[:, -1, 0], states.sentence))
        return summaries


def generate(
    network: RNNG, count: int, random: np.random.Generator, max_words: int, ends_word: Mask | None = None
) -> list[Generated]:
    """Sample from `p(words, tree)`.

    Args:
        network: A generative RNNG.
        count: How many sentences to sample.
        random: The source of randomness.
        max_words: After so many words, a sentence closes its phrases and ends.
        ends_word: If the network has subwords, whether each is the last of its word.
    """
    machine, trail = _Writer(network, count), Trail()
    states = machine.start()
    entries, totals = np.full(count, Trail.START), np.zeros(count)

    def draw(log_probs: Floats, sentences: Ints) -> Ints:
        rows = np.arange(len(sentences))
        chosen = choose_by_draws(log_probs, rows, random.random(len(rows), np.float32).astype(np.float64))
        totals[sentences] += log_probs[rows, chosen]
        return chosen

    def draw_words(vectors: Tensor, sentences: Ints) -> list[list[int]]:
        if not network.speller:
            return [[word] for word in draw(on_host(network.word_softmax.distribution(vectors)), sentences).tolist()]
        assert ends_word is not None
        words, rows, spelt = dict[int, list[int]](), np.arange(len(sentences)), np.empty((len(sentences), 0), np.int64)
        while len(rows):
            before = torch.as_tensor(spelt, device=vectors.device)
            log_probs = on_host(network.speller.distribution(machine.rows_of(vectors, rows), before))
            if not spelt.shape[1]:
                log_probs[:, 0] = -np.inf  # On its own, this subword spells the empty word.
            elif spelt.shape[1] == _MOST_SUBWORDS - 1:
                log_probs[:, ~ends_word] = -np.inf
            spelt = np.column_stack([spelt, draw(log_probs, sentences[rows])])
            done = ends_word[spelt[:, -1]]
            words.update(zip(rows[done].tolist(), spelt[done].tolist(), strict=True))
            rows, spelt = rows[~done], spelt[~done]
        return [words[row] for row in range(len(sentences))]

    while len(states.sentence):
        vectors, log_probs = machine.look(states)
        # At the limit, an in-order model that wants another word would pile up phrases in its place.
        actions = np.where(states.position < max_words, draw(log_probs, states.sentence), REDUCE)
        entries[states.sentence] = trail.extend(entries[states.sentence], actions)
        shifts, going = np.flatnonzero(actions == SHIFT), np.flatnonzero(~states.ended_by(actions))
        machine.write(states.sentence[shifts], draw_words(machine.rows_of(vectors, shifts), states.sentence[shifts]))
        states = machine.advance(states.select(going), actions[going])
        machine.keep_only([states])
    return list(map(Generated, trail.derivations(entries), machine.words, totals.tolist()))
