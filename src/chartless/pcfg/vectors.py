"""The two inner loops of a chart, written as LLVM vector code so that their running totals stay in registers.

One generator serves two semirings, which are told apart by the chart's type. A float32 chart holds log-probabilities,
none of them positive, and takes the maximum of sums (Viterbi). A float64 chart holds probabilities, and takes the sum
of products (inside).

The loops take the semiring's zero as a tuple, with a number for each lane of a vector. The vector's width is therefore
part of a kernel's signature, and numba compiles and caches each width separately. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from chartless.cpu_features import instruction_set
from chartless.pcfg.grammar import Integers

Chart = NDArray[Any]
Vector = tuple[Any, ...]

# Each right child in a tile takes a vector register and an address register, and x86 has sixteen of the latter.
WIDEST_TILE = 7
# This many rules are handled in each step, with separate running totals, so that the CPU can overlap their work.
RULE_STEP = 4
# The sizes of a vector in bytes, with AVX-512 and without. LLVM splits a vector that is wider than the registers.
WIDE, NARROW = 64, 32

_INDEX = ir.IntType(64)


def vector_bytes() -> int:
    """Return the size of the widest vector that may be used."""
    return WIDE if instruction_set() in ("avx512", "vnni") else NARROW


def zero_vector(zero: np.floating[Any], lanes: int) -> Vector:
    """Return the narrowest vector of `zero` that has room for so many lanes."""
    size = min(vector_bytes(), NARROW if lanes * zero.itemsize <= NARROW else WIDE)
    return (zero,) * (size // zero.itemsize)


class _Semiring:
    """Writes the instructions that load, combine and store vectors."""

    def __init__(self, builder: Any, zero: Any) -> None:
        self.builder, self.lanes = builder, zero.type.count
        self.type = ir.VectorType(zero.type.element, self.lanes)
        self.zero = self.repeated(builder.extract_value(zero, 0))

    def repeated(self, number: Any) -> Any:
        vector = self.builder.insert_element(self.type(None), number, _INDEX(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), self.lanes)(None))

    def load(self, pointer: Any, offset: Any) -> Any:
        return self.builder.load(self._address(pointer, offset), align=4)

    def store(self, total: Any, pointer: Any, offset: Any) -> None:
        self.builder.store(self.builder.load(total), self._address(pointer, offset), align=4)

    def _address(self, pointer: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), self.type.as_pointer())

    def new_totals(self, count: int) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, self.zero) for _ in range(count)]

    def times(self, one: Any, other: Any) -> Any:
        if self.type.element == ir.DoubleType():
            return self.builder.fmul(one, other, flags=["contract"])
        return self.builder.fadd(one, other)

    def add_to(self, total: Any, vector: Any) -> None:
        builder, old = self.builder, self.builder.load(total)
        if self.type.element == ir.DoubleType():
            builder.store(builder.fadd(old, vector, flags=["contract"]), total)
            return
        # No score is positive, so the largest has the lowest bits, and integers are faster to compare.
        old, new = (builder.bitcast(each, ir.VectorType(ir.IntType(32), self.lanes)) for each in (old, vector))
        builder.store(builder.bitcast(builder.select(builder.icmp_unsigned("<", new, old), new, old), self.type), total)


def _item(builder: Any, pointer: Any, first: Any, later: int = 0) -> Any:
    return builder.load(builder.gep(pointer, [builder.add(first, _INDEX(later))]))


def _unboxed(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return each array as a pointer to its data, each integer in 64 bits, and the zero vector as a `_Semiring`."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, numba.types.Array)
        else context.cast(builder, value, kind, numba.int64)
        for kind, value in zip(signature.args[:-1], arguments[:-1], strict=True)
    ] + [_Semiring(builder, arguments[-1])]


def _generate_splits(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    chart, left, right, extent, step, tiles, first, pairs, semiring = _unboxed(context, builder, signature, arguments)
    row, column = builder.gep(chart, [left]), builder.gep(chart, [right])
    output = cgutils.alloca_once_value(builder, pairs)
    # Registers cannot be indexed, so each width has a loop of its own.
    for width in range(1, WIDEST_TILE + 1):
        bounds = _item(builder, first, _INDEX(width - 1)), _item(builder, first, _INDEX(width))
        with cgutils.for_range_slice(builder, *bounds, _INDEX(width + 1)) as (tile, _):
            totals = semiring.new_totals(width)
            lefts = builder.gep(row, [_item(builder, tiles, tile)])
            rights = [builder.gep(column, [_item(builder, tiles, tile, 1 + each)]) for each in range(width)]
            with cgutils.for_range_slice(builder, _INDEX(0), extent, step) as (offset, _):
                scores = semiring.load(lefts, offset)
                for total, child in zip(totals, rights, strict=True):
                    semiring.add_to(total, semiring.times(scores, semiring.load(child, offset)))
            results = builder.load(output)
            for each, total in enumerate(totals):
                semiring.store(total, results, _INDEX(each * semiring.lanes))
            builder.store(builder.gep(results, [_INDEX(width * semiring.lanes)]), output)


def _generate_rules(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    pairs, slots, weights, first, last, chart, one, other, semiring = _unboxed(context, builder, signature, arguments)
    totals = semiring.new_totals(RULE_STEP)
    with cgutils.for_range_slice(builder, first, last, _INDEX(RULE_STEP)) as (rule, _):
        for each, total in enumerate(totals):
            weight = semiring.repeated(_item(builder, weights, rule, each))
            semiring.add_to(total, semiring.times(semiring.load(pairs, _item(builder, slots, rule, each)), weight))
    for total in totals[1:]:
        semiring.add_to(totals[0], builder.load(total))
    for offset in (one, other):
        semiring.store(totals[0], chart, offset)


def _sum_over_splits(
    _: Any, chart: Any, left: Any, right: Any, extent: Any, step: Any, tiles: Any, first: Any, pairs: Any, zero: Any
) -> Any:
    """Fill `pairs` with a vector for each right child `r` of each tile in turn, whose left child is `l`.

    It is the semiring's sum of `chart[left + l + k]` times `chart[right + r + k]`, for `k` in `range(0, extent, step)`.
    A tile of width `w` is `l` and then `w` right children, and those tiles fill `tiles[first[w - 1] : first[w]]`.
    """
    return numba.void(chart, left, right, extent, step, tiles, first, pairs, zero), _generate_splits


def _sum_over_rules(
    _: Any, pairs: Any, slots: Any, weights: Any, first: Any, last: Any, chart: Any, one: Any, other: Any, zero: Any
) -> Any:
    """Set the vectors `chart[one]` and `chart[other]` to the semiring's sum of `pairs[slots[r]]` times `weights[r]`.

    `r` runs from `first` to `last`, which are a multiple of `RULE_STEP` apart.
    """
    return numba.void(pairs, slots, weights, first, last, chart, one, other, zero), _generate_rules


sum_over_splits = cast(
    Callable[[Chart, int, int, int, int, Integers, Integers, Chart, Vector], None], intrinsic(_sum_over_splits)
)
sum_over_rules = cast(
    Callable[[Chart, Integers, Chart, int, int, Chart, int, int, Vector], None], intrinsic(_sum_over_rules)
)
