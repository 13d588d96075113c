"""A compiled linear layer as a torch module, for the span heads that have no kernel of their own."""

from functools import cache, partial

import torch.nn.functional as F
from torch import Tensor, nn

from chartless.kernels.linear import TILE, Linear, blocks
from chartless.kernels.llvm_builder import Array, Code, Value
from chartless.kernels.programs import Program


class NativeLinear(nn.Module):
    """A copy of a `torch.nn.Linear` whose inputs are a multiple of `LANES`, for `(rows, inputs)`."""

    def __init__(self, layer: nn.Linear, linear: type[Linear]) -> None:
        super().__init__()
        self._shape = linear(layer.in_features, layer.out_features)
        self._packed, self._program = self._shape.pack(layer.weight, layer.bias), _linear_program(self._shape)

    def forward(self, rows: Tensor) -> Tensor:
        results = rows.new_empty(len(rows) + TILE, self._shape.columns)
        self._program(self._packed, F.pad(rows, (0, 0, 0, TILE)), results, len(rows))
        return results[: len(rows), : self._shape.outputs]


@cache
def _linear_program(shape: Linear) -> Program:
    def write(code: Code, packed: Array, rows: Array, results: Array, total: Value) -> None:
        def store(start: Value, row: Value, column: Value, vector: Value) -> None:
            results[(start + row) * shape.columns + column] = vector

        for start, count in blocks(code, total):
            shape.apply(code, packed, rows + start * shape.inputs, shape.inputs, count, partial(store, start))

    return Program(write, "floats", "floats", "floats", "count", is_wide=shape.is_wide)
