"""BERT and RoBERTa with no padding outside attention, on parameters named as in `transformers`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from chartless.models.spans.batch import Batch
from chartless.models.spans.encoders.unpadded import UnpaddedAttention, quick_dropout

# The supported architectures, and whether each one numbers its positions from after its padding id.
_KINDS = {"bert": False, "roberta": True, "xlm-roberta": True, "camembert": True}
_SIZES = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "max_position_embeddings")
_PLAIN = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}


@dataclass(frozen=True, kw_only=True)
class BertShape:
    """The sizes and settings that running a BERT needs, besides its weights."""

    layers: int
    width: int
    heads: int
    feedforward: int
    positions: int
    first_position: int
    epsilon: float

    @classmethod
    def of(cls, config: dict[str, Any]) -> "BertShape | None":
        """Return the shape that a `transformers` configuration gives, or `None` if it is any other architecture."""
        if config.get("model_type") not in _KINDS or any(config.get(key, it) != it for key, it in _PLAIN.items()):
            return None
        # A damaged configuration is left to `transformers`, which says what is wrong with it.
        if not all(type(size) is int and size > 0 for size in map(config.get, _SIZES)):
            return None
        if config["hidden_size"] % config["num_attention_heads"] or not isinstance(config.get("layer_norm_eps"), float):
            return None
        padding = config.get("pad_token_id") if _KINDS[config["model_type"]] else -1
        if not isinstance(padding, int) or padding < -1:
            return None
        return cls(
            layers=config["num_hidden_layers"],
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            feedforward=config["intermediate_size"],
            positions=config["max_position_embeddings"],
            first_position=padding + 1,
            epsilon=config["layer_norm_eps"],
        )


def embed(embeddings: Any, shape: BertShape, batch: Batch) -> Tensor:
    """Return the first layer's input `(subwords, width)`, one row after another."""
    states = F.embedding(batch.subwords[batch.mask], embeddings.word_embeddings.weight)
    states += embeddings.token_type_embeddings.weight[0]
    states += F.embedding(batch.mask.nonzero()[:, 1] + shape.first_position, embeddings.position_embeddings.weight)
    return _normalize(embeddings.LayerNorm, states, shape)


def unpadded_positions(batch: Batch) -> Tensor:
    """Return where each word's last subword lies in the rows of `embed`."""
    return batch.mask.flatten().cumsum(0)[batch.word_positions] - 1


def read_unpadded(
    transformer: Any,
    shape: BertShape,
    batch: Batch,
    dropout: float = 0.0,
    attention_dropout: float = 0.0,
    multiply: Callable[[Tensor, Tensor, Tensor], Tensor] = F.linear,
) -> Tensor:
    """Return the last layer's `(words, width)`. `multiply` runs the linear layers."""

    def linear(dense: Any, inputs: Tensor) -> Tensor:
        return multiply(inputs, dense.weight, dense.bias)

    def residual(output: Any, states: Tensor, update: Tensor) -> Tensor:
        return _normalize(output.LayerNorm, states + quick_dropout(linear(output.dense, update), dropout), shape)

    states = quick_dropout(embed(transformer.embeddings, shape, batch), dropout)
    attention = UnpaddedAttention(batch.mask, shape.heads, attention_dropout)
    for number, layer in enumerate(transformer.encoder.layer, 1):
        own = layer.attention.self
        mixed = attention(*(linear(each, states) for each in (own.query, own.key, own.value)))
        if number == shape.layers:
            # After the last attention only each word's last subword is needed, so drop the others.
            kept = unpadded_positions(batch)
            states, mixed = states.index_select(0, kept), mixed.index_select(0, kept)
        states = residual(layer.attention.output, states, mixed)
        states = residual(layer.output, states, F.gelu(linear(layer.intermediate.dense, states)))
    return states


def _normalize(norm: Any, states: Tensor, shape: BertShape) -> Tensor:
    return F.layer_norm(states, (shape.width,), norm.weight, norm.bias, shape.epsilon)
