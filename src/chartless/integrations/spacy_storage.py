"""Keeping trees in a spaCy `Doc`, so that they survive when it is saved, merged with others or cut up.

spaCy carries different parts of a `Doc` through each of those operations, so the trees are sought in three places:

- `doc.user_data` has each sentence's whole tree, under a key whose character offset spaCy keeps up to date.
- `doc.user_hooks` is all that `Span.as_doc` passes on by default, so it refers to those same trees.
- `doc.spans["phrases"]` and the tags are all that a `DocBin` saves by default. They lack only the probabilities.
"""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

import srsly
from spacy.tokens import Doc, SpanGroup

from chartless.inference.parses import Parse
from chartless.text.passages import TextSentence
from chartless.trees.tree import NO_TAG, Span, Tree, in_bracket_order

_KEY, _PHRASES = "chartless", "phrases"
# The character at which a sentence starts, and its tree in the plain values that spaCy can serialise.
Entry = tuple[int, Any]

# How spaCy serialises a span: its id, knowledge base id and label, then its bounds in tokens and in characters.
_STORED_SPAN = struct.Struct(">QQQllll")


class _Phrases(SpanGroup):  # type: ignore[misc]
    """A group of spans that stay on their characters when tokens are merged or split.

    spaCy's own groups keep the old token numbers, and then give the wrong words or raise `IndexError`. A span that ends
    inside a merged token is dropped.
    """

    _token_starts = b""

    def __len__(self) -> int:
        return int(SpanGroup.__len__(self._aligned()))

    def __getitem__(self, at: int) -> Any:
        return SpanGroup.__getitem__(self._aligned(), at)

    def __iter__(self) -> Iterator[Any]:
        return iter([SpanGroup.__getitem__(self, at) for at in range(len(self))])

    def to_bytes(self) -> bytes:
        return bytes(SpanGroup.to_bytes(self._aligned()))

    def _aligned(self) -> "_Phrases":
        if (starts := self.doc.to_array("IDX").tobytes()) != self._token_starts:
            stored = map(_STORED_SPAN.unpack, srsly.msgpack_loads(SpanGroup.to_bytes(self))["spans"])
            spans = (self.doc.char_span(*row[-2:], label=row[2], kb_id=row[1], span_id=row[0]) for row in stored)
            aligned = SpanGroup(self.doc, name=self.name, attrs=self.attrs, spans=list(filter(None, spans)))
            self.from_bytes(aligned.to_bytes())
            self._token_starts = starts
        return self


def store_trees(doc: Doc, trees: Iterable[Parse]) -> None:
    """Replace the document's trees. A token that has a tag gives it to its tree, and any other takes the tree's."""
    for key in [key for key in doc.user_data if key == _KEY or _is_ours(key)]:
        del doc.user_data[key]
    tokens, phrases = {token.idx: token for token in doc}, []
    for tree in trees:
        if not tree.offsets or tree.text is None:
            continue
        words = [tokens[start] for start, _ in tree.offsets]
        for token, tag in zip(words, tree.tags, strict=True):
            if not token.tag and tag != NO_TAG:
                token.tag_ = tag
        # `Span.as_doc` copies the keys of the other sentences too. After `Doc.from_docs`, one of those could land on
        # this sentence's offset, so the key's name depends on the text.
        key = ("._.", f"{_KEY}_{crc32(tree.text.encode()):08x}", tree.offsets[0][0], None)
        doc.user_data[key] = _plain(tree, [token.tag_ or NO_TAG for token in words])
        for place, phrase in zip(tree.span_offsets() or (), tree.phrases, strict=True):
            phrases.append(doc.char_span(*place, label=phrase.label))
    doc.spans[_PHRASES] = _Phrases(doc, name=_PHRASES, spans=phrases)
    _set_hook(doc, _entries(doc))


def stored_trees(doc: Doc) -> list[Parse]:
    """Return the document's trees in order, with offsets into its text."""
    text = doc.text
    # A document that was loaded or copied has one of spaCy's own groups.
    if type(group := doc.spans.get(_PHRASES)) is SpanGroup:
        doc.spans[_PHRASES] = _Phrases(doc).from_bytes(group.to_bytes())
    whole = _placed(_entries(doc), text) or _inherited(doc, text)
    # Merged documents may have brought their trees in different ways.
    trees = _apart([*whole, *_rebuilt(doc, {_bounds(tree)[0] for tree in whole})])
    # Hooks are not serialised, so a document that was loaded or came from another process needs a new one.
    if trees:
        _set_hook(doc, [(_bounds(tree)[0], _plain(tree, tree.tags)) for tree in trees])
    return trees


def _set_hook(doc: Doc, entries: list[Entry]) -> None:
    # A new dictionary, because a document from `Span.as_doc` shares the old one with its source.
    doc.user_hooks = {**doc.user_hooks, _KEY: (doc.text, entries)}


