"""The inside algorithm on probabilities rather than logarithms, so that each step is one multiply-add.

Two things keep the numbers within the range of float64. Each word's probabilities are multiplied by a power of two,
which scales all of a span's trees alike. And every sum starts from a tiny floor instead of zero, so nothing underflows.
The floor can only raise a result. A result is returned only if the rise is proved to be smaller than float64's
rounding, and the caller gives the remaining sentences to `log_space_total`, which is slower.
"""

import math

import numpy as np

from chartless.pcfg.compiling import kernel
from chartless.pcfg.grammar import IMPOSSIBLE, Floats, Integers
from chartless.pcfg.lanes import Workspace, add_word, workspaces
from chartless.pcfg.tiles import RuleTiles
from chartless.pcfg.vectors import Vector

_FLOOR = 2.0**-1000
# A result is accepted if it is at least this many times the most that the floor can have added.
_MARGIN = 2.0**60
# The first words of a sentence are taken to have no parse if their scaled probability is below this.
_UNPARSED = 2.0**-400


def log_totals(words: Floats, lengths: Integers, tiled: RuleTiles) -> Floats:
    """Return each sentence's log-probability summed over its trees, or NaN where this method cannot be sure of it.

    It is never sure of a sentence that has no parse.

    Args:
        words: The probabilities of the sentences' words, one sentence after another, `(words, symbols)`. They are
            scaled in place.
        lengths: In descending order, none of them zero.
    """
    exponents, starts = np.zeros((len(words), 2), np.int64), lengths.cumsum() - lengths
    roots = _roots(words, lengths, tiled, _FLOOR, exponents)
    logs, (scales, ceilings) = np.log(roots), np.add.reduceat(exponents, starts).T * math.log(2)
    # A sentence of n words has fewer than 4 ** n bracketings, and each has fewer than 2n nodes. So the floor adds less
    # than 10 * floor * (4 * r) ** n times the product of the words' largest scores, where no symbol's rules sum to more
    # than r, and r and the scores count as at least 1.
    growth = math.log(4 * max(1, np.diff(np.append(0, tiled.probabilities.cumsum())[tiled.first_rule]).max()))
    is_sure = logs > math.log(10 * _FLOOR * _MARGIN) + lengths * growth + ceilings
    if (doubted := ~is_sure & np.isfinite(roots)).any():
        # That bound is too loose for a long sentence, so measure the floor's effect. A root is a convex function of the
        # floor: if a floor `_MARGIN` times as high does not double it, this one added less than one part in `_MARGIN`.
        raised = _roots(words[doubted.repeat(lengths)], lengths[doubted], tiled, _FLOOR * _MARGIN, exponents[:0])
        is_sure[doubted] = raised / 2 < roots[doubted]
    return np.where(is_sure & np.isfinite(roots), logs - scales, np.nan)


def _roots(words: Floats, lengths: Integers, tiled: RuleTiles, floor: float, exponents: Integers) -> Floats:
    """Return the sentences' scaled probabilities. If `exponents` is empty, the words have been scaled already."""
    roots, offsets = np.empty(len(lengths)), np.append(0, lengths.cumsum())
    for run, space, zero in workspaces(lengths, tiled, np.float64(floor)):
        _fill(space, words, offsets[run.start : run.stop + 1], tiled, zero, exponents, roots[run])
    return roots


@kernel(allocates=False)
def _fill(
    space: Workspace,
    words: Floats,
    offsets: Integers,
    tiled: RuleTiles,
    zero: Vector,
    exponents: Integers,
    roots: Floats,
) -> None:
    lanes, step, chart, symbols = space.lanes, space.step, space.chart, words.shape[1]
    for first in range(0, len(roots), lanes):
        group = offsets[first : first + lanes + 1]
        for end in range(1, group[1] - group[0] + 1):
            for lane in range(len(group) - 1):
                word = group[lane] + end - 1
                if len(exponents) and word < group[lane + 1]:
                    prefix = 0.0
                    for symbol in range(symbols if end > 1 else 0):
                        prefix = max(prefix, chart[np.uint64((end - 2) * step + symbol * lanes + lane)])
                    _scale(words, word, prefix, exponents)
            add_word(space, words, group, end, tiled, tiled.probabilities, zero)
        for lane in range(len(group) - 1):
            roots[first + lane] = chart[(group[lane + 1] - group[lane] - 1) * step + lane]


@kernel(allocates=False)
def _scale(words: Floats, word: int, prefix: float, exponents: Integers) -> None:
    """Scale one word's probabilities so that the chart's numbers stay near 1.

    Args:
        prefix: The highest score of the span of all the words before this one.
        exponents: Its row for this word is set to two powers of two: the scale, and a ceiling on the scaled scores.
    """
    largest = 0.0
    for symbol in range(words.shape[1]):
        largest = max(largest, words[word, symbol])
    # Make up a quarter of the prefix's distance from 1, so that one unusual prefix does not upset the later spans.
    correction = -math.frexp(prefix)[1] // 4 if prefix > _UNPARSED else 0
    exponent = min(correction - math.frexp(largest)[1], 1000)
    factor = math.ldexp(1.0, exponent)
    for symbol in range(words.shape[1]):
        words[word, symbol] *= factor
    exponents[word, 0], exponents[word, 1] = exponent, max(correction, 0)


@kernel(fastmath=True)
def log_space_total(words: Floats, pairs: Integers, pair_of_rule: Integers, parents: Integers, logs: Floats) -> float:
    """Return one sentence's log-probability by the inside algorithm in log space, which has no limit on range.

    Args:
        words: The log-probabilities of the words, which must have a parse, `(words, symbols)`.
        pairs, pair_of_rule: `Grammar.pairs`.
        parents, logs: Each rule's parent and log-probability.
    """
    length, symbols = words.shape
    # A span is kept at both [start, end] and [end, start], so that the two parts of its splits are contiguous rows.
    chart, sums = np.full((symbols, length + 1, length + 1), IMPOSSIBLE), np.empty(len(pairs))
    for end in range(1, length + 1):
        for start in range(end - 1, -1, -1):
            cell = words[start].copy() if end - start == 1 else np.full(symbols, IMPOSSIBLE)
            if end - start > 1:
                for pair in range(len(pairs)):
                    left, right = chart[pairs[pair, 0], start], chart[pairs[pair, 1], end]
                    sums[pair] = _log_sum_of_products(left[start + 1 : end], right[start + 1 : end])
                for rule in range(len(parents)):
                    parent, score = parents[rule], sums[pair_of_rule[rule]] + logs[rule]
                    if score > IMPOSSIBLE / 2:
                        cell[parent] = np.logaddexp(cell[parent], score)
            chart[:, start, end] = chart[:, end, start] = cell
    return float(chart[0, 0, length])


@kernel(fastmath=True)
def _log_sum_of_products(left: Floats, right: Floats) -> float:
    peak, total = 2 * IMPOSSIBLE, 0.0
    for split in range(len(left)):
        peak = max(peak, left[split] + right[split])
    if peak < IMPOSSIBLE / 2:
        return IMPOSSIBLE
    for split in range(len(left)):
        total += math.exp(max(left[split] + right[split] - peak, -700.0))
    return peak + math.log(total)
