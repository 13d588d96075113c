"""A linear layer in float32, and what it shares with the one in int8.

Weights are packed in panels of `LANES` outputs. A tile is `TILE` rows of one panel, whose sums stay in registers, and
each finished vector goes straight to the caller, who may add to it or apply a function before it is stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from chartless.kernels.llvm_builder import INDEX, LANES, Array, Code, Value, Variable, padded

# Six vectors of sums take twelve of AVX2's sixteen registers, and the operands take the rest.
TILE = 6
# How many rows go through a layer together. They stay in the L2 cache while all the weights stream past.
BLOCK = 16 * TILE
# With AVX-512 a tile spans four panels. Its sums take 24 of the 32 registers, and the operands take the rest.
PANELS = 4

# Handles one vector of results. It is given the row, the first column and the vector.
Finish = Callable[[Value, Value, Value], None]
# Prefetches the part of the next panels that falls to so many lines of this tile, from the given one on.
Prefetch = Callable[[Value, int], None]
_Tile = tuple[Value, list[Array], Value, Prefetch]


@dataclass(frozen=True)
class Linear:
    """Emits the code of a float32 linear layer of one shape. Results are padded with zeros to `columns`.

    The threads of a team share the columns.
    """

    is_wide: ClassVar[bool] = False
    is_int8: ClassVar[bool] = False
    inputs: int
    outputs: int

    @property
    def columns(self) -> int:
        return padded(self.outputs, LANES)

    @property
    def lines(self) -> int:
        """How many vectors a panel takes."""
        return 1 + self.inputs

    @torch.no_grad()
    def pack(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return `(panels, lines, LANES)`: in each panel a line of biases, and then the weights."""
        missing, packed = self.columns - self.outputs, weight.new_empty(self.columns // LANES, self.lines, LANES)
        packed[:, 0] = 0 if bias is None else F.pad(bias, (0, missing)).view(-1, LANES)
        self._fill(packed, F.pad(weight, (0, 0, 0, missing)) if missing else weight)
        return packed

    def _fill(self, packed: Tensor, weight: Tensor) -> None:
        packed[:, 1:] = weight.reshape(-1, LANES, self.inputs).mT

    def apply(self, code: Code, packed: Array, rows: Array, stride: int, count: Value, finish: Finish) -> None:
        """Multiply at most `BLOCK` rows. `count` is rounded up to a whole tile, for which there must be room."""
        for panel, row, column in self._tiles(code, packed, count):
            sums, tile = [Variable(panel.load(0)) for _ in range(TILE)], rows + row * stride
            add_products(code, sums, tile, (stride, 1), panel + LANES, LANES, self.inputs)
            for number, each in enumerate(sums):
                finish(row + number, column, each.value)

    def _tiles(self, code: Code, packed: Array, count: Value) -> Iterator[tuple[Array, Value, Value]]:
        """Loop over the tiles. Each prefetches a part of the next panel, so that none waits for main memory."""
        lines, share = self.lines, -(-self.lines * TILE // BLOCK)
        for column in code.share(self.columns, LANES):
            panel = packed + column * lines
            ahead = code.variable(lines * LANES, INDEX)
            for row in code.loop(0, count, TILE):
                for line in code.loop(ahead.value, ahead.value + share * LANES, LANES):
                    (panel + line).prefetch()
                ahead.value += share * LANES
                yield panel, row, column


def add_products(
    code: Code,
    sums: Sequence[Variable],
    numbers: Array,
    strides: tuple[int, int],
    vectors: Array,
    stride: int,
    depth: Value | int,
) -> None:
    """Add to each `sums[i]` the sum over `k < depth` of the number `[i, k]`, by `strides`, times the vector `[k]`."""
    unrolled = 4 if isinstance(depth, int) and depth % 4 == 0 else 1
    for k in code.loop(0, depth, unrolled):
        some_numbers, some_vectors = numbers + k * strides[1], vectors + k * stride
        for step in range(unrolled):
            vector = some_vectors.load(step * stride)
            for i, each in enumerate(sums):
                each.value = vector.times_plus(some_numbers[i * strides[0] + step * strides[1]], each.value)


def blocks(code: Code, rows: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the first row and the number of rows of each block."""
    for start in code.loop(0, rows, BLOCK):
        yield start, (rows - start).at_most(BLOCK)


@dataclass(frozen=True)
class WideLinear(Linear):
    """The float32 layer for AVX-512.

    Its 32 registers hold the sums of several panels at once. With a single panel, half of them would be idle.
    """

    is_wide = True

    def apply(self, code: Code, packed: Array, rows: Array, stride: int, count: Value, finish: Finish) -> None:
        sums = code.room(TILE * PANELS * LANES)
        for column, panels, row, ahead in self._wide_tiles(code, packed, count):
            own = [[Variable(panel.load(0)) for panel in panels] for _ in range(TILE)]
            for at in code.loop(0, self.inputs):
                ahead(at, 1)
                weights, numbers = [panel.load((at + 1) * LANES) for panel in panels], rows + row * stride + at
                for offset, totals in enumerate(own):
                    factor = code.value(numbers[offset * stride])
                    for total, weight in zip(totals, weights, strict=True):
                        total.value = weight.times_plus(factor, total.value)
            store_tile(own, sums)
            for place in code.loop(0, TILE):
                for index in range(len(panels)):
                    finish(row + place, column + index * LANES, sums.load((place * PANELS + index) * LANES))

    def _wide_tiles(self, code: Code, packed: Array, count: Value) -> Iterator[_Tile]:
        """Loop over each tile's first column, panels and first row, and a way to prefetch part of the next panels."""

        # The tiles divide the next panels among them, so that all is fetched even when there are few rows.
        tile_count = (count + (TILE - 1)) / TILE
        share = (tile_count + (PANELS * LANES - 1)) / tile_count

        def prefetch(own: Array, line: Value, lines: int) -> None:
            for later in range(lines):
                (own + (line + later) * share).prefetch()

        def tiles(column: Value, width: int) -> Iterator[_Tile]:
            panels = [packed + (column + index * LANES) * self.lines for index in range(width)]
            following = panels[0] + width * LANES * self.lines
            for row in code.loop(0, count, TILE):
                yield column, panels, row, partial(prefetch, following + row / TILE * self.lines * share)

        rest = self.columns % (PANELS * LANES)
        for column in code.share(self.columns - rest, PANELS * LANES):
            yield from tiles(column, PANELS)
        if rest:
            for _ in code.share(1):
                yield from tiles(code.value(self.columns - rest, INDEX), rest // LANES)


def store_tile(sums: list[list[Variable]], target: Array) -> None:
    """Store a wide tile's sums, so that finishing them can be a loop and need not be compiled once for each."""
    for place, totals in enumerate(sums):
        for index, total in enumerate(totals):
            target[(place * PANELS + index) * LANES] = total.value
