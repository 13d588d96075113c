"""Perplexity as a torchmetric, from whole sentences' probabilities, which is all that an RNNG has."""

import torch
from torch import Tensor
from torchmetrics import Metric

# Whole numbers add up to the same in any order, on any number of processes, and on devices without float64.
_UNIT = 1e-6


class Perplexity(Metric):
    """`exp(-Σ log p(sentence) / (words + sentences))`: a sentence's end is predicted, and counts as one more word.

    Two perplexities can be compared only if the models have the same vocabulary. With no sentence it is NaN.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(3, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, log_probs: Tensor, lengths: Tensor) -> None:
        """Count sentences by their natural log-probabilities and their numbers of words, both `(sentences,)`."""
        possible = log_probs.isfinite()
        units = sum(round(value / _UNIT) for value in log_probs[possible].tolist())
        self.sums = self.sums + self.sums.new_tensor([units, int(lengths.sum()) + len(lengths), int((~possible).sum())])

    def compute(self) -> Tensor:
        units, tokens, impossible = self.sums.cpu().double()
        perplexity: Tensor = (-units * _UNIT / tokens).exp().masked_fill(impossible > 0, torch.inf)
        return perplexity