def _plain(tree: Parse, tags: Sequence[str]) -> Any:
    return tree.text, tree.offsets, tags, list(map(list, tree.phrases)), tree.probabilities, tree.confidence


def _is_ours(key: object) -> bool:
    return isinstance(key, tuple) and len(key) == 4 and key[0] == "._." and str(key[1]).startswith(f"{_KEY}_")


def _entries(doc: Doc) -> list[Entry]:
    # Version 0.1.0 kept all the trees in one dictionary.
    earlier = [(int(start), stored) for start, stored in doc.user_data.get(_KEY, {}).items()]
    return earlier + [(key[2], stored) for key, stored in doc.user_data.items() if _is_ours(key)]


def _placed(entries: Iterable[Entry], text: str) -> list[Parse]:
    """Return the trees that fit the text at their offsets."""
    return _apart(filter(None, (_restored(start, stored, text) for start, stored in entries)))


def _apart(trees: Iterable[Parse]) -> list[Parse]:
    """Return the trees in order. Of those that overlap, the longest whole one is kept."""
    found, end = [], 0
    for tree in sorted(trees, key=lambda tree: (_bounds(tree)[0], -_bounds(tree)[1], tree.confidence is None)):
        if _bounds(tree)[0] >= end:
            found.append(tree)
            end = _bounds(tree)[1]
    return found


def _bounds(tree: Parse) -> tuple[int, int]:
    return (tree.offsets[0][0], tree.offsets[-1][1]) if tree.offsets else (0, 0)


def _restored(start: int, stored: Any, text: str) -> Parse | None:
    """Return a stored tree, if the text has its sentence at `start`. If the text has only part, return that part."""
    sentence, offsets, tags, phrases, probabilities, confidence = stored
    overlap = text[max(0, start) : max(0, start + len(sentence))]
    if not overlap or not sentence.startswith(overlap, max(0, -start)):
        return None
    shift = start - offsets[0][0]
    kept = [at for at, (first, end) in enumerate(offsets) if first + shift >= 0 and end + shift <= len(text)]
    if not kept:
        return None
    moved = ((offsets[at][0] + shift, offsets[at][1] + shift) for at in kept)
    words = TextSentence(overlap, max(0, start), moved, "spaces")
    inside = [at for at, (first, end, _) in enumerate(phrases) if kept[0] <= first and end <= kept[-1] + 1]
    spans = (Span(phrases[at][0] - kept[0], phrases[at][1] - kept[0], phrases[at][2]) for at in inside)
    tree = Tree(words, (tags[at] for at in kept), spans, probabilities and [probabilities[at] for at in inside])
    return Parse(tree, words, confidence if len(kept) == len(offsets) else None)


def _inherited(doc: Doc, text: str) -> list[Parse]:
    """Return the trees of a document that `Span.as_doc` made, by finding its text in the source's.

    If the text is there several times with different trees, and is no whole sentence, nothing tells which is meant.
    """
    source, entries = doc.user_hooks.get(_KEY, ("", ()))
    letters = "".join(text.split())
    sentences = {(start, stored[0]) for start, stored in entries}
    places = [found.start() for found in re.finditer(f"(?={re.escape(text)})", source)] if letters else []
    candidates = []
    for place in places:
        trees = _placed(((start - place, stored) for start, stored in entries), text)
        if "".join(part for tree in trees for word in tree.words for part in word.split()) == letters:
            if all((place + _bounds(tree)[0], tree.text) in sentences for tree in trees):
                return trees
            candidates.append(trees)
    return candidates[0] if candidates and all(each == candidates[0] for each in candidates) else []


def _rebuilt(doc: Doc, known: set[int]) -> Iterator[Parse]:
    """Yield the trees that the spans of the phrases and the tokens' tags describe, but none at a `known` offset."""
    opening: dict[int, list[Any]] = {}
    for phrase in doc.spans.get(_PHRASES, ()):
        opening.setdefault(phrase.start, []).append(phrase)
    for sentence in doc.sents if opening and doc.has_annotation("SENT_START") else ():
        tokens = [token for token in sentence if not token.is_space]
        position = {token.i: at for at, token in enumerate(tokens)}
        phrases = [each for token in tokens for each in opening.get(token.i, ()) if each.end - 1 in position]
        if phrases and tokens[0].idx not in known:
            offsets = [(token.idx, token.idx + len(token)) for token in tokens]
            words = TextSentence(sentence.text, sentence.start_char, offsets, "spaces")
            spans = in_bracket_order(
                Span(position[each.start], position[each.end - 1] + 1, each.label_) for each in phrases
            )
            yield Parse(Tree(words, (token.tag_ or NO_TAG for token in tokens), spans), words)
