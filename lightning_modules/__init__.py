"""A LightningModule for each architecture, on one shared base."""

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.chart_parser import ChartParser
from chartless.lightning_modules.gradient_decoding import GradientDecoding
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.lightning_modules.pretraining import MaskedLanguageModel
from chartless.lightning_modules.span_classifier import SpanClassifier
from chartless.lightning_modules.variants import CopyGate, SharedGradientDecoding, SharedLayers, Transformer
from chartless.networks.encoder import EncoderOptions
from chartless.networks.factored_attention import FactoredAttentionOptions
from chartless.networks.heads import HeadOptions
from chartless.networks.span_networks import GradientOptions
from chartless.networks.transformer import TransformerOptions

__all__ = [
    "ChartParser",
    "CopyGate",
    "EncoderOptions",
    "FactoredAttentionOptions",
    "GradientDecoding",
    "GradientOptions",
    "HeadOptions",
    "MaskedLanguageModel",
    "OptimizerOptions",
    "ParserModule",
    "SharedGradientDecoding",
    "SharedLayers",
    "SpanClassifier",
    "Transformer",
    "TransformerOptions",
]
