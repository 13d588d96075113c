"""A tree as the actions that derive it from left to right.

A `top-down` derivation opens a phrase before its first child (Dyer et al. 2016). An `in-order` derivation opens it
just after that child (Liu and Zhang 2017), so a parser has seen a phrase's first word before it must name the phrase.

Every derivation starts inside `TOP`, which its last REDUCE closes. So a tree with several roots, or with no phrase at
all, has one too, and no tree has two.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from chartless.errors import InputError
from chartless.trees.tree import NO_TAG, Span, Tree, in_bracket_order

Order = Literal["top-down", "in-order"]


class Action(NamedTuple):
    """NT opens a phrase with a `label`, SHIFT takes the next word (GEN, if it is generated), and REDUCE closes one."""

    kind: Literal["NT", "SHIFT", "REDUCE"]
    label: str = ""


SHIFT, REDUCE = Action("SHIFT"), Action("REDUCE")


def tree_to_actions(tree: Tree, order: Order = "top-down") -> list[Action]:
    """Return the tree's one derivation in that order."""
    actions: list[Action] = []
    for opened, _, _, closed in tree.leaves():
        actions += [Action("NT", label) for label in opened]
        actions += [SHIFT, *[REDUCE] * closed]
    return _in_order([*actions, REDUCE]) if order == "in-order" else [*actions, REDUCE]


def actions_to_tree(
    actions: Iterable[Action], words: Sequence[str], tags: Sequence[str] | None = None, *, order: Order = "top-down"
) -> Tree:
    """Return the tree that the actions derive over the words. Without `tags`, each is `XX`.

    Raises:
        InputError: They are not a whole derivation of so many words.
    """
    # The start and label of each open phrase, and the phrases in the order that they close. TOP is among them.
    unclosed, closed, position = [(0, "")], list[Span](), 0
    # Where the word or phrase that the last action completed starts.
    child: int | None = None
    for number, (kind, label) in enumerate(actions, 1):
        if not unclosed:
            raise InputError(f"action {number} comes after the end of the derivation")
        if kind == "NT":
            start = child if order == "in-order" else position
            if start is None:
                raise InputError(f"action {number} opens a phrase that has no first child")
            unclosed.append((start, label))
            child = None
        elif kind == "SHIFT":
            child, position = position, position + 1
        else:
            child, label = unclosed.pop()
            if child == position:
                raise InputError(f"action {number} closes a phrase that has no words")
            closed.append(Span(child, position, label))
    if unclosed:
        raise InputError("the derivation stops before it has closed every phrase")
    if position != len(words):
        raise InputError(f"the derivation takes {position} word(s), and the sentence has {len(words)}")
    return Tree(words, [NO_TAG] * position if tags is None else tags, in_bracket_order(reversed(closed[:-1])))


def most_open(tree: Tree) -> int:
    """Return the most phrases that are open at once. `TOP` does not count."""
    most = depth = 0
    for opened, _, _, closed in tree.leaves():
        most = max(most, depth + len(opened))
        depth += len(opened) - closed
    return most


def _in_order(top_down: Iterable[Action]) -> list[Action]:
    """Move each NT from before its phrase's first child to just after it."""
    actions: list[Action] = []
    # For each open phrase, its NT while that still waits for the first child to end.
    waiting: list[Action | None] = [None]
    for action in top_down:
        if action.kind == "NT":
            waiting.append(action)
            continue
        actions.append(action)
        if action.kind == "REDUCE":
            waiting.pop()
        if waiting and (opening := waiting[-1]):
            actions.append(opening)
            waiting[-1] = None
    return actions
