"""Rules that bring MASC's bracketing to that of the Penn Treebank (Bies et al. 1995), where the two differ.

Each rule changes one phrase in place, after its children. No rule changes a word or a tag.
"""

from dataclasses import dataclass, field

from chartless.trees.labels import category
from chartless.trees.tree import Span, Tree

_CLAUSES = {"S", "SBARQ", "SINV", "SQ"}
_COMPLEMENTS = {"PP", "S", "SBAR"}
_MODIFIERS = {"ADJP", "ADVP", "PP", "RRC", "SBAR", "VP"}
_PUNCTUATION = {",", ".", ":", "``", "''"}


@dataclass
class _Node:
    """A phrase, or a word under its tag. `words` holds all the words below it, in lower case."""

    label: str
    words: list[str]
    children: list["_Node"] = field(default_factory=list)

    @property
    def category(self) -> str:
        return category(self.label)

    def relabel(self, new: str) -> None:
        """Change the category, and keep any function tags."""
        self.label = new + self.label.removeprefix(self.category)


def with_penn_bracketing(tree: Tree) -> Tree:
    """Return the tree with every rule applied to every phrase."""
    open_phrases: list[tuple[str, list[_Node]]] = [("", [])]
    for opened, tag, word, closed in tree.leaves():
        open_phrases += [(label, []) for label in opened]
        open_phrases[-1][1].append(_Node(tag, [word.lower()]))
        for _ in range(closed):
            phrase = _phrase(*open_phrases.pop())
            for rule in _RULES:
                rule(phrase)
            open_phrases[-1][1].append(phrase)
    roots = open_phrases[0][1]
    for root in roots:
        _root_is_no_coordination(root)
    return Tree(tree.words, tree.tags, _spans(roots))


def _phrase(label: str, children: list[_Node]) -> _Node:
    return _Node(label, [word for child in children for word in child.words], children)


def _spans(roots: list[_Node]) -> list[Span]:
    spans, start, pending = [], 0, roots[::-1]
    while pending:
        node = pending.pop()
        if node.children:
            spans.append(Span(start, start + len(node.words), node.label))
            pending += reversed(node.children)
        else:
            start += 1
    return spans


def _categories(nodes: list[_Node]) -> set[str]:
    return {node.category for node in nodes} - _PUNCTUATION


def _complement_beside_its_head(phrase: _Node) -> None:
    """`(ADJP (ADJP proud) (PP of her))` is flat, as is such an ADVP. A comparison with *than* or *as* is adjoined."""
    head, *rest = phrase.children
    if phrase.category not in ("ADJP", "ADVP") or head.category != phrase.category or not rest:
        return
    is_comparison = rest[0].words[0] in ("than", "as")
    if all(each.category in _COMPLEMENTS for each in rest) and not is_comparison and not _is_coordinated(head):
        phrase.children = [*head.children, *rest]


def _clause_beside_its_noun(phrase: _Node) -> None:
    """`(NP (NP the fact) (SBAR that ...))` and `(NP (NP a plan) (S to go))` are flat, unlike a relative clause."""
    if [each.category for each in phrase.children] not in (["NP", "S"], ["NP", "SBAR"]) or phrase.category != "NP":
        return
    head, clause = phrase.children
    if clause.category == "S":
        is_complement = clause.words[0] == "to"
    else:
        is_complement = clause.children[0].label == "IN" and clause.words[0] in ("that", "whether")
    if is_complement and head.children[-1].label.startswith("NN") and not _is_coordinated(head):
        phrase.children = [*head.children, clause]


def _modifiers_at_one_level(phrase: _Node) -> None:
    """`(NP (NP (NP a book) (PP on owls)) (SBAR that I read))` has both modifiers beside `(NP a book)`."""
    if _is_modified_noun(phrase) and _is_modified_noun(phrase.children[0]):
        phrase.children[:1] = phrase.children[0].children


def _is_modified_noun(phrase: _Node) -> bool:
    if phrase.category != "NP" or phrase.children[0].category != "NP":
        return False
    after = _categories(phrase.children[1:])
    return bool(after) and after <= _MODIFIERS


def _is_coordinated(phrase: _Node) -> bool:
    return not _categories(phrase.children).isdisjoint(("CC", "CONJP"))


