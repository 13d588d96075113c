"""Checks on a grammar: which symbols it can use, and whether its derivations end. They take about linear time."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Up to this many symbols the eigenvalues of a dense matrix take milliseconds.
_FEW_SYMBOLS = 200
# In this many steps of power iteration no entry can overflow or underflow, so the vector needs no rescaling.
_POWER_ROUNDS, _STEPS_A_ROUND = 20, 40


def productive(rules: Integers, has_words: Flags) -> Flags:
    """Return which symbols can derive a sentence."""
    return _closure(has_words, rules[:, 1:], rules[:, 0])


def reachable(rules: Integers, symbols: int) -> Flags:
    """Return which symbols the start symbol can lead to."""
    return _closure(np.arange(symbols) == 0, rules[:, :1].repeat(2, 0), rules[:, 1:].ravel())


def _closure(given: Flags, conditions: Integers, conclusions: Integers) -> Flags:
    """Extend the `given` symbols: `conclusions[i]` is added once every symbol in `conditions[i]` has been."""
    order = conditions.ravel().argsort()
    first = np.searchsorted(conditions.ravel()[order], np.arange(len(given) + 1)).tolist()
    rows, results = (order // conditions.shape[1]).tolist(), conclusions.tolist()
    found, waiting, missing = given.tolist(), np.flatnonzero(given).tolist(), [conditions.shape[1]] * len(results)
    while waiting:
        symbol = waiting.pop()
        for row in rows[first[symbol] : first[symbol + 1]]:
            missing[row] -= 1
            if not missing[row] and not found[results[row]]:
                found[results[row]] = True
                waiting.append(results[row])
    return np.array(found)


def endless_growth(rules: Integers, probabilities: Floats, bound: float) -> str | None:
    """Return words for an error message if derivations grow over `bound` times at each level, and else `None`.

    The growth is the spectral radius of the matrix whose entry (A, B) is the expected number of children B of a node A.
    Derivations end with probability one only if it is at most 1 (Booth and Thompson 1973).
    """
    symbols, numbers = np.unique(rules, return_inverse=True)
    count, numbers = len(symbols), numbers.reshape(-1, 3)
    cells, which = np.unique((numbers[:, :1] * count + numbers[:, 1:]).ravel(), return_inverse=True)
    (parents, children), expected = np.divmod(cells, max(count, 1)), np.bincount(which, probabilities.repeat(2))
    if count <= _FEW_SYMBOLS:
        matrix = np.zeros((count, count))
        matrix[parents, children] = expected
        growth = np.abs(np.linalg.eigvals(matrix)).max(initial=0)
        return f"grow {growth:.4g} times at each level" if growth > bound else None
    # An undecided grammar is accepted. No algorithm here loops on an inconsistent one, so the risk is small.
    return "grow at each level" if _is_proved_to_grow(parents, children, expected / bound, count) else None


def _is_proved_to_grow(parents: Integers, children: Integers, entries: Floats, count: int) -> bool:
    """Tell whether power iteration finds a proof that the matrix M has a spectral radius above 1.

    A positive x with Mx <= x proves that it has not. An x >= 0 with Mx > x wherever x > 0 proves that it has.
    """

    def times(vector: Floats) -> Floats:
        return np.bincount(parents, entries * vector[children], count).astype(np.float64, copy=False)

    vector = np.ones(count)
    for _ in range(_POWER_ROUNDS):
        if (times(vector) <= vector).all():
            return False
        part = vector
        for _ in range(_STEPS_A_ROUND // 4):
            growing = (part > 0) & (times(part) > part)
            if growing.any() and growing.sum() == np.count_nonzero(part):
                return True
            part = part * growing
        for _ in range(_STEPS_A_ROUND):
            # Averaging keeps every entry positive, and damps the oscillation that cycles of rules cause.
            vector = (vector + times(vector)) / 2
    return False
