"""torchmetrics for parsers and language models."""

from chartless.metrics.delta_lp import DeltaLogProb
from chartless.metrics.perplexity import Perplexity
from chartless.metrics.span_f1 import SpanF1
from chartless.metrics.span_sets import F1ByWidth, ValidTrees

__all__ = ["DeltaLogProb", "F1ByWidth", "Perplexity", "SpanF1", "ValidTrees"]
