"""A linear layer in int8 that adds up in 16 bits, and cannot overflow.

AVX2 multiplies 32 pairs of bytes in one instruction, and gives 16 sums of two products. Libraries widen those to 32 bits
at once, which takes a second multiplication and halves the rate. Here they are added up as they are, over a chunk of
128 inputs: 64 of them, a strand, fall into each of an output's two 16-bit lanes. Every chunk of a row and of a weight
vector has a scale of its own, which keeps the Euclidean norm of its strands within 181. By the Cauchy-Schwarz inequality
a lane's total is then within 181² < 2¹⁵, and partial sums that wrap around do no harm.

A row's scales depend on that row alone, so no result depends on its batch, and nothing needs calibrating.
"""

from functools import reduce
from operator import add

import torch
import torch.nn.functional as F
from llvmlite import ir
from torch import Tensor

from chartless.native.code import BYTE, FLOATS, INT, INTS, LANES, SHORT, Array, Code, Value, Variable, padded
from chartless.native.functions import ROUNDER
from chartless.native.linear import BLOCK, TILE, Finish, Linear

CHUNK = 128
# Rounding 64 numbers can add 4 to their norm.
_NORM = 177.0
# The instruction wants one side unsigned, so inputs are raised by 128. It saturates unless 2 * 255 * weight < 2¹⁵.
_OFFSET, _LARGEST_INPUT, _LARGEST_WEIGHT = 128, 127.0, 64.0
_TINY = 1e-20
# A line holds four weights for each output of a panel. Two more lines hold the lanes' first values, and the scales.
_STEPS = CHUNK // 4
_CHUNK_LINES = 2 + _STEPS

_HALF = LANES // 2
_BYTES, _SHORTS, _HALF_INTS = ir.VectorType(BYTE, 32), ir.VectorType(SHORT, 16), ir.VectorType(INT, _HALF)


class Int8Linear(Linear):
    """`inputs` must be a multiple of `LANES`."""

    @property
    def _chunks(self) -> int:
        return padded(self.inputs, CHUNK) // CHUNK

    def _lines(self, panels: Tensor) -> Tensor:
        # The axes are panel, output, chunk, step, strand, and the two weights whose products are added at once.
        weights = F.pad(panels, (0, self._chunks * CHUNK - self.inputs)).view(-1, LANES, self._chunks, CHUNK)
        norms = _strand_sums(weights.square()).amax(-1).sqrt()
        scales = torch.maximum(norms / _NORM, weights.abs().amax(-1) / _LARGEST_WEIGHT).clamp(min=_TINY)
        rounded = (weights / scales[..., None]).round_()
        # Starting from these cancels the inputs' offset.
        starts = (_strand_sums(rounded).int() * -_OFFSET).short()
        words = [starts.view(torch.int32), scales[..., None].view(torch.int32), rounded.char().view(torch.int32)]
        return torch.cat(words, -1).flatten(2).mT.view(torch.float32)

    def apply(self, code: Code, packed: Array, rows: Array, stride: int, count: Value, finish: Finish) -> None:
        # A tile's rows lie together within each chunk, so that the inner loop reads one run of memory.
        small, scales = code.room(BLOCK * self._chunks * _STEPS), code.room(BLOCK * self._chunks)
        for row in code.loop(0, count, TILE):
            for number in code.loop(0, TILE):
                self._quantize(code, rows + (row + number) * stride, small, scales, row * self._chunks + number)
        totals = code.room(TILE * LANES)
        for panel, row, column in self._tiles(code, packed, count, 1 + self._chunks * _CHUNK_LINES):
            for number in range(TILE):
                totals[number * LANES] = panel.load(0)
            for chunk in code.loop(0, self._chunks):
                slot, lines = row * self._chunks + chunk * TILE, panel + (chunk * _CHUNK_LINES + 1) * LANES
                for number, sums in enumerate(_chunk_sums(code, small + slot * _STEPS, lines)):
                    scaled = sums * lines.load(LANES)
                    totals[number * LANES] = scaled.times_plus(scales[slot + number], totals.load(number * LANES))
            for number in range(TILE):
                finish(row + number, column, totals.load(number * LANES))

    def _quantize(self, code: Code, row: Array, small: Array, scales: Array, first_slot: Value) -> None:
        def quantize(chunk: Value, width: int) -> None:
            slot, vectors = first_slot + chunk * TILE, [row.load(chunk * CHUNK + at) for at in range(0, width, LANES)]
            norm = reduce(add, [each * each for each in vectors]).fold(add, (8, 4, 1)).sqrt()
            largest = reduce(Value.at_least, map(abs, vectors))
            needed = (norm * (1 / _NORM)).at_least(largest * (1 / _LARGEST_INPUT))
            scales[slot] = scale = needed.fold(Value.at_least).first().at_least(_TINY)
            factor = code.value(1.0, scale.type) / scale
            for number, each in enumerate(vectors):
                rounded = each.times_plus(factor, ROUNDER + _OFFSET).bits_as(INTS)
                small[slot * _STEPS + number * 4] = rounded.converted("trunc", ir.VectorType(BYTE, LANES))

        whole, rest = divmod(self.inputs, CHUNK)
        for chunk in code.loop(0, whole):
            quantize(chunk, CHUNK)
        # What a short chunk leaves unwritten meets weights of 0.
        if rest:
            quantize(code.value(whole, first_slot.type), rest)


def _chunk_sums(code: Code, small: Array, lines: Array) -> list[Value]:
    """Return for each row of a tile its exact integer products with one chunk of a panel, as floats."""
    halves = (0, _HALF)
    sums = [[Variable(lines.load(half, _SHORTS)) for half in halves] for _ in range(TILE)]
    for step in code.loop(0, _STEPS):
        weights = [lines.load((step + 2) * LANES + half, _BYTES) for half in halves]
        for number, own in enumerate(sums):
            four = code.value(small.of(INT)[step + number * _STEPS], _HALF_INTS).bits_as(_BYTES)
            for each, weight in zip(own, weights, strict=True):
                each.value += code.call("llvm.x86.avx2.pmadd.ub.sw", _SHORTS, four, weight)
    ones = code.value(1, _SHORTS)
    widened = [[code.call("llvm.x86.avx2.pmadd.wd", _HALF_INTS, each.value, ones) for each in own] for own in sums]
    return [low.pick(range(LANES), high).converted("sitofp", FLOATS) for low, high in widened]


def _strand_sums(chunks: Tensor) -> Tensor:
    """Add up `(..., CHUNK)` into `(..., 2)`."""
    strand = torch.arange(CHUNK) // 2 % 2
    return chunks @ F.one_hot(strand).float()
