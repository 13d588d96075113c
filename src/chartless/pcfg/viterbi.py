"""Compiled Viterbi CKY that gives the results of float64 at nearly the cost of float32.

A "rough" chart is first filled in float32. An expansion (a rule and a split) is ruled out if it falls further
below the best than float32's rounding error can explain. The few that remain are scored again in float64, from the root
down, with the same additions that a full float64 chart would make.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from chartless.pcfg.compiling import kernel
from chartless.pcfg.grammar import IMPOSSIBLE, Floats, Integers
from chartless.pcfg.lanes import Workspace, add_word, cell_of, workspaces
from chartless.pcfg.tiles import RuleTiles
from chartless.pcfg.vectors import Vector

# Parses whose log-probabilities are this close are tied, whatever order their terms were added in.
_TIE = 1e-9
# A bound on the relative error in comparing two float32 scores, per word. Over n words a score is rounded fewer than 2n
# times, by 2 ** -24 each, and its terms have one sign. Two scores make 4n roundings; the fifth covers higher orders.
_DOUBT_PER_WORD = 5 * 2.0**-24


class _Settled(NamedTuple):
    """The nodes that were rescored in float64, as `[cell * symbols + symbol]`. `lanes` says for which lane, or -1.

    A frame of the search's `stack` is `(start, end, symbol, rule, split, lowest)`: a node, where its search stands, and
    the rule at which that search ends. Rule -1 starts a new search.
    """

    lanes: NDArray[np.int8]
    scores: Floats
    rules: NDArray[np.int32]
    splits: NDArray[np.int32]
    stack: Integers


@kernel(allocates=False)
def _settle(space: Workspace, length: int, lane: int, words: Floats, tiled: RuleTiles, settled: _Settled) -> None:
    """Find the best score and expansion of one lane's root, and of each node that might be in its best tree."""
    lanes, step, chart, _, _, places, _ = space
    first_rule, children, weights, logs = tiled.first_rule, tiled.children, tiled.rough_scores, tiled.log_probabilities
    owners, scores, rules, splits, stack = settled
    symbols = words.shape[1]
    for start in range(len(words)):
        for symbol in range(symbols):
            node = np.uint64(cell_of(start, start + 1, length) * symbols + symbol)
            owners[node], scores[node] = lane, words[start, symbol]
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, len(words), 0, -1
    depth = 0 if len(words) > 1 else -1
    while depth >= 0:
        frame = np.uint64(depth)
        start, end, symbol = stack[frame, 0], stack[frame, 1], stack[frame, 2]
        rule, split, lowest, cell = stack[frame, 3], stack[frame, 4], stack[frame, 5], cell_of(start, end, length)
        node = np.uint64(cell * symbols + symbol)
        best = chart[cell * step + symbol * lanes + lane]
        needed = np.float32(best * (1 + _DOUBT_PER_WORD * (end - start)) - 2 * _TIE)
        if rule < 0:
            # Usually one rule alone comes near the best. This loop finds it faster than the search would.
            first, last = first_rule[symbol], first_rule[symbol + 1]
            lowest, split, scores[node] = last, end - 1, IMPOSSIBLE
            for middle in range(start + 1, end):
                one, other = cell_of(start, middle, length) * step + lane, cell_of(middle, end, length) * step + lane
                for each in range(first, last):
                    left, right = places[np.uint64(each), 0], places[np.uint64(each), 1]
                    pair = chart[np.uint64(one + left)] + chart[np.uint64(other + right)]
                    if pair + weights[np.uint64(each)] >= needed:
                        lowest, rule = min(lowest, each), max(rule, each)
        # The search runs backwards and lets a tie replace the best, so the first rule and the leftmost split win.
        while rule >= lowest:
            left, right = children[np.uint64(rule), 0], children[np.uint64(rule), 1]
            weight = weights[np.uint64(rule)]
            one = cell_of(start, split, length) * step + left * lanes + lane
            other = cell_of(split, end, length) * step + right * lanes + lane
            while split > start and chart[np.uint64(one)] + chart[np.uint64(other)] + weight < needed:
                split -= 1
                one -= step
                other -= (length - split - 1) * step
            if split == start:
                rule, split = rule - 1, end - 1
                continue
            one = cell_of(start, split, length) * symbols + left
            other = cell_of(split, end, length) * symbols + right
            if owners[one] != lane or owners[other] != lane:
                stack[depth, 3], stack[depth, 4], stack[depth, 5] = rule, split, lowest
                depth += 1
                child = (start, split, left) if owners[one] != lane else (split, end, right)
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = child
                stack[depth, 3] = -1
                break
            score = scores[one] + scores[other] + logs[rule]
            if score >= scores[node] - _TIE:
                scores[node], rules[node], splits[node] = max(score, scores[node]), rule, split
            split -= 1
        else:
            owners[node] = lane
            depth -= 1


