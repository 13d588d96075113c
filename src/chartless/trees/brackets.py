"""The syntax of bracketed text: from lines to trees, with every label still as written."""

import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chartless.errors import InputError
from chartless.limits import MAX_DEPTH

logger = logging.getLogger(__name__)

ROOT_LABELS = frozenset({"", "TOP", "ROOT", "VROOT"})

# Only ASCII whitespace separates. For speed, one step takes a whole leaf or a labelled bracket, and any ')' after it.
_ATOM = r"[^ \t-\r()]"
_TOKEN = re.compile(rf"(?=[^ \t-\r])(?:(\()({_ATOM}*)(?:(?<!\() ({_ATOM}+)\)|)|({_ATOM}*))(\)*) ?")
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
    _, words, tags, phrases = tree
    # `top` is the innermost open bracket, and `stack` holds those around it. Between trees it is `nothing`.
    top = nothing = RawPhrase(0, "")
    nothing.word = ""
    stack: list[RawPhrase] = []
    outside, unindented, margin = _Tally(), _Tally(), 0

    def refuse(line: int, cause: str) -> InputError:
        return InputError(f"{name}, line {line}: {cause}")

    for number, line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if stack:
            # With no root to tell, only the layout shows a missing ')' that a later tree's spare one makes up for.
            if indent <= margin and words and text.startswith("(") and phrases[0].label not in ROOT_LABELS:
                unindented.add(number, text)
        elif text and text[0] not in "()":
            # In a title such as "Treebank (part 1)" the brackets are prose; in "7<tab>(S (NP ..." they are a tree.
            found = None if text[0] == "#" else _TREE_START.search(line)
            if not found and text[0] != "#" and line.count(")") > line.count("(") and _TREE_END.search(line):
                raise refuse(number, "a ')' closes nothing")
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
                raise refuse(number, cause)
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
                    raise refuse(number, f"({top.label} ) has no word")
                elif top.label in ROOT_LABELS and top.start:
                    raise refuse(tree.line, f"the tree is never closed: another root opens inside it by line {number}")
                top.end = len(words)
                top = stack.pop()
                if top is nothing:
                    yield tree
    if stack:
        raise refuse(tree.line, f"the tree is never closed ({len(stack)} ')' missing)")
    if outside.count and tree.line:
        logger.warning("%s: skipped text outside any tree on %s", name, outside)
    if unindented.count:
        logger.warning(
            "%s: an unindented bracket was read as part of the tree above it on %s; "
            "if it starts a new tree, the one above lacks a ')'",
            name,
            unindented,
        )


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


class _Tally:
    """Lines to warn of. Some treebanks have thousands, and one warning is enough."""

    def __init__(self) -> None:
        self.count = self.last = 0
        self.first = ""

    def add(self, number: int, text: str) -> None:
        if number != self.last and not text.isspace():
            self.first = self.first or f"line {number}: {text.strip()[:60]!r}"
            self.count += 1
            self.last = number

    def __str__(self) -> str:
        return f"{self.count} line(s), first {self.first}"
