"""Probabilistic context-free grammars: files, generation, sampling and exact charts. Nothing here imports torch."""
