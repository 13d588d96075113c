"""The attributes that the spaCy component adds under `._`. Those that benepar also has behave as benepar's do."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from spacy.tokens import Doc, Span, Token

from chartless.errors import InputError
from chartless.inference.parses import Parse
from chartless.integrations.spacy_storage import stored_trees
from chartless.text.raw_text import Offsets
from chartless.trees.phrases import Phrase

_ESCAPES = str.maketrans({"[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"})


class NonConstituentException(InputError):
    """The span is no constituent of the document's trees. benepar's exception has the same name."""


class _Index(NamedTuple):
    """A document's trees, and its constituents, by their character offsets.

    A constituent is all the nodes over the same words, outermost first. Offsets stay true if tokens are merged.
    """

    trees: dict[Offsets, Parse]
    constituents: dict[Offsets, list[Phrase]]


# Reading the stored trees for every attribute would make a walk over a long document take quadratic time.
_indexes: "WeakKeyDictionary[Doc, _Index]" = WeakKeyDictionary()


def add_extensions() -> None:
    """Register the attributes with spaCy. Adding the component to a pipeline does this too."""

    def for_token(getter: Callable[[Span], Any]) -> Callable[[Token], Any]:
        return lambda token: getter(token.doc[token.i : token.i + 1])

    Doc.set_extension("trees", getter=lambda doc: list(_index(doc).trees.values()), force=True)
    Span.set_extension("tree", getter=lambda span: _index(span.doc).trees.get(_offsets(span)), force=True)
    Span.set_extension("constituents", getter=_constituents, force=True)
    Span.set_extension("children", getter=_children, force=True)
    for name, getter in {"labels": _labels, "parse_string": _parse_string, "parent": _parent}.items():
        Span.set_extension(name, getter=getter, force=True)
        Token.set_extension(name, getter=for_token(getter), force=True)


def forget(doc: Doc) -> None:
    """Drop what is remembered of a document whose trees have changed."""
    _indexes.pop(doc, None)


def _index(doc: Doc) -> _Index:
    if doc in _indexes:
        return _indexes[doc]
    index = _Index({}, {})
    for tree in stored_trees(doc):
        index.trees[_place(tree.root)] = tree
        # As in benepar, TOP is shown only if the sentence has no single phrase or word under it.
        for phrase in (tree.root if len(tree.root.children) > 1 else tree.root.children[0]).walk():
            index.constituents.setdefault(_place(phrase), []).append(phrase)
    if index.trees:
        _indexes[doc] = index
    return index


def _place(phrase: Phrase) -> Offsets:
    return phrase.offsets or (0, 0)


def _offsets(span: Span) -> Offsets:
    """Return where a span lies without the whitespace tokens at its ends, which are in no tree."""
    first = next((token for token in span if not token.is_space), None)
    if first is None:
        return 0, 0
    last = next(span[at] for at in reversed(range(len(span))) if not span[at].is_space)
    return first.idx, last.idx + len(last)


def _nodes(span: Span) -> list[Phrase]:
    """Return the nodes over exactly this span, outermost first.

    Whitespace has none, and a token that was merged or split after parsing may have none, but neither is an error.
    """
    offsets, index = _offsets(span), _index(span.doc)
    if offsets in index.constituents or (offsets == (0, 0) and len(span)) or (len(span) == 1 and index.trees):
        return index.constituents.get(offsets, [])
    if not index.trees:
        advice = "add the chartless component to the pipeline, and give Span.as_doc the argument copy_user_data=True"
        raise NonConstituentException(f"the document has no trees; {advice}")
    raise NonConstituentException(f"the span is not a constituent: {span.text[:200]}")


def _spans(doc: Doc, places: Iterator[Offsets]) -> Iterator[Span]:
    # A constituent has no span if one of its ends lies inside tokens that were merged after parsing.
    return (span for place in places if (span := doc.char_span(*place)) is not None)


def _labels(span: Span) -> tuple[str, ...]:
    return tuple(node.label for node in _nodes(span) if not node.is_word)


def _parse_string(span: Span) -> str:
    nodes = _nodes(span)
    return str(nodes[0]).translate(_ESCAPES) if nodes else ""


def _constituents(span: Span) -> Iterator[Span]:
    if nodes := _nodes(span):
        yield span.doc[span.start : span.end]
        inner = dict.fromkeys(map(_place, nodes[-1].walk()))
        yield from _spans(span.doc, (place for place in inner if place != _place(nodes[0])))


def _children(span: Span) -> Iterator[Span]:
    return _spans(span.doc, (_place(child) for node in _nodes(span)[-1:] for child in node.children))


def _parent(span: Span) -> Span | None:
    nodes, place = _nodes(span), _offsets(span)
    node = nodes[0].parent if nodes else _smallest_around(span.doc, *place)
    while node is not None and _place(node) != place:
        if (parent := span.doc.char_span(*_place(node))) is not None:
            # A sentence's span includes any whitespace tokens at its ends, and callers compare parents with it.
            is_sentence = _place(node) in _index(span.doc).trees and span.doc.has_annotation("SENT_START")
            return parent.sent if is_sentence and _offsets(parent.sent) == _place(node) else parent
        node = node.parent
    return None


def _smallest_around(doc: Doc, start: int, end: int) -> Phrase | None:
    smallest, nodes = None, [tree.root for tree in _index(doc).trees.values()] if start < end else []
    while around := [node for node in nodes if _place(node)[0] <= start and end <= _place(node)[1]]:
        smallest, nodes = around[0], list(around[0].children)
    return smallest
