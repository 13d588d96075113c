"""Reading and predicting whole words, for RNNGs and language models alike."""

import torch
from torch import Tensor, nn

# Ids fall with frequency, so most words are among the first and need only the first, small softmax.
_CUTOFFS = (500, 2_500, 20_000)


def embedding(count: int, width: int) -> nn.Embedding:
    table = nn.Embedding(count, width)
    # Adam would take long to move vectors as large as torch's default.
    nn.init.normal_(table.weight, std=0.5)
    return table


class WordSoftmax(nn.Module):
    """`p(word) = p(its frequency band) p(word | band)`, the adaptive softmax of Grave et al. (2017).

    A vocabulary too small to gain from bands has a plain softmax.
    """

    def __init__(self, width: int, words: int) -> None:
        super().__init__()
        cutoffs = [cutoff for band, cutoff in enumerate(_CUTOFFS, 1) if 2 * cutoff <= words and width >> band]
        self.layer: nn.AdaptiveLogSoftmaxWithLoss | nn.Linear
        if cutoffs:
            self.layer = nn.AdaptiveLogSoftmaxWithLoss(width, words, cutoffs, div_value=2, head_bias=True)
        else:
            self.layer = nn.Linear(width, words)

    def forward(self, states: Tensor, words: Tensor) -> Tensor:
        """Return the log-probability of one word after each state, `(states,)`."""
        if isinstance(self.layer, nn.Linear) or not len(words):
            return self.distribution(states).gather(1, words[:, None]).squeeze(1)
        with torch.autocast(states.device.type, enabled=False):
            log_probs: Tensor = self.layer(states.to(self._dtype), words).output
        return log_probs

    def distribution(self, states: Tensor) -> Tensor:
        """Return the log-probability of every word, `(states, words)`."""
        with torch.autocast(states.device.type, enabled=False):
            states = states.to(self._dtype)
            if isinstance(self.layer, nn.Linear):
                return torch.log_softmax(self.layer(states), 1)
            return self.layer.log_prob(states)

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype
