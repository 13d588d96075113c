"""LightningDataModules, and the batching that they share."""

from chartless.datamodules.treebank import TreebankDataModule

__all__ = ["TreebankDataModule"]
