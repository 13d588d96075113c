"""All of a BERT's layers as one compiled function, over subwords with no padding."""

from bisect import bisect_right
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chartless.kernels.attention import attend
from chartless.kernels.functions import gelu, normalize, rough_gelu
from chartless.kernels.linear import BLOCK, Linear, blocks
from chartless.kernels.llvm_builder import LANES, Array, Code, Value
from chartless.kernels.programs import Program
from chartless.models.spans.batch import Batch
from chartless.models.spans.encoders.base import Encoder
from chartless.models.spans.encoders.bert import BertShape

_TENSORS_A_LAYER = 6
# Sentences go through all the layers in groups of at most so many subwords, whose activations stay in the L2 cache.
_GROUP = 4 * BLOCK


def can_compile(shape: BertShape) -> bool:
    return shape.width % (shape.heads * LANES) == 0 and shape.feedforward % LANES == 0


class NativeBert(Encoder):
    """A copy of a BERT's present weights, for parsing only.

    Args:
        transformer: Has the parameters of `transformers.BertModel`, by the same names.
        linear: The kind of linear layer, which sets the precision and the instructions.
    """

    def __init__(self, transformer: Any, shape: BertShape, linear: type[Linear]) -> None:
        super().__init__()
        self.shape, self.width = shape, shape.width
        linears, own = _linears(shape, linear), transformer.embeddings
        self._program, self._subwords = _program(shape, linears), len(own.word_embeddings.weight)
        positions = own.position_embeddings.weight[shape.first_position :] + own.token_type_embeddings.weight[0]
        self._positions = len(positions)
        self._packed = [own.word_embeddings.weight.detach().contiguous(), positions.detach(), _pack_norm(own.LayerNorm)]
        self._packed += [each for layer in transformer.encoder.layer for each in _pack(layer, shape, linears)]
        self._addresses = np.array([each.data_ptr() for each in self._packed])

    def forward(self, batch: Batch) -> Tensor:
        mask = batch.mask.numpy()
        subwords, offsets = batch.subwords.numpy()[mask], [0, *accumulate(mask.sum(1).tolist())]
        # The kernel checks no bounds.
        if not 0 <= subwords.min() <= subwords.max() < self._subwords or mask.shape[1] > self._positions:
            raise IndexError("a subword or a position is beyond the encoder's embeddings")
        words, groups = mask.cumsum()[batch.word_positions.numpy()] - 1, [0]
        while groups[-1] < len(mask):
            groups.append(max(groups[-1] + 1, bisect_right(offsets, offsets[groups[-1]] + _GROUP) - 1))
        starts = np.array(offsets)
        indices = subwords, starts, words, np.array(groups), words.searchsorted(starts[groups])
        states = np.empty((len(words), self.width), np.float32)
        self._program(self._addresses, *indices, len(groups) - 1, states, threads=torch.get_num_threads())
        return torch.from_numpy(states)


def _linears(shape: BertShape, linear: type[Linear]) -> tuple[Linear, ...]:
    width, hidden = shape.width, shape.feedforward
    return linear(width, 3 * width), linear(width, width), linear(width, hidden), linear(hidden, width)


