"""Finding the nodes of a tree that match a pattern.

Each link is computed for a whole set of nodes in one pass, so the time grows linearly with the tree. NLTK's tgrep is
not used, because it recurses, takes equal subtrees for the same node, and cannot follow a link from a word.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from chartless.errors import InputError
from chartless.text.words import written_form
from chartless.trees.descriptions import Description
from chartless.trees.labels import without_indices
from chartless.trees.patterns import Group, Link, Node, Part, read_pattern
from chartless.trees.phrases import Nodes, Phrase

# The value of each of a pattern's keys that has one so far: a node's number, or a variable's text.
Bindings = dict[str, int | str]

_NTH_CHILD = {",": 1, "-": -1, "'": -1, "`": -1}
_SISTERS = {"+": ".", "++": "..", "-": ",", "--": ",,"}
# Each further key multiplies the time by the size of the tree. This many steps take a second or two.
_MOST_STEPS = 30_000_000


class Match(NamedTuple):
    """A node that matches. In a pattern a word is a node too, under its tag; `is_bare_word` tells the two apart."""

    phrase: Phrase
    is_bare_word: bool


def find(pattern: str, nodes: Nodes, whole_labels: Sequence[str] = ()) -> list[Match]:
    """Return each node that matches the pattern, or that it marks for printing, once, outermost and leftmost first.

    Args:
        whole_labels: The labels of the root and of each phrase as the treebank's file has them.
    """
    if not isinstance(pattern, str):
        raise InputError(f"a pattern is a string, such as 'NP < PP', not {type(pattern).__name__}")
    matcher = _Matcher(nodes, whole_labels)
    found = {number for first in read_pattern(pattern) for number in matcher.printed(first)}
    size = len(nodes.spans)
    places = sorted((number, False) if number < size else (matcher.parents[number], True) for number in found)
    return [Match(nodes.phrases[number], is_bare_word) for number, is_bare_word in places]


class _Matcher:
    """One tree's nodes, followed by its bare words. A parent's number is always lower than its child's."""

    def __init__(self, nodes: Nodes, whole_labels: Sequence[str]) -> None:
        tags = [phrase._number for phrase in nodes.phrases if phrase.is_word]
        self._nodes, self._whole_labels, self.parents = nodes, whole_labels, nodes.parents + tags
        self._labels = [span.label for span in nodes.spans] + list(map(written_form, nodes.tree.words))
        self._spans = nodes.spans + [nodes.spans[tag] for tag in tags]
        self._every = set(range(len(self.parents)))
        self._children: list[list[int]] = [[] for _ in self.parents]
        # Each node's position among its parent's children.
        self._positions = [0] * len(self.parents)
        for number, parent in enumerate(self.parents[1:], 1):
            self._positions[number] = len(self._children[parent])
            self._children[parent].append(number)
        self._labelled: dict[Node, set[int]] = {}
        self._known: dict[tuple[object, ...], set[int]] = {}
        self._steps = 0

    def printed(self, first: Node) -> set[int]:
        """Return the nodes that the pattern's print marks stand for in any match, or else those of its first node."""
        found = self._matching(first, {})
        if not (found and first.free):
            return found
        marks = ((mark, at) for mark, (node,) in first.free.items() for at in self._with_label(node))
        return {at for mark, at in marks if self._matching(first, {mark: at})}

    def _matching(self, part: Part, bindings: Bindings) -> set[int]:
        """Return the nodes that match `part`. While a free key has no value, return all those that still might."""
        case = (part, *map(bindings.get, part.free))
        if case not in self._known:
            self._known[case] = self._in_any_binding(part, bindings, list(part.binds))
        return self._known[case]

    def _in_any_binding(self, part: Part, bindings: Bindings, keys: list[str]) -> set[int]:
        """Try the values of each key in turn, and give a choice up as soon as nothing can match."""
        self._steps += len(self._every) + 100 if len(bindings) > 2 else 0
        if self._steps > _MOST_STEPS:
            advice = "refer back to fewer nodes, or give them labels"
            raise InputError(f"the pattern's names can be matched in too many ways to try them all; {advice}")
        possible = self._in_binding(part, bindings)
        if not (keys and possible):
            return possible
        key, found = keys[0], set[int]()
        described = (node for node in part.binds[key] if node.refers_to != key)
        # No node is -1. That value is for a branch of `|` that does not give the key.
        for value in {self._value(node, key, at) for node in described for at in self._with_label(node)} | {-1}:
            found |= self._in_any_binding(part, bindings | {key: value}, keys[1:])
            if len(found) == len(possible):
                break
        return found

    def _in_binding(self, part: Part, bindings: Bindings) -> set[int]:
        found = self._every
        match part:
            case Link():
                targets = self._matching(part.parts[0], bindings)
                return targets and self._linked(part, targets) | (targets if part.or_self else set())
            case Group(kind="any"):
                # A node can be printed only from the branch that marks it.
                marked = [each for each in part.parts if any(key[0] == "`" and key in bindings for key in each.free)]
                return set[int]().union(*(self._matching(each, bindings) for each in marked or part.parts))
            case Group(kind="none"):
                is_decided = part.parts[0].free.keys() <= bindings.keys()
                return found - self._matching(part.parts[0], bindings) if is_decided else found
            case Node():
                found = self._with_label(part)
                for key in part.keys.keys() & bindings.keys():
                    nodes = found & {bindings[key]} if part.keys[key] is None else found
                    found = {at for at in nodes if self._value(part, key, at) == bindings[key]}
        for condition in part.parts:
            found = found and found & self._matching(condition, bindings)
        return found

    def _value(self, node: Node, key: str, at: int) -> int | str:
        if (group := node.keys[key]) is None:
            return at
        whole = self._whole.get(at, self._labels[at])
        matches = map(node.descriptions[0].match, (whole, without_indices(whole), self._labels[at]))
        return next((found[group] for found in matches if found), None) or ""

    @cached_property
    def _whole(self) -> dict[int, str]:
        """The label in the file of each node whose label has been cut or changed."""
        phrases = (at for at, children in enumerate(self._nodes.children) if children)
        return {at: label for at, label in zip(phrases, self._whole_labels, strict=False) if label != self._labels[at]}

    def _with_label(self, node: Node) -> set[int]:
        if node not in self._labelled:
            found = set[int]().union(*map(self._fitting, node.descriptions))
            self._labelled[node] = self._every - found if node.negated or not node.descriptions else found
        return self._labelled[node]

    def _fitting(self, description: Description) -> set[int]:
        fits, labels = description.match, self._labels
        fitting = set(filter(fits, set(labels)))
        found = {at for at, label in enumerate(labels) if label in fitting} if fitting else set()
        if description.sees_whole_labels:
            found.update(at for at, label in self._whole.items() if fits(label) or fits(without_indices(label)))
        if description.root:
            found = found | {0} if fits(description.root) else found - {0}
        return found

    def _linked(self, link: Link, targets: set[int]) -> set[int]:
        """Return every A that has the link to some B among the targets, which may not be empty."""
        operator, spans, labels = link.operator, self._spans, self._labels
        chain = self._with_label(link.chain) if link.chain else set()
        match operator:
            case ":":
                return self._every
            case "=" | "==":
                return targets
            case "~":
                same = {labels[each] for each in targets}
                return {at for at in self._every if labels[at] in same}
            case "..":
                last = max(spans[each].start for each in targets)
                return {at for at in self._every if spans[at].end <= last}
            case ",,":
                first = min(spans[each].end for each in targets)
                return {at for at in self._every if spans[at].start >= first}
            case "." | ".+" | "," | ",+":
                # Which of a span's start and end faces A, and which faces B.
                near, far = (0, 1) if operator[0] == "." else (1, 0)
                edges = {spans[each][near] for each in targets}
                for span in sorted((spans[each] for each in chain), reverse=operator[0] == "."):
                    if span[far] in edges:
                        edges.add(span[near])
                return {at for at in self._every if spans[at][far] in edges}
        if operator[0] in "$%":
            return self._sisters(_SISTERS.get(operator[1:], operator[1:]), targets)
        if operator.startswith("<<<"):
            return self._over_words(int(operator[3:] or 0), targets)
        is_transitive = operator[:2] in ("<<", ">>")
        qualifies = self._child_test(operator[1 + is_transitive :].removeprefix("+"))
        between, found = self._every if is_transitive else chain, set[int]()
        if operator[0] == "<":
            for at in targets:
                while at and qualifies(at) and self.parents[at] not in found:
                    found.add(at := self.parents[at])
                    if at not in between:
                        break
        else:
            for at, parent in enumerate(self.parents):
                if (parent in targets or (parent in found and parent in between)) and qualifies(at):
                    found.add(at)
        return found

    def _over_words(self, nth: int, targets: set[int]) -> set[int]:
        """Return the nodes whose nth word is a target. -1 is the last word, and 0 is any."""
        size = len(self._nodes.spans)
        words = {at for at in targets if at >= size}
        if not nth:
            return self._linked(Link("<<"), words)
        places = ((start, start + nth - 1 if nth > 0 else end + nth, end) for start, end, _ in self._nodes.spans)
        return {at for at, (start, word, end) in enumerate(places) if start <= word < end and size + word in words}

    def _child_test(self, kind: str) -> Callable[[int], bool]:
        """Return what a link such as `<2`, `<:` or `<#` asks of the child, given the part after the arrows."""
        children, parents = self._children, self.parents
        if not kind:
            return lambda at: True
        if kind == ":":
            return lambda at: len(children[parents[at]]) == 1
        if kind == "#":
            heads = self._nodes.head_children
            return lambda at: at >= len(heads) or heads[parents[at]] == at
        nth = _NTH_CHILD.get(kind) or int(kind)
        return lambda at: self._positions[at] == (nth - 1 if nth > 0 else len(children[parents[at]]) + nth)

    def _sisters(self, kind: str, targets: set[int]) -> set[int]:
        positions: dict[int, list[int]] = {}
        for at in targets - {0}:
            positions.setdefault(self.parents[at], []).append(self._positions[at])
        found: set[int] = set()
        for parent, own in positions.items():
            children = self._children[parent]
            if kind in ("", ".."):
                found.update(children[: max(own)])
            if kind in ("", ",,"):
                found.update(children[min(own) + 1 :])
            if kind in (".", ","):
                step = -1 if kind == "." else 1
                found.update(children[at + step] for at in own if 0 <= at + step < len(children))
        return found
