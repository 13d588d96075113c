"""Exact parsing on the CPU: Viterbi CKY, the inside algorithm and span marginals."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from chartless.errors import InputError
from chartless.pcfg import kernels
from chartless.pcfg.grammar import IMPOSSIBLE, Floats, Grammar, Integers, log_of
from chartless.trees.tree import Tree
from chartless.trees.words import check_sentence

Result = TypeVar("Result")
Sentences = Sequence[Sequence[str]]

# Words in a block: enough to fill the vector units, and few enough for its chart to stay in the cache.
_BLOCK_WORDS = 384


class Parse(NamedTuple):
    """A sentence's best tree and its log-probability; `None` and minus infinity if the grammar gives it none."""

    tree: Tree | None
    log_prob: float


class ExactParser:
    """Parses under one grammar, in float64. Results follow the input's order, and depend on no other sentence.

    Every method raises `InputError` for a sentence that is empty, is too long or has a word that the grammar lacks.

    Args:
        threads: If unset, one for each core that the process may use.
    """

    def __init__(self, grammar: Grammar, *, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"the number of threads must be positive, not {threads}")
        self.grammar = grammar
        self._threads = threads or (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        self._lexicon, self._log_probabilities = log_of(grammar.lexicon), log_of(grammar.probabilities)
        pairs, which = grammar.pairs
        order = np.argsort(which, kind="stable")
        first = np.searchsorted(which[order], np.arange(len(pairs) + 1))
        self._table = kernels.RuleTable(pairs, first, grammar.rules[order, 0], self._log_probabilities[order])

    def parse(self, sentences: Sentences) -> list[Parse]:
        """Return each sentence's most probable tree. Ties go to the first rule, and then to the leftmost split."""

        def run(block: Sentences, words: Floats) -> list[Parse]:
            chart = kernels.viterbi_chart(words, self._table)
            derivations = kernels.best_derivations(chart, self.grammar.rules, self._log_probabilities).tolist()
            return [
                Parse(self.grammar.tree(sentence, nodes) if score > -math.inf else None, score)
                for sentence, nodes, score in zip(block, derivations, _roots(chart), strict=True)
            ]

        return self._in_blocks(sentences, run)

    def derivations(self, word_ids: Integers) -> Integers:
        """Return the trees of `parse` for `(sentences, length)` word ids, as `(sentences, 2 x length - 1, 3)` nodes.

        A node is `(start, end, symbol)`. They are in bracket order, and all zero for a sentence with no parse.
        """

        def run(block: Integers) -> Integers:
            words = np.ascontiguousarray(self._lexicon[block].transpose(2, 1, 0))
            chart = kernels.viterbi_chart(words, self._table)
            return kernels.best_derivations(chart, self.grammar.rules, self._log_probabilities)

        size = max(1, _BLOCK_WORDS // word_ids.shape[1])
        with ThreadPoolExecutor(self._threads) as pool:
            return np.concatenate(list(pool.map(run, np.split(word_ids, range(size, len(word_ids), size)))))

    def log_inside(self, sentences: Sentences) -> list[float]:
        """Return each sentence's log-probability, summed over its trees."""
        return self._in_blocks(sentences, lambda _, words: _roots(kernels.inside_chart(words, self._table)))

    def marginals(self, sentences: Sentences) -> list[Floats]:
        """Return for each sentence the probability of each labelled span, as `[start, end, symbol]`."""

        def run(block: Sentences, words: Floats) -> list[Floats]:
            symbols, length, count = words.shape
            chart = kernels.marginal_chart(kernels.inside_chart(words, self._table), self._table)
            start, end = np.triu_indices(length + 1, 1)
            tables = np.zeros((count, length + 1, length + 1, symbols))
            tables[:, start, end] = chart.reshape(length, symbols, length, count)[end - start - 1, :, start].transpose(
                2, 0, 1
            )
            return list(tables)

        return self._in_blocks(sentences, run)

    def _in_blocks(self, sentences: Sentences, run: Callable[[Sentences, Floats], list[Result]]) -> list[Result]:
        by_length = defaultdict(list)
        ids = []
        for number, words in enumerate(sentences):
            try:
                check_sentence(words)
                if not words:
                    raise InputError("it has no words")
                ids.append(self.grammar.word_ids(words))
            except InputError as error:
                raise InputError(f"sentence {number + 1}: {error}") from None
            by_length[len(words)].append(number)
        blocks = []
        # Longest first, so that no thread is left with a long block at the end.
        for length, numbers in sorted(by_length.items(), reverse=True):
            size = max(1, _BLOCK_WORDS // length)
            blocks += [numbers[offset : offset + size] for offset in range(0, len(numbers), size)]

        def run_block(numbers: list[int]) -> list[Result]:
            words = self._lexicon[np.array([ids[number] for number in numbers])].transpose(2, 1, 0)
            return run([sentences[number] for number in numbers], np.ascontiguousarray(words))

        results: dict[int, Result] = {}
        with ThreadPoolExecutor(self._threads) as pool:
            for numbers, found in zip(blocks, pool.map(run_block, blocks), strict=True):
                results.update(zip(numbers, found, strict=True))
        return [results[number] for number in range(len(ids))]


def _roots(chart: Floats) -> list[float]:
    scores = chart[-1, 0, : chart.shape[2] // len(chart)].tolist()
    return [score if score > IMPOSSIBLE / 2 else -math.inf for score in scores]
