"""An RNNG whose matrix products run in int8, for searching on a CPU.

Rounding to 8 bits would magnify a difference in a float's last digit, and torch's last digits depend on the size of
the batch. So whatever comes before an int8 product is computed here in a way that treats every row alike.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import cache, partial, reduce
from operator import add
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.kernels.functions import exp
from chartless.kernels.linear import BLOCK, Linear, blocks
from chartless.kernels.llvm_builder import FLOAT, LANES, Array, Code, Value, padded
from chartless.kernels.modules import NativeLinear, padded_blocks
from chartless.kernels.programs import Argument, Program
from chartless.models.rnng.composition import GatedAttention
from chartless.models.rnng.network import RNNG
from chartless.models.rnng.recurrent import Forest, Recurrent


@torch.no_grad()
def int8_rnng(network: RNNG, linear: type[Linear]) -> RNNG:
    """Return a copy of a generative RNNG, whose width must be a multiple of `LANES`. It cannot be trained or saved."""
    # The copy shares the weights and the proposal, which stays in fp32.
    copy: Any = deepcopy(network, {id(each): each for each in (*network.parameters(), network.proposal)})
    if network.stack and isinstance(network.composition, GatedAttention):
        copy.composition = _NativeAttention(network.composition, linear)
    for owner in [each for name, each in copy.named_modules() if not name.startswith(("proposal", "word_softmax"))]:
        for name, layer in owner.named_children():
            if isinstance(layer, Recurrent):
                setattr(owner, name, _NativeRecurrent(layer, linear))
            elif isinstance(layer, nn.Linear) and layer.in_features % LANES == 0:
                setattr(owner, name, NativeLinear(layer.weight, layer.bias, linear))
    # Searches ask this layer's weight for the device and the dtype.
    copy.action_layer.weight = network.action_layer.weight
    if network.speller:
        softmaxes = [_NativeSoftmax(*each, linear) for each in network.speller.output_weights()]
        copy.speller.softmaxes = lambda: softmaxes
    elif isinstance(bands := copy.word_softmax.layer, nn.AdaptiveLogSoftmaxWithLoss):
        tails = [
            (out.weight @ narrow.weight, torch.zeros(len(out.weight))) for narrow, out in copy.word_softmax.layer.tail
        ]
        softmaxes = [_NativeSoftmax(*each, linear) for each in [(bands.head.weight, bands.head.bias), *tails]]
        copy.word_softmax.softmaxes = lambda: softmaxes
    return cast(RNNG, copy)


class _NativeRecurrent(nn.Module):
    """Has the methods of `Recurrent`. One kernel takes a step through all the layers, a block of rows at a time."""

    def __init__(self, source: Recurrent, linear: type[Linear]) -> None:
        super().__init__()
        self.start, weights, width = source.start, source.lstm.all_weights, source.lstm.hidden_size
        shape = linear(width, 4 * width)
        self._first = NativeLinear(weights[0][0], None, linear)
        matrices = [((own, input_bias + bias), (below, None)) for below, own, input_bias, bias in weights]
        self._packed = torch.stack([shape.pack(*each) for pair in matrices for each in pair])
        self._program = _step_program(shape, len(weights))

    step: Any = Recurrent.step

    def push(self, inputs: Tensor, memory: Tensor, items: Tensor, parents: Tensor, targets: Tensor) -> None:
        self._program(self._packed, self._first(inputs), memory, items, parents, targets, len(targets))

    def forward(self, inputs: Tensor) -> Tensor:
        memory = self.start(len(inputs))
        return torch.stack([(memory := self.step(each, memory))[:, -1, 0] for each in inputs.unbind(1)], 1)

    def over_forest(self, inputs: Tensor, forest: Forest) -> Tensor:
        memory = self.start(len(inputs))
        for level, above, parents in forest.steps():
            memory[level] = self.step(inputs[level], memory[level] if parents is None else memory[above][parents])
        return memory[:, -1, 0]


@cache
def _step_program(shape: Linear, layers: int) -> Program:
    width, matrix = shape.inputs, shape.columns * shape.lines

    def write(
        code: Code,
        packed: Array,
        read: Array,
        memory: Array,
        items: Array,
        parents: Array,
        targets: Array,
        total: Value,
    ) -> None:
        previous, below, gates = code.room(BLOCK * width), code.room(BLOCK * width), code.room(BLOCK * 4 * width)

        def finish(adds: bool, row: Value, column: Value, vector: Value) -> None:
            at = row * (4 * width) + column
            gates[at] = vector + gates.load(at) if adds else vector

        for start, count in blocks(code, total):
            for layer in range(layers):
                for row in code.loop(0, count):
                    output = memory + (parents[start + row] * layers + layer) * (2 * width)
                    for column in code.loop(0, width, LANES):
                        previous[row * width + column] = output.load(column)
                        (output + width + column).prefetch()
                shape.apply(code, packed + 2 * layer * matrix, previous, width, count, partial(finish, False))
                if layer:
                    shape.apply(code, packed + (2 * layer + 1) * matrix, below, width, count, partial(finish, True))
                for row in code.loop(0, count):
                    terms = [gates + row * (4 * width)] + ([] if layer else [read + items[start + row] * (4 * width)])
                    cell = memory + (parents[start + row] * layers + layer) * (2 * width) + width
                    new = memory + (targets[start + row] * layers + layer) * (2 * width)
                    for column in code.loop(0, width, LANES):
                        remember, forget, candidate, show = (
                            reduce(add, (each.load(column + gate * width) for each in terms)) for gate in range(4)
                        )
                        kept = _sigmoid(forget) * cell.load(column) + _sigmoid(remember) * _tanh(candidate)
                        new[column + width] = kept
                        new[column] = below[row * width + column] = _sigmoid(show) * _tanh(kept)

    return Program(
        write, "floats", "floats", "floats", "integers", "integers", "integers", "count", is_wide=shape.is_wide
    )


class _NativeAttention(nn.Module):
    """Computes what `GatedAttention` does, in one pass over each phrase's children."""

    def __init__(self, source: GatedAttention, linear: type[Linear]) -> None:
        super().__init__()
        shape = linear(source.gate.in_features, source.gate.out_features)
        self._packed, self._program = shape.pack(source.gate.weight, source.gate.bias), _attention_program(shape)
        # For each label: its embedding, and then the vector that scores its children.
        self._table = torch.cat([source.labels.weight, source.similarity(source.queries.weight)], 1)

    def forward(self, labels: Tensor, children: Tensor, sizes: Sequence[int]) -> Tensor:
        results = children.new_empty(len(sizes), children.shape[1])
        self._program(self._packed, self._table, labels, children, np.cumsum([0, *sizes]), results, len(sizes))
        return results


