"""Word-synchronous beam search for a generative RNNG (Stern et al. 2017). Its probabilities are lower bounds."""

import numpy as np

from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.network import RNNG
from chartless.models.rnng.plans import SHIFT
from chartless.models.rnng.search.machine import Floats, Mask
from chartless.models.rnng.search.stacks import Ints
from chartless.models.rnng.search.word_by_word import Hypotheses, WordSearch, ranks


class BeamSearch(WordSearch):
    """Keeps the most probable derivations, and forgets the probability of all others.

    Args:
        beam: How many actions survive each step.
        word_beam: How many derivations survive each word.
        fast_track: How many of a step's ways to generate the word survive it even if they are not among those.
    """

    def __init__(self, network: RNNG, batch: WordBatch, *, beam: int, word_beam: int, fast_track: int) -> None:
        super().__init__(network, batch)
        self._beam, self._word_beam, self._fast_track = beam, word_beam, fast_track

    def step(self, current: Hypotheses, arrived: Hypotheses) -> tuple[Hypotheses, Hypotheses, Ints]:
        vectors, log_probs, ending = self.action_log_probs(current.states)
        # Scores only fall, so whatever is below a full word beam now could never enter it.
        floor = self.nth_best(arrived.sentence, arrived.scores, self._word_beam)[current.sentence]
        scores = current.scores[:, None] + log_probs
        hopeful = np.flatnonzero((scores[:, SHIFT] > floor) & ~ending)
        scores[hopeful, SHIFT] += self.machine.word_log_probs(current.states, vectors, hopeful)
        rows, actions = np.nonzero(scores > floor[:, None])
        sentences, scores, is_word = current.sentence[rows], scores[rows, actions], actions == SHIFT

        # Every derivation that has all its words may close its phrases, however narrow the beam is.
        least = ending[rows] * self._word_beam
        survives = ranks(sentences, scores) < least.clip(min=self._beam)
        survives[is_word] |= ranks(sentences[is_word], scores[is_word]) < least[is_word].clip(min=self._fast_track)
        new = survives & is_word
        arrived = Hypotheses.join([arrived, current.select(rows[new])._replace(scores=scores[new])])
        arrived = arrived.where(ranks(arrived.sentence, arrived.scores) < self._word_beam)
        floor = self.nth_best(arrived.sentence, arrived.scores, self._word_beam)
        going = survives & ~is_word & (scores > floor[sentences])
        return arrived, current.select(rows[going])._replace(scores=scores[going]), actions[going]

    def finish(self, arrived: Hypotheses, done: Mask) -> tuple[Hypotheses, Floats]:
        totals = np.full(self.count, -np.inf)
        np.logaddexp.at(totals, arrived.sentence, arrived.scores)
        return arrived, totals[done]
