"""A differentiable distribution over binary trees, from the scores of their spans."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from chartless.errors import InputError
from chartless.models.spans.forest import FORBIDDEN, Forest
from chartless.models.spans.vocabulary import BINARY, NULL
from chartless.trees.transforms import binarizing_spans, join_chains
from chartless.trees.tree import NO_TAG, Span, Tree


class TreeDistribution:
    """A distribution over each sentence's binary trees, in which a tree's score is the sum of its spans' scores.

    A tree over `n` words has `2n - 1` spans, counting the single words and the whole sentence, and each span has one
    label. Its probability is `exp(score) / Z`. Trees are given and returned as *indicators*: tensors of the shape of
    `scores`, which are true at the tree's spans. Results are on the scores' device, in at least single precision.

    Args:
        scores: `[sentence, start, end]` or `[sentence, start, end, label]`, for the span `words[start:end]`. Entries
            with `end <= start` or `end > length` are ignored. A score of `-inf` forbids a span or a label. If that
            leaves a sentence with no tree, its log partition is `-inf` and its other results are zero.
        lengths: The number of words in each sentence. If unset, every sentence fills the chart. A list or a tensor
            on the CPU spares an accelerator one synchronisation.

    Raises:
        InputError: The scores or the lengths have the wrong shape, or a length does not fit the chart.

    Examples:
        >>> trees = TreeDistribution(torch.zeros(2, 5, 5), [4, 3])
        >>> trees.log_partition().exp().round()  # four words have five trees, and three have two
        tensor([5., 2.])
        >>> trees.to_spans(trees.best_tree())[1]
        [(0, 3, 0), (0, 1, 0), (1, 3, 0), (1, 2, 0), (2, 3, 0)]
    """

    def __init__(self, scores: Tensor, lengths: Tensor | Sequence[int] | None = None) -> None:
        self.scores, self.lengths = scores, _checked_lengths(scores, lengths)
        self._forest = Forest(scores.detach(), self.lengths)

    def log_partition(self) -> Tensor:
        """Return `log Z`, `(sentences,)`, by the inside algorithm. It can be differentiated twice."""
        return _log_partition(self.scores, self._forest)

    def marginals(self) -> Tensor:
        """Return the probability that the tree has each span, in the shape of `scores`. It can be differentiated."""
        return _marginals(self.scores, self._forest)

    def entropy(self) -> Tensor:
        """Return each sentence's entropy in nats, `(sentences,)`. It can be differentiated."""
        return _entropy(self.scores, self._forest)

    def best_tree(self) -> Tensor:
        """Return the indicators of each sentence's most probable tree, by CKY. Ties go to the leftmost split."""
        return self._forest.descend(self._forest.viterbi, 1, lambda scores: scores.argmax(-1)).view(self.scores.shape)

    def sample(self, count: int | None = None, *, generator: torch.Generator | None = None) -> Tensor:
        """Return the indicators of a random tree for each sentence.

        Args:
            count: Draw this many independent trees for each sentence, along a new first dimension.
            generator: The source of randomness, on any device. If unset, torch's global one.
        """
        if count is not None and not (isinstance(count, int | np.integer) and count >= 0):
            raise InputError(f"the number of samples must be a whole number, not {count!r}")
        seed = torch.randint(2**62, (), generator=generator, device="cpu" if generator is None else generator.device)
        forest, noise = self._forest, np.random.default_rng(int(seed)).gumbel
        # The Gumbel-max trick: with this noise added, each option is the best with its softmax probability.
        samples = forest.descend(
            forest.inside, 1 if count is None else count, lambda scores: (scores + noise(size=scores.shape)).argmax(-1)
        )
        return samples.view(self.scores.shape if count is None else (count, *self.scores.shape))

    def log_prob(self, trees: Tensor) -> Tensor:
        """Return the log-probabilities `(..., sentences)` of indicators `(..., *scores.shape)`, differentiably.

        Raises:
            InputError: The indicators are not those of binary trees over the sentences.
        """
        chosen, dimensions = self._checked_trees(trees), tuple(range(1 - self.scores.ndim, 0))
        log_partition = self.log_partition()
        own = self.scores.where(chosen, 0).sum(dimensions, dtype=log_partition.dtype)
        return (own - log_partition).masked_fill(own <= FORBIDDEN, -torch.inf)

    def to_spans(self, trees: Tensor) -> list[list[tuple[int, int, int]]]:
        """Return each tree's `(start, end, label)` in the order that brackets open. Unlabelled spans have label 0."""
        if trees.shape != self.scores.shape:
            raise InputError(f"give one tree for each sentence, {tuple(self.scores.shape)}, not {tuple(trees.shape)}")
        found: list[list[tuple[int, int, int]]] = [[] for _ in self.lengths]
        for sentence, start, end, label in trees.reshape(self._forest.scores.shape).nonzero().tolist():
            found[sentence].append((start, end, label))
        return [sorted(spans, key=lambda span: (span[0], -span[1])) for spans in found]

    def to_trees(
        self, trees: Tensor, sentences: Sequence[Sequence[str]], labels: Sequence[str] | None = None
    ) -> list[Tree]:
        """Return indicators as a `Tree` for each sentence, with `XX` for every tag.

        Args:
            trees: One tree for each sentence.
            sentences: Their words.
            labels: The labels' names, as a model's vocabulary has them. An empty name is no phrase, which is how trees
                come to be n-ary, and a name with spaces is a unary chain. Without labels, every span is an `X`.
        """
        chains = [[] if name == BINARY else name.split() for name in self._checked_labels(sentences, labels)]
        found = []
        for words, spans in zip(sentences, self.to_spans(trees), strict=True):
            phrases = [Span(start, end, name) for start, end, label in spans for name in chains[label]]
            found.append(Tree(words, [NO_TAG] * len(words), phrases))
        return found

    def from_trees(self, trees: Sequence[Tree], labels: Sequence[str] | None = None) -> Tensor:
        """Return the indicators of a `Tree` for each sentence, binarised to the right.

        Args:
            trees: One for each sentence.
            labels: The labels' names, as for `to_trees`. Spans that are not phrases get label 0.
        """
        names = self._checked_labels([tree.words for tree in trees], labels)
        numbers, chosen = {name: number for number, name in enumerate(names)}, np.zeros(self._forest.scores.shape, bool)
        for sentence, tree in enumerate(trees):
            for (start, end), name in binary_brackets(tree).items():
                if name and len(names) > 1 and name not in numbers:
                    raise InputError(f"tree {sentence + 1} has the label {name!r}, which is not among the labels")
                chosen[sentence, start, end, numbers.get(name, NULL)] = True
        return torch.from_numpy(chosen).view(self.scores.shape).to(self.scores.device)

    def _checked_labels(self, sentences: Sequence[Sequence[str]], labels: Sequence[str] | None) -> Sequence[str]:
        if (lengths := list(map(len, sentences))) != self.lengths:
            raise InputError(f"the sentences have {lengths} words, but the scores are for {self.lengths}")
        names, count = ["X"] if labels is None else labels, self._forest.scores.shape[3]
        if len(names) != count:
            raise InputError(f"the scores have {count} label(s), so give as many names as `labels`")
        return names

    def _checked_trees(self, trees: Tensor) -> Tensor:
        shape, forest = self.scores.shape, self._forest
        if not isinstance(trees, Tensor) or trees.shape[-len(shape) :] != shape:
            raise InputError(f"trees must be indicators whose shape ends in {tuple(shape)}; from_trees makes them")
        chosen = trees.to(self.scores.device, torch.bool)
        counts = chosen.reshape(*trees.shape[: -len(shape)], *forest.scores.shape).sum(-1)
        is_real, lengths = forest.send(forest.is_real), forest.send(forest.lengths)
        # Two spans cross if, for some i < j, one starts at i and passes j, and one ends at j and starts before i.
        passes, precedes = counts.cumsum(-1) < counts.sum(-1, keepdim=True), counts.cumsum(-2) > counts
        wrong = ((counts > is_real) | (passes & precedes & is_real)).any((-2, -1))
        if len(found := (wrong | (counts.sum((-2, -1)) != 2 * lengths - 1)).nonzero()):
            raise InputError(
                f"the indicators for sentence {int(found[0, -1]) + 1} are not a binary tree: n words need 2n - 1 spans "
                "that do not cross, single words included, with one label each"
            )
        return chosen


