"""Cleaning a treebank's tree: removing what is not part of the sentence, or of the labels that a parser learns."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress, dropwhile
from typing import Literal

from chartless.text.words import written_form
from chartless.trees.brackets import METADATA_LABELS, ROOT_LABELS, RawTree
from chartless.trees.labels import category, without_indices
from chartless.trees.tree import Span, Tree, kept_before

Dialect = Literal["auto", "penn", "corpussearch"]
# What a search keeps of all that cleaning removes. Labels are kept whole, with a named root as the first phrase.
Kept = Literal["labels", "labels and empty elements"] | None

# S1 is the root in BLLIP's output, but may be a phrase elsewhere.
_ROOTS = ROOT_LABELS | {"S1"}
# Tags that show a `META` node to hold notes. OntoNotes uses that label for real words, such as "(Applause)".
_NOTE_TAG = re.compile(r"ID(-.+)?|COMMENT|URL|AUTHOR|DATE|SOURCE")
_MARKUP = re.compile(r"<.+>|\{.+\}")
_STARRED = re.compile(r"\*(.*\*)?(-.+)?")
# Switchboard tags its marks of disfluency, such as E_S at the end of an utterance, -DFL-.
_EMPTY_TAGS = frozenset({"-NONE-", "-DFL-"})
# Twice as fast as calling `Span`, whose constructor is written in Python.
_span: Callable[[tuple[int, int, str]], Span] = partial(tuple.__new__, Span)


@dataclass(frozen=True)
class Conventions:
    """How a treebank file is annotated, which decides what cleaning removes.

    Attributes:
        corpussearch: The file is in CorpusSearch's format. It has `ID` and `CODE` nodes, and writes an empty element
            as a bare `0` or a starred word.
        notes: `CODE`, `ID` and `META` nodes are removed, but only where they are clearly not part of the sentence.
        lemma_mark: The character that joins each word to its lemma, as in `word-lemma` or `word=lemma`.
        symbols: The labels are a grammar's symbols, so nothing is cut from them.
    """

    corpussearch: bool = False
    notes: bool = False
    lemma_mark: str | None = None
    symbols: bool = False


def detect_conventions(sample: Sequence[RawTree], dialect: Dialect) -> Conventions:
    """Tell a file's conventions from its first trees. CorpusSearch ends each unlabelled root with an `ID` node."""
    identified = any(tree.tags[-1] == "ID" and tree.phrases and not tree.phrases[0].label for tree in sample)
    if dialect == "penn":
        return Conventions()
    is_corpussearch = identified or dialect == "corpussearch"
    conventions = Conventions(corpussearch=is_corpussearch, notes=not is_corpussearch)
    # Hyphens are too common in words to be taken for lemmas anywhere else.
    marks = [mark for mark in "=|" + "-" * is_corpussearch if any(mark in "".join(tree.words) for tree in sample)]
    words = [word for tree in sample for word in clean(tree, conventions).words] if marks else []
    for mark in marks:
        # A CorpusSearch file may leave many words without a lemma, such as those of a passage in Latin.
        share = 0.5 if is_corpussearch and mark != "-" else 0.8
        is_everywhere = is_corpussearch and sum(mark in word for word in words) > 0.8 * len(words)
        if is_everywhere or _has_lemmas(words, mark, share):
            return replace(conventions, lemma_mark=mark)
    return conventions


def _has_lemmas(words: Sequence[str], mark: str, share: float) -> bool:
    """Tell whether more than `share` of the words hold `mark`, followed by what is often the word's own first letter.

    Only words with letters are looked at, since some treebanks give punctuation and numbers no lemma.
    """
    lettered = [word.lower() for word in words if any(map(str.isalpha, word))]
    marked = [word for word in lettered if mark in word]
    alike = sum(word.partition(mark)[2][:1] == word[0] for word in marked)
    return len(marked) > max(1, share * len(lettered)) and alike > 0.3 * len(marked)


