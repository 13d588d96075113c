"""From a tree as published to the tree that is parsed and scored."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import compress, dropwhile
from typing import Literal

from chartless.trees.brackets import ROOT_LABELS, RawTree
from chartless.trees.tree import Span, Tree, kept_before
from chartless.trees.words import written_form

Dialect = Literal["auto", "penn", "corpussearch"]

# S1 is the root in BLLIP's output, but may be a phrase elsewhere.
_ROOTS = ROOT_LABELS | {"S1"}
_METADATA = frozenset({"ID", "CODE", "META", "METADATA"})
_STARRED = re.compile(r"\*(.*\*)?(-.+)?")
_ANNOTATION = re.compile(r"(?<=.)[-=;].*")
# Twice as fast as calling `Span`, whose constructor is written in Python.
_span: Callable[[tuple[int, int, str]], Span] = partial(tuple.__new__, Span)


@dataclass(frozen=True)
class Conventions:
    """What a file's leaves hold besides words.

    Attributes:
        corpussearch: `ID` and `CODE` nodes, and empty elements that are a bare `0` or starred word.
        lemmas: Words are written `word-lemma`.
        symbols: Labels are a grammar's symbols, which hold no annotations.
    """

    corpussearch: bool = False
    lemmas: bool = False
    symbols: bool = False


def detect_conventions(sample: Sequence[RawTree], dialect: Dialect) -> Conventions:
    """Tell a file's conventions from its first trees. CorpusSearch ends each unlabelled root with an `ID` node."""
    identified = any(tree.tags[-1] == "ID" and tree.phrases and not tree.phrases[0].label for tree in sample)
    if dialect == "penn" or (dialect == "auto" and not identified):
        return Conventions()
    words = [word for tree in sample for word in clean(tree, Conventions(corpussearch=True)).words]
    return Conventions(corpussearch=True, lemmas=sum("-" in word for word in words) > 0.8 * len(words))


def clean(tree: RawTree, conventions: Conventions) -> Tree:
    """Remove the root, empty elements, metadata, function tags, indices and features. No words may remain."""
    if conventions.symbols:
        has_root = bool(tree.phrases) and tree.phrases[0].label in ROOT_LABELS
        return Tree(tree.words, tree.tags, (Span(each.start, each.end, each.label) for each in tree.phrases[has_root:]))
    words: Iterable[str] = tree.words
    tags: Iterable[str] = tree.tags
    spans = [(phrase.start, phrase.end, _bare_label(phrase.label)) for phrase in tree.phrases]
    length = len(tree.words)
    if conventions.corpussearch or "-NONE-" in tags or any(map(str.isspace, words)):
        keep = _real_words(tree, conventions)
        position = kept_before(keep)
        spans = [(position[start], position[end], label) for start, end, label in spans]
        words, tags, length = compress(words, keep), compress(tags, keep), position[-1]
    spans = [span for span in spans if span[0] < span[1] and span[2]]
    phrases = dropwhile(lambda span: span[2] in _ROOTS and span[1] - span[0] == length, spans)
    return Tree(map(_without_lemma, words) if conventions.lemmas else words, map(_bare_tag, tags), map(_span, phrases))


def _real_words(tree: RawTree, conventions: Conventions) -> list[bool]:
    keep = [tag != "-NONE-" and not word.isspace() for tag, word in zip(tree.tags, tree.words, strict=True)]
    if conventions.corpussearch:
        keep = [kept and not _is_silent(tag, word) for kept, tag, word in zip(keep, tree.tags, tree.words, strict=True)]
        for phrase in tree.phrases:
            if phrase.label in _METADATA:
                keep[phrase.start : phrase.end] = [False] * (phrase.end - phrase.start)
    return keep


@lru_cache(maxsize=4096)
def _bare_tag(tag: str) -> str:
    """Drop SPMRL's `##features##`. A tag keeps its hyphens, as in EVALB."""
    return written_form(tag[:1] + tag[1:].partition("##")[0])


@lru_cache(maxsize=4096)
def _bare_label(label: str) -> str:
    label = _bare_tag(label)
    return label if label.startswith("-") else _ANNOTATION.sub("", label)


def _is_silent(tag: str, word: str) -> bool:
    if tag in _METADATA:
        return True
    if word == "0":
        return not tag.startswith(("NUM", "CD"))
    return tag not in ("SYM", "PU") and _STARRED.fullmatch(word) is not None


def _without_lemma(leaf: str) -> str:
    """Cut at the middle hyphen: a hyphenated word has a hyphenated lemma."""
    parts = leaf.split("-")
    return "-".join(parts[: (len(parts) + 1) // 2]) or leaf
