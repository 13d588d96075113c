"""Parsing bracketed text into raw trees, whose labels are still as they were written."""

import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chartless.errors import InputError
from chartless.limits import MAX_DEPTH
from chartless.trees.dialects import format_hint
from chartless.trees.recovery import TREE_START, NumberedLine, tree_texts

logger = logging.getLogger(__name__)

ROOT_LABELS = frozenset({"", "TOP", "ROOT", "VROOT"})
# Nodes that may hold notes about a tree instead of its words.
METADATA_LABELS = frozenset({"ID", "CODE", "META", "METADATA"})

# Only ASCII whitespace separates words. For speed, a token is a whole leaf or an opening label, with any ')' after it.
_ATOM = r"[^ \t-\r()]"
_TOKEN = re.compile(rf"(?=[^ \t-\r])(?:(\()({_ATOM}*)(?:(?<!\() ({_ATOM}+)\)|)|({_ATOM}*))(\)*) ?")
_TREE_END = re.compile(r"\([^\s()]+ [^\s()]+\)\s*\)")
# If a file has no tree, this many of its lines are searched for signs of another format.
_LINES_RECOGNISED = 50


class NoTreeError(InputError):
    """The text holds no bracketed tree, not even a malformed one."""


class RawTree(NamedTuple):
    """A tree as written, root included. `line` is where it opens."""

    line: int
    words: list[str]
    tags: list[str]
    phrases: list["RawPhrase"]


class BadTree(NamedTuple):
    """A malformed tree in the lines from `line` to `last_line`. `message` names the file, the line and the cause."""

    line: int
    last_line: int
    message: str


class RawPhrase:
    __slots__ = ("end", "label", "start", "word")

    def __init__(self, start: int, label: str) -> None:
        self.start = self.end = start
        self.label = label
        self.word: str | None = None


def parse_brackets(lines: Iterable[NumberedLine], name: str, *, go_on: bool = False) -> Iterator[RawTree | BadTree]:
    """Stream the trees in numbered lines, however they are spread over them.

    Text outside any tree is skipped with a warning. A malformed tree raises `InputError` with `name` and the line.

    Args:
        go_on: Yield a `BadTree` for a malformed tree instead, and go on at the next root.
    """
    outside, unindented = _Tally(), _Tally()
    found: RawTree | BadTree | None = None
    for found in (_trees_or_errors if go_on else _trees)(lines, name, outside, unindented):
        yield found
    if found is None:
        example = "(S (NP (NNS Owls)) (VP (VBP hunt)))"
        raise NoTreeError(f"{name}: no tree found; expected bracketed text such as {example}{outside.hint}")
    if outside.count:
        logger.warning("%s: skipped text outside any tree on %s", name, outside)
    if unindented.count:
        logger.warning(
            "%s: an unindented bracket was read as part of the tree above it on %s; "
            "if it starts a new tree, the one above lacks a ')'",
            name,
            unindented,
        )


def _trees_or_errors(
    lines: Iterable[NumberedLine], name: str, outside: "_Tally", unindented: "_Tally"
) -> Iterator[RawTree | BadTree]:
    for stretch in tree_texts(lines):
        try:
            # Read the whole stretch first: with a spare ')', its first pieces look like complete trees.
            yield from list(_trees(stretch, name, outside, unindented))
        except InputError as error:
            yield BadTree(stretch[0][0], stretch[-1][0], str(error))