def _partitive_is_a_noun_and_a_pp(phrase: _Node) -> None:
    """`(NP (QP a lot of) owls)` is `(NP (NP a lot) (PP of (NP owls)))`."""
    quantity, *rest = phrase.children
    if phrase.category != "NP" or quantity.category != "QP" or not rest or rest[-1].label == "POS":
        return
    *amount, of = quantity.children
    if not amount or of.words != ["of"] or of.children:
        return
    # A number of several words, such as "about 20" or "tens of thousands", is still a QP.
    if len(amount) > 1 and any(each.label in ("CD", "IN") for each in amount):
        amount = [_phrase("QP", amount)]
    phrase.children = [_noun_phrase(amount), _phrase("PP", [of, _noun_phrase(rest)])]


def _noun_phrase(nodes: list[_Node]) -> _Node:
    return nodes[0] if [each.category for each in nodes] == ["NP"] else _phrase("NP", nodes)


def _vague_amount_is_flat(phrase: _Node) -> None:
    """`(NP (QP a few) owls)` has no QP, which is for numbers."""
    first = phrase.children[0]
    is_vague = " ".join(first.words) in ("a few", "a couple", "a little")
    if phrase.category == "NP" and first.category == "QP" and is_vague:
        phrase.children[:1] = first.children


def _in_order_is_a_complementizer(phrase: _Node) -> None:
    """`(PP in (NP order (S to go)))` is `(SBAR in order (S to go))`."""
    if phrase.category == "PP" and phrase.words[:2] == ["in", "order"] and len(phrase.children) == 2:
        preposition, noun = phrase.children
        if [each.category for each in noun.children] == ["NN", "S"]:
            phrase.relabel("SBAR")
            phrase.children = [preposition, *noun.children]


def _of_course_is_a_pp(phrase: _Node) -> None:
    """`(ADVP of course)` is `(PP of (NP course))`."""
    if phrase.category == "ADVP" and phrase.words == ["of", "course"] and len(phrase.children) == 2:
        phrase.relabel("PP")
        phrase.children[1] = _noun_phrase(phrase.children[1:])


def _adverb_is_no_part_of_a_conjunction(phrase: _Node) -> None:
    """`(CONJP and then)` is `and (ADVP then)`, and likewise with *also* and *yet*."""
    for at, child in reversed(list(enumerate(phrase.children))):
        is_pair = child.category == "CONJP" and len(child.children) == 2
        if is_pair and " ".join(child.words) in ("and then", "and also", "and yet"):
            conjunction, adverb = child.children
            phrase.children[at : at + 1] = [conjunction, adverb if adverb.children else _phrase("ADVP", [adverb])]


def _joined_clauses_are_an_s(phrase: _Node) -> None:
    """A UCP that joins clauses of different kinds, or clauses and fragments, is an S."""
    joined = _categories([each for each in phrase.children if each.children])
    if phrase.category == "UCP" and joined & _CLAUSES and joined <= {*_CLAUSES, "ADVP", "CONJP", "FRAG", "INTJ", "PRN"}:
        phrase.relabel("S")


def _so_is_a_conjunction(phrase: _Node) -> None:
    """An `(ADVP so)` that opens a clause is a bare word. After another clause, it stands between the two."""
    if phrase.category not in _CLAUSES:
        return
    children: list[_Node] = []
    for child in phrase.children:
        before = _categories(children) - {"CC", "INTJ"}
        is_last = child is phrase.children[-1]
        if child.category == "ADVP" and child.words == ["so"] and before <= _CLAUSES and not is_last:
            children += child.children
        elif child.category in _CLAUSES and before & _CLAUSES and _opens_with_bare_so(child):
            children += [child.children[0], _phrase(child.label, child.children[1:])]
        else:
            children.append(child)
    phrase.children = children


def _opens_with_bare_so(clause: _Node) -> bool:
    so, *rest = clause.children
    # In "so does she", the word belongs to the inverted clause.
    is_bare = so.words == ["so"] and not so.children and clause.category != "SINV"
    return is_bare and bool(rest) and rest[0].label not in _PUNCTUATION


def _root_is_no_coordination(root: _Node) -> None:
    """A whole sentence that is a UCP is an S if it holds a clause, or else a FRAG if it has no conjunction."""
    if root.category == "UCP" and _categories(root.children) & _CLAUSES:
        root.relabel("S")
    elif root.category == "UCP" and not _is_coordinated(root):
        root.relabel("FRAG")


_RULES = (
    _complement_beside_its_head,
    _clause_beside_its_noun,
    _partitive_is_a_noun_and_a_pp,
    _vague_amount_is_flat,
    _modifiers_at_one_level,
    _in_order_is_a_complementizer,
    _of_course_is_a_pp,
    _adverb_is_no_part_of_a_conjunction,
    _joined_clauses_are_an_s,
    _so_is_a_conjunction,
)
