"""Reading treebank files as they are published."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import get_args

from chartless.errors import InputError
from chartless.files import Source, read_lines, source_name
from chartless.trees.brackets import parse_brackets
from chartless.trees.cleaning import Conventions, Dialect, clean, detect_conventions
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)

_DETECTION_SAMPLE = 50


def read_trees(path: Source, *, dialect: Dialect = "auto", encoding: str | None = None) -> Iterator[Tree]:
    """Stream the cleaned trees of one file.

    Raises:
        InputError: The file is malformed or holds no tree. The message names the file and line.
    """
    return (tree for _, tree in numbered_trees(read_lines(path, encoding), source_name(path), dialect))


def numbered_trees(
    lines: Iterable[tuple[int, str]], name: str, dialect: Dialect = "auto", *, symbols: bool = False
) -> Iterator[tuple[int, Tree]]:
    """Stream the cleaned trees in numbered lines, each with the line on which it opens.

    Args:
        symbols: The labels are a grammar's, so they are kept whole and only the root is removed.
    """
    if dialect not in get_args(Dialect):
        raise InputError(f"unknown dialect {dialect!r}; choose from {', '.join(get_args(Dialect))}")
    raw_trees = parse_brackets(lines, name)
    sample = list(islice(raw_trees, _DETECTION_SAMPLE))
    if not sample:
        raise InputError(f"{name}: no tree found; expected bracketed text such as (S (NP (NNS Owls)) (VP (VBP hunt)))")
    conventions = Conventions(symbols=True) if symbols else detect_conventions(sample, dialect)
    wordless = []
    for raw in chain(sample, raw_trees):
        if any(map(str.isspace, raw.words)):
            logger.warning("%s, line %d: dropped a word made only of whitespace", name, raw.line)
        tree = clean(raw, conventions)
        if tree.words:
            yield raw.line, tree
        else:
            wordless.append(raw.line)
    if wordless:
        logger.warning(
            "%s: skipped %d tree(s) made only of empty elements or metadata, first on line %d",
            name,
            len(wordless),
            wordless[0],
        )
