"""Parsers that score spans: their encoders, heads and decoders. A new span network needs only the names here."""

from chartless.models.spans.batch import Batch, Collator
from chartless.models.spans.decoding.constraints import Constraints
from chartless.models.spans.decoding.decoders import Candidates, Decoder, ScoreSpans, scores_in_chunks
from chartless.models.spans.encoders.base import Encoder
from chartless.models.spans.encoders.transformer import CopyGateLayer, Layer, SharedEncoder, TransformerEncoder
from chartless.models.spans.heads import Boundaries, ConcatenationHead, FencepostHead, HeadOptions, SpanHead
from chartless.models.spans.index import SpanIndex, Spans
from chartless.models.spans.model import SpanModel
from chartless.models.spans.networks import Features, SpanNetwork, SpanScores
from chartless.models.spans.subwords import SubwordTokenizer, WordTokenizer
from chartless.models.spans.vocabulary import NULL, UNSEEN, Vocabulary

__all__ = [
    "NULL",
    "UNSEEN",
    "Batch",
    "Boundaries",
    "Candidates",
    "Collator",
    "ConcatenationHead",
    "Constraints",
    "CopyGateLayer",
    "Decoder",
    "Encoder",
    "Features",
    "FencepostHead",
    "HeadOptions",
    "Layer",
    "ScoreSpans",
    "SharedEncoder",
    "SpanHead",
    "SpanIndex",
    "SpanModel",
    "SpanNetwork",
    "SpanScores",
    "Spans",
    "SubwordTokenizer",
    "TransformerEncoder",
    "Vocabulary",
    "WordTokenizer",
    "scores_in_chunks",
]