@kernel(allocates=False)
def _trace(length: int, symbols: int, children: Integers, settled: _Settled, nodes: Integers) -> None:
    """Follow the best expansions down from the root in `nodes[0]`, filling in the other nodes in bracket order."""
    for place in range(len(nodes)):
        start, end = nodes[place, 0], nodes[place, 1]
        if end - start > 1:
            node = cell_of(start, end, length) * symbols + nodes[place, 2]
            rule, split = settled.rules[node], settled.splits[node]
            later = place + 2 * (split - start)
            nodes[place + 1, 0], nodes[place + 1, 1], nodes[place + 1, 2] = start, split, children[rule, 0]
            nodes[later, 0], nodes[later, 1], nodes[later, 2] = split, end, children[rule, 1]


@kernel(allocates=False)
def _parse(
    space: Workspace,
    words: Floats,
    rough_words: Floats,
    offsets: Integers,
    tiled: RuleTiles,
    settled: _Settled,
    nodes: Integers,
    scores: Floats,
    zero: Vector,
) -> None:
    """Parse one run of sentences."""
    symbols, lanes = words.shape[1], space.lanes
    for sentence in range(0, len(scores), lanes):
        group, length = offsets[sentence : sentence + lanes + 1], offsets[sentence + 1] - offsets[sentence]
        for end in range(1, length + 1):
            add_word(space, rough_words, group, end, tiled, tiled.rough_scores, zero)
        for node in range(length * (length + 1) // 2 * symbols):
            settled.lanes[node] = -1
        for lane in range(len(group) - 1):
            size, root = group[lane + 1] - group[lane], 2 * (group[lane] - offsets[0]) - sentence - lane
            if space.chart[(size - 1) * space.step + lane] > IMPOSSIBLE / 2:
                _settle(space, length, lane, words[group[lane] : group[lane + 1]], tiled, settled)
                scores[sentence + lane], nodes[root, 1] = settled.scores[(size - 1) * symbols], size
                _trace(length, symbols, tiled.children, settled, nodes[root : root + 2 * size - 1])


def best_derivations(words: Floats, lengths: Integers, tiled: RuleTiles) -> tuple[Integers, Floats]:
    """Parse one or more sentences. Ties go to the first rule, and then to the leftmost split.

    Args:
        words: The log-probabilities of the sentences' words, one sentence after another, `(words, symbols)`.
        lengths: In descending order, none of them zero.

    Returns:
        For each sentence in turn its `2 x length - 1` nodes, as rows `(start, end, symbol)` in bracket order; and the
        log-probabilities. Where there is no parse they are zeros and minus infinity.
    """
    offsets, longest = np.append(0, np.cumsum(lengths)), int(lengths[0])
    count = longest * (longest + 1) // 2 * words.shape[1]
    rules, splits = np.empty((2, count), np.int32)
    settled = _Settled(np.empty(count, np.int8), np.empty(count), rules, splits, np.empty((longest, 6), np.int64))
    nodes, scores = np.zeros((2 * len(words) - len(lengths), 3), np.int64), np.full(len(lengths), -np.inf)
    rough_words = words - tiled.excess if tiled.excess else words
    for run, space, zero in workspaces(lengths, tiled, np.float32(IMPOSSIBLE)):
        bounds, root = offsets[run.start : run.stop + 1], 2 * offsets[run.start] - run.start
        _parse(space, words, rough_words, bounds, tiled, settled, nodes[root:], scores[run], zero)
    return nodes, scores
