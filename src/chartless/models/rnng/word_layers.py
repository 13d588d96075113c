"""The layers that read and predict words, for RNNGs and the LSTM alike: whole words, or words spelt in subwords."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from chartless.models.rnng.subwords import Spellings
from chartless.models.transfer import upload

# Gives the log-probability of one outcome after each state.
Softmax = Callable[[Tensor, Tensor], Tensor]

# The ids at which a new frequency band starts. Most of a text lies in the first band, whose softmax is small.
_WORD_BANDS = (500, 2_500, 20_000)
_SUBWORD_BANDS = (256, 1_024, 2_560, 5_120, 16_384)
# How many of a word's earlier subwords the next one depends on.
_CONTEXT = 2
# Outside training, about so many subwords are scored at once, so that long words cannot exhaust the memory.
_SUBWORDS_AT_ONCE = 4_096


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
        cutoffs = [cutoff for band, cutoff in enumerate(_WORD_BANDS, 1) if 2 * cutoff <= words and width >> band]
        self.layer: nn.AdaptiveLogSoftmaxWithLoss | nn.Linear
        if cutoffs:
            self.layer = nn.AdaptiveLogSoftmaxWithLoss(width, words, cutoffs, div_value=2, head_bias=True)
        else:
            self.layer = nn.Linear(width, words)

    def forward(self, states: Tensor, words: Tensor, host_words: NDArray[np.int64] | None = None) -> Tensor:
        """Return the log-probability of one word after each state, `(states,)`.

        Args:
            states: `(states, width)`.
            words: The words' ids, `(states,)`.
            host_words: The same ids on the CPU. Without them, the CPU must wait for an accelerator to send the ids.
        """
        if isinstance(self.layer, nn.Linear) or not len(words):
            return self.distribution(states).gather(1, words[:, None]).squeeze(1)
        layer, ids = self.layer, words.cpu().numpy() if host_words is None else host_words
        with torch.autocast(states.device.type, enabled=False):
            return _by_bands(self.softmaxes(), layer.cutoffs[:-1], states.to(self._dtype), ids)

    def distribution(self, states: Tensor) -> Tensor:
        """Return the log-probability of every word, `(states, words)`."""
        with torch.autocast(states.device.type, enabled=False):
            states = states.to(self._dtype)
            if isinstance(self.layer, nn.Linear):
                return torch.log_softmax(self.layer(states), 1)
            return self.layer.log_prob(states)

    def softmaxes(self) -> Sequence[Softmax]:
        """Return the softmax over the first band's words and the other bands' shares, and then each other band's."""
        assert isinstance(self.layer, nn.AdaptiveLogSoftmaxWithLoss)
        return [partial(_chosen, each) for each in (self.layer.head, *self.layer.tail)]

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype


