"""Breaking a parser's errors down by label or by length, and marking them in a pair of trees."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from chartless.trees.drawing import Figure
from chartless.trees.evalb import Counts, counted_brackets, scored_positions, sentence_length, unmatched, wrong_tags
from chartless.trees.parameters import Parameters
from chartless.trees.tree import Tree

Grouping = Literal["label", "length", "span"]

# The upper bound of each range of lengths, in words. One more range holds everything longer.
_LIMITS = {"length": (10, 20, 30, 40, 60), "span": (1, 2, 5, 10, 20)}
_FIGURES = ("gold", "predicted", "matched", "recall", "precision", "f1")


def break_down(pairs: Iterable[tuple[Tree, Tree]], parameters: Parameters, by: Grouping) -> dict[str, dict[str, float]]:
    """Return the figures of each group of brackets. The groups' counts add up to those of `count_brackets`.

    Args:
        pairs: Gold and predicted trees with the same words, apart from the ignored ones.
        by: Group by the bracket's `label` (most errors first), its sentence's `length`, or its own length (`span`).
    """
    # For the gold, predicted and matched brackets, how many have each label or length.
    tallies: list[Counter[str | int]] = [Counter(), Counter(), Counter()]
    for gold, predicted in pairs:
        expected, found = (
            Counter(filter(None, counted_brackets(tree, position, parameters)))
            for tree, position in zip((gold, predicted), scored_positions(gold, predicted, parameters), strict=True)
        )
        for tally, brackets in zip(tallies, (expected, found, expected & found), strict=True):
            if by == "length":
                tally[sentence_length(gold, parameters)] += brackets.total()
            else:
                tally.update(label if by == "label" else end - start for start, end, label in brackets.elements())
    groups: dict[str, list[int]] = {}
    for key in sorted(tallies[0] + tallies[1]):
        sums = groups.setdefault(key if isinstance(key, str) else _range_name(key, _LIMITS[by]), [0, 0, 0])
        sums[:] = (before + tally[key] for before, tally in zip(sums, tallies, strict=True))
    rows = {name: Counts(gold=sums[0], predicted=sums[1], matched=sums[2]) for name, sums in groups.items()}
    order = sorted(rows, key=lambda name: -rows[name].wrong_brackets) if by == "label" else rows
    return {name: _figures(rows[name]) for name in order}


def marked_differences(gold: Tree, predicted: Tree, parameters: Parameters) -> tuple[Figure, Figure]:
    """Return both trees with the scorer's errors marked: missed and extra phrases, and differing tags."""
    position, other = scored_positions(gold, predicted, parameters)
    tags = wrong_tags(gold, predicted, position, other, parameters)
    expected = counted_brackets(gold, position, parameters)[1:]
    found = counted_brackets(predicted, other, parameters)[1:]
    missed, extra = set(unmatched(expected, found)), set(unmatched(found, expected))
    return Figure(gold, "", missed, {at for at, _ in tags}), Figure(predicted, "", extra, {at for _, at in tags})


def _range_name(length: int, limits: Sequence[int]) -> str:
    at = bisect_left(limits, length)
    least = limits[at - 1] + 1 if at else 1
    return f"{least}+" if at == len(limits) else str(least) if least == limits[at] else f"{least}-{limits[at]}"


def _figures(counts: Counts) -> dict[str, float]:
    summary = counts.summary()
    errors = {"missed": counts.gold - counts.matched, "extra": counts.predicted - counts.matched}
    return {key: summary[key] for key in _FIGURES[:3]} | errors | {key: summary[key] for key in _FIGURES[3:]}
