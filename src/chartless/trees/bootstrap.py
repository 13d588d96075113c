"""Whether one parser's F1 really differs from another's: the paired bootstrap over sentences."""

import random
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from chartless.errors import InputError
from chartless.trees.scoring import Counts


class Comparison(NamedTuple):
    """Two parsers on the sentences that both are scored on. F1 is in percent.

    Attributes:
        difference: `f1 - other_f1`.
        low, high: The middle 95% of the resampled differences.
        p_value: Two-sided: how often a resampled difference is at least as far from `difference` as 0 is.
    """

    sentences: int
    f1: float
    other_f1: float
    difference: float
    low: float
    high: float
    p_value: float


def paired_bootstrap(first: Sequence[Counts], other: Sequence[Counts], *, samples: int, seed: int) -> Comparison:
    """Resample sentences with replacement, the same ones for both parsers."""
    rows = [
        (one.matched, one.gold + one.predicted, two.matched, two.gold + two.predicted)
        for one, two in zip(first, other, strict=True)
        if not (one.errors or two.errors)
    ]
    if len(rows) < 2:
        raise InputError(f"a comparison needs at least 2 sentences that both parsers are scored on, not {len(rows)}")
    # A sentence's four counts share one integer, with room for any total, so a single `sum` adds up all four.
    bits = (len(rows) * max(map(max, rows))).bit_length()
    packed = [sum(count << (at * bits) for at, count in enumerate(row)) for row in rows]

    def both_f1(total: int) -> tuple[Fraction, Fraction]:
        # Exact, since ties with the observed difference are common in a small test set.
        matched, brackets, other_matched, other_brackets = ((total >> (at * bits)) % (1 << bits) for at in range(4))
        return Fraction(200 * matched, brackets or 1), Fraction(200 * other_matched, other_brackets or 1)

    f1, other_f1 = both_f1(sum(packed))
    observed, draw = f1 - other_f1, random.Random(seed)
    resampled = (both_f1(sum(draw.choices(packed, k=len(packed)))) for _ in range(samples))
    differences = sorted(one - two for one, two in resampled)
    extreme = sum(abs(each - observed) >= abs(observed) for each in differences)
    low, high = differences[samples // 40], differences[-1 - samples // 40]
    # Counting one more of each keeps a finite number of samples from claiming p = 0.
    p_value = (extreme + 1) / (samples + 1)
    return Comparison(len(rows), float(f1), float(other_f1), float(observed), float(low), float(high), p_value)
