"""BERT and RoBERTa with no padding outside attention, on parameters named as in `transformers`."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.encoding.batch import Batch
from chartless.networks.words import Encoder

# Each architecture, and whether its positions start after its padding id.
_KINDS = {"bert": False, "roberta": True, "xlm-roberta": True, "camembert": True}
_PLAIN = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
# Rows are padded together if their lengths differ by less than this factor.
_LIKE_LENGTH = 1.3


@dataclass(frozen=True, kw_only=True)
class BertShape:
    """What running one takes, besides its weights."""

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
        return cls(
            layers=config["num_hidden_layers"],
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            feedforward=config["intermediate_size"],
            positions=config["max_position_embeddings"],
            first_position=config["pad_token_id"] + 1 if _KINDS[config["model_type"]] else 0,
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
    transformer: Any, shape: BertShape, batch: Batch, dropout: float = 0.0, attention_dropout: float = 0.0
) -> Tensor:
    """Return the last layer's `(words, width)`."""
    states = quick_dropout(embed(transformer.embeddings, shape, batch), dropout)
    attention = _Attention(batch.mask, shape.heads, attention_dropout)
    for number, layer in enumerate(transformer.encoder.layer, 1):
        own = layer.attention.self
        mixed = attention(*(_linear(each, states) for each in (own.query, own.key, own.value)))
        if number == shape.layers:
            # Nothing reads the other subwords any more.
            kept = unpadded_positions(batch)
            states, mixed = states.index_select(0, kept), mixed.index_select(0, kept)
        states = _residual(layer.attention.output, states, mixed, shape, dropout)
        states = _residual(layer.output, states, F.gelu(_linear(layer.intermediate.dense, states)), shape, dropout)
    return states


def quick_dropout(values: Tensor, rate: float) -> Tensor:
    """Drop values as torch does, but by 16 random bits each. On a CPU, torch draws a whole number for every one."""
    if not rate:
        return values
    dropped = min(round(rate * 2**16), 2**16 - 1)
    bits = values.new_empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    factors = bits[: values.numel()].view(values.shape).to(torch.float32).ge_(dropped - 2**15)
    return values * factors.mul_(2**16 / (2**16 - dropped)).to(values.dtype)


class _Attention:
    """Self-attention within rows that lie one after another. Only rows of like length are padded together."""

    def __init__(self, mask: Tensor, heads: int, dropout: float) -> None:
        lengths = mask.sum(1)
        starts, groups = lengths.cumsum(0) - lengths, (lengths.log() / math.log(_LIKE_LENGTH)).long()
        self._heads, self._dropout = heads, dropout
        self._masks, sources, real = [], [], []
        for group in groups.unique():
            own = mask[groups == group][:, None, None, : int(lengths[groups == group].max())]
            # Padding repeats its row's last subword, which the mask then hides.
            subwords = starts[groups == group, None, None] + own[:, 0].cumsum(-1) - 1
            sources.append((subwords * heads + torch.arange(heads, device=mask.device)[:, None]).flatten())
            real.append(own[:, 0].expand(-1, heads, -1).flatten())
            self._masks.append(own)
        self._sizes, self._sources, places = (
            list(map(len, sources)),
            torch.cat(sources),
            torch.cat(real).nonzero()[:, 0],
        )
        self._places = torch.empty_like(places).index_put_((self._sources[places],), places)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Mix by the queries, keys and values, all `(subwords, width)`."""
        size = inputs[0].shape[1] // self._heads
        padded = (each.view(-1, size).index_select(0, self._sources).split(self._sizes) for each in inputs)
        mixed = []
        for mask, *parts in zip(self._masks, *padded, strict=True):
            query, key, value = (each.view(len(mask), self._heads, -1, size) for each in parts)
            if self._dropout:
                # On a CPU the fused kernel takes no dropout, and its fallback is slower than this.
                scores = torch.add(mask.to(query.dtype).log(), query @ key.mT, alpha=size**-0.5)
                output = quick_dropout(scores.softmax(-1), self._dropout).to(value.dtype) @ value
            else:
                output = F.scaled_dot_product_attention(query, key, value, mask)
            mixed.append(output.reshape(-1, size))
        return torch.cat(mixed).index_select(0, self._places).view(inputs[0].shape)


def _residual(output: Any, states: Tensor, update: Tensor, shape: BertShape, dropout: float) -> Tensor:
    return _normalize(output.LayerNorm, states + quick_dropout(_linear(output.dense, update), dropout), shape)


def _linear(dense: Any, states: Tensor) -> Tensor:
    return F.linear(states, dense.weight, dense.bias)


def _normalize(norm: Any, states: Tensor, shape: BertShape) -> Tensor:
    return F.layer_norm(states, (shape.width,), norm.weight, norm.bias, shape.epsilon)


class StoredBert(Encoder):
    """A saved encoder, for parsing only. It is built without `transformers`, which takes seconds to import."""

    def __init__(self, config: dict[str, Any], shape: BertShape) -> None:
        super().__init__()
        self._config, self.shape, self.width = config, shape, shape.width
        width, hidden = shape.width, shape.feedforward
        tables = {"word": config["vocab_size"], "position": shape.positions, "token_type": config["type_vocab_size"]}
        embeddings = {f"{name}_embeddings": _Part(weight=_empty(rows, width)) for name, rows in tables.items()}
        layers = nn.ModuleList(
            _Part(
                attention=_Part(
                    self=_Part(**{name: _affine(width, width) for name in ("query", "key", "value")}),
                    output=_Part(dense=_affine(width, width), LayerNorm=_affine(width)),
                ),
                intermediate=_Part(dense=_affine(hidden, width)),
                output=_Part(dense=_affine(width, hidden), LayerNorm=_affine(width)),
            )
            for _ in range(shape.layers)
        )
        self.transformer = _Part(embeddings=_Part(**embeddings, LayerNorm=_affine(width)), encoder=_Part(layer=layers))

    def forward(self, batch: Batch) -> Tensor:
        return read_unpadded(self.transformer, self.shape, batch)

    def describe(self) -> dict[str, Any]:
        return self._config


class _Part(nn.Module):
    def __init__(self, /, **members: nn.Module | nn.Parameter) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def _affine(*sizes: int) -> _Part:
    return _Part(weight=_empty(*sizes), bias=_empty(sizes[0]))


def _empty(*sizes: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(sizes))
