"""The names and regular expressions by which a pattern describes a node, and how much of a treebank each must see."""

import re
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

# Unlike `re`, this has POSIX's and Java's character classes, which published patterns use, and a time limit.
import regex

from chartless.errors import InputError

_SECONDS_FOR_A_LABEL = 0.5
_MOST_REPEATS = 10_000
_EMPTY_ELEMENT = re.compile(r"-NONE-|-DFL-|0|\*.*", re.IGNORECASE)
_MENTIONS_EMPTY_ELEMENT = re.compile(r"NONE|DFL|\^\\?-N|\^0\$|\\\*|\[[^]^]*\*")
_MENTIONS_WHAT_IS_CUT = re.compile(
    r"(?<!\?)(?<!\?<)[-=].|[^^][-=]$|ADV\$|BNF|CLR|DIR|DTV|EXT|LGS|LOC|MNR|NOM|PRD|SBJ|TMP|TPC|VOC|VROOT|S1"
    # A category and then any character, as in /^NP.+/, asks for what follows the category.
    r"|^\^\w\w+\.(?![*?])"
)


class Description(NamedTuple):
    """A test of a node's label. Reading a treebank cuts and renames things, so a test sees them only if it names them.

    Attributes:
        match: Returns a false value for a label that does not fit, and for a regular expression the match.
        sees_whole_labels: It is also tried on labels as the file has them, with their function tags and indices.
        names_empty_element: The trees must keep their empty elements.
        root: What it calls the root, if not `TOP`.
    """

    match: Callable[[str], Any]
    sees_whole_labels: bool = False
    names_empty_element: bool = False
    root: str | None = None


def by_name(name: str, *, ignore_case: bool) -> Description:
    """Describe the nodes that have exactly this label or word."""
    match = (lambda label: label.lower() == name.lower()) if ignore_case else name.__eq__
    root = name if name in ("ROOT", "_ROOT_") else None
    return Description(match, True, bool(_EMPTY_ELEMENT.fullmatch(name)), root)


def by_expression(source: str, *, ignore_case: bool, groups: list[int]) -> Description:
    """Describe the nodes in whose label a regular expression is found. `groups` are those that variables take.

    Raises:
        InputError: The expression is malformed. So does `match`, if the expression backtracks without end.
    """
    # Compiling writes out each counted repeat.
    if prod(int(count) or 1 for count in re.findall(r"(?<!\\)\{(\d{1,9})", source)) > _MOST_REPEATS:
        raise InputError(f"the regular expression's counts multiply to more than {_MOST_REPEATS:,}")
    # Java's intersection of classes, as in [a-z&&[^h]], needs version 1, which reads a plain [ in a class differently.
    version = regex.VERSION1 if "&&" in source else regex.VERSION0
    try:
        expression = regex.compile(source, version | (regex.IGNORECASE if ignore_case else 0))
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise InputError(f"the regular expression is malformed: {error}") from None
    if max(groups, default=0) > expression.groups:
        raise InputError(f"the regular expression has no group {max(groups)}")

    @lru_cache(maxsize=4096)
    def match(label: str) -> Any:
        try:
            return expression.search(label, timeout=_SECONDS_FOR_A_LABEL)
        except TimeoutError:
            advice = "avoid a repeat inside a repeat, as in (a+)+"
            raise InputError(f"/{source}/ takes too long to try on {label[:60]!r}; {advice}") from None

    # The dash in a class such as [A-Z] is no part of a label.
    sees_whole_labels = bool(groups or _MENTIONS_WHAT_IS_CUT.search(re.sub(r"(?<=\w)-(?=[^[]*])", "", source)))
    names_empty_element = bool(_MENTIONS_EMPTY_ELEMENT.search(source))
    return Description(
        match, sees_whole_labels, names_empty_element, "ROOT" if re.search("(?<!V)ROOT", source) else None
    )
