"""Between sentences and the arrays that the exact parsers work on, with no Python step for each word or node."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from chartless.errors import InputError
from chartless.limits import MAX_WORDS
from chartless.pcfg.grammar import Grammar, Integers
from chartless.trees.tree import Span, Tree
from chartless.trees.words import check_sentence

Sentences = Sequence[Sequence[str]]

_MOST_SPANS = 200_000


class Parse(NamedTuple):
    """A sentence's best tree and its log-probability; `None` and minus infinity if the grammar gives it none."""

    tree: Tree | None
    log_prob: float


class Converter:
    """Turns sentences into a grammar's word ids, and its derivations into trees."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._symbols, self._spans = np.array(grammar.symbols, object), _Spans(grammar.symbols)
        self._valid_ids = {}
        for index, word in enumerate(grammar.words):
            with suppress(InputError):
                check_sentence([word])
                self._valid_ids[word] = index

    def word_ids(self, sentences: Sentences) -> tuple[Integers, Integers]:
        """Return the ids of all the words, one sentence after another, and the sentences' lengths.

        Raises:
            InputError: A sentence is empty, is too long or has a word that the grammar lacks.
        """
        # Looking a word up among the valid ones checks it too. Only if that fails is each sentence examined.
        with suppress(KeyError, TypeError):
            lengths = np.fromiter(map(len, sentences), np.int64)
            if ((lengths > 0) & (lengths <= MAX_WORDS)).all() and not any(isinstance(each, str) for each in sentences):
                return np.fromiter(map(self._valid_ids.__getitem__, chain.from_iterable(sentences)), np.int64), lengths
        ids = []
        for number, words in enumerate(sentences, 1):
            try:
                check_sentence(words)
                if not words:
                    raise InputError("it has no words")
                ids += self.grammar.word_ids(words)
            except InputError as error:
                raise InputError(f"sentence {number}: {error}") from None
        return np.array(ids, np.int64), np.fromiter(map(len, sentences), np.int64)

    def parses(self, sentences: Sentences, nodes: Integers, scores: list[float]) -> list[Parse]:
        """Build what `Grammar.tree` would.

        Args:
            nodes: `(start, end, symbol)` in bracket order, one sentence after another. Rows of zeros are skipped.
        """
        widths = nodes[:, 1] - nodes[:, 0]
        tags = tuple(self._symbols[nodes[:, 2].compress(widths == 1)].tolist())
        phrases = self._spans(*nodes.compress(widths > 1, 0).T)
        parses, tag, phrase = [], 0, 0
        for words, score in zip(sentences, scores, strict=True):
            tree = None
            if score > -math.inf:
                length = len(words)
                tree = Tree(words, tags[tag : tag + length], phrases[phrase : phrase + length - 1])
                tag, phrase = tag + length, phrase + length - 1
            parses.append(Parse(tree, score))
        return parses


class _Spans:
    """Makes each span near the start of a sentence once, since looking it up is many times cheaper."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self._symbols, self._reach = symbols, math.isqrt(_MOST_SPANS // len(symbols))
        # The last place stands for every span beyond the reach.
        size = self._reach**2 * len(symbols) + 1
        self._made, self._is_made = np.empty(size, object), np.zeros(size, bool)

    def __call__(self, starts: Integers, ends: Integers, symbols: Integers) -> tuple[Span, ...]:
        keys = np.where(ends < self._reach, (starts * self._reach + ends) * len(self._symbols) + symbols, -1)
        new = np.flatnonzero(~self._is_made[keys])
        spans = self._made[keys].tolist()
        columns = (each.tolist() for each in (new, keys[new], starts[new], ends[new], symbols[new]))
        for place, key, start, end, symbol in zip(*columns, strict=True):
            spans[place] = self._made[key] = Span(start, end, self._symbols[symbol])
            self._is_made[key] = key >= 0
        return tuple(spans)
