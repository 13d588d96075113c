"""MASC's trees, cleaned to the conventions of the Penn Treebank. docs/guides/treebanks.md lists the rules."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

from chartless.files import read_lines
from chartless.text.raw_text import tokenize
from chartless.trees.labels import category
from chartless.trees.penn_bracketing import with_penn_bracketing
from chartless.trees.reading import numbered_trees
from chartless.trees.tree import Span, Tree, has_one_root, in_bracket_order, kept_before

PHRASE_LABELS = frozenset(
    "ADJP ADVP CONJP FRAG INTJ LST NAC NML NP PP PRN PRT QP RRC S SBAR SBARQ SINV SQ UCP VP WHADJP WHADVP WHNP WHPP X".split()  # noqa: E501, SIM905
)
# One file has a bracket without a label inside a tree, where it would be read as the root of another.
_INNER_ROOT = re.compile(r"^(\s+)\( (?=\(S \(NP-SBJ-1 \(NNP Mr\.\) \(NNP Whopsle\))")
_BRACKETS = {"<bracket>": "-LSB-", "<$$bracket>": "-RSB-", "<curly>": "-LCB-", "<$$curly>": "-RCB-"}
_OPENING, _CLOSING = ("-LRB-", "-LSB-", "-LCB-"), ("-RRB-", "-RSB-", "-RCB-")
_SPELLINGS = {"$$": "/", "RSQUO": "'", "\u2019": "'", "XTILDE": "~", "<bracket>": "-LSB-", "</bracket>": "-RSB-"}
_LOST_APOSTROPHE = re.compile(r"(?<=[A-Za-z])\?(?=[st]$)|^\?(?=(?:s|re|m|ll|ve|d)$)", re.IGNORECASE)
_TAG_INDEX = re.compile(r"(?<=[A-Z])[-=].*")
_QUOTE_TAGS = ('"', "'", "``", "''")
_PUNCTUATION = (",", ".", ":", *_QUOTE_TAGS, "-RRB-")
# Tags from outside the Penn set, and phrase labels that were written in a tag's place.
_TAGS = {
    **dict.fromkeys(("BES", "HVS"), "VBZ"),
    **dict.fromkeys(("ADD", "NP", "NML", "QP", "WHNP"), "NN"),
    **dict.fromkeys(("ADJP", "AFX"), "JJ"),
    **dict.fromkeys(("ADVP", "PRT"), "RB"),
    **dict.fromkeys(("PP", "WHPP"), "IN"),
    **dict.fromkeys(("FRAG", "SBAR"), "CC"),
    **dict.fromkeys(("GW", "XX", "EDITED"), "FW"),
    **{"INTJ": "UH", "PRO$": "PRP$", "D": "DT", "NFP": "SYM"},
}
_HYPHENATED = re.compile(r"[A-Za-z]+(-[A-Za-z]+)+")


def read_masc(path: Path, *, skip_bad: bool = False, keep_function_tags: bool = False) -> Iterator[Tree]:
    """Stream the cleaned trees of one of MASC's files, without those that hold only markup."""
    lines = ((number, _INNER_ROOT.sub(r"\1(UNLABELLED ", line)) for number, line in read_lines(path))
    found = numbered_trees(lines, str(path), "penn", skip_bad=skip_bad, keep_function_tags=keep_function_tags)
    trees = (clean_masc(tree) for _, tree in found)
    return (tree for tree in trees if tree.words)


def clean_masc(tree: Tree) -> Tree:
    """Apply all of MASC's cleaning rules to a tree from `read_trees`. The result may have no words."""
    tree = _without(tree, _is_markup(tree))
    tree = _without(tree, _is_speaker(tree))
    tree = _without(tree, _is_disfluent(tree))
    leaves = [_leaf(word, tag) for word, tag in zip(tree.words, tree.tags, strict=True)]
    phrases = (
        each._replace(label=f"X{each.label[4:]}") if category(each.label) == "EQUA" else each for each in tree.phrases
    )
    tree = Tree(
        (word for word, _ in leaves),
        (tag for _, tag in leaves),
        (each for each in phrases if category(each.label) in PHRASE_LABELS),
    )
    tree = _with_parentheticals(_with_split_hyphens(_with_directed_quotes(tree)))
    return with_penn_bracketing(_with_one_root(tree))


def _without(tree: Tree, dropped: Sequence[bool]) -> Tree:
    keep = [not each for each in dropped]
    at = kept_before(keep)
    phrases = (Span(at[start], at[end], label) for start, end, label in tree.phrases if at[start] < at[end])
    return Tree(compress(tree.words, keep), compress(tree.tags, keep), phrases)


def _is_markup(tree: Tree) -> list[bool]:
    """Flag the markup, which is tagged `CODE` or `SU`. The text's own brackets have that tag too, but are words."""
    brackets = (*_BRACKETS, *_OPENING, *_CLOSING)
    return [tag in ("CODE", "SU") and word not in brackets for word, tag in zip(tree.words, tree.tags, strict=True)]


def _is_speaker(tree: Tree) -> list[bool]:
    """Flag a `REF` that opens the sentence, which names the speaker, and any colon or closing bracket after it."""
    end = max((end for start, end, label in tree.phrases if category(label) == "REF" and start == 0), default=0)
    while 0 < end < len(tree.words) and tree.words[end] in (":", *_CLOSING):
        end += 1
    return [at < end < len(tree.words) for at in range(len(tree.words))]