class Speller(nn.Module):
    """Reads and predicts words that are spelt in subwords, so that the rest of a network sees only whole words.

    A word's first subword is predicted from the network's state, and each later one from that state and the two
    subwords before it. The softmax has frequency bands, and its weights are the embeddings (Press and Wolf 2017).
    """

    def __init__(self, width: int, subwords: int) -> None:
        super().__init__()
        self.cutoffs = [cutoff for cutoff in _SUBWORD_BANDS if 1.5 * cutoff <= subwords]
        self.embeddings, self.bands = embedding(subwords, width), nn.Parameter(torch.zeros(len(self.cutoffs), width))
        # Ids are ranks by frequency, so the softmax starts from Zipf's law.
        zipf = -torch.arange(2.0, subwords + 2).log()
        masses = [band.logsumexp(0, keepdim=True) for band in zipf.tensor_split(self.cutoffs)[1:]]
        self.bias = nn.Parameter(torch.cat([*masses, zipf]))
        self.first = nn.Linear(width, width)
        self.later = nn.Sequential(nn.Linear((1 + _CONTEXT) * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        # Embeddings are of the size that suits an LSTM's input, which would make the logits too large.
        self._scale = 4 / width**0.5

    def embed(self, spellings: Spellings) -> Tensor:
        """Return each word's vector, `(words, width)`: its last subword's, which shows inflection, plus its others'."""
        subwords, owners, places = spellings.spell(np.arange(len(spellings.sizes)))
        others = spellings.sizes[owners] - 1
        divisors = np.where(places == others, 1, others)
        ids, rows, counts = upload([subwords, owners, divisors], self.bias.device)
        vectors: Tensor = self.embeddings(ids) / counts[:, None].to(self.bias.dtype).sqrt()
        return vectors.new_zeros(len(spellings.sizes), vectors.shape[1]).index_add(0, rows, vectors)

    def forward(self, states: Tensor, words: NDArray[np.int64], spellings: Spellings) -> Tensor:
        """Return the log-probability of one word after each state, `(states,)`. `words` are rows of `spellings`."""
        if self.training or spellings.sizes[words].sum() <= _SUBWORDS_AT_ONCE:
            return self._log_probs(states, words, spellings)
        starts = np.flatnonzero(np.diff(spellings.sizes[words].cumsum() // _SUBWORDS_AT_ONCE)) + 1
        parts = zip(states.tensor_split(starts.tolist()), np.split(words, starts), strict=True)
        return torch.cat([self._log_probs(*part, spellings) for part in parts])

    def _log_probs(self, states: Tensor, words: NDArray[np.int64], spellings: Spellings) -> Tensor:
        subwords, owners, places = spellings.spell(words)
        later = np.flatnonzero(places)
        steps = np.arange(1, _CONTEXT + 1)
        before = np.where(steps <= places[later, None], subwords[(later[:, None] - steps).clip(min=0)], 0)
        rows, contexts = upload([owners[later], before.flatten()], states.device)
        with torch.autocast(states.device.type, enabled=False):
            states = states.to(self.bias.dtype)
            queries = torch.cat([self.first(states), self._continue(states.index_select(0, rows), contexts)])
            ids = np.concatenate([subwords[places == 0], subwords[later]])
            log_probs = _by_bands(self.softmaxes(), self.cutoffs, queries * self._scale, ids)
        return log_probs[: len(words)].index_add(0, rows, log_probs[len(words) :])

    def distribution(self, states: Tensor, spelt: Tensor) -> Tensor:
        """Return the log-probability of every next subword, `(states, subwords)`, after `spelt`, `(states, so far)`."""
        contexts = F.pad(spelt, (_CONTEXT, 0))[:, -_CONTEXT:].flip(1).flatten()
        queries = (self._continue(states, contexts) if spelt.shape[1] else self.first(states)) * self._scale
        first, *tails = (F.linear(queries, *each).log_softmax(1) for each in self.output_weights())
        size = first.shape[1] - len(tails)
        rest = (first[:, size + band, None] + tail for band, tail in enumerate(tails))
        return torch.cat([first[:, :size], *rest], 1)

    def _continue(self, states: Tensor, contexts: Tensor) -> Tensor:
        before = self.embeddings(contexts).view(len(states), _CONTEXT * states.shape[1])
        queries: Tensor = self.later(torch.cat([states, before], 1))
        return queries

    def output_weights(self) -> list[tuple[Tensor, Tensor]]:
        """Return a weight and a bias for the first band's subwords and the other bands' shares, then for each other."""
        sizes = np.diff([0, *self.cutoffs, self.embeddings.num_embeddings]).tolist()
        weight, *weights = self.embeddings.weight.split(sizes)
        shares, bias, *biases = self.bias.split([len(self.cutoffs), *sizes])
        return [(torch.cat([weight, self.bands]), torch.cat([bias, shares])), *zip(weights, biases, strict=True)]

    def softmaxes(self) -> Sequence[Softmax]:
        return [partial(_chosen, partial(F.linear, weight=weight, bias=bias)) for weight, bias in self.output_weights()]


def _by_bands(softmaxes: Sequence[Softmax], cutoffs: Sequence[int], states: Tensor, ids: NDArray[np.int64]) -> Tensor:
    """Return each id's log-probability under an adaptive softmax, running each tail only on the states that need it.

    torch's own layer waits for an accelerator twice in every band, so here the CPU sorts the ids into bands.
    """
    (head, *tails), bands = softmaxes, np.searchsorted(cutoffs, ids, side="right")
    order, sizes = np.argsort(bands, kind="stable"), np.bincount(bands, minlength=len(cutoffs) + 1).tolist()
    rare, starts = order[sizes[0] :], np.array([0, *cutoffs])
    in_head = np.where(bands, starts[min(1, len(cutoffs))] + bands - 1, ids)
    columns, rows, in_tails = upload([in_head, rare, (ids - starts[bands])[rare]], states.device)
    log_probs = head(states, columns)
    by_tail = zip(tails, states.index_select(0, rows).split(sizes[1:]), in_tails.split(sizes[1:]), strict=True)
    found = [tail(part, chosen) for tail, part, chosen in by_tail if len(chosen)]
    return log_probs.index_add(0, rows, torch.cat(found)) if found else log_probs


def _chosen(layer: Callable[[Tensor], Tensor], states: Tensor, columns: Tensor) -> Tensor:
    """Return the log-probability of one column in each row of the layer's logits."""
    return -F.cross_entropy(layer(states), columns, reduction="none")
