"""From a span classifier's word features to its trees, with one compiled call and no torch operation for each span.

A first pass, in int8 if that is allowed, scores every span and keeps the few that may be phrases. A second labels those
in fp32, so every decoder and search sees the same probabilities.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from chartless.kernels.functions import exp
from chartless.kernels.linear import BLOCK
from chartless.kernels.llvm_builder import FLOAT, INDEX, LANES, Array, Code, Value
from chartless.kernels.programs import Program
from chartless.kernels.span_scores import NEVER, HeadShape, NativeHead, score_blocks
from chartless.models.spans import Batch, Boundaries, Candidates, Decoder, Features, SpanModel
from chartless.models.spans.decoding.decoders import DecodeOptions, decode, place
from chartless.trees.tree import Tree

# A span's margin is off by about 0.02 times the norm of its label's weights in int8, and by a millionth in fp32. The
# first pass keeps every span that is within at least ten times that error of being a phrase.
_INT8_DOUBT, _FP32_DOUBT = 0.2, 1e-3


class Found(NamedTuple):
    """The spans whose best label beats the null one, and any required roots, by sentence, start and end.

    Attributes:
        spans: The rows `sentence`, `first`, `last` and `label`. Words are numbered through the whole batch.
        scores: The rows `margin`, with the bonus, and `probability`.
        expected: How many phrases each sentence is expected to have.
    """

    spans: NDArray[np.int64]
    scores: NDArray[np.float32]
    expected: list[float]


class SpanFilter:
    """Finds and labels the phrases of a batch. It is the `fast_decoder` of a compiled model.

    Args:
        rough: The head for the first pass, which gives margins.
        exact: The head for the second pass.
        chain_sizes: How many phrases each label stands for.
    """

    def __init__(
        self, rough: NativeHead, exact: NativeHead, chain_sizes: Sequence[int], selection: DecodeOptions
    ) -> None:
        doubt = (_INT8_DOUBT if rough.shape.output.is_int8 else _FP32_DOUBT) * rough.largest_norm
        limits = np.array([-doubt - selection.bonus, selection.bonus], np.float32)
        sizes = np.array([*chain_sizes, *[0] * LANES], np.float32)
        self._constants = (rough.packed, exact.packed, sizes, limits, int(selection.single_root), exact.by_length)
        self._program = _program(rough.shape, exact.shape, exact.labels)

    def find(self, boundaries: Boundaries, lengths: list[int]) -> Found:
        """Return the candidates of sentences with so many words."""
        total, starts = sum(size * (size + 1) // 2 for size in lengths), np.array([0, *accumulate(lengths)], np.int64)
        spans, scores = np.empty((4, total), np.int64), np.empty((2, total), np.float32)
        expected, count = np.zeros(len(lengths), np.float32), np.zeros(1, np.int64)
        self._program(*self._constants, *boundaries, starts, len(lengths), total, spans, scores, expected, count)
        return Found(spans[:, : count[0]], scores[:, : count[0]], expected.tolist())

    def __call__(
        self, model: SpanModel, batch: Batch, features: Features, decoder: Decoder
    ) -> tuple[list[Tree], list[float]]:
        """Return the trees that `model.trees` would, and how many phrases each is expected to have."""
        lengths = list(map(len, batch.sentences))
        (sentence, first, last, label), (margin, probability), expected = self.find(features.boundaries, lengths)
        offsets = np.array([0, *accumulate(lengths)])[sentence]
        start, end = first - offsets, last + 1 - offsets
        if decoder == "cky":
            numbers = batch.index.find(*map(torch.from_numpy, (sentence, start, end)))
            chosen = Candidates(numbers, *map(torch.from_numpy, (label, margin, probability)))
            rows = torch.searchsorted(numbers, decode(chosen, batch.index, decoder).number).numpy()
        else:
            # The last key sorts first: bracket order, and before that the probability if the decoder is `confident`.
            order = np.lexsort((-last, first, -probability) if decoder == "confident" else (-last, first))
            placed = order[place(first[order].tolist(), (last[order] + 1).tolist(), sum(lengths))]
            rows = placed[np.lexsort((-last[placed], first[placed]))]
        columns = (each[rows].tolist() for each in (sentence, start, end, label, probability))
        return model.build_trees(batch, features, zip(*columns, strict=True)), expected


@cache
def _program(rough: HeadShape, exact: HeadShape, labels: int) -> Program:
    kinds: Any = [*["floats"] * 4, "count", *["floats"] * 3, "integers", "count", "count"]
    write = partial(_write, rough, exact, labels)
    return Program(write, *kinds, "integers", "floats", "floats", "integers", is_wide=rough.output.is_wide)


def _write(
    rough: HeadShape,
    exact: HeadShape,
    labels: int,
    code: Code,
    rough_weights: Array,
    exact_weights: Array,
    sizes: Array,
    limits: Array,
    single_root: Value,
    by_length: Array,
    as_first: Array,
    as_last: Array,
    starts: Array,
    sentences: Value,
    total: Value,
    spans: Array,
    results: Array,
    expected: Array,
    count: Array,
) -> None:
    """List every span in `spans`, and then twice move those that are kept to the front."""
    owners, firsts, lasts, best_labels = (spans + total * row for row in range(4))
    given, scores = (by_length, as_first, as_last, firsts, lasts), code.room(BLOCK * exact.output.columns)
    kept = code.variable(0, INDEX)
    for sentence in code.loop(0, sentences):
        for first in code.loop(starts[sentence], starts[sentence + 1]):
            for last in code.loop(first, starts[sentence + 1]):
                owners[kept.value], firsts[kept.value], lasts[kept.value] = sentence, first, last
                kept.value += 1

    def is_root(span: Value) -> Value:
        length = starts[owners[span] + 1] - starts[owners[span]]
        return (lasts[span] - firsts[span] + 2).exceeds(length) * single_root

    def keep(span: Value, condition: Value) -> None:
        for column in (owners, firsts, lasts):
            column[kept.value] = column[span]
        kept.value += condition

    kept.value = code.value(0, INDEX)
    for start, size in score_blocks(code, rough, rough_weights, total, given, lambda _: scores):
        for row in code.loop(0, size):
            span, columns = start + row, rough.output.columns
            margin = _largest(code, scores + row * columns, columns)
            # The null label's margin is 0, and it stands for no phrase.
            shift = margin.at_least(0.0)
            weight, phrases = _softmax_sums(code, scores + row * columns, columns, shift, sizes + 1)
            expected[owners[span]] += (phrases / (weight + exp(shift * -1.0))).first()
            keep(span, margin.first().exceeds(limits[0]).at_least(is_root(span)))

    survivors, kept.value = kept.value, code.value(0, INDEX)
    for start, size in score_blocks(code, exact, exact_weights, survivors, given, lambda _: scores):
        for row in code.loop(0, size):
            own, root = scores + row * exact.output.columns, is_root(start + row)
            best, label = code.variable(NEVER, FLOAT), code.variable(1, INDEX)
            for each in code.loop(1, labels):
                # A required root must be a phrase, so it cannot take the label that binarisation adds.
                is_barred = root * code.value(1.0, FLOAT).exceeds(sizes[each])
                score = own[each] + is_barred.converted("sitofp", FLOAT) * NEVER
                label.value += (each - label.value) * score.exceeds(best.value)
                best.value = best.value.at_least(score)
            shift = _largest(code, own, exact.output.columns)
            weight, _ = _softmax_sums(code, own, exact.output.columns, shift, sizes)
            margin = best.value - own[0] + limits[1]
            best_labels[kept.value], results[kept.value] = label.value, margin
            results[total + kept.value] = (exp(code.value(best.value) - shift) / weight).first()
            keep(start + row, margin.exceeds(0.0).at_least(root))
    count[0] = kept.value


def _largest(code: Code, scores: Array, columns: int) -> Value:
    best = code.variable(NEVER)
    for at in code.loop(0, columns, LANES):
        best.value = best.value.at_least(scores.load(at))
    return best.value.fold(Value.at_least)


def _softmax_sums(code: Code, scores: Array, columns: int, shift: Value, sizes: Array) -> tuple[Value, Value]:
    """Return the sum of `exp(scores - shift)`, and the same sum with each term multiplied by its label's size."""
    total, weighted = code.variable(0.0), code.variable(0.0)
    for at in code.loop(0, columns, LANES):
        weight = exp(scores.load(at) - shift)
        total.value += weight
        weighted.value = weight.times_plus(sizes.load(at), weighted.value)
    return total.value.fold(add), weighted.value.fold(add)
