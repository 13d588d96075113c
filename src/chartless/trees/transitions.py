"""A tree as the actions of its top-down, left-to-right derivation (Dyer et al. 2016).

Every derivation starts inside `TOP`, which its last REDUCE closes. So a tree with several roots, or with no phrase at
all, has one too, and no tree has two.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from chartless.errors import InputError
from chartless.trees.tree import NO_TAG, Span, Tree


class Action(NamedTuple):
    """NT opens a phrase with a `label`, SHIFT takes the next word (GEN, if it is generated), and REDUCE closes one."""

    kind: Literal["NT", "SHIFT", "REDUCE"]
    label: str = ""


SHIFT, REDUCE = Action("SHIFT"), Action("REDUCE")


def tree_to_actions(tree: Tree) -> list[Action]:
    actions: list[Action] = []
    for opened, _, _, closed in tree.leaves():
        actions += [Action("NT", label) for label in opened]
        actions += [SHIFT, *[REDUCE] * closed]
    return [*actions, REDUCE]


def actions_to_tree(actions: Iterable[Action], words: Sequence[str], tags: Sequence[str] | None = None) -> Tree:
    """Return the tree that the actions derive over the words. Without `tags`, each is `XX`.

    Raises:
        InputError: They are not a whole derivation of so many words.
    """
    phrases, unclosed, position = [Span(0, 0, "")], [0], 0
    for number, (kind, label) in enumerate(actions, 1):
        if not unclosed:
            raise InputError(f"action {number} comes after the end of the derivation")
        if kind == "NT":
            unclosed.append(len(phrases))
            phrases.append(Span(position, position, label))
        elif kind == "SHIFT":
            position += 1
        elif (phrase := phrases[unclosed[-1]]).start == position:
            raise InputError(f"action {number} closes a phrase that has no words")
        else:
            phrases[unclosed.pop()] = Span(phrase.start, position, phrase.label)
    if unclosed:
        raise InputError("the derivation stops before it has closed every phrase")
    if position != len(words):
        raise InputError(f"the derivation takes {position} word(s), and the sentence has {len(words)}")
    return Tree(words, [NO_TAG] * position if tags is None else tags, phrases[1:])


def most_open(tree: Tree) -> int:
    """Return the most phrases that are open at once. `TOP` does not count."""
    most = depth = 0
    for opened, _, _, closed in tree.leaves():
        most = max(most, depth + len(opened))
        depth += len(opened) - closed
    return most
