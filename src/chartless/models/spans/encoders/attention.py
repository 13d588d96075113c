"""Self-attention for the transformer variants: softmax or geometric, with or without relative positions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Words further apart than this share one bias, so the model can take sentences longer than any that it was trained on.
_REACH = 16
# Adam moves a weight by about the learning rate each step, which is too slow for a bias that must reach several nats.
# The stored weight is therefore multiplied by this.
_BIAS_SCALE = 8.0


class RelativeBias(nn.Module):
    """A learned attention bias for each head and signed distance.

    At first every head attends to nearby words, each with its own direction and range.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        distance, head = torch.arange(-_REACH, _REACH + 1), torch.arange(heads)[:, None]
        slope = 2.0 ** (-4 * (head // 2) / max(2, (heads + 1) // 2))
        side = 1 - 2 * (head % 2)
        self.table = nn.Parameter(-slope * (distance - side).abs() / _BIAS_SCALE - (distance * side <= 0) / 4)

    def forward(self, length: int) -> Tensor:
        """Return `(heads, queries, keys)`."""
        return self.table[:, _distances(length, self.table.device).clamp(-_REACH, _REACH) + _REACH] * _BIAS_SCALE


class SelfAttention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, width: int, heads: int, *, dropout: float, geometric: bool) -> None:
        super().__init__()
        self.heads, self.dropout, self.geometric = heads, dropout, geometric
        self.inputs = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        """Mix `(rows, length, width)`. `bias` is added to the scores `(rows, heads, length, length)`."""
        query, key, value = self.inputs(states).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        dropout = self.dropout if self.training else 0.0
        # On a CPU the fused kernel takes neither dropout nor a learned bias, and its fallback is slower than ours.
        if not self.geometric and not (states.is_cpu and self.training):
            mixed = F.scaled_dot_product_attention(query, key, value, bias, dropout)
        else:
            scores = torch.add(bias, query @ key.mT, alpha=query.shape[-1] ** -0.5)
            weights = geometric_weights(scores) if self.geometric else scores.softmax(-1)
            mixed = F.dropout(weights, dropout).to(value.dtype) @ value
        output: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return output


def geometric_weights(scores: Tensor) -> Tensor:
    """Return the chance that each key is the query's nearest match (Csordás et al. 2021), `(..., queries, keys)`.

    Key `j` matches with probability `sigmoid(scores[i, j])`. Of two equally near keys the right one comes first, and a
    word never matches itself.
    """
    distance = _distances(scores.shape[-1], scores.device)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32)).masked_fill(distance == 0, -1e4)
    nearest_first = (2 * distance.abs() - (distance > 0).long()).argsort(-1)
    misses = F.logsigmoid(-scores).gather(-1, nearest_first.expand_as(scores))
    earlier_misses = (misses.cumsum(-1) - misses).gather(-1, nearest_first.argsort(-1).expand_as(scores))
    return (F.logsigmoid(scores) + earlier_misses).exp()


def _distances(length: int, device: torch.device) -> Tensor:
    """Return `key - query` as `[query, key]`."""
    positions = torch.arange(length, device=device)
    return positions - positions[:, None]