def _checked_lengths(scores: Tensor, lengths: Tensor | Sequence[int] | None) -> list[int]:
    if not isinstance(scores, Tensor) or scores.is_complex():
        raise InputError(f"the scores must be a tensor of real numbers, not {getattr(scores, 'dtype', type(scores))}")
    if scores.ndim not in (3, 4) or not scores.shape[1] == scores.shape[2] > 1 or 0 in scores.shape[3:]:
        raise InputError(
            "the scores must be [sentence, start, end] or [sentence, start, end, label], where start and end both "
            f"run over the n + 1 boundaries of n words; their shape is {tuple(scores.shape)}"
        )
    count, most = len(scores), scores.shape[1] - 1
    given = np.asarray([most] * count if lengths is None else lengths.tolist() if torch.is_tensor(lengths) else lengths)
    if given.shape != (count,) or (count and given.dtype.kind not in "iu"):
        raise InputError(f"the lengths must be {count} whole number(s), one for each sentence, not {lengths!r:.60}")
    if len(wrong := given[(given < 1) | (given > most)]):
        raise InputError(f"scores over {most + 1} boundaries fit sentences of 1 to {most} words, not {wrong[0]}")
    return list(given.tolist())


def binary_brackets(tree: Tree) -> dict[tuple[int, int], str]:
    """Return the label of each span of the tree once it is binary. It is empty where the span is not a phrase."""
    words = [(at, at + 1) for at in range(len(tree.words))]
    added = [(start, end) for start, end, _ in binarizing_spans(tree)]
    return dict.fromkeys([(0, len(words)), *words, *added], "") | join_chains(tree)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, forest: Forest) -> Tensor:
        ctx.save_for_backward(scores)
        ctx.forest = forest
        return forest.at_roots(forest.inside)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (scores,), forest = ctx.saved_tensors, ctx.forest
        if torch.is_grad_enabled():
            return _marginals(scores, forest) * gradient.view(-1, *[1] * (scores.ndim - 1)), None
        return forest.among_labels(forest.table(forest.outside).mul_(gradient[:, None, None])).view_as(scores), None


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, forest: Forest) -> Tensor:
        ctx.save_for_backward(scores)
        ctx.forest = forest
        return forest.among_labels(forest.table(forest.outside)).view_as(scores).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.forest.covariances(gradient.reshape(ctx.forest.scores.shape)).view_as(*ctx.saved_tensors), None


class _Entropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, forest: Forest) -> Tensor:
        ctx.save_for_backward(scores)
        ctx.forest = forest
        expected_score = (forest.table(forest.outside) * forest.means(forest.scores)).sum((1, 2))
        return (forest.at_roots(forest.inside) - expected_score).clamp_(min=0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        covariances = ctx.forest.covariances(ctx.forest.scores)
        return covariances.mul_(-gradient[:, None, None, None]).view_as(*ctx.saved_tensors), None


_entropy: Callable[..., Tensor] = _Entropy.apply
_log_partition: Callable[..., Tensor] = _LogPartition.apply
_marginals: Callable[..., Tensor] = _Marginals.apply
