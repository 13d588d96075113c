"""The grammar type, and what makes a grammar usable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from chartless.errors import InputError
from chartless.trees.tree import Span, Tree

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

START = "S"
# Stands for log 0 in charts. Being finite, it gives no NaN when subtracted from itself.
IMPOSSIBLE = -1e30
_SUM_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Grammar:
    """A PCFG in Chomsky normal form.

    Attributes:
        symbols: The nonterminals. The first is the start symbol.
        words: The terminals.
        rules: `(parent, left, right)` of each binary rule, `(rules, 3)`, in ascending order.
        probabilities: Of the binary rules, `(rules,)`.
        lexicon: Each word's probability under each symbol, `(words, symbols)`.
    """

    symbols: tuple[str, ...]
    words: tuple[str, ...]
    rules: Integers
    probabilities: Floats
    lexicon: Floats

    def word_ids(self, words: Sequence[str]) -> list[int]:
        try:
            return [self._word_ids[word] for word in words]
        except KeyError as error:
            raise InputError(f"the word {error.args[0]!r} is not in the grammar") from None

    def tree(self, words: Sequence[str], nodes: Sequence[Sequence[int]]) -> Tree:
        """Return the tree of `(start, end, symbol)` nodes in bracket order. Preterminals are its tags."""
        symbols = self.symbols
        tags = [symbols[symbol] for start, end, symbol in nodes if end - start == 1]
        return Tree(words, tags, [Span(start, end, symbols[symbol]) for start, end, symbol in nodes if end - start > 1])

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """The distinct right-hand sides `(pairs, 2)`, and which of them each rule has, `(rules,)`."""
        pairs, which = np.unique(self.rules[:, 1:], axis=0, return_inverse=True)
        return pairs, which.reshape(-1)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def check(self) -> None:
        """Raise `InputError` unless the probabilities of all sentences sum to one."""
        count = len(self.symbols)
        parent, left, right = self.rules.T
        lexical = self.lexicon.sum(0)
        for symbol, total in zip(self.symbols, np.bincount(parent, self.probabilities, count) + lexical, strict=True):
            if abs(total - 1) > _SUM_TOLERANCE:
                raise InputError(f"the grammar is not normalised: the rules of {symbol} sum to {total:.6g}, not 1")
        used = reachable(self.rules, count)
        if len(barren := np.flatnonzero(used & ~productive(self.rules, lexical > 0))):
            raise InputError(f"the grammar is inconsistent: {self.symbols[barren[0]]} can never produce words")
        # Derivations end with probability one only if a symbol's descendants do not multiply (Booth and Thompson 1973).
        children = np.zeros((count, count))
        for child in (left, right):
            np.add.at(children, (parent, child), self.probabilities)
        growth = np.abs(np.linalg.eigvals(children[np.ix_(used, used)])).max()
        if growth > 1 + _SUM_TOLERANCE:
            raise InputError(
                f"the grammar is inconsistent: derivations grow {growth:.4g} times at each level, so some never end"
            )


def productive(rules: Integers, has_words: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which symbols can derive a sentence."""
    found = has_words.copy()
    while not found[parents := rules[found[rules[:, 1:]].all(1), 0]].all():
        found[parents] = True
    return found


def reachable(rules: Integers, symbols: int) -> NDArray[np.bool_]:
    """Return which symbols the start symbol can lead to."""
    found: NDArray[np.bool_] = np.arange(symbols) == 0
    while not found[children := rules[found[rules[:, 0]], 1:]].all():
        found[children] = True
    return found


def log_of(probabilities: Floats) -> Floats:
    logs: Floats = np.log(probabilities, where=probabilities > 0, out=np.full(probabilities.shape, IMPOSSIBLE))
    return logs
