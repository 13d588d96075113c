"""What every encoder offers: a vector for each word."""

from typing import Any

from torch import Tensor, nn

from chartless.models.spans.batch import Batch


class Encoder(nn.Module):
    """Gives a vector for each word: that of its last subword."""

    width: int

    def forward(self, batch: Batch) -> Tensor:
        """Return `(words, width)`."""
        raise NotImplementedError

    def layer_states(self, batch: Batch) -> tuple[Tensor, ...]:
        """Return the embeddings' output and then each layer's, all `(rows, subwords, width)` and differentiable."""
        raise NotImplementedError

    def freeze_embeddings(self) -> None:
        raise NotImplementedError

    def fix_for_parsing(self) -> None:
        """Freeze the encoder, so that a gradient with respect to its activations needs less time and memory."""
        self.requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        """Return all that rebuilding the encoder takes but its weights, as plain JSON values."""
        raise NotImplementedError


def at_words(states: Tensor, batch: Batch) -> Tensor:
    """Pick `(words, width)` out of `(rows, subwords, width)`."""
    return states.flatten(0, 1).index_select(0, batch.word_positions)
