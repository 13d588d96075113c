"""Callbacks and loggers that keep a run's folder."""

from chartless.callbacks.benchmark import CKYBenchmark
from chartless.callbacks.checkpoint import LastCheckpoint
from chartless.callbacks.export import ModelExport
from chartless.callbacks.predictions import PredictionWriter

__all__ = ["CKYBenchmark", "LastCheckpoint", "ModelExport", "PredictionWriter"]
