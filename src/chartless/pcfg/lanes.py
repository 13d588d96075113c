"""The chart loop that Viterbi and the inside algorithm share. It parses one sentence in each lane of a SIMD vector.

A cell holds one span's scores, as `[symbol, lane]`. Spans with the same start are consecutive cells, and spans that end
at the current word are copied to consecutive cells after the chart. So the left parts of a span's splits are
contiguous, and so are the right parts.

With fewer sentences than a vector has lanes, writing a vector overwrites the symbols that follow. That is harmless,
because symbols are written in ascending order and each cell ends in padding.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from chartless.pcfg.compiling import kernel
from chartless.pcfg.grammar import Floats, Integers
from chartless.pcfg.tiles import RuleTiles
from chartless.pcfg.vectors import WIDE, Chart, Vector, sum_over_rules, sum_over_splits, vector_bytes, zero_vector

# Several sentences share a chart only up to this many words, and this many bytes.
SHARED_WORDS, _SHARED_BYTES = 300, 256_000_000


def lanes_for(length: int, symbols: int, number_bytes: int) -> int:
    """Return how many sentences may share a chart for `length` words. A long sentence is alone, to save memory."""
    fitting = 2 * _SHARED_BYTES // (length**2 * symbols * number_bytes) if length <= SHARED_WORDS else 1
    return max(1, min(fitting, vector_bytes() // number_bytes))


class Workspace(NamedTuple):
    """The memory in which groups of sentences are parsed, one group after another, and where things lie in it.

    Attributes:
        lanes: How many sentences make a group.
        step: How many numbers a cell takes.
        chart: The cells, as one flat array.
        pairs: A vector for each pair of children, which holds its total over the splits of the current span.
        tiles: `RuleTiles.tiles`, as places in a cell.
        children: `RuleTiles.children`, as places in a cell.
        slots: `RuleTiles.slots`, as places in `pairs`.
    """

    lanes: int
    step: int
    chart: Chart
    pairs: Chart
    tiles: Integers
    children: Integers
    slots: Integers


def workspaces(
    lengths: Integers, tiled: RuleTiles, zero: np.floating[Any]
) -> Iterator[tuple[slice, Workspace, Vector]]:
    """Divide sentences of descending lengths into runs whose groups are of one size. Usually there is one run.

    Yields:
        A run's sentences, its workspace, and the semiring's `zero` as a vector.
    """
    symbols, first = len(tiled.first_rule) - 1, 0
    while first < len(lengths):
        length = int(lengths[first])
        lanes = lanes_for(length, symbols, zero.itemsize)
        last = len(lengths) if lanes == lanes_for(1, symbols, zero.itemsize) else min(first + lanes, len(lengths))
        lanes = min(lanes, last - first)
        vector = zero_vector(zero, lanes)
        width = len(vector)
        step = (symbols - 1) * lanes + width
        # A cell for each span, and another for each word.
        chart, pairs = _aligned(length * (length + 3) // 2 * step, zero), _aligned(len(tiled.tiles) * width, zero)
        places = tiled.tiles * lanes, tiled.children * lanes, tiled.slots * width
        yield slice(first, last), Workspace(lanes, step, chart, pairs, *places), vector
        first = last


def _aligned(size: int, like: np.floating[Any]) -> Chart:
    """Return an empty array that starts a cache line, since a vector that lies across two is slower to read."""
    memory = np.empty(size + WIDE // like.itemsize, like.dtype)
    return memory[-memory.ctypes.data % WIDE // like.itemsize :][:size]


@kernel(allocates=False)
def cell_of(start: int, end: int, length: int) -> int:
    """Return which cell holds a span, in a chart for `length` words."""
    return (start * (2 * length - start + 1) >> 1) + end - start - 1


@kernel(allocates=False)
def add_word(
    space: Workspace, words: Floats, offsets: Integers, end: int, tiled: RuleTiles, weights: Chart, zero: Vector
) -> None:
    """Score every span that ends at `end`, once those that end earlier have been scored.

    Args:
        words: Each word's score under each symbol, `(words, symbols)`.
        offsets: A lane's sentence is `words[offsets[lane] : offsets[lane + 1]]`. The first lane's is the longest.
        weights: Each rule's score, in the chart's type.
    """
    lanes, step, chart, pairs, tiles, _, slots = space
    first_rule, first_tile = tiled.first_rule, tiled.first_tile
    symbols, length = words.shape[1], offsets[1] - offsets[0]
    column = length * (length + 1) // 2 * step
    cell, copy = cell_of(end - 1, end, length) * step, column + (end - 1) * step
    for i in range(step):
        chart[np.uint64(cell + i)] = zero[0]
    for lane in range(len(offsets) - 1):
        word = offsets[lane] + end - 1
        if word < offsets[lane + 1]:
            for symbol in range(symbols):
                chart[np.uint64(cell + symbol * lanes + lane)] = max(words[np.uint64(word), symbol], zero[0])
    for i in range(step):
        chart[np.uint64(copy + i)] = chart[np.uint64(cell + i)]
    for start in range(end - 2, -1, -1):
        row, extent = cell_of(start, start + 1, length) * step, (end - start - 1) * step
        cell, copy = row + extent, column + start * step
        sum_over_splits(chart, row, copy + step, extent, step, tiles, first_tile, pairs, zero)
        for symbol in range(symbols):
            first, last, at = first_rule[symbol], first_rule[symbol + 1], symbol * lanes
            sum_over_rules(pairs, slots, weights, first, last, chart, cell + at, copy + at, zero)
