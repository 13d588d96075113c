"""A span classifier whose work for each word, after the encoder, is one compiled function."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from chartless.kernels.functions import gelu
from chartless.kernels.linear import BLOCK, TILE, Linear, blocks
from chartless.kernels.llvm_builder import FLOAT, LANES, Array, Code, Value
from chartless.kernels.programs import Program
from chartless.kernels.span_scores import NativeHead
from chartless.models.spans import Batch, Boundaries, Encoder, Features
from chartless.models.spans.heads import capitalisations

# A smaller layer gains too little from int8.
_LEAST_WEIGHTS = 32_768


def gains_from_int8(layer: nn.Linear) -> bool:
    """Tell whether a layer of a span head is worth running in int8, and has a shape that allows it."""
    return layer.weight.numel() >= _LEAST_WEIGHTS and layer.in_features % LANES == 0


class NativeClassifier(nn.Module):
    """A copy of a `ClassifierNetwork`, called in the same way, for parsing only.

    Args:
        encoder: Takes the place of the network's own.
        linear, exact: The kinds of linear layer for the large projections, and for everything else.
    """

    gives_probabilities = True

    @torch.no_grad()
    def __init__(self, network: Any, encoder: Encoder, linear: type[Linear], exact: type[Linear]) -> None:
        super().__init__()
        head = network.head
        self.encoder, self.head, self._has_capitals = encoder, NativeHead(head, exact), head.capitals is not None
        layers = {"tagger": network.tagger, "neighbours": head.neighbours, "first": head.first, "last": head.last}
        self._shapes, self._packed = {}, [head.capitals.clone() if self._has_capitals else torch.zeros(encoder.width)]
        for name, layer in layers.items():
            if layer is not None:
                kind = linear if name != "tagger" and gains_from_int8(layer) else exact
                self._shapes[name] = kind(layer.in_features, layer.out_features)
                self._packed.append(self._shapes[name].pack(layer.weight, layer.bias))
        self._addresses = np.array([each.data_ptr() for each in self._packed])
        self._program = _program(encoder.width, tuple(self._shapes.items()))

    def forward(self, batch: Batch) -> Features:
        states, tagger = self.encoder(batch), self._shapes.get("tagger")
        words = states.shape[0]
        kinds = np.array(capitalisations(batch.sentences)) if self._has_capitals else np.zeros(words, np.int64)
        # Whether each word, and the one after the last, has a word before it in its sentence.
        follows = np.array([at > 0 for sentence in batch.sentences for at in range(len(sentence))] + [0], np.int64)
        first, last = np.empty((2, words + TILE, self._shapes["first"].columns), np.float32)
        tags = np.empty((words + TILE, tagger.columns if tagger else 0), np.float32)
        self._program(self._addresses, states, kinds, follows, words, tags, first, last)
        boundaries = Boundaries(torch.from_numpy(first[:words]), torch.from_numpy(last[:words]))
        return Features(boundaries, torch.from_numpy(tags[:words, : tagger.outputs]) if tagger else None)


@cache
def _program(width: int, shapes: tuple[tuple[str, Linear], ...]) -> Program:
    arguments: Any = ("integers", "floats", "integers", "integers", "count", "floats", "floats", "floats")
    return Program(partial(_write, width, dict(shapes)), *arguments, is_wide=shapes[0][1].is_wide)


def _write(
    width: int,
    shapes: dict[str, Linear],
    code: Code,
    addresses: Array,
    states: Array,
    kinds: Array,
    follows: Array,
    words: Value,
    *results: Array,
) -> None:
    """Do what `SpanNetwork.forward` does after the encoder, and write the tags' logits and the two boundaries."""
    weights = {name: addresses.follow(number) for number, name in enumerate(shapes, 1)}
    targets = dict(zip(("tagger", "first", "last"), results, strict=True))
    # Each row holds the vectors of the word before, the word itself and the word after.
    around, mixed = code.room(BLOCK * 3 * width), code.room(BLOCK * width)

    def project(name: str, rows: Array, stride: int, start: Value, count: Value) -> None:
        def store(row: Value, column: Value, vector: Value) -> None:
            targets[name][(start + row) * shapes[name].columns + column] = vector

        shapes[name].apply(code, weights[name], rows, stride, count, store)

    def mix(row: Value, column: Value, vector: Value) -> None:
        mixed[row * width + column] = around.load((row * 3 + 1) * width + column) + gelu(vector)

    for start, count in blocks(code, words):
        for row in code.loop(0, count):
            word = start + row
            for side in (-1, 0, 1) if "neighbours" in shapes else (0,):
                exists = follows[word + max(side, 0)] if side else word * 0 + 1
                other = word + exists * side
                source, capitals = states + other * width, addresses.follow(0) + kinds[other] * width
                for column in code.loop(0, width, LANES):
                    vector = (source.load(column) + capitals.load(column)) * exists.converted("sitofp", FLOAT)
                    around[(row * 3 + side + 1) * width + column] = vector
        rows, stride = around + width, 3 * width
        if "tagger" in shapes:
            project("tagger", rows, stride, start, count)
        if "neighbours" in shapes:
            shapes["neighbours"].apply(code, weights["neighbours"], around, stride, count, mix)
            rows, stride = mixed, width
        project("first", rows, stride, start, count)
        project("last", rows + width // 2, stride, start, count)
