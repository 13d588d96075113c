"""Exact parsing on the CPU: Viterbi CKY and the inside algorithm."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
from numba import config

from chartless.errors import InputError
from chartless.limits import MAX_CHART_CELLS
from chartless.pcfg.arrays import Converter, ExactParse, Sentences, WordScores, picked
from chartless.pcfg.brackets import BracketWriter
from chartless.pcfg.grammar import Grammar, Integers, log_of
from chartless.pcfg.inside import log_space_total, log_totals
from chartless.pcfg.lanes import SHARED_WORDS, lanes_for
from chartless.pcfg.tiles import tile_rules
from chartless.pcfg.viterbi import best_derivations
from chartless.trees.tree import garbage_collection_paused

Job = TypeVar("Job")
Result = TypeVar("Result")

# Words in one thread's job: a few milliseconds of work, far more than the cost of scheduling it.
_PART_WORDS = 8192
# A larger grammar, counted in symbols and pairs of children, gets proportionally fewer words in a job.
_USUAL_SIZE = 1_000


class ExactParser:
    """Parses exactly under one PCFG, in float64. Results are in input order, and do not depend on the batch.

    Every method raises `InputError` for a sentence that is empty, is too long or has a word that the grammar lacks.

    Args:
        threads: How many threads to use. The default is one for each core that is available to the process.
    """

    def __init__(self, grammar: Grammar, *, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"the number of threads must be positive, not {threads}")
        self.grammar = grammar
        self._threads = threads or config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]
        self._scores, self._tiled = WordScores(grammar, logs=True), tile_rules(grammar)
        self._converter = Converter(grammar)
        self._scale = min(1.0, _USUAL_SIZE / (len(grammar.symbols) + len(grammar.pairs[0])))

    def parse(self, sentences: Sentences) -> list[ExactParse]:
        """Return each sentence's most probable tree. Ties go to the first rule, and then to the leftmost split."""

        def run(part: Sentences, ids: Integers, lengths: Integers) -> list[ExactParse]:
            return self._converter.parses(part, lengths, *best_derivations(self._scores(ids), lengths, self._tiled))

        return self._in_parts(sentences, run)

    def brackets(self, sentences: Sentences) -> list[tuple[str, float]]:
        """Return `(tree.brackets(), log_prob)` for each result of `parse`, several times faster than writing its trees.

        A sentence with no parse gets an empty string and minus infinity.
        """
        write = self._writer

        def run(_: Sentences, ids: Integers, lengths: Integers) -> list[tuple[str, float]]:
            nodes, scores = best_derivations(self._scores(ids), lengths, self._tiled)
            return list(zip(write(ids, lengths, nodes, scores), scores.tolist(), strict=True))

        return self._in_parts(sentences, run)

    def derivations(self, word_ids: Integers) -> Integers:
        """Return the trees of `parse` for `(sentences, length)` word ids, as `(sentences, 2 x length - 1, 3)` nodes.

        A node is `(start, end, symbol)`. They are in bracket order, and all zero for a sentence with no parse.
        """
        count, length = word_ids.shape
        if not length:
            raise InputError("a sentence needs at least one word")
        self.grammar.check_length(length)
        lengths, nodes = np.full(count, length), np.empty((count, 2 * length - 1, 3), np.int64)

        def run(part: slice) -> None:
            found, _ = best_derivations(self._scores(word_ids[part].reshape(-1)), lengths[part], self._tiled)
            nodes[part] = found.reshape(-1, 2 * length - 1, 3)

        self._map(run, self._parts(lengths), lengths)
        return nodes

    def log_inside(self, sentences: Sentences) -> list[float]:
        """Return each sentence's log-probability, summed over its trees."""
        probabilities, grammar = self._probabilities, self.grammar
        rules = *grammar.pairs, grammar.rules[:, 0].copy(), log_of(grammar.probabilities)

        def run(part: Sentences, ids: Integers, lengths: Integers) -> list[float]:
            totals = log_totals(probabilities(ids), lengths, self._tiled)
            # The usual reason for an unsure total is that there is no parse, which Viterbi finds out quickly.
            if (unsure := np.isnan(totals)).any():
                _, best = best_derivations(self._scores(ids[unsure.repeat(lengths)]), lengths[unsure], self._tiled)
                totals[unsure] = np.where(best > -math.inf, np.nan, -math.inf)
            for number in np.flatnonzero(np.isnan(totals)).tolist():
                words = self._scores(ids[lengths[:number].sum() :][: lengths[number]])
                totals[number] = log_space_total(words, *rules)
            return list(totals.tolist())

        return self._in_parts(sentences, run)

    @cached_property
    def _writer(self) -> BracketWriter:
        return BracketWriter(self.grammar)

    @cached_property
    def _probabilities(self) -> WordScores:
        return WordScores(self.grammar, logs=False)

    def _in_parts(
        self, sentences: Sentences, run: Callable[[Sentences, Integers, Integers], list[Result]]
    ) -> list[Result]:
        """Call `run` on some sentences, their word ids and their lengths, for parts of descending lengths."""

        def run_part(numbers: Integers) -> list[Result]:
            # Words are looked up inside the job, so that this overlaps with other threads filling their charts.
            part = picked(sentences, numbers)
            return run(part, *self._converter.word_ids(part))

        try:
            lengths = np.fromiter(map(len, sentences), np.int64)
            order = np.argsort(-lengths, kind="stable")
            with garbage_collection_paused():
                parts = [order[part] for part in self._parts(lengths[order].clip(1))]
                return picked(list(chain.from_iterable(self._map(run_part, parts, lengths))), order.argsort())
        except (InputError, TypeError):
            # The error gives a position within one part. Check the whole input, to report the user's sentence number.
            self._converter.word_ids(sentences)
            raise

    def _map(self, run: Callable[[Job], Result], jobs: list[Job], lengths: Integers) -> list[Result]:
        """Run the jobs in threads. Give the longest first, so that no thread starts a long one as the others finish."""
        # Each thread has its own chart, and the limit on memory is for all of them together.
        cells = 1 + int(lengths.max(initial=0)) ** 2 // 2 * len(self.grammar.symbols)
        threads = min(self._threads, len(jobs), MAX_CHART_CELLS // cells)
        if threads < 2:
            return list(map(run, jobs))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(run, jobs))

    def _parts(self, lengths: Integers) -> list[slice]:
        """Divide sentences of descending lengths into slices of about equal work, one job for each."""
        words, parts, first = int(_PART_WORDS * self._scale), [], 0
        while first < len(lengths):
            length = int(lengths[first])
            lanes = lanes_for(length, len(self.grammar.symbols), np.float32().itemsize)
            size = max(1, words // (length * lanes)) * lanes if length <= SHARED_WORDS else 1
            parts.append(slice(first, first + size))
            first += size
        return parts
