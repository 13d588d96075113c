"""A compiled linear layer as a torch module, for the layers that have no kernel of their own."""

import math
from collections.abc import Iterator
from functools import cache, partial

from torch import Tensor, nn

from chartless.kernels.linear import BLOCK, Linear, blocks
from chartless.kernels.llvm_builder import LANES, Array, Code, Value
from chartless.kernels.programs import Program


class NativeLinear(nn.Module):
    """A copy of a linear layer whose inputs are a multiple of `LANES`, for `(..., inputs)`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, linear: type[Linear]) -> None:
        super().__init__()
        self._shape = linear(weight.shape[1], weight.shape[0])
        self._packed, self._program = self._shape.pack(weight, bias), _linear_program(self._shape)

    def forward(self, inputs: Tensor) -> Tensor:
        count = math.prod(inputs.shape[:-1])
        results = inputs.new_empty(*inputs.shape[:-1], self._shape.columns)
        self._program(self._packed, inputs.contiguous(), results, count)
        return results if self._shape.columns == self._shape.outputs else results[..., : self._shape.outputs]


@cache
def _linear_program(shape: Linear) -> Program:
    def write(code: Code, packed: Array, rows: Array, results: Array, total: Value) -> None:
        def store(start: Value, row: Value, column: Value, vector: Value) -> None:
            for _ in code.if_equal(total.exceeds(start + row), 1):
                results[(start + row) * shape.columns + column] = vector

        for start, count, block in padded_blocks(code, rows, total, shape.inputs):
            shape.apply(code, packed, block, shape.inputs, count, partial(store, start))

    return Program(write, "floats", "floats", "floats", "count", is_wide=shape.is_wide)


def padded_blocks(code: Code, rows: Array, total: Value, width: int) -> Iterator[tuple[Value, Value, Array]]:
    """Loop over each block's first row, its number of rows, and a copy of them that has room for whole tiles."""
    block = code.room(BLOCK * width)
    for start, count in blocks(code, total):
        for at in code.loop(0, count * width, LANES):
            block[at] = rows.load(start * width + at)
        yield start, count, block