def clean(tree: RawTree, conventions: Conventions, *, keep_function_tags: bool = False, kept: Kept = None) -> Tree:
    """Remove the root, empty elements, metadata, indices, features and function tags. That may leave no words."""
    if conventions.symbols:
        has_root = bool(tree.phrases) and tree.phrases[0].label in ROOT_LABELS
        return Tree(tree.words, tree.tags, (Span(each.start, each.end, each.label) for each in tree.phrases[has_root:]))
    words: Iterable[str] = tree.words
    tags: Iterable[str] = tree.tags
    cut = _bare_tag if kept else _with_function_tags if keep_function_tags else _bare_label
    spans = [(phrase.start, phrase.end, cut(phrase.label)) for phrase in tree.phrases]
    length = len(tree.words)
    notes = _notes(tree) if conventions.notes else []
    if notes or conventions.corpussearch or not _EMPTY_TAGS.isdisjoint(tags) or any(map(str.isspace, words)):
        keep = _kept_words(tree, conventions, keep_empty=kept == "labels and empty elements")
        for start, end in notes:
            keep[start:end] = [False] * (end - start)
        position = kept_before(keep)
        spans = [(position[start], position[end], label) for start, end, label in spans]
        words, tags, length = compress(words, keep), compress(tags, keep), position[-1]
    spans = [span for span in spans if span[0] < span[1] and span[2]]
    if mark := conventions.lemma_mark:
        words = (_without_lemma(word, mark) for word in words)
    phrases = map(_span, spans)
    return Tree(words, map(_bare_tag, tags), phrases if kept else without_root(phrases, length))


def without_root(phrases: Iterable[Span], length: int) -> Iterator[Span]:
    """Leave out the first phrases, as long as they cover all `length` words and have a root's label."""
    return dropwhile(lambda span: category(span.label) in _ROOTS and span.end - span.start == length, phrases)


def _notes(tree: RawTree) -> list[tuple[int, int]]:
    """Return the stretches of leaves that are notes in a Penn-style tree, where these labels may also mark real words.

    A note is markup such as `(CODE <TURN>)`, a `META` node with an id or a comment, or any such node that stands
    beside the sentence instead of inside it.
    """
    if METADATA_LABELS.isdisjoint(tree.tags) and METADATA_LABELS.isdisjoint([each.label for each in tree.phrases]):
        return []
    root = tree.phrases[0].label if tree.phrases else ""
    notes, inner_end, inside = [], 0, set[int]()
    for phrase in tree.phrases[root in _ROOTS :]:
        is_outermost = phrase.start >= inner_end
        if is_outermost:
            inner_end = phrase.end
            inside.update(range(phrase.start, phrase.end))
        if phrase.label in ("META", "METADATA"):
            siblings = (each for each in tree.phrases if each.end <= phrase.start or each.start >= phrase.end)
            is_beside = is_outermost and not root and any(siblings)
            is_note = is_beside or any(map(_NOTE_TAG.fullmatch, tree.tags[phrase.start : phrase.end]))
        else:
            is_note = is_outermost and phrase.label in METADATA_LABELS
        if is_note:
            notes.append((phrase.start, phrase.end))
    for at, (tag, word) in enumerate(zip(tree.tags, tree.words, strict=True)):
        if tag in METADATA_LABELS and (at not in inside or _MARKUP.fullmatch(word)):
            notes.append((at, at + 1))
    return notes


def _kept_words(tree: RawTree, conventions: Conventions, *, keep_empty: bool) -> list[bool]:
    leaves = list(zip(tree.tags, tree.words, strict=True))
    keep = [(keep_empty or tag not in _EMPTY_TAGS) and not word.isspace() for tag, word in leaves]
    if conventions.corpussearch:
        for at, (tag, word) in enumerate(leaves):
            keep[at] &= tag not in METADATA_LABELS and (keep_empty or not _is_silent(tag, word))
        for phrase in tree.phrases:
            if phrase.label in METADATA_LABELS:
                keep[phrase.start : phrase.end] = [False] * (phrase.end - phrase.start)
    return keep


@lru_cache(maxsize=4096)
def _bare_tag(tag: str) -> str:
    """Drop SPMRL's `##features##`. A tag keeps its hyphens, as in EVALB."""
    return written_form(tag[:1] + tag[1:].partition("##")[0])


# One cached call for each label, instead of two, makes reading measurably faster.
_bare_label = lru_cache(maxsize=4096)(lambda label: category(_bare_tag(label)))
_with_function_tags = lru_cache(maxsize=4096)(lambda label: without_indices(_bare_tag(label)))


def _is_silent(tag: str, word: str) -> bool:
    if word == "0":
        return not tag.startswith(("NUM", "CD"))
    return tag not in ("SYM", "PU") and _STARRED.fullmatch(word) is not None


def _without_lemma(leaf: str, mark: str) -> str:
    """Cut at the middle mark, since a hyphenated word has a hyphenated lemma. A trace, `*T*-1`, has none."""
    parts = [leaf] if leaf.startswith("*") and leaf.rpartition("-")[2].isdigit() else leaf.split(mark)
    return mark.join(parts[: (len(parts) + 1) // 2]) or leaf
