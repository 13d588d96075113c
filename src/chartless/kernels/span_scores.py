"""Scoring spans with a `ConcatenationHead`, in compiled code."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.kernels.functions import gelu, normalize, rough_gelu
from chartless.kernels.linear import BLOCK, TILE, Linear, blocks
from chartless.kernels.llvm_builder import LANES, Array, Code, Value
from chartless.kernels.programs import Argument, Program
from chartless.models.spans import Boundaries, ConcatenationHead, Spans

# The score of the columns that only fill the last vector.
NEVER = -1e4
# What `score_blocks` reads: the length embeddings, the two boundaries, and the spans' first and last words.
SPAN_ARGUMENTS: tuple[Argument, ...] = ("floats", "floats", "floats", "integers", "integers")


class HeadShape(NamedTuple):
    """All that the code of a head depends on: its output layer, its number of length embeddings and its epsilon."""

    output: Linear
    lengths: int
    epsilon: float


class NativeHead(nn.Module):
    """A copy of a head's output layer, called as the head is. Its hidden layer must be a multiple of `LANES` wide.

    Args:
        margins: Give each label's margin over the null label in place of its score, and leave the null label out.
    """

    @torch.no_grad()
    def __init__(self, head: ConcatenationHead, linear: type[Linear], *, margins: bool = False) -> None:
        super().__init__()
        # Folding the LayerNorm's weight and bias into the output layer leaves only standardising to do for each span.
        weight, bias = head.output.weight * head.norm.weight, head.output.bias + head.output.weight @ head.norm.bias
        if margins:
            weight, bias = weight[1:] - weight[0], bias[1:] - bias[0]
        self.labels, self.largest_norm, missing = len(bias), float(weight.norm(dim=1).max()), -len(bias) % LANES
        self.by_length = bias.new_zeros(1, head.hidden) if head.length is None else head.length.weight.clone()
        self.shape = HeadShape(linear(head.hidden, len(bias) + missing), len(self.by_length), head.norm.eps)
        self.packed = self.shape.output.pack(F.pad(weight, (0, 0, 0, missing)), F.pad(bias, (0, missing), value=NEVER))

    def forward(self, boundaries: Boundaries, spans: Spans) -> Tensor:
        count, tensors = len(spans.first), (each.contiguous() for each in (*boundaries, *spans))
        scores = self.packed.new_empty(count + TILE, self.shape.output.columns)
        _program(self.shape)(self.packed, count, scores, self.by_length, *tensors)
        return scores[:count, : self.labels]


def score_blocks(
    code: Code, shape: HeadShape, packed: Array, spans: Value, given: Sequence[Array], scores: Callable[[Value], Array]
) -> Iterator[tuple[Value, Value]]:
    """Score the spans a block at a time, into the rows of `scores(start)`. Yields each block's `start` and size."""
    (by_length, as_first, as_last, firsts, lasts), output = given, shape.output
    width, activation, hidden = output.inputs, rough_gelu if output.is_int8 else gelu, code.room(BLOCK * output.inputs)

    def store(target: Array, row: Value, column: Value, vector: Value) -> None:
        target[row * output.columns + column] = vector

    for start, count in blocks(code, spans):
        for row in code.loop(0, count):
            first, last = firsts[start + row], lasts[start + row]
            parts = as_first + first * width, as_last + last * width
            length = by_length + (last - first).at_most(shape.lengths - 1) * width
            for at in code.loop(0, width, LANES):
                hidden[row * width + at] = activation(parts[0].load(at) + parts[1].load(at) + length.load(at))
        normalize(code, hidden, count, width, shape.epsilon, None)
        output.apply(code, packed, hidden, width, count, partial(store, scores(start)))
        yield start, count


@cache
def _program(shape: HeadShape) -> Program:
    def write(code: Code, packed: Array, spans: Value, scores: Array, *given: Any) -> None:
        for _ in score_blocks(code, shape, packed, spans, given, lambda start: scores + start * shape.output.columns):
            pass

    return Program(write, "floats", "count", "floats", *SPAN_ARGUMENTS, is_wide=shape.output.is_wide)
