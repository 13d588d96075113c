"""Self-attention over one row of subwords. A vector holds `LANES` queries, so the softmax needs no mask."""

from chartless.kernels.functions import exp
from chartless.kernels.linear import TILE, add_products
from chartless.kernels.llvm_builder import LANES, Array, Code, Value

_QUERY_TILE = 4
# With AVX-512, so many running sums keep both multipliers busy, and there are registers for them.
_WIDE_SUMS = 8


def attend(
    code: Code, inputs: Array, mixed: Array, length: Value, *, width: int, heads: int, stride: int, longest: int
) -> None:
    """Fill `mixed`, `(length, width)`. The threads of a team share the heads.

    Up to `LANES` rows past the end of both arrays are touched, so the caller goes through its sentences in order.

    Args:
        inputs: Rows `stride` apart, of a query that is already scaled, a key and a value.
        longest: A bound on `length`.
    """
    size, key_tile = width // heads, _WIDE_SUMS if code.is_wide else TILE
    column_tile = _WIDE_SUMS // _QUERY_TILE if code.is_wide and size % (2 * LANES) == 0 else 1
    queries, weights, shares = code.room(size * LANES), code.room((longest + key_tile) * LANES), code.room(LANES)
    for head in code.share(width, size):
        keys, values = inputs + head + width, inputs + head + 2 * width
        for first in code.loop(0, length, LANES):
            for column in code.loop(0, size, LANES):
                source = inputs + first * stride + head + column
                for at, vector in enumerate(_transposed([source.load(lane * stride) for lane in range(LANES)])):
                    queries[(column + at) * LANES] = vector
            for key in code.loop(0, length, key_tile):
                scores = [code.variable(0.0) for _ in range(key_tile)]
                add_products(code, scores, keys + key * stride, (stride, 1), queries, LANES, size)
                for number, each in enumerate(scores):
                    weights[(key + number) * LANES] = each.value
            shares[0] = code.value(1.0) / _exponentiate(code, weights, length)
            for query in code.loop(0, (length - first).at_most(LANES), _QUERY_TILE):
                for column in code.loop(0, size, column_tile * LANES):
                    sums = _weighted_sums(code, weights + query, values + column, stride, length, column_tile)
                    for number, own in enumerate(sums):
                        target = mixed + (first + query + number) * width + head + column
                        for at, total in enumerate(own):
                            target[at * LANES] = total * shares[query + number]


def _transposed(vectors: list[Value]) -> list[Value]:
    """Transpose `LANES` vectors, by interleaving the first half of them with the second, four times over."""
    half = LANES // 2
    masks = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
    for _ in range(4):
        vectors = [vectors[at].pick(mask, vectors[at + half]) for at in range(half) for mask in masks]
    return vectors


def _weighted_sums(
    code: Code, weights: Array, values: Array, stride: int, length: Value, columns: int
) -> list[list[Value]]:
    """Return for each query of a tile the weighted sum of the values, as `columns` vectors."""
    sums = [[code.variable(0.0) for _ in range(columns)] for _ in range(_QUERY_TILE)]
    for key in code.loop(0, length):
        own_values, own_weights = values + key * stride, weights + key * LANES
        vectors = [own_values.load(at * LANES) for at in range(columns)]
        for query, own in enumerate(sums):
            weight = code.value(own_weights[query])
            for each, vector in zip(own, vectors, strict=True):
                each.value = vector.times_plus(weight, each.value)
    return [[each.value for each in own] for own in sums]


def _exponentiate(code: Code, scores: Array, count: Value) -> Value:
    """Replace `count` vectors by the numerators of each lane's softmax, and return the denominators."""
    largest, total = code.variable(scores.load(0)), code.variable(0.0)
    for at in code.loop(0, count * LANES, LANES):
        largest.value = largest.value.at_least(scores.load(at))
    for at in code.loop(0, count * LANES, LANES):
        scores[at] = weight = exp(scores.load(at) - largest.value)
        total.value += weight
    return total.value
