"""A linear layer in int8 that adds up in 16 bits, and cannot overflow.

AVX2 multiplies 32 pairs of bytes in one instruction, and gives 16 sums of two products. Libraries widen those to 32
bits at once, which takes a second multiplication and halves the rate. Here they are added up as they are, over a chunk
of 128 inputs: 64 of them, a strand, fall into each of an output's two 16-bit lanes. Every chunk of a row and of a
weight vector has a scale of its own, which keeps the Euclidean norm of its strands within 181. By the Cauchy-Schwarz
inequality a lane's total is then within 181² < 2¹⁵, and partial sums that wrap around do no harm.

A row's scales depend on that row alone, so no result depends on its batch, and nothing needs calibrating.
"""

from functools import cache, reduce
from operator import add

import torch.nn.functional as F
from llvmlite import ir
from torch import Tensor

from chartless.kernels.functions import ROUNDER
from chartless.kernels.linear import BLOCK, TILE, Finish, Linear
from chartless.kernels.llvm_builder import BYTE, FLOATS, INT, INTS, LANES, SHORT, Array, Code, Value, Variable, padded
from chartless.kernels.programs import Program

CHUNK = 128
# The norm that a strand is scaled to. It is below 181 because rounding 64 numbers can add 4 to their norm.
_NORM = 177.0
# The instruction wants one side unsigned, so inputs are raised by 128. It saturates unless 2 * 255 * weight < 2¹⁵.
_OFFSET, _LARGEST_INPUT, _LARGEST_WEIGHT = 128, 127.0, 64.0
_TINY = 1e-20
# A line holds four weights for each output of a panel. Two more lines hold the lanes' first values, and the scales.
_STEPS = CHUNK // 4
_CHUNK_LINES = 2 + _STEPS
# Inputs alternate between the strands in pairs, so these strides join the lanes of one strand.
_WITHIN_A_STRAND = (8, 4, 1)

_SHORTS = ir.VectorType(SHORT, LANES)
# By the outputs that one register holds: the instructions that multiply and add pairs of bytes, and pairs of shorts.
INSTRUCTIONS = {
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}


class Int8Linear(Linear):
    """Emits the code of the AVX2 int8 layer. The number of inputs must be a multiple of `LANES`."""

    is_int8 = True
    outputs_per_register = 8

    @property
    def _chunks(self) -> int:
        return padded(self.inputs, CHUNK) // CHUNK

    @property
    def lines(self) -> int:
        return 1 + self._chunks * _CHUNK_LINES

    def _fill(self, packed: Tensor, weight: Tensor) -> None:
        if missing := self._chunks * CHUNK - self.inputs:
            weight = F.pad(weight, (0, missing))
        _packer()(weight.contiguous(), packed, len(packed), self._chunks)

    def apply(self, code: Code, packed: Array, rows: Array, stride: int, count: Value, finish: Finish) -> None:
        # A tile's rows lie together within each chunk, so that the inner loop reads one run of memory.
        small, scales = code.room(BLOCK * self._chunks * _STEPS), code.room(BLOCK * self._chunks)
        for row in code.loop(0, count, TILE):
            for place in code.loop(0, TILE):
                self._quantize(code, rows + (row + place) * stride, small, scales, row * self._chunks + place)
        totals = code.room(TILE * LANES)
        for panel, row, column in self._tiles(code, packed, count):
            for number in range(TILE):
                totals[number * LANES] = panel.load(0)
            for chunk in code.loop(0, self._chunks):
                slot, lines = row * self._chunks + chunk * TILE, panel + (chunk * _CHUNK_LINES + 1) * LANES
                for number, sums in enumerate(
                    _chunk_sums(code, small + slot * _STEPS, lines, self.outputs_per_register)
                ):
                    scaled = sums * lines.load(LANES)
                    totals[number * LANES] = scaled.times_plus(scales[slot + number], totals.load(number * LANES))
            for number in range(TILE):
                finish(row + number, column, totals.load(number * LANES))

    def _quantize(self, code: Code, row: Array, small: Array, scales: Array, first_slot: Value) -> None:
        def quantize(chunk: Value, width: int) -> None:
            slot, vectors = first_slot + chunk * TILE, [row.load(chunk * CHUNK + at) for at in range(0, width, LANES)]
            scales[slot] = _round(code, vectors, _LARGEST_INPUT, _OFFSET, small + slot * _STEPS)[0]

        whole, rest = divmod(self.inputs, CHUNK)
        for chunk in code.loop(0, whole):
            quantize(chunk, CHUNK)
        # A short last chunk leaves some bytes unwritten. That is harmless, since their weights are 0.
        if rest:
            quantize(code.value(whole, first_slot.type), rest)


