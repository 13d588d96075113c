"""The exact `k` best trees of one sentence, under constraints if there are any.

A tree is a set of labelled spans that do not cross, and its score is the sum of their margins over the null label, each
with the model's bonus. CKY reaches one such tree by many binarisations, so here a span splits only after its first
child, and the other children stay together. A first child of several words is then always a phrase, and every tree has
exactly one derivation.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from chartless.models.spans.decoding.constraints import Rules
from chartless.models.spans.decoding.decoders import DecodeOptions, ScoreSpans, scores_in_chunks
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.vocabulary import NULL, Vocabulary

# The search keeps up to `k` labels for every span, so its memory grows with both.
MAX_K, MAX_K_BEST_WORDS = 1_000, 500

Floats = NDArray[np.floating[Any]]
# The search is a series of decisions about `words[start:end]`: its label, if it must be a phrase (`phrase`); its label
# or none (`any`); or where its first child ends (`split`).
_Node = tuple[Literal["phrase", "any", "split"], int, int]
# A linked list, so that derivations can share their common parts without copying.
_Linked = tuple[Any, "_Linked"] | None


class Found(NamedTuple):
    """A tree's score, and `(start, end, label id)` for each of its phrases in the order that their brackets open."""

    score: float
    phrases: list[tuple[int, int, int]]


class _Choices(NamedTuple):
    """The labels that each span may take, with their scores. A forbidden choice scores `-inf`.

    Spans are in the order of `np.triu_indices(length + 1, 1)`.

    Attributes:
        margins, labels: The best labels other than the null one, best first, `(spans, at most k)`.
        null: `(spans,)`.
    """

    margins: Floats
    labels: NDArray[np.int32]
    null: Floats


def k_best_trees(
    score: ScoreSpans,
    index: SpanIndex,
    vocabulary: Vocabulary,
    k: int,
    rules: Rules | None = None,
    selection: DecodeOptions | None = None,
) -> list[Found]:
    """Return the best trees of the one sentence of `index`, best first: `k` of them, or all that there are.

    The cost is cubic in the sentence's length for the first tree, and about linear for each after it.
    """
    length, choices = len(index.sentence), _choices(score, index, vocabulary, k, rules)
    if selection is not None:
        choices.margins[:] += selection.bonus
        # Constraints that forbid every label of the root overrule the model.
        if selection.single_root and choices.margins[root := _number(0, length, length), 0] > -np.inf:
            choices.null[root] = -np.inf
    return list(_search(_Chart(choices, length), k))


def has_tree(length: int, vocabulary: Vocabulary, rules: Rules) -> bool:
    """Tell whether any tree obeys the rules, whatever the scores."""
    index, row = SpanIndex(torch.tensor([length])), torch.zeros(1, len(vocabulary.labels))
    return bool(k_best_trees(lambda spans: row.expand(len(spans.first), -1), index, vocabulary, 1, rules))


def _number(start: int, end: int, length: int) -> int:
    return start * (2 * length - start + 1) // 2 + end - start - 1


def _choices(score: ScoreSpans, index: SpanIndex, vocabulary: Vocabulary, k: int, rules: Rules | None) -> _Choices:
    length, width = len(index.sentence), min(k, len(vocabulary.labels))
    no_phrase = [number for number, chain in enumerate(vocabulary.chains) if not chain]
    named = {_number(*span, length): allowed for span, allowed in (rules.allowed if rules else {}).items()}
    numbers = np.array(sorted(named), dtype=np.int64)
    margins, labels = np.empty((len(index), width), np.float32), np.empty((len(index), width), np.int32)
    null = np.zeros(len(index))
    for chunk, scores in scores_in_chunks(score, index):
        own = (scores - scores[:, NULL, None]).float().nan_to_num().cpu()
        own[:, no_phrase] = -torch.inf
        for number in numbers[slice(*np.searchsorted(numbers, [chunk.start, chunk.stop]))].tolist():
            own[number - chunk.start, torch.from_numpy(~named[number])] = -torch.inf
            null[number] = 0 if named[number][NULL] else -np.inf
        margins[chunk], labels[chunk] = (part.numpy() for part in own.topk(width))
    starts, ends = np.triu_indices(length + 1, 1)
    if vocabulary.normal_form:
        margins[ends - starts == 1] = null[ends - starts > 1] = -np.inf
    if rules:
        # To require a span, forbid every span that crosses it, even with the null label. A binary derivation must then
        # contain it.
        crossing = rules.crossing[starts, ends]
        margins[crossing] = null[crossing] = -np.inf
    return _Choices(margins, labels, null)


