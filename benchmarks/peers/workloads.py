"""Choosing the sentences, batches and labels from a treebank."""

import math
from collections import Counter
from collections.abc import Sequence

from timed_parser import Words, Workload

from chartless.text.words import written_form
from chartless.trees.transforms import join_chains
from chartless.trees.tree import Tree

_CALIBRATION_SENTENCES = 24
_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}


def make_workload(train: list[Tree], dev: list[Tree], *, sentences: int, steps: int, batch_size: int) -> Workload:
    """Return `sentences` of `dev` to parse, and `steps` batches of `train`, each of sentences of like length."""
    counts = Counter(label for tree in train for label in join_chains(tree).values())
    labels, commonest = sorted(counts), max(counts.values())
    gold = [dev[number] for number in sorted(_spread(_by_length(dev), sentences))]
    words = [_safe_words(tree) for tree in gold]
    order = _by_length(train)
    starts = _spread(range(0, len(train) - batch_size + 1, batch_size), steps)
    return Workload(
        sentences=words,
        calibration=[words[number] for number in _spread(_by_length(gold), _CALIBRATION_SENTENCES)],
        phrases_per_word=sum(len(tree.phrases) for tree in gold) / sum(map(len, words)),
        batches=[[str(train[number]) for number in order[start : start + batch_size]] for start in starts],
        labels=labels,
        label_biases=[math.log(counts[label] / commonest) for label in labels],
        tags=sorted({tag for tree in train for tag in tree.tags}),
    )


def _by_length(trees: list[Tree]) -> list[int]:
    return sorted(range(len(trees)), key=lambda number: len(trees[number].words))


def _spread(numbers: Sequence[int], count: int) -> list[int]:
    """Take the middle one from each of `count` equal parts, so that a sample has the whole's spread of lengths."""
    count = min(count, len(numbers))
    return [numbers[(2 * part + 1) * len(numbers) // (2 * count)] for part in range(count)]


def _safe_words(tree: Tree) -> Words:
    """Replace spaces and brackets inside words, on which the peers fail. A lone bracket stays one subword."""
    return [_BRACKETS.get(word, word) for word in map(written_form, tree.words)]
