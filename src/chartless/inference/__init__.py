"""Saved models and the `Parser` API. Nothing here imports Lightning."""