def _is_disfluent(tree: Tree) -> list[bool]:
    """Flag each false start, which is labelled `EDITED`, and the dash or comma that breaks it off."""
    dropped = [False] * len(tree.words)
    for start, end, label in tree.phrases:
        if category(label) == "EDITED":
            end += tree.tags[end : end + 1] in ((",",), (":",))
            dropped[start:end] = [True] * (end - start)
    return dropped


def _leaf(word: str, tag: str) -> tuple[str, str]:
    """Return a word as the text had it, and its Penn tag."""
    word = _BRACKETS.get(word, word)
    if word in _OPENING or word in _CLOSING:
        return word, "-LRB-" if word in _OPENING else "-RRB-"
    for written, meant in _SPELLINGS.items():
        word = word.replace(written, meant)
    word = re.sub(r"&#\w+;", lambda match: html.unescape(match.group()), _LOST_APOSTROPHE.sub("'", word))
    # A character that was lost in some change of encoding became a question mark, but kept its tag.
    word = {"POS": "'", "HYPH": "-", ":": "--"}.get(tag, word) if word == "?" else word
    if tag in (",", ".", ":", "NFP"):
        if word == ",":
            return word, ","
        if re.fullmatch(r"\.|[?!]+", word):
            return word, "."
        if re.fullmatch(r"[-\u2013\u2014.:;]+", word):
            return word, ":"
    tag = _TAG_INDEX.sub("", tag)
    return word, _TAGS.get(tag, tag)


def _with_directed_quotes(tree: Tree) -> Tree:
    """Make quotes opening and closing in turn. The first may close a quotation from an earlier sentence."""
    words, tags = list(tree.words), list(tree.tags)
    is_open: dict[bool, bool] = {}
    for at, tag in enumerate(tree.tags):
        if tag not in _QUOTE_TAGS:
            continue
        is_single = words[at] in ("'", "`")
        if tag in ("``", "''"):
            opens = tag == "``"
        elif all(each in _PUNCTUATION for each in tree.tags[at:]):
            opens = False
        elif is_single in is_open:
            opens = not is_open[is_single]
        else:
            opens = not (at and tags[at - 1] in (",", ".") and not words[at + 1].istitle())
        is_open[is_single], tags[at] = opens, "``" if opens else "''"
        words[at] = tags[at][0] if is_single else tags[at]
    return Tree(words, tags, tree.phrases)


def _with_split_hyphens(tree: Tree) -> Tree:
    """Split the compounds that were left whole, as most of MASC and `tokenize` do. The parts keep the whole's tag."""
    words: list[str] = []
    tags: list[str] = []
    starts, added = [], []
    ends = {each.end for each in tree.phrases}
    for at, (word, tag) in enumerate(zip(tree.words, tree.tags, strict=True)):
        is_compound = tag.startswith(("NN", "JJ")) and _HYPHENATED.fullmatch(word)
        parts = tokenize(word, "hyphens") if is_compound else [word]
        starts.append(len(words))
        # A compound that modifies the next word is a phrase of its own.
        if len(parts) > 1 and at + 1 not in ends and tree.tags[at + 1 : at + 2] not in ((), (",",), (".",)):
            added.append(Span(len(words), len(words) + len(parts), "ADJP" if tag.startswith("JJ") else "NML"))
        words += parts
        tags += ["HYPH" if part == "-" and is_compound else tag for part in parts]
    starts.append(len(words))
    moved = [Span(starts[start], starts[end], label) for start, end, label in tree.phrases]
    return Tree(words, tags, in_bracket_order([*moved, *added]))


def _with_parentheticals(tree: Tree) -> Tree:
    """Put each pair of brackets within a sentence, with the words between them, under a `PRN`."""
    phrases, opened = list(tree.phrases), []
    for close, tag in enumerate(tree.tags):
        if tag == "-LRB-":
            opened.append(close)
        elif tag == "-RRB-" and opened:
            first = opened.pop()
            is_sentence = all(each in _PUNCTUATION for each in (*tree.tags[:first], *tree.tags[close:]))
            if not is_sentence and first + 1 < close and tree.tags[first + 1] != "LS":
                phrases = _parenthetical(phrases, first, close)
    return Tree(tree.words, tree.tags, phrases)


def _parenthetical(phrases: list[Span], first: int, close: int) -> list[Span]:
    """Return the phrases with a `PRN` from one bracket to the other, or as they were if it would cross one."""
    moved = [Span(first, close + 1, "PRN")]
    for start, end, label in phrases:
        # A phrase that goes on beyond the pair, and holds all of it but one bracket, takes that bracket too.
        start, end = start - (start == first + 1 and close + 1 < end), end + (start < first and end == close)
        is_inside = first <= start and end <= close + 1
        if is_inside or not (start <= first and close < end):
            start, end = start + (start in (first, close)), end - (end - 1 in (first, close))
        if start < first < end <= close or first < start <= close < end - 1:
            return phrases
        if start < end and (start, end, category(label)) != (first + 1, close, "PRN"):
            moved.append(Span(start, end, label))
    return list(in_bracket_order(moved))


def _with_one_root(tree: Tree) -> Tree:
    if not tree.words or has_one_root(tree):
        return tree
    return Tree(tree.words, tree.tags, [Span(0, len(tree.words), "FRAG"), *tree.phrases])
