"""The syntax of bracketed text: from lines to trees, with every label still as written."""

import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chartless.errors import InputError
from chartless.limits import MAX_DEPTH

logger = logging.getLogger(__name__)

ROOT_LABELS = frozenset({"", "TOP", "ROOT", "VROOT"})

# Only ASCII whitespace separates. The first two choices take a whole leaf or a labelled bracket in one step.
_TOKEN = re.compile(r"\(([^\s()]+) ([^\s()]+)\)|\(([^\s()]*)|(\))|([^\s()]+)", re.ASCII)
_TREE_START = re.compile(r"\(\s*[^\s()]*\s*(\(|$)")
_TREE_END = re.compile(r"\([^\s()]+ [^\s()]+\)\s*\)")


class RawTree(NamedTuple):
    """A tree as written, root included. `line` is where it opens."""

    line: int
    words: list[str]
    tags: list[str]
    phrases: list["RawPhrase"]


class RawPhrase:
    __slots__ = ("end", "label", "start", "word")

    def __init__(self, start: int, label: str) -> None:
        self.start = self.end = start
        self.label = label
        self.word: str | None = None


def parse_brackets(lines: Iterable[tuple[int, str]], name: str) -> Iterator[RawTree]:
    """Stream the trees in numbered lines, however they are spread over them.

    Text outside any tree is skipped with a warning. Anything else amiss raises `InputError` with `name` and the line.
    """
    tree = RawTree(0, [], [], [])
    stack: list[RawPhrase] = []
    outside = _OutsideText()

    def refuse(line: int, cause: str) -> InputError:
        return InputError(f"{name}, line {line}: {cause}")

    for number, line in lines:
        if not stack and (text := line.lstrip()) and text[0] not in "()":
            # In a title such as "Treebank (part 1)" the brackets are prose; in "7<tab>(S (NP ..." they are a tree.
            found = None if text[0] == "#" else _TREE_START.search(line)
            if not found and text[0] != "#" and line.count(")") > line.count("(") and _TREE_END.search(line):
                raise refuse(number, "a ')' closes nothing")
            prose, line = (line[: found.start()], line[found.start() :]) if found else (line, "")
            outside.add(number, prose)
        for tag, word, label, close, atom in _TOKEN.findall(line):
            top = stack[-1] if stack else None
            if atom:
                if top is None:
                    outside.add(number, atom)
                elif not top.label and top is tree.phrases[-1] and top.start == len(tree.words):
                    top.label = "" if atom.isspace() else atom
                elif atom.isspace() and (top.word is not None or top.start < len(tree.words)):
                    continue
                elif top.start < len(tree.words):
                    raise refuse(number, f"the word {atom!r} in ({top.label} ...) has no tag")
                elif top.word is not None and not top.word.isspace():
                    raise refuse(number, f"({top.label} {top.word} {atom} ...) holds more than one word")
                else:
                    top.word = atom
                continue
            if close:
                if top is None:
                    raise refuse(number, "a ')' closes nothing")
                stack.pop()
                if top.word is not None:
                    tree.phrases.pop()
                    tree.tags.append(top.label)
                    tree.words.append(top.word)
                elif top.start == len(tree.words):
                    raise refuse(number, f"({top.label} ) has no word")
                top.end = len(tree.words)
            else:
                if top is None:
                    tree = RawTree(number, [], [], [])
                elif top.word is not None:
                    if not top.word.isspace():
                        raise refuse(number, f"the word {top.word!r} in ({top.label} ...) has no tag")
                    top.word = None
                if tag:
                    tree.tags.append(tag)
                    tree.words.append(word)
                elif len(stack) == MAX_DEPTH:
                    raise refuse(tree.line, f"the tree is nested more than {MAX_DEPTH:,} deep, or is never closed")
                else:
                    stack.append(RawPhrase(len(tree.words), label))
                    tree.phrases.append(stack[-1])
                if top is not None and top.start and top.label in ROOT_LABELS:
                    raise refuse(tree.line, f"the tree is never closed: another root opens inside it by line {number}")
            if not stack:
                yield tree
    if stack:
        raise refuse(tree.line, f"the tree is never closed ({len(stack)} ')' missing)")
    if outside.count and tree.line:
        logger.warning("%s: skipped text outside any tree on %d line(s), first %s", name, outside.count, outside.first)


class _OutsideText:
    """A tally, since some treebanks have thousands of markup lines and one warning is enough."""

    def __init__(self) -> None:
        self.count = self.last = 0
        self.first = ""

    def add(self, number: int, text: str) -> None:
        if number != self.last and not text.isspace():
            self.first = self.first or f"line {number}: {text.strip()[:60]!r}"
            self.count += 1
            self.last = number