class WideInt8Linear(Int8Linear):
    """The same layer, in the registers of an AVX-512 processor that lacks VNNI."""

    is_wide = True
    outputs_per_register = 16


def _chunk_sums(code: Code, small: Array, lines: Array, outputs: int) -> list[Value]:
    """Return for each row of a tile its exact integer products with one chunk of a panel, as floats."""
    (multiply, widen), starts = INSTRUCTIONS[outputs], range(0, LANES, outputs)
    as_bytes, as_shorts = ir.VectorType(BYTE, 4 * outputs), ir.VectorType(SHORT, 2 * outputs)
    as_ints = ir.VectorType(INT, outputs)
    sums = [[Variable(lines.load(start, as_shorts)) for start in starts] for _ in range(TILE)]
    for step in code.loop(0, _STEPS):
        weights = [lines.load((step + 2) * LANES + start, as_bytes) for start in starts]
        for number, own in enumerate(sums):
            four = code.value(small.of(INT)[step + number * _STEPS], as_ints).bits_as(as_bytes)
            for each, weight in zip(own, weights, strict=True):
                each.value += code.call(multiply, as_shorts, four, weight)
    ones = code.value(1, as_shorts)
    widened = [[code.call(widen, as_ints, each.value, ones) for each in own] for own in sums]
    return [own[0].pick(range(LANES), own[-1]).converted("sitofp", FLOATS) for own in widened]


def _round(code: Code, vectors: list[Value], largest: float, offset: int, target: Array) -> tuple[Value, list[Value]]:
    """Store a chunk as bytes, raised by the offset. Returns its scale, and the rounded numbers plus `ROUNDER`."""
    norm = reduce(add, [each * each for each in vectors]).fold(add, _WITHIN_A_STRAND).sqrt()
    needed = (norm * (1 / _NORM)).at_least(reduce(Value.at_least, map(abs, vectors)) * (1 / largest))
    scale = needed.fold(Value.at_least).first().at_least(_TINY)
    factor = code.value(1.0, scale.type) / scale
    rounded = [each.times_plus(factor, ROUNDER + offset) for each in vectors]
    for number, each in enumerate(rounded):
        target[number * LANES // 4] = each.bits_as(INTS).converted("trunc", ir.VectorType(BYTE, LANES))
    return scale, rounded


@cache
def _packer() -> Program:
    def write(code: Code, weights: Array, packed: Array, panels: Value, chunks: Value) -> None:
        small = code.room(_STEPS)
        for output in code.loop(0, panels * LANES):
            panel = output / LANES
            column = packed + (panel * (chunks * _CHUNK_LINES + 1) + 1) * LANES + (output - panel * LANES)
            for chunk in code.loop(0, chunks):
                lines, row = column + chunk * (_CHUNK_LINES * LANES), weights + (output * chunks + chunk) * CHUNK
                vectors = [row.load(at) for at in range(0, CHUNK, LANES)]
                lines[LANES], rounded = _round(code, vectors, _LARGEST_WEIGHT, 0, small)
                # The accumulators start from these sums, which cancel the offset that was added to the inputs.
                sums = reduce(add, [each - ROUNDER for each in rounded]).fold(add, _WITHIN_A_STRAND) * float(-_OFFSET)
                lines[0] = sums.converted("fptosi", INTS).converted("trunc", _SHORTS).pick([0, 2])
                for step in code.loop(0, _STEPS):
                    lines[(step + 2) * LANES] = small.of(INT)[step]

    return Program(write, "floats", "floats", "count", "count")
