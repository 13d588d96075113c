"""A linear layer in int8 for CPUs with AVX-512 VNNI, whose one instruction adds 64 products to 32-bit sums.

Sums that wide cannot overflow, so both sides use all 8 bits. Each output's weights share one scale. Each row of inputs
is mapped from its own minimum and maximum onto 0 to 255, so no result depends on its batch and nothing is calibrated.
"""

from functools import reduce

import torch
from llvmlite import ir
from torch import Tensor

from chartless.kernels.functions import ROUNDER
from chartless.kernels.linear import BLOCK, PANELS, TILE, Finish, Prefetch, WideLinear, store_tile
from chartless.kernels.llvm_builder import BYTE, FLOATS, INT, INTS, LANES, Array, Code, Value, Variable

# A panel starts with a line of biases, one of scales and one of its weights' sums. Every later line holds four weights
# for each output.
_SCALES, _SUMS, _WEIGHTS = 1, 2, 3
_TINY = 1e-20


class VnniLinear(WideLinear):
    """Emits the code of the VNNI layer. The number of inputs must be a multiple of `LANES`."""

    is_int8 = True

    @property
    def _steps(self) -> int:
        return self.inputs // 4

    @property
    def lines(self) -> int:
        return _WEIGHTS + self._steps

    def _fill(self, packed: Tensor, weight: Tensor) -> None:
        scales = torch.maximum(weight.amax(1), -weight.amin(1)).div_(127).clamp_(min=_TINY)
        rounded = (weight / scales[:, None]).round_()
        packed[:, _SCALES], packed[:, _SUMS] = scales.view(-1, LANES), rounded.sum(1).view(-1, LANES)
        fours = rounded.to(torch.int8).contiguous().view(torch.int32)
        packed.view(torch.int32)[:, _WEIGHTS:] = fours.view(-1, LANES, self._steps).mT

    def apply(self, code: Code, packed: Array, rows: Array, stride: int, count: Value, finish: Finish) -> None:
        small, ranges = code.room(BLOCK * self._steps), code.room(2 * BLOCK)
        for row in code.loop(0, (count + 1) / 2 * 2):
            self._quantize(code, rows + row * stride, small + row * self._steps, ranges + row * 2)
        sums = code.room(TILE * PANELS * LANES)
        for column, panels, row, ahead in self._wide_tiles(code, packed, count):
            # The last tile may be lower. For a lone sentence, a whole one would waste a noticeable share of the work.
            pairs = ((count - row).at_most(TILE) + 1) / 2
            for height in range(2, TILE + 1, 2):
                for _ in code.if_equal(pairs * 2, height):
                    self._tile_sums(code, small + row * self._steps, height, panels, ahead, sums)
            for place in code.loop(0, pairs * 2):
                scale, least = (code.value(ranges[(row + place) * 2 + at]) for at in range(2))
                for number, panel in enumerate(panels):
                    exact = sums.load((place * PANELS + number) * LANES, INTS).converted("sitofp", FLOATS)
                    total = exact.times_plus(scale, panel.load(_SUMS * LANES) * least)
                    result = total.times_plus(panel.load(_SCALES * LANES), panel.load(0))
                    finish(row + place, column + number * LANES, result)

    def _tile_sums(
        self, code: Code, small: Array, height: int, panels: list[Array], ahead: Prefetch, target: Array
    ) -> None:
        """Store the integer products of `height` rows with the panels, and prefetch a share of the next ones."""
        sums = [[Variable(code.value(0, INTS)) for _ in panels] for _ in range(height)]
        for first in code.loop(0, self._steps, 4):
            ahead(first, 4)
            lines, fours = [panel + (first + _WEIGHTS) * LANES for panel in panels], (small + first).of(INT)
            for step in range(4):
                weights = [line.load(step * LANES, INTS) for line in lines]
                for place, own in enumerate(sums):
                    four = code.value(fours[place * self._steps + step], INTS)
                    for each, weight in zip(own, weights, strict=True):
                        each.value = code.call("llvm.x86.avx512.vpdpbusd.512", INTS, each.value, four, weight)
        store_tile(sums, target)

    def _quantize(self, code: Code, row: Array, small: Array, own_range: Array) -> None:
        """Quantise a row to bytes, and store the scale and the minimum that map them back to floats."""
        # Several running extremes, so that no comparison waits for the one before it.
        ways = next(ways for ways in (4, 2, 1) if self.inputs % (ways * LANES) == 0)
        lows, highs = ([Variable(row.load(way * LANES)) for way in range(ways)] for _ in range(2))
        for at in code.loop(ways * LANES, self.inputs, ways * LANES):
            for way, (low, high) in enumerate(zip(lows, highs, strict=True)):
                vector = row.load(at + way * LANES)
                low.value, high.value = low.value.at_most(vector), high.value.at_least(vector)
        least = reduce(Value.at_most, [each.value for each in lows]).fold(Value.at_most)
        most = reduce(Value.at_least, [each.value for each in highs]).fold(Value.at_least)
        scale = ((most - least) * (1 / 255)).at_least(_TINY)
        own_range[0], own_range[1], factor = scale.first(), least.first(), code.value(1.0) / scale
        for step in code.loop(0, self._steps, ways * LANES // 4):
            for way in range(ways):
                rounded = (row.load(step * 4 + way * LANES) - least).times_plus(factor, ROUNDER)
                small[step + way * LANES // 4] = rounded.bits_as(INTS).converted("trunc", ir.VectorType(BYTE, LANES))
