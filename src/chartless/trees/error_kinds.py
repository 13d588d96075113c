"""Sorting a parser's wrong brackets into kinds of error, after Kummerfeld et al. (2012).

One mistake, such as a PP attached too low, makes many brackets wrong. Their program searches for the moves that mend
the tree. Here each wrong bracket is traced to the words that moved, and brackets with the same cause are one error.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from chartless.trees.evalb import Bracket, counted_brackets, scored_positions, wrong_tags
from chartless.trees.labels import category
from chartless.trees.parameters import Parameters
from chartless.trees.tree import Span, Tree, in_bracket_order

# A kind of error, and what tells it from the others of that kind in its sentence.
Cause = tuple[str, object]

_ATTACHMENTS = {
    **dict.fromkeys(("PP", "WHPP"), "PP attachment"),
    **dict.fromkeys(("S", "SBAR", "SBARQ", "SINV", "SQ", "RRC", "IP", "CP"), "Clause attachment"),
    **dict.fromkeys(
        ("ADJP", "ADVP", "INTJ", "PRN", "PRT", "JJ", "JJR", "JJS", "RB", "RBR", "RBS"), "Modifier attachment"
    ),
    "NP": "NP attachment",
    "VP": "VP attachment",
}
_NOMINALS = {"NP", "NML", "NX", "NAC", "QP", "WHNP"}


def analyse_errors(pairs: Iterable[tuple[Tree, Tree]], parameters: Parameters) -> dict[str, dict[str, dict[str, int]]]:
    """Return the tables `by_kind`, `label_confusions` and `tag_confusions`, each with its largest row first.

    The kinds' `brackets` add up to the missed and extra brackets of `count_brackets`.
    """
    errors, brackets, labels, tags = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for gold, predicted in pairs:
        position, other = scored_positions(gold, predicted, parameters)
        wrong = wrong_tags(gold, predicted, position, other, parameters)
        tags.update(f"{gold.tags[ours]} -> {predicted.tags[theirs]}" for ours, theirs in wrong)
        expected = Counter(filter(None, counted_brackets(gold, position, parameters)))
        found = Counter(filter(None, counted_brackets(predicted, other, parameters)))
        words = [Span(*edges, tag) for edges, tag in zip(pairwise(position), gold.tags, strict=True)]
        causes = list(_causes(expected, found, [word for word in words if word.start < word.end], labels))
        brackets.update(kind for kind, _ in causes)
        errors.update(kind for kind, _ in set(causes))
    return {
        "by_kind": {kind: {"errors": errors[kind], "brackets": count} for kind, count in brackets.most_common()},
        "label_confusions": {name: {"count": count} for name, count in labels.most_common()},
        "tag_confusions": {name: {"count": count} for name, count in tags.most_common()},
    }


def _causes(
    gold: Counter[Bracket], found: Counter[Bracket], words: list[Span], labels: Counter[str]
) -> Iterator[Cause]:
    """Yield the cause of each wrong bracket of one sentence, and count the confused labels in `labels`."""
    missed, extra = list((gold - found).elements()), list((found - gold).elements())
    gold_nodes, found_nodes = (in_bracket_order([*map(Span._make, each), *words]) for each in (gold, found))
    for ours in missed.copy():
        if theirs := next((each for each in extra if each[:2] == ours[:2]), None):
            labels[f"{ours[2]} -> {theirs[2]}"] += 1
            yield from [("Wrong label", (ours, theirs))] * 2
            missed.remove(ours)
            extra.remove(theirs)
    # A phrase that has the right label and one right edge has gained or lost the words at its other edge.
    for ours in missed.copy():
        alike = (each for each in extra if each[2] == ours[2] and (each[0] == ours[0] or each[1] == ours[1]))
        if theirs := min(alike, key=lambda each: abs(each[0] - ours[0]) + abs(each[1] - ours[1]), default=None):
            start, end = sorted({*ours[:2]} ^ {*theirs[:2]})
            is_gold_longer = ours[1] - ours[0] > theirs[1] - theirs[0]
            moved = _top_nodes(gold_nodes if is_gold_longer else found_nodes, start, end)
            yield from [_moved(moved, ours[2], words)] * 2
            missed.remove(ours)
            extra.remove(theirs)
    shared = {each[:2] for each in gold} & {each[:2] for each in found}
    for left, nodes in ((missed, gold_nodes), (extra, found_nodes)):
        for each in map(Span._make, left):
            yield ("Unary", each) if each[:2] in shared else _alone(each, nodes, words)


def _moved(nodes: list[Span], label: str, words: list[Span]) -> Cause:
    """Name the error that moved these nodes into or out of a phrase with that label."""
    phrases = [node for node in nodes if node not in words]
    kind = _ATTACHMENTS.get(category((phrases or nodes)[0].label), "Other")
    is_inside_noun = not phrases and category(label) in _NOMINALS
    return _coordination(nodes) or ("Inside an NP" if is_inside_noun else kind, (nodes[0].start, nodes[-1].end))


def _alone(phrase: Span, nodes: tuple[Span, ...], words: list[Span]) -> Cause:
    """Name the error behind a phrase that has no counterpart in the other tree."""
    start, end, label = phrase
    children = _top_nodes([each for each in nodes if each[:2] != (start, end) or each in words], start, end)
    around = [each for each in nodes if each.start <= start and end <= each.end and each[:2] != (start, end)]
    parent = around[-1] if around else Span(start, end, "")
    sisters = _top_nodes(nodes, parent.start, start) + _top_nodes(nodes, end, parent.end)
    if cause := _coordination(children[1:]) or _coordination(sisters):
        return cause
    # A modifier that is adjoined to a phrase adds a bracket with that phrase's label.
    if len(children) > 1 and children[0].label == label and category(children[-1].label) in _ATTACHMENTS:
        return _moved(children[1:], label, words)
    if category(label) in _NOMINALS - {"NP"} or (category(parent.label) in _NOMINALS and children[-1] in words):
        return "Inside an NP", phrase
    return "Unary" if end - start == 1 else "Other", phrase


def _coordination(nodes: list[Span]) -> Cause | None:
    return next((("Coordination", node.start) for node in nodes if node.label in ("CC", "CONJP")), None)


def _top_nodes(nodes: Iterable[Span], start: int, end: int) -> list[Span]:
    """Return the largest nodes that together cover the words from `start` to `end`, given all in bracket order."""
    found: list[Span] = []
    for node in nodes:
        if node.start == (found[-1].end if found else start) and node.end <= end:
            found.append(node)
    return found
