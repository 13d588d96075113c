"""The figures that a parser logs for one evaluation set."""

from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric

from chartless.encoding.batch import Batch
from chartless.inference.model import SpanModel
from chartless.metrics import DeltaLogProb, F1ByWidth, SpanF1, ValidTrees
from chartless.networks.span_networks import Features
from chartless.pcfg.grammar import Grammar
from chartless.trees.parameters import NOTHING_IGNORED

_EVALB = ("f1", "precision", "recall", "exact_match", "average_crossing", "tagging_accuracy", "sentences")


class Evaluation(nn.Module):
    """EVALB's figures and the loss; under a grammar also Δlp, and the paper's figures for spans that may cross."""

    def __init__(self, params: str, grammar: Grammar | None) -> None:
        super().__init__()
        self.loss, self.span_f1 = MeanMetric(), SpanF1(NOTHING_IGNORED if grammar else params)
        self.delta_lp = DeltaLogProb(grammar) if grammar else None
        self.by_width, self.raw_f1, self.valid_trees = F1ByWidth(), F1ByWidth(), ValidTrees()

    def update(self, model: SpanModel, batch: Batch, features: Features, loss: Tensor) -> None:
        trees = model.trees(batch, features)
        self.loss.update(loss, len(batch.gold_tags))
        self.span_f1.update(trees, batch.trees)
        if self.delta_lp is not None:
            raw, gold = model.raw_spans(batch, features), [tree.phrases for tree in batch.trees]
            self.delta_lp.update(trees, batch.trees)
            self.by_width.update([tree.phrases for tree in trees], gold)
            self.raw_f1.update(raw, gold)
            self.valid_trees.update(raw)

    def finish(self) -> dict[str, float]:
        """Return the figures over all processes, and start afresh."""
        evalb = self.span_f1.compute()
        figures = {name: evalb[name] for name in _EVALB} | {"loss": self.loss.compute()}
        if self.delta_lp is not None:
            figures["delta_lp"] = self.delta_lp.compute()
            figures["raw_f1"] = self.raw_f1.compute()["f1"]
            figures["valid_trees"] = self.valid_trees.compute()
            figures |= self.by_width.compute()
        for metric in self.children():
            if isinstance(metric, Metric):
                metric.reset()
        return {name: float(value) for name, value in figures.items()}
