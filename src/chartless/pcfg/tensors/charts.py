"""Exact CKY in batched torch, on any device.

The best parse is the gradient of the best score with respect to the chart (Khalighinejad et al., appendix A).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from chartless.errors import InputError
from chartless.pcfg.arrays import ExactParse
from chartless.pcfg.grammar import IMPOSSIBLE, Grammar, log_of


class TorchCharts(nn.Module):
    """`ExactParser.parse` in torch, for one padded batch. Its buffers are float64, and `.to()` converts them."""

    lexicon: Tensor
    pairs: Tensor
    weights: Tensor

    def __init__(self, grammar: Grammar) -> None:
        super().__init__()
        self.grammar = grammar
        pairs, which = grammar.pairs
        # One more pair, which no rule has, keeps every reduction non-empty.
        weights = torch.full((len(grammar.symbols), len(pairs) + 1), IMPOSSIBLE, dtype=torch.float64)
        weights[torch.tensor(grammar.rules[:, 0]), torch.tensor(which)] = torch.tensor(log_of(grammar.probabilities))
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("pairs", torch.tensor([*pairs.tolist(), [0, 0]]), persistent=False)
        self.register_buffer("lexicon", torch.tensor(log_of(grammar.lexicon)), persistent=False)

    def parse(self, sentences: Sequence[Sequence[str]]) -> list[ExactParse]:
        """Return each sentence's most probable tree, read from a subgradient of the best score."""
        scores, chosen = self._differentiate(sentences)
        nodes: list[list[list[int]]] = [[] for _ in sentences]
        for sentence, *node in chosen.nonzero().tolist():
            nodes[sentence].append(node)
        return [
            ExactParse(
                self.grammar.tree(words, sorted(found, key=lambda node: (node[0], -node[1]))) if found else None, score
            )
            for words, found, score in zip(sentences, nodes, scores.tolist(), strict=True)
        ]

    def _differentiate(self, sentences: Sequence[Sequence[str]]) -> tuple[Tensor, Tensor]:
        """Return the best scores, and their gradient as `[sentence, start, end, symbol]`."""
        with torch.inference_mode(False), torch.enable_grad():
            roots, rows = self._fill(sentences)
            gradients = torch.autograd.grad(roots, rows, (roots > IMPOSSIBLE / 2).to(roots.dtype))
        count, longest, symbols = rows[0].shape
        table = roots.new_zeros(count, longest + 1, longest + 1, symbols)
        for length, gradient in enumerate(gradients, 1):
            table.diagonal(length, 1, 2).copy_(gradient.transpose(1, 2))
        return roots.detach().masked_fill(roots < IMPOSSIBLE / 2, -torch.inf), table

    def _fill(self, sentences: Sequence[Sequence[str]]) -> tuple[Tensor, list[Tensor]]:
        """Return the root scores, and the chart as a `(sentences, starts, symbols)` tensor for each span length."""
        ids = padded_ids(self.grammar, sentences)
        rows = [self.lexicon[ids.to(self.lexicon.device)].requires_grad_()]
        # Copies, since autograd refuses buffers that were made or moved in inference mode.
        left, right, weights = self.pairs[:, 0].clone(), self.pairs[:, 1].clone(), self.weights.clone()

        while len(rows) < ids.shape[1]:
            starts = rows[-1].shape[1] - 1
            lefts = torch.stack([row[:, :starts] for row in rows])
            rights = torch.stack([row[:, -starts:] for row in reversed(rows)])
            # Unlike `amax`, which shares the gradient among ties, `max` gives all of it to one.
            children = (lefts.index_select(-1, left) + rights.index_select(-1, right)).max(0).values
            rows.append((children[:, :, None] + weights).max(-1).values.clamp(min=IMPOSSIBLE))
        lengths = torch.tensor([len(words) for words in sentences], device=weights.device)
        roots = torch.stack([row[:, 0, 0] for row in rows], 1).gather(1, lengths[:, None] - 1).squeeze(1)
        return roots, rows


def padded_ids(grammar: Grammar, sentences: Sequence[Sequence[str]]) -> Tensor:
    """Return a batch's word ids, `(sentences, longest)`, padded with zeros."""
    if not sentences:
        raise InputError("a batch needs at least one sentence")
    return pad_sequence([torch.tensor(grammar.parsable_ids(words)) for words in sentences], batch_first=True)
