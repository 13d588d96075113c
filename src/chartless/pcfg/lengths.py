"""Sentence lengths under a grammar, and fitting them by EM (Clark and Fijalkow 2021).

With all words merged into one, a span's inside score depends on its length alone, so a chart has one row a length.
"""

import numpy as np

from chartless.errors import InputError
from chartless.limits import MAX_WORDS
from chartless.pcfg.grammar import Floats, Grammar, Integers

# Sentences of 1 to 40 words in the Wall Street Journal treebank.
WSJ_LENGTHS = (
    *(137, 282, 309, 434, 504, 630, 739, 929, 992, 1101, 1226, 1508, 1457, 1540, 1529, 1640, 1616, 1714, 1580, 1666),
    *(1599, 1566, 1566, 1392, 1452, 1365, 1245, 1146, 1102, 1031, 881, 768, 696, 581, 548, 483, 441, 384, 352, 263),
)


def length_chart(rules: Integers, probabilities: Floats, lexical: Floats, longest: int) -> Floats:
    """Return the probability that each symbol derives exactly each number of words, `(longest + 1, symbols)`.

    Args:
        lexical: Each symbol's probability of being a word, `(symbols,)`.
    """
    parent, left, right = rules.T
    inside = np.zeros((longest + 1, len(lexical)))
    inside[1] = lexical
    for length in range(2, longest + 1):
        children = inside[1:length].T @ inside[length - 1 : 0 : -1]
        inside[length] = np.bincount(parent, probabilities * children[left, right], len(lexical))
    return inside


def length_distribution(grammar: Grammar, shortest: int, longest: int) -> tuple[Floats, Floats]:
    """Return p(length) among sentences of `shortest` to `longest` words, `(longest + 1,)`, and the length chart."""
    if not 1 <= shortest <= longest <= MAX_WORDS:
        raise InputError(f"the lengths {shortest} to {longest} must be a range within those from 1 to {MAX_WORDS:,}")
    chart = length_chart(grammar.rules, grammar.probabilities, grammar.lexicon.sum(0), longest)
    weights = chart[:, 0] * (np.arange(longest + 1) >= shortest)
    if weights.sum() < np.finfo(float).tiny:
        raise InputError(f"the grammar has no sentence of {shortest} to {longest} words, or they are too improbable")
    return weights / weights.sum(), chart


def em_step(rules: Integers, probabilities: Floats, lexical: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Return the binary and lexical probabilities after one step towards `target`, a weight for each length from 0."""
    parent, left, right = rules.T
    symbols, longest = len(lexical), len(target) - 1
    inside = length_chart(rules, probabilities, lexical, longest)
    # `outside` is the gradient of the target's log-likelihood with respect to `inside`.
    outside = np.zeros_like(inside)
    np.divide(target, inside[:, 0], out=outside[:, 0], where=inside[:, 0] > 0)
    counts = np.zeros(len(rules))
    for length in range(longest, 1, -1):
        rising, falling = inside[1:length], inside[length - 1 : 0 : -1]
        weights = probabilities * outside[length, parent]
        counts += weights * (rising.T @ falling)[left, right]
        by_children = np.bincount(left * symbols + right, weights, symbols**2).reshape(symbols, symbols)
        outside[1:length] += falling @ (by_children + by_children.T)
    word_counts = outside[1] * lexical
    totals = np.bincount(parent, counts, symbols) + word_counts
    # A symbol that no sentence of the target's lengths uses keeps what it had.
    return (
        np.divide(counts, totals[parent], out=probabilities.copy(), where=totals[parent] > 0),
        np.divide(word_counts, totals, out=lexical.copy(), where=totals > 0),
    )
