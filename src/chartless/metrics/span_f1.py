"""EVALB's figures as a torchmetric."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from chartless.metrics.counting import CountingMetric
from chartless.trees.evalb import Counts, count_brackets, total
from chartless.trees.parameters import load_parameters, warn_of_scored_punctuation
from chartless.trees.tree import Tree

_LOGGED = ("f1", "precision", "recall", "exact_match", "average_crossing", "tagging_accuracy", "sentences")


class SpanF1(CountingMetric):
    """Labelled bracket F1, precision, recall and EVALB's other figures, exactly as `chartless score` computes them.

    `compute` returns a dictionary with the keys of `chartless score --json`, unrounded. Its `errors` is the number of
    sentences that were left out because the two trees have different words.

    Args:
        params: What EVALB ignores: `collins`, `spmrl`, `plain` or the path of a `.prm` file.
    """

    higher_is_better = True

    def __init__(self, params: str = "collins") -> None:
        super().__init__(len(Counts._fields))
        self.scoring = load_parameters(params)
        self._params, self._has_seen_trees = params, False

    def update(self, preds: Sequence[Tree], target: Sequence[Tree]) -> None:
        """Add a batch of predicted trees, and the gold trees of the same sentences."""
        if not self._has_seen_trees:
            warn_of_scored_punctuation(self._params, target)
            self._has_seen_trees = True
        counts = total(count_brackets(gold, tree, self.scoring) for tree, gold in zip(preds, target, strict=True))
        self._add(counts)

    def compute(self) -> dict[str, Tensor]:
        summary = Counts(*self.counts.tolist()).summary()
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in summary.items()}


def logged_scores(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of EVALB's scores that a parser logs."""
    return {name: scores[name] for name in _LOGGED}
