"""What a parser logs under a grammar, besides EVALB's figures."""

from collections.abc import Sequence

from torch import nn

from chartless.metrics.delta_lp import DeltaLogProb
from chartless.metrics.span_sets import F1ByWidth, SpanSets, ValidTrees
from chartless.pcfg.grammar import Grammar
from chartless.trees.tree import Tree


class GrammarFigures(nn.Module):
    """Δlp and F1 by width of the repaired trees, and the paper's figures for the raw spans, which may cross."""

    def __init__(self, grammar: Grammar) -> None:
        super().__init__()
        self.delta_lp, self.by_width = DeltaLogProb(grammar), F1ByWidth()
        self.raw_f1, self.valid_trees = F1ByWidth(), ValidTrees()

    def update(self, trees: Sequence[Tree], raw: SpanSets, gold: Sequence[Tree]) -> None:
        gold_spans = [tree.phrases for tree in gold]
        self.delta_lp.update(trees, gold)
        self.by_width.update([tree.phrases for tree in trees], gold_spans)
        self.raw_f1.update(raw, gold_spans)
        self.valid_trees.update(raw)

    def finish(self) -> dict[str, float]:
        """Return the figures over all processes, and start afresh."""
        figures = {
            "delta_lp": self.delta_lp.compute(),
            "raw_f1": self.raw_f1.compute()["f1"],
            "valid_trees": self.valid_trees.compute(),
            **{name: value for name, value in self.by_width.compute().items() if name != "f1"},
        }
        for metric in (self.delta_lp, self.by_width, self.raw_f1, self.valid_trees):
            metric.reset()
        return {name: float(value) for name, value in figures.items()}