class _Chart:
    """The CKY chart: the best score that each decision can reach, and the options that it has."""

    def __init__(self, choices: _Choices, length: int) -> None:
        self.choices, self.length = choices, length
        # These are indexed `[start, words - 1]` and `[end - 1, length - words]`, so that the left and right parts of
        # all of a span's splits are two plain slices.
        self.first_child, self.rest = np.empty((length, length)), np.empty((length, length))
        singles = np.array([_number(start, start + 1, length) for start in range(length)])
        for extra in range(length):
            starts, inside = length - extra, np.zeros(1)
            if extra:
                inside = (self.first_child[:starts, :extra] + self.rest[extra:, starts:]).max(1)
            numbers = singles[:starts] + extra
            as_phrase = choices.margins[numbers, 0] + inside
            self.rest[extra:, starts - 1] = np.maximum(as_phrase, choices.null[numbers] + inside)
            self.first_child[:starts, extra] = as_phrase if extra else self.rest[:, -1]
        self.best = float(self.rest[-1, 0])

    def options(self, node: _Node, most: int) -> list[tuple[float, int]]:
        """Return a decision's best options, each as its score below the best one and its label or split."""
        kind, start, end = node
        if kind == "split":
            scores = self.first_child[start, : end - start - 1] + self.rest[end - 1, self.length - (end - start) + 1 :]
            values = np.arange(start + 1, end)
        else:
            number = _number(start, end, self.length)
            scores = np.append(self.choices.null[number] if kind == "any" else -np.inf, self.choices.margins[number])
            values = np.append(NULL, self.choices.labels[number])
        order = np.argsort(-scores, kind="stable")[:most]
        order = order[scores[order] > -np.inf]
        return list(zip((scores[order[0]] - scores[order]).tolist(), values[order].tolist(), strict=True))


def _search(chart: _Chart, k: int) -> Iterator[Found]:
    """Yield the trees, best first.

    Each tree after the first copies an earlier one up to some decision, takes the next best option there, and takes the
    best option at every later decision.
    """
    options = cache(lambda node: chart.options(node, k))
    # Each entry holds the score lost against the best tree, the decisions still to make, the phrases so far, and which
    # option to take next.
    queue: list[tuple[float, _Linked, _Linked, int]] = [(0.0, (("any", 0, chart.length), None), None, 0)]
    for left in reversed(range(k if chart.best > -np.inf else 0)):
        if not queue:
            return
        loss, pending, phrases, rank = queue.pop(0)
        while pending:
            (kind, start, end), later = pending
            ranked = options(pending[0])
            own_loss, value = ranked[rank]
            if rank + 1 < len(ranked):
                queue.append((loss + (ranked[rank + 1][0] - own_loss), pending, phrases, rank + 1))
            if kind == "split":
                pending = (("phrase" if value - start > 1 else "any", start, value), (("any", value, end), later))
            else:
                phrases = phrases if value == NULL else ((start, end, value), phrases)
                pending = (("split", start, end), later) if end - start > 1 else later
            rank = 0
        yield Found(chart.best - loss, list(_items(phrases))[::-1])
        queue = sorted(queue, key=lambda entry: entry[0])[:left]


def _items(linked: _Linked) -> Iterator[Any]:
    while linked:
        item, linked = linked
        yield item
