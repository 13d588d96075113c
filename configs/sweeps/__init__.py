"""Weights & Biases sweeps."""
