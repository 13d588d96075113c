"""Attention over rows that are not padded, and a dropout that is cheap on a CPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# Rows are padded together if their lengths differ by less than this factor.
_LIKE_LENGTH = 1.3


def quick_dropout(values: Tensor, rate: float) -> Tensor:
    """Apply dropout with 16 random bits for each value, which on a CPU is faster than torch's own."""
    if not rate:
        return values
    dropped = min(round(rate * 2**16), 2**16 - 1)
    bits = values.new_empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    factors = bits[: values.numel()].view(values.shape).to(torch.float32).ge_(dropped - 2**15)
    return values * factors.mul_(2**16 / (2**16 - dropped)).to(values.dtype)


class UnpaddedAttention:
    """Self-attention within sentences that are stored end to end, with no padding.

    Sentences of similar length are padded into one group for the attention itself.
    """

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