@cache
def _attention_program(shape: Linear) -> Program:
    width = shape.outputs

    def write(
        code: Code, packed: Array, table: Array, labels: Array, children: Array, bounds: Array, out: Array, total: Value
    ) -> None:
        pairs = code.room(BLOCK * 2 * width)

        def mix(start: Value, row: Value, column: Value, gate: Value) -> None:
            label, mean = (pairs.load(row * (2 * width) + column + half) for half in (0, width))
            for _ in code.if_equal(total.exceeds(start + row), 1):
                out[(start + row) * width + column] = _sigmoid(gate).times_plus(label - mean, mean)

        for start, count in blocks(code, total):
            for row in code.loop(0, count):
                own, pair = table + labels[start + row] * (2 * width), pairs + row * (2 * width)
                for column in code.loop(0, width, LANES):
                    pair[column], pair[column + width] = own.load(column), code.value(0.0)
                # `normaliser` is the sum of `exp(score - highest)` over the children so far.
                highest, normaliser = code.variable(-1e30), code.variable(0.0)
                for number in code.loop(bounds[start + row], bounds[start + row + 1]):
                    child, products = children + number * width, code.variable(0.0)
                    for column in code.loop(0, width, LANES):
                        products.value += child.load(column) * own.load(column + width)
                    score, before = products.value.fold(add), highest.value
                    highest.value = before.at_least(score)
                    weight = exp(score - highest.value)
                    normaliser.value = normaliser.value * exp(before - highest.value) + weight
                    share = weight / normaliser.value
                    for column in code.loop(0, width, LANES):
                        mean = pair.load(column + width)
                        pair[column + width] = share.times_plus(child.load(column) - mean, mean)
            shape.apply(code, packed, pairs, 2 * width, count, partial(mix, start))

    kinds: list[Argument] = ["floats", "floats", "integers", "floats", "integers", "floats", "count"]
    return Program(write, *kinds, is_wide=shape.is_wide)


class _NativeSoftmax:
    """A linear layer and its softmax. It gives one outcome's log-probability for each row, and stores no logits."""

    def __init__(self, weight: Tensor, bias: Tensor, linear: type[Linear]) -> None:
        shape = linear(weight.shape[1], padded(len(weight), LANES))
        missing = shape.outputs - len(weight)
        self._packed = shape.pack(F.pad(weight, (0, 0, 0, missing)), F.pad(bias, (0, missing), value=-1e30))
        self._program = _softmax_program(shape)

    def __call__(self, rows: Tensor, columns: Tensor) -> Tensor:
        results = rows.new_empty(len(rows))
        self._program(self._packed, rows.contiguous(), columns, results, len(rows))
        return results


@cache
def _softmax_program(shape: Linear) -> Program:
    def write(code: Code, packed: Array, rows: Array, chosen: Array, results: Array, total: Value) -> None:
        logits = code.room(BLOCK * shape.columns)

        def store(row: Value, column: Value, vector: Value) -> None:
            logits[row * shape.columns + column] = vector

        for start, count, block in padded_blocks(code, rows, total, shape.inputs):
            shape.apply(code, packed, block, shape.inputs, count, store)
            for row in code.loop(0, count):
                own, highest, mass = logits + row * shape.columns, code.variable(-1e30), code.variable(0.0)
                for column in code.loop(0, shape.columns, LANES):
                    highest.value = highest.value.at_least(own.load(column))
                shift = highest.value.fold(Value.at_least)
                for column in code.loop(0, shape.columns, LANES):
                    mass.value += exp(own.load(column) - shift)
                normaliser = code.call("llvm.log.f32", FLOAT, mass.value.fold(add).first()) + shift.first()
                results[start + row] = own[chosen[start + row]] - normaliser

    return Program(write, "floats", "floats", "integers", "floats", "count", is_wide=shape.is_wide)


def _sigmoid(x: Value) -> Value:
    return x.code.value(1.0) / (exp((x * -1.0).at_most(30.0)) + 1.0)


def _tanh(x: Value) -> Value:
    return _sigmoid(x * 2.0).times_plus(2.0, -1.0)
