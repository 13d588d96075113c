"""The non-linear functions on vectors. All but `rough_gelu` are about as precise as float32."""

import math
from collections.abc import Sequence
from operator import add

from chartless.kernels.llvm_builder import FLOATS, INTS, LANES, Array, Code, Value

# Adding this constant rounds a small float to an integer, which is then held in the float's low bits.
ROUNDER = 1.5 * 2.0**23
# Abramowitz and Stegun, 7.1.28: erfc(z) is this polynomial to the power -16, within 3e-7.
_ERFC = (1.0, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)
# Inputs are clamped to these. Beyond them the results are negligible, and would become subnormal, which is slow.
_LEAST_EXPONENT, _FURTHEST_TAIL = -60.0, 7.0

# A minimax fit: up to its root at 4.65, the fourth power of this cubic is Phi(-t), so that GELU is within 0.002.
_ROUGH_TAIL, _ROUGH_ROOT = (0.846387979, -0.186139169, -0.038099808, 0.008384061), 4.65


def exp(x: Value) -> Value:
    """Return `e ** x` for `x <= 60`, as a power of two times a Taylor series for the rest."""
    x = x.at_least(_LEAST_EXPONENT)
    rounded = x.times_plus(1 / math.log(2), ROUNDER + 127)
    rest = (rounded - (ROUNDER + 127)).times_plus(-math.log(2), x)
    power = (rounded.bits_as(INTS) * 2**23).bits_as(FLOATS)
    return _polynomial(rest, [1 / math.factorial(degree) for degree in range(7)]) * power


def gelu(x: Value) -> Value:
    """Return `x * Phi(x)`, which is `max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2`."""
    size = abs(x).at_most(_FURTHEST_TAIL)
    power = _polynomial(size, [2 ** (1 / 16) * each / 2 ** (degree / 2) for degree, each in enumerate(_ERFC)])
    for _ in range(4):
        power *= power
    return x.at_least(0.0) - size / power


def rough_gelu(x: Value) -> Value:
    """Return GELU within 0.002, in half the time. It is for results that are about to be rounded to 8 bits."""
    size = abs(x).at_most(_ROUGH_ROOT)
    root = _polynomial(size, _ROUGH_TAIL)
    square = root * root
    return x.at_least(0.0) - size * square * square


def normalize(code: Code, rows: Array, count: Value, width: int, epsilon: float, affine: Array | None) -> None:
    """Apply LayerNorm in place, to `count` rows rounded up to even. `affine` holds its weights and then its biases."""
    # Process two rows at a time, so that their chains of additions overlap in the CPU's pipeline.
    for first in code.share(count, 2):
        pair = [(rows + (first + later) * width, code.variable(0.0), code.variable(0.0)) for later in range(2)]
        for column in code.loop(0, width, LANES):
            for row, mean, _ in pair:
                mean.value += row.load(column)
        for _, mean, _ in pair:
            mean.value = mean.value.fold(add) * (1 / width)
        for column in code.loop(0, width, LANES):
            for row, mean, spread in pair:
                centred = row.load(column) - mean.value
                spread.value = centred.times_plus(centred, spread.value)
        for _, _, spread in pair:
            spread.value = code.value(1.0) / spread.value.fold(add).times_plus(1 / width, epsilon).sqrt()
        for column in code.loop(0, width, LANES):
            weights = (affine.load(column), affine.load(column + width)) if affine else None
            for row, mean, spread in pair:
                standard = (row.load(column) - mean.value) * spread.value
                row[column] = standard.times_plus(*weights) if weights else standard


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.value(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total
