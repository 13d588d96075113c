"""Tuning the phrase bonus on dev data. A decoder adds this bonus to the score of every label but "no phrase"."""

from collections.abc import Sequence

from chartless.metrics.counting import CountingMetric
from chartless.trees.evalb import Counts, count_brackets, total
from chartless.trees.parameters import load_parameters
from chartless.trees.tree import Tree

BONUSES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.3, 1.6, 2.0, 3.0)
# F1 is nearly flat around its best bonus, so scores that differ by less than this count as equal.
F1_TOLERANCE = 0.1


class BonusSearch(CountingMetric):
    """Counts EVALB's brackets under each of `BONUSES`. `compute` returns EVALB's scores for each bonus.

    Args:
        params: What EVALB ignores, as for `SpanF1`.
    """

    def __init__(self, params: str) -> None:
        super().__init__(len(BONUSES), len(Counts._fields))
        self.scoring = load_parameters(params)

    def update(self, preds: Sequence[Sequence[Tree]], target: Sequence[Tree]) -> None:
        """Count one batch. `preds[b]` holds the trees that were decoded with `BONUSES[b]`."""
        rows: list[list[Counts]] = []
        for gold, *trees in zip(target, *preds, strict=True):
            # Most sentences get the same tree under most bonuses.
            counted = {tree: count_brackets(gold, tree, self.scoring) for tree in set(trees)}
            rows.append([counted[tree] for tree in trees])
        self._add(list(map(total, zip(*rows, strict=True))))

    def compute(self) -> dict[float, dict[str, float]]:
        return {bonus: Counts(*row).summary() for bonus, row in zip(BONUSES, self.counts.tolist(), strict=True)}


def best_bonus(scores: dict[float, dict[str, float]]) -> float:
    """Among the bonuses whose F1 is about the highest, return the one whose precision and recall are closest."""
    least = max(row["f1"] for row in scores.values()) - F1_TOLERANCE
    gaps = {bonus: abs(row["precision"] - row["recall"]) for bonus, row in scores.items() if row["f1"] >= least}
    return min(gaps, key=gaps.__getitem__)
