"""Reading treebank files as they are published."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import get_args

from chartless.errors import InputError
from chartless.files import Source, read_lines, source_name
from chartless.trees.brackets import BadTree, NoTreeError, RawTree, parse_brackets
from chartless.trees.cleaning import Conventions, Dialect, Kept, clean, detect_conventions
from chartless.trees.dialects import format_hint, unread_leaves, unread_notation, without_lemma_nodes
from chartless.trees.recovery import NumberedLine
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)

_DETECTION_SAMPLE = 50
_OPENING_LINES = 50
_UNREAD = "chartless does not read that notation; to take the leaves as they are written, choose the dialect penn"


def read_trees(
    path: Source,
    *,
    dialect: Dialect = "auto",
    encoding: str | None = None,
    skip_bad: bool = False,
    keep_function_tags: bool = False,
) -> Iterator[Tree]:
    """Stream the trees of one treebank file, without their empty elements, indices and metadata.

    Args:
        path: A file of bracketed trees, which may be gzipped, or `-` for standard input.
        dialect: The file's conventions: `penn`, `corpussearch`, or `auto` to detect them.
        encoding: The file's encoding, if it is not UTF-8 and has no byte order mark.
        skip_bad: Log a warning for each malformed tree and go on at the next root, instead of raising an error.
            A file with no tree then gives a warning too.
        keep_function_tags: Read `NP-SBJ-1` as `NP-SBJ` instead of `NP`.

    Raises:
        InputError: The file is malformed or holds no tree. The message names the file and line.
    """
    lines, name = read_lines(path, encoding), source_name(path)
    found = numbered_trees(lines, name, dialect, skip_bad=skip_bad, keep_function_tags=keep_function_tags)
    return (tree for _, tree in found)


def tree_from_string(text: str, *, keep_function_tags: bool = False) -> Tree:
    """Implement `Tree.from_string`."""
    if not isinstance(text, str):
        raise InputError(f"expected a bracketed tree as a string, not {type(text).__name__}")
    if not text.strip():
        return Tree((), (), ())
    lines = enumerate(text.removeprefix("\ufeff").split("\n"), 1)
    found = every_tree(lines, "the string", "auto", keep_function_tags=keep_function_tags)
    trees = [tree for _, tree in found if isinstance(tree, Tree)]
    if len(trees) > 1:
        raise InputError(f"the string holds {len(trees)} trees, not one; read_trees reads a file of several")
    return trees[0]


def numbered_trees(
    lines: Iterable[NumberedLine],
    name: str,
    dialect: Dialect = "auto",
    *,
    skip_bad: bool = False,
    keep_function_tags: bool = False,
    kept: Kept = None,
) -> Iterator[tuple[int, Tree]]:
    """Stream the cleaned trees in numbered lines, each with the line on which it opens.

    Args:
        skip_bad, keep_function_tags: As in `read_trees`.
    """
    wordless = []
    found = every_tree(lines, name, dialect, go_on=skip_bad, keep_function_tags=keep_function_tags, kept=kept)
    try:
        for line, tree in found:
            if isinstance(tree, BadTree):
                place = f"line {line}" if line == tree.last_line else f"lines {line} to {tree.last_line}"
                logger.warning("%s; skipped the tree on %s", tree.message, place)
            elif tree.words:
                yield line, tree
            else:
                wordless.append(line)
    except NoTreeError as error:
        if not skip_bad:
            raise
        logger.warning("%s; skipped the file", error)
    warn_of_wordless(name, wordless)


def every_tree(
    lines: Iterable[NumberedLine],
    name: str,
    dialect: Dialect,
    *,
    symbols: bool = False,
    go_on: bool = False,
    keep_function_tags: bool = False,
    kept: Kept = None,
) -> Iterator[tuple[int, Tree | BadTree]]:
    """Stream trees as `numbered_trees` does, but keep those that have no words left after cleaning.

    Args:
        symbols: The labels are a grammar's, so they are kept whole and only the root is removed.
        go_on: Yield a `BadTree` for each malformed tree, instead of raising an error.
    """
    if dialect not in get_args(Dialect):
        raise InputError(f"unknown dialect {dialect!r}; choose from {', '.join(get_args(Dialect))}")
    is_literal = symbols or dialect == "penn"
    lines = iter(lines)
    opening = list(islice(lines, _OPENING_LINES))
    for number, line in () if is_literal else opening:
        if hint := format_hint(line, certain=True):
            raise NoTreeError(f"{name}, line {number}: expected trees of (TAG word) leaves{hint}")
    lines = chain(opening, lines)
    found = parse_brackets(lines if is_literal else without_lemma_nodes(lines), name, go_on=go_on)
    first = list(islice(found, _DETECTION_SAMPLE))
    sample = [raw for raw in first if isinstance(raw, RawTree) and raw.words]
    tags = (tag for raw in sample for tag in raw.tags)
    if not is_literal and (cause := unread_notation([raw.words for raw in sample], tags)):
        raise InputError(f"{name}, line {sample[0].line}: {cause}. {_UNREAD}")
    conventions = Conventions(symbols=True) if symbols else detect_conventions(sample, dialect)
    for raw in chain(first, found):
        if isinstance(raw, BadTree):
            yield raw.line, raw
        elif not is_literal and (cause := unread_leaves(raw.words)):
            message = f"{name}, line {raw.line}: {cause}. {_UNREAD}"
            if not go_on:
                raise InputError(message)
            yield raw.line, BadTree(raw.line, raw.line, message)
        else:
            if any(map(str.isspace, raw.words)):
                logger.warning("%s, line %d: dropped a word made only of whitespace", name, raw.line)
            yield raw.line, clean(raw, conventions, keep_function_tags=keep_function_tags, kept=kept)


def warn_of_wordless(name: str, lines: list[int]) -> None:
    if lines:
        message = "%s: skipped %d tree(s) made only of empty elements or metadata, first on line %d"
        logger.warning(message, name, len(lines), lines[0])
