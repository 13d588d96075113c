"""Pairing a parser's trees with the gold ones, even if the parser failed on some sentences."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chartless.errors import InputError
from chartless.trees.brackets import BadTree
from chartless.trees.cleaning import Dialect
from chartless.trees.reading import every_tree
from chartless.trees.recovery import NumberedLine
from chartless.trees.tree import Tree

_NO_TREE = Tree((), (), ())
# What parsers print when they fail: brackets with no leaf in them, such as `(())`, `(TOP)` or `(null)`.
_FAILURE_MARK = re.compile(r"\s*+(?:\(\s*+\w*+\s*+)++[)\s]++")
# A message instead of a tree. It may have a remark in brackets: `Parse failed (too long)`.
_MESSAGE = re.compile(r"\s*+[^\s()](?:[^()]|\([^()]*+\))*+")


class Prediction(NamedTuple):
    """A parser's output for one sentence. If it is malformed, `tree` has no words and `problem` says what is wrong."""

    line: int
    tree: Tree
    problem: str | None = None


def read_predictions(
    lines: Sequence[NumberedLine], name: str, gold: Sequence[Tree], gold_name: str, dialect: Dialect, **reading: bool
) -> list[Prediction]:
    """Return one prediction for each gold tree that has words.

    Args:
        gold: Every tree of the gold file, including those with no words left after cleaning.
        reading: `symbols` and `keep_function_tags`, for `every_tree`.

    Raises:
        InputError: No tree is well formed, or the files do not hold the same number of sentences.
    """
    found = _predictions(lines, name, dialect, **reading)
    sentences = sum(bool(tree.words) for tree in gold)
    for listed in _readings(found, lines):
        if len(listed) == sentences:
            return listed
        if len(listed) == len(gold):
            return [each for each, tree in zip(listed, gold, strict=True) if tree.words]
    count = sum(bool(each.tree.words or each.problem) for each in found)
    cause = next((f"; {each.problem}" for each in found if each.problem), "")
    raise InputError(f"{gold_name} has {sentences:,} trees but {name} has {count:,}{cause}")


def _predictions(lines: Sequence[NumberedLine], name: str, dialect: Dialect, **reading: bool) -> list[Prediction]:
    try:
        trees = list(every_tree(lines, name, dialect, go_on=False, kept=None, **reading))
    except InputError:
        # Recovering from a malformed tree means guessing from the indentation, so it is tried only when necessary.
        trees = list(every_tree(lines, name, dialect, go_on=True, kept=None, **reading))
    texts, found = dict(lines), []
    for line, tree in trees:
        if not isinstance(tree, BadTree):
            found.append(Prediction(line, tree))
        elif line == tree.last_line and _FAILURE_MARK.fullmatch(texts[line]):
            found.append(Prediction(line, _NO_TREE))
        else:
            found.append(Prediction(line, _NO_TREE, tree.message))
    if all(each.problem for each in found):
        raise InputError(found[0].problem)
    return found


def _readings(found: list[Prediction], lines: Sequence[NumberedLine]) -> Iterator[list[Prediction]]:
    """Yield the possible interpretations of the file, as one prediction per sentence, the most likely first."""
    yield found
    # A tree with no words may hold only metadata, and stand for no sentence.
    yield [each for each in found if each.tree.words or each.problem]
    # Some parsers print a message for a sentence that they cannot parse, and `chartless parse` a blank line.
    starts = {each.line for each in found}
    messages = [number for number, text in lines if number not in starts and _MESSAGE.fullmatch(text)]
    yield _with_failures(found, messages)
    blank = [number for number, text in lines if not text.strip()]
    if len(found) + len(messages) + len(blank) == len(lines):
        yield _with_failures(found, messages + blank)
        # An editor may have added a blank line at the end.
        if blank[-1:] == [lines[-1][0]]:
            yield _with_failures(found, messages + blank[:-1])


def _with_failures(found: list[Prediction], lines: list[int]) -> list[Prediction]:
    return sorted([*found, *(Prediction(line, _NO_TREE) for line in lines)], key=lambda each: each.line)
