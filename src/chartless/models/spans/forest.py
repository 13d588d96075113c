"""The inside and outside passes over all the binary trees of a batch, on which `TreeDistribution` is built."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from chartless.models.spans.decoding.cky import Chart, fill_chart
from chartless.models.transfer import can_overlap

# Stands for -inf inside the chart, where differences of infinities would be NaN. Millions of them can be added up.
FORBIDDEN = -1e30
# How many labels' scores are summed at a time: few enough for a CPU's cache, and enough to keep a GPU busy.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**17, 2**25


def _maximum(splits: Any) -> Any:
    return splits.amax(0) if isinstance(splits, Tensor) else splits.max(0)


def _log_sum(splits: Any) -> Any:
    """Return `logsumexp` over the splits, faster because they are finite and may be overwritten."""
    library: Any = torch if isinstance(splits, Tensor) else np
    top = _maximum(splits)
    splits -= top
    return library.log(library.exp(splits, out=splits).sum(0)) + top


def _softmax(splits: Any) -> Any:
    if isinstance(splits, Tensor):
        return splits.softmax(0)
    splits -= splits.max(0)
    np.exp(splits, out=splits)
    splits /= splits.sum(0)
    return splits


class Forest:
    """The dynamic programs over all the trees of a batch. They run outside autograd, in O(n³) time and O(n²) memory.

    Their methods exchange *tables*, `[sentence, start, end]`.
    """

    def __init__(self, scores: Tensor, lengths: list[int]) -> None:
        self.scores = scores if scores.ndim == 4 else scores[..., None]
        self.dtype, self.longest = torch.promote_types(scores.dtype, torch.float32), max(lengths, default=1)
        self.lengths, posts = np.array(lengths, np.int64), np.arange(scores.shape[1])
        self.is_real = (posts[:, None] < posts) & (posts <= self.lengths[:, None, None])
        self.roots = self.send((self.lengths - 1) * self.longest * len(lengths) + np.arange(len(lengths)))

    def send(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.scores.device, non_blocking=can_overlap(self.scores.device))

    def by_width(self, table: Tensor) -> Tensor:
        """Return a view of a contiguous table in a chart's layout. Past a row's end, it runs on below the diagonal."""
        count, posts, _ = table.shape
        return table.as_strided((self.longest, self.longest, count), (1, posts + 1, posts * posts), 1)

    def table(self, chart: Chart) -> Tensor:
        table = self.scores.new_zeros(self.is_real.shape, dtype=self.dtype)
        self.by_width(table).copy_(chart.values)
        return table

    @cached_property
    def chunks(self) -> list[Tensor]:
        """Return the real spans' places in a flattened table, in groups whose labels' scores fit a cache."""
        size = (_CPU_CHUNK if self.scores.is_cpu else _ACCELERATOR_CHUNK) // self.scores.shape[3] + 1
        places = self.send(np.flatnonzero(self.is_real))
        return [places[at : at + size] for at in range(0, len(places), size)]

    def rows(self, dense: Tensor, places: Tensor) -> Tensor:
        """Return a copy of some spans' entries, `(spans, labels)`, from `[sentence, start, end, label]`."""
        return dense.flatten(0, 2).index_select(0, places).to(self.dtype)

    def over_labels(self, dense: Tensor, combine: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `dense` as a table. If there are several labels, `combine` turns spans' places into their values."""
        table = dense.new_zeros(self.is_real.shape, dtype=self.dtype)
        if dense.shape[3] == 1:
            return table.copy_(dense[..., 0]).masked_fill_(self.send(~self.is_real), 0)
        for places in self.chunks:
            table.view(-1, 1).index_copy_(0, places, combine(places))
        return table

    def label_weights(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """Return `exp(scores - shift)` for spans' labels, each span's sum of it `(spans, 1)`, and the shift."""
        # Most scores need no shift to stay in range, and finding each span's maximum takes longer than all the rest.
        if places.is_cpu:
            weights = self.rows(self.scores, places).exp_()
            sums = weights.sum(1, keepdim=True)
            if ((host := sums.numpy()) > 1e-20).all() and (host < 1e20).all():
                return weights, sums, 0.0
        scores = self.rows(self.scores, places)
        top = scores.amax(1, keepdim=True).clamp_(min=FORBIDDEN)
        weights = scores.sub_(top).exp_()
        return weights, weights.sum(1, keepdim=True).clamp_(min=1), top

    def among_labels(self, table: Tensor, more: Callable[[Tensor, Tensor], Tensor] | None = None) -> Tensor:
        """Share each span's value among its labels by their probabilities: `[sentence, start, end, label]`.

        `more` turns spans' places and their labels' weights into something to add to the values first.
        """
        if self.scores.shape[3] == 1:
            return table[..., None]
        shares = table.new_zeros(self.scores.shape)
        for places in self.chunks:
            (weights, sums, _), value = self.label_weights(places), table.view(-1, 1).index_select(0, places)
            weights.mul_((value if more is None else more(places, weights).add_(value)).div_(sums))
            shares.flatten(0, 2).index_copy_(0, places, weights)
        return shares

    def fill(self, table: Tensor, combine: Callable[[Any], Any]) -> Chart:
        """Return the chart in which a span holds its own value, plus what `combine` makes of its splits' sums."""
        scores = self.by_width(table).clone(memory_format=torch.contiguous_format)
        return fill_chart(scores.clamp_(min=FORBIDDEN), combine)

    def at_roots(self, chart: Chart) -> Tensor:
        """Return the value of each whole sentence, or `-inf` if it has no tree."""
        return torch.threshold(chart.values.view(-1).index_select(0, self.roots), FORBIDDEN / 2, -torch.inf)

    @cached_property
    def inside(self) -> Chart:
        def log_sum(places: Tensor) -> Tensor:
            _, sums, shift = self.label_weights(places)
            return sums.log_().add_(shift)

        return self.fill(self.over_labels(self.scores, log_sum), _log_sum)

    @property
    def viterbi(self) -> Chart:
        """The score of each span's best subtree."""
        return self.fill(self.over_labels(self.scores, lambda at: self.rows(self.scores, at).amax(1, True)), _maximum)

    def flow_down(self, at_roots: Tensor, more: Callable[[int, Any], Any] | None = None) -> Chart:
        """Return the chart in which, from the roots down, each span shares its value among its splits by probability.

        Both parts of a split receive its share. `more` turns a width and the splits' probabilities into something to
        add to the value first. The result is in `by_first`.
        """
        zeros = at_roots.new_zeros(2, self.longest, self.longest, len(at_roots))
        zeros.view(-1).index_copy_(0, self.roots, at_roots)
        chart = Chart.of(zeros[0], zeros[1])
        with np.errstate(all="ignore"):
            for width in range(self.longest, 0, -1):
                value, as_right_part = chart.cells(width)
                value += as_right_part
                if width > 1:
                    shares = _softmax(self.inside.splits(width))
                    shares *= value if more is None else value + more(width, shares)
                    for part in chart.parts(width):
                        part += shares
        return chart

    @cached_property
    def outside(self) -> Chart:
        """Each span's probability, by the outside pass. A root's is 1, unless the sentence has no tree."""
        return self.flow_down((self.at_roots(self.inside) != -torch.inf).to(self.dtype))

    def means(self, values: Tensor) -> Tensor:
        """Return the table of the mean of `values` over each span's labels. What is impossible is left out."""

        def mean(places: Tensor) -> Tensor:
            weights, sums, _ = self.label_weights(places)
            return self.rows(values, places).masked_fill_(weights == 0, 0).mul_(weights.div_(sums)).sum(1, keepdim=True)

        return self.over_labels(values, mean).masked_fill_(self.table(self.outside) == 0, 0)

    def covariances(self, values: Tensor) -> Tensor:
        """Return the covariance of each indicator with a tree's sum of `values`: the Hessian of `log Z` times them.

        This is the inside and the outside pass again, differentiated in forward mode in the direction of the values.
        """
        marginals, means = self.table(self.outside).view(-1, 1), self.means(values)
        # The expected sum within each span. A span with `k` splits is `k + 1` words wide.
        within = self.fill(means, lambda splits: (splits * _softmax(self.inside.splits(len(splits) + 1))).sum(0))

        def of_splits(width: int, probabilities: Any) -> Any:
            splits = within.splits(width)
            return (splits - (splits * probabilities).sum(0)) * self.outside.cells(width)[0]

        def of_labels(places: Tensor, weights: Tensor) -> Tensor:
            own, marginal = self.rows(values, places) - means.view(-1, 1)[places], marginals[places]
            return own.masked_fill_(weights * marginal == 0, 0).mul_(marginal)

        return self.among_labels(self.table(self.flow_down(means.new_zeros(len(means)), of_splits)), of_labels)

    def descend(self, chart: Chart, count: int, choose: Callable[[NDArray[Any]], NDArray[Any]]) -> Tensor:
        """Return indicators of `count` trees for each sentence. `choose` picks each split and label from their scores.

        The steps are many and tiny, so they run on the host.
        """
        # A split that is not inside a span adds up to -inf.
        table = np.where(self.is_real, self.table(chart).cpu().numpy(), -np.inf)
        sentences, posts = np.arange(len(table)), np.arange(table.shape[1])
        sample, sentence = np.meshgrid(np.arange(count), sentences[table[sentences, 0, self.lengths] > FORBIDDEN / 2])
        sample, sentence = sample.ravel(), sentence.ravel()
        # For each tree and boundary, the end of the span that starts there and has not been split yet.
        pending, tree = self.lengths[sentence, None] * (posts == 0), np.arange(len(sentence))
        chosen = (posts[:, None] + 1 == posts) & self.is_real[sentence]
        # A tree over n words has n - 1 splits. A shorter sentence then takes its first word, which changes nothing.
        for _ in range(self.longest - 1):
            start = (pending > posts + 1).argmax(1)
            end = pending[tree, start]
            middle = choose(table[sentence, start] + table[sentence, :, end])
            pending[tree, start], pending[tree, middle], chosen[tree, start, end] = middle, end, True
        tree, start, end = np.unravel_index(np.flatnonzero(chosen), chosen.shape)
        sample, *span = self.send(np.stack([sample[tree], sentence[tree], start, end]))
        label = self.send(choose(self.scores[tuple(span)].to(self.dtype).cpu().numpy()))
        trees = self.scores.new_zeros((count, *self.scores.shape), dtype=torch.bool)
        return trees.index_put_((sample, *span, label), trees.new_ones(()))
