"""Callbacks that save a run's best model and its checkpoint, write or draw its trees, and time it against CKY."""

from chartless.callbacks.benchmark import CKYBenchmark
from chartless.callbacks.checkpoint import LastCheckpoint
from chartless.callbacks.export import ModelExport
from chartless.callbacks.predictions import PredictionWriter
from chartless.callbacks.wandb_reports import TreeTables

__all__ = ["CKYBenchmark", "LastCheckpoint", "ModelExport", "PredictionWriter", "TreeTables"]