def _trees(lines: Iterable[NumberedLine], name: str, outside: "_Tally", unindented: "_Tally") -> Iterator[RawTree]:
    tree = RawTree(0, [], [], [])
    _, words, tags, phrases = tree
    # `top` is the innermost open bracket, and `stack` holds those around it. Between trees it is `nothing`.
    top = nothing = RawPhrase(0, "")
    nothing.word = ""
    stack: list[RawPhrase] = []
    margin, line = 0, ""

    def refuse(number: int, cause: str) -> InputError:
        return InputError(f"{name}, line {number}: {cause}{format_hint(line) or format_hint(cause)}")

    def in_metadata() -> bool:
        return any(phrase.label in METADATA_LABELS for phrase in (top, *stack[-2:]))

    for number, line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if stack:
            # In trees with no root, a missing ')' that a later spare one balances shows only in the indentation.
            if indent <= margin and words and text.startswith("(") and phrases[0].label not in ROOT_LABELS:
                unindented.add(number, text)
        elif text and text[0] not in "()":
            # In a title such as "Treebank (part 1)" the brackets are prose; in "7<tab>(S (NP ..." they are a tree.
            found = None if text[0] == "#" else TREE_START.search(line)
            if not found and text[0] != "#" and line.count(")") > line.count("(") and _TREE_END.search(line):
                raise refuse(number, "a ')' closes nothing")
            if found and text.startswith('{"') and "\\" in text:
                raise refuse(number, "the line's backslash escapes would be read as part of the words")
            prose, line = (line[: found.start()], line[found.start() :]) if found else (line, "")
            outside.add(number, prose)
        for opens, label, word, atom, closes in _TOKEN.findall(line):
            if opens:
                if top.word is not None:
                    if top is nothing:
                        tree, margin = RawTree(number, [], [], []), indent
                        _, words, tags, phrases = tree
                    elif top.word.isspace():
                        top.word = None
                    else:
                        raise refuse(number, f"the word {top.word!r} in ({top.label} ...) has no tag")
                if word:
                    tags.append(label)
                    words.append(word)
                    if top is nothing:
                        yield tree
                elif len(stack) == MAX_DEPTH:
                    raise refuse(tree.line, f"the tree is nested more than {MAX_DEPTH:,} deep, or is never closed")
                else:
                    stack.append(top)
                    top = RawPhrase(len(words), label)
                    phrases.append(top)
            elif atom and top is nothing:
                outside.add(number, atom)
            elif atom and (cause := _take_atom(tree, top, atom)):
                if top.word is None or not in_metadata():
                    raise refuse(number, cause)
                top.word += f" {atom}"
            if not closes:
                continue
            for _bracket in closes:
                if top.word is not None:
                    if top is nothing:
                        raise refuse(number, "a ')' closes nothing")
                    phrases.pop()
                    tags.append(top.label)
                    words.append(top.word)
                elif top.start == len(words):
                    if not in_metadata():
                        raise refuse(number, _why_empty(top, stack[-1], line))
                elif top.label in ROOT_LABELS and top.start:
                    raise refuse(tree.line, f"the tree is never closed: another root opens inside it by line {number}")
                top.end = len(words)
                top = stack.pop()
                if top is nothing:
                    yield tree
    if stack:
        raise refuse(tree.line, f"the tree is never closed ({len(stack)} ')' missing)")


def _take_atom(tree: RawTree, top: RawPhrase, atom: str) -> str | None:
    """Make a bare atom the open bracket's label or word, or return why it can be neither."""
    has_children = top.start < len(tree.words)
    if not top.label and top is tree.phrases[-1] and not has_children:
        top.label = "" if atom.isspace() else atom
    elif atom.isspace() and (top.word is not None or has_children):
        pass
    elif has_children:
        return f"the word {atom!r} in ({top.label} ...) has no tag"
    elif top.word is not None and not top.word.isspace():
        return f"({top.label} {top.word} {atom} ...) holds more than one word"
    else:
        top.word = atom
    return None


def _why_empty(phrase: RawPhrase, parent: RawPhrase, line: str) -> str:
    if not phrase.label:
        return "the brackets () are empty"
    if parent.label and parent.start == phrase.start and f"({phrase.label})" in line:
        return (
            f"in ({parent.label} ({phrase.label})), {phrase.label!r} has brackets of its own; "
            f"if it is the word, write ({parent.label} {phrase.label})"
        )
    return f"({phrase.label} ) has no word"


class _Tally:
    """Counts the lines that need one kind of warning. Some treebanks have thousands, so they share one message."""

    def __init__(self) -> None:
        self.count = self.last = 0
        self.first = self.hint = ""

    def add(self, number: int, text: str) -> None:
        if number != self.last and not text.isspace():
            self.first = self.first or f"line {number}: {text.strip()[:60]!r}"
            if self.count < _LINES_RECOGNISED:
                self.hint = self.hint or format_hint(text)
            self.count += 1
            self.last = number

    def __str__(self) -> str:
        return f"{self.count} line(s), first {self.first}"
