"""A LightningModule for each architecture, on one shared base."""

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.chart_parser import ChartParser
from chartless.lightning_modules.gradient_decoding import GradientDecoding
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.lightning_modules.span_classifier import SpanClassifier
from chartless.networks.encoder import EncoderOptions
from chartless.networks.factored_attention import FactoredAttentionOptions
from chartless.networks.heads import HeadOptions
from chartless.networks.span_networks import GradientOptions

__all__ = [
    "ChartParser",
    "EncoderOptions",
    "FactoredAttentionOptions",
    "GradientDecoding",
    "GradientOptions",
    "HeadOptions",
    "OptimizerOptions",
    "ParserModule",
    "SpanClassifier",
]