def _pack(layer: Any, shape: BertShape, linears: tuple[Linear, ...]) -> list[Tensor]:
    own, scale = layer.attention.self, (shape.width // shape.heads) ** -0.5
    weight = torch.cat([own.query.weight * scale, own.key.weight, own.value.weight])
    bias = torch.cat([own.query.bias * scale, own.key.bias, own.value.bias])
    others = (layer.attention.output.dense, layer.intermediate.dense, layer.output.dense)
    pairs = [(weight, bias), *((each.weight, each.bias) for each in others)]
    norms = (layer.attention.output.LayerNorm, layer.output.LayerNorm)
    packed = [each.pack(*pair) for each, pair in zip(linears, pairs, strict=True)]
    return packed + list(map(_pack_norm, norms))


def _pack_norm(norm: Any) -> Tensor:
    return torch.cat([norm.weight, norm.bias]).detach().float()


def _stride(width: int) -> int:
    """Return a padded row size. Rows that lie a multiple of 4 KB apart would compete for one set of the L1 cache."""
    return width + LANES


@cache
def _program(shape: BertShape, linears: tuple[Linear, ...]) -> Program:
    return Program(partial(_write, shape, linears), *("integers",) * 6, "count", "floats", is_wide=linears[0].is_wide)


def _write(
    shape: BertShape,
    linears: tuple[Linear, ...],
    code: Code,
    addresses: Array,
    subwords: Array,
    row_starts: Array,
    word_positions: Array,
    group_rows: Array,
    group_words: Array,
    groups: Value,
    results: Array,
) -> None:
    """Write each word's vector into `results`.

    Args:
        addresses: Of the subword embeddings, the position embeddings and their LayerNorm, and each layer's weights.
        row_starts, word_positions: Where each row starts in `subwords`, and where each word's last subword lies.
        group_rows, group_words: The first row and the first word of each group, and of the one after the last.
    """
    width, wide, widest = shape.width, _stride(3 * shape.width), _stride(shape.feedforward)
    into_attention, out_of_attention, expand, contract = linears
    activation, most = rough_gelu if contract.is_int8 else gelu, max(_GROUP, shape.positions) + LANES
    states, inputs, mixed = (code.room(most * size, shared=True) for size in (width, wide, width))
    hidden = code.room(BLOCK * widest, shared=True)

    def norm(block: Array, count: Value, affine: Array) -> None:
        code.wait()
        normalize(code, block, count, width, shape.epsilon, affine)
        code.wait()

    def before_attention(layer: Array, start: Value, count: Value) -> None:
        def store(row: Value, column: Value, vector: Value) -> None:
            inputs[(start + row) * wide + column] = vector

        into_attention.apply(code, layer.follow(0), states + start * width, width, count, store)

    def after_attention(layer: Array, start: Value, count: Value) -> None:
        block = states + start * width

        def add(row: Value, column: Value, vector: Value) -> None:
            block[row * width + column] = block.load(row * width + column) + vector

        def activate(row: Value, column: Value, vector: Value) -> None:
            hidden[row * widest + column] = activation(vector)

        out_of_attention.apply(code, layer.follow(1), mixed + start * width, width, count, add)
        norm(block, count, layer.follow(4))
        expand.apply(code, layer.follow(2), block, width, count, activate)
        code.wait()
        contract.apply(code, layer.follow(3), hidden, widest, count, add)
        norm(block, count, layer.follow(5))

    for group in code.loop(0, groups):
        rows, first_word = (group_rows[group], group_rows[group + 1]), group_words[group]
        first = row_starts[rows[0]]
        size, words = row_starts[rows[1]] - first, group_words[group + 1] - first_word
        for row in code.loop(*rows):
            for position in code.share(row_starts[row + 1] - row_starts[row]):
                at = row_starts[row] + position
                parts = addresses.follow(0) + subwords[at] * width, addresses.follow(1) + position * width
                for column in code.loop(0, width, LANES):
                    states[(at - first) * width + column] = parts[0].load(column) + parts[1].load(column)
        norm(states, size, addresses.follow(2))
        for number in code.loop(0, shape.layers):
            layer, is_last = addresses + (number * _TENSORS_A_LAYER + 3), (number + 1) / shape.layers
            for start, count in blocks(code, size):
                before_attention(layer, start, count)
            code.wait()
            for row in code.loop(*rows):
                start, length = row_starts[row] - first, row_starts[row + 1] - row_starts[row]
                sizes = {"width": width, "heads": shape.heads, "stride": wide, "longest": shape.positions}
                attend(code, inputs + start * wide, mixed + start * width, length, **sizes)
            code.wait()
            # After the last attention only each word's last subword is needed, so those move to the first rows.
            for word in code.loop(0, words * is_last):
                for column in code.share(width, LANES):
                    for each in (states, mixed):
                        source = (word_positions[first_word + word] - first) * width + column
                        each[word * width + column] = each.load(source)
            code.wait()
            for start, count in blocks(code, size + (words - size) * is_last):
                after_attention(layer, start, count)
        for at in code.share(words * width, LANES):
            results[first_word * width + at] = states.load(at)
        code.wait()
