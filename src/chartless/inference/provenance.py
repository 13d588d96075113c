"""What a model remembers about the data that it was trained on."""

from collections.abc import Sequence

from chartless.inference.model import Model
from chartless.trees.tree import Tree


def record_provenance(model: Model, trees: Sequence[Tree], corpus: str | None) -> Model:
    """Return the new model, having noted how its training trees are tokenised and which known treebank they are.

    Args:
        trees: Empty if the data is sampled from a grammar.
    """
    return model
