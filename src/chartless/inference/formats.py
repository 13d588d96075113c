"""The version of what saved models and checkpoints store."""

from typing import Any

# Version 2 added the transformer variants, models of a grammar and masked language models.
# Version 3 added RNNGs and their baselines.
FORMAT_VERSION = 3


def format_header(family: str) -> dict[str, Any]:
    """Return what the description of every model begins with."""
    return {"format_version": FORMAT_VERSION, "family": family, "tokenization": "pretokenized"}
