"""The metrics that a parser of a PCFG logs in addition to EVALB's."""

from collections.abc import Sequence

from torch import Tensor, nn

from chartless.metrics.delta_lp import DeltaLogProb
from chartless.metrics.span_sets import F1ByWidth, SpanSets, ValidTrees
from chartless.pcfg.grammar import Grammar
from chartless.trees.tree import Tree


class GrammarMetrics(nn.Module):
    """Groups the metrics of trees (Δlp, and F1 by span width) with the paper's metrics of raw spans.

    The raw spans are a sentence's T - 1 highest-scoring spans, where T is its length. They may cross each other.
    """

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

    def compute(self) -> dict[str, Tensor]:
        return {
            "delta_lp": self.delta_lp.compute(),
            "raw_f1": self.raw_f1.compute()["f1"],
            "valid_trees": self.valid_trees.compute(),
            **{name: value for name, value in self.by_width.compute().items() if name != "f1"},
        }
