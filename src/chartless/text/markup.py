"""Reading through the markup that prose often carries: `_italics_`, HTML tags and entities such as `&amp;`."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

# Unicode's paragraph separator, which stands for a tag such as `<p>` in the plain text.
PARAGRAPH_BREAK = "\u2029"

# Only HTML's own tags count, so that `<name>` and `a<b and c>d` stay text.
_BLOCKS = (
    "article|aside|blockquote|body|br|caption|center|dd|div|dl|dt|figcaption|figure|footer|h[1-6]|head|header|hr|html"
    "|li|nav|ol|p|pre|section|table|tbody|td|tfoot|th|thead|title|tr|ul"
)
_INLINE = "a|abbr|b|big|cite|code|del|em|font|i|img|ins|kbd|mark|q|small|span|strike|strong|sub|sup|tt|u|wbr"
_ATTRIBUTES = r"""(?:\s+[\w:-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+)){0,30}+"""
# What may follow the mark that opens an emphasis.
_EMPHASISED = r"""["'($\u2018\u201c]?[^\W_]"""
_MARKUP = re.compile(
    # A single line break before a word in lower case only wraps the line.
    r"(?P<wrap>(?<!>)<(?i:br) ?/?>(?=\s*[a-z]))"
    rf"|(?i:(?:<|&lt;)/?(?:(?P<block>{_BLOCKS})|{_INLINE}){_ATTRIBUTES}\s*/?(?:>|&gt;))"
    # Text that was escaped twice has `&amp;quot;`.
    r"|&(?:amp;){0,3}(?P<entity>[A-Za-z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});"
    rf"|(?P<opening>(?<!\w)_{{1,3}}(?={_EMPHASISED}))"
    r"""|(?P<closing>(?:(?<=[^\W_])|(?<=[.,;:!?"')\u2019\u201d]))_{1,3}(?!\w))"""
)
# Asterisks have other uses, so they mark emphasis only in pairs.
_STARRED = re.compile(rf"(?<![\w*])(\*{{1,3}})({_EMPHASISED}[^*]{{0,200}}+)(?<!\s)\1(?![\w*])")
_MAY_HAVE_MARKUP = re.compile("[<&_*]")


class PlainText(NamedTuple):
    """A text without its markup. Its character `i` was typed as `typed[starts[i] : ends[i]]`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]


def without_markup(typed: str) -> PlainText:
    """Decode the entities, and remove the tags and the marks of emphasis. Such a mark belongs to the word beside it."""
    if not _MAY_HAVE_MARKUP.search(typed):
        return PlainText(typed, range(len(typed)), range(1, len(typed) + 1))
    text, at = "", 0
    starts: list[int] = []
    ends: list[int] = []
    openings = {}
    for match in _MARKUP.finditer(_STARRED.sub(lambda starred: starred.group().replace("*", "_"), typed)):
        if (plain := _plain(match)) is None:
            continue
        text += typed[at : match.start()] + plain
        starts += range(at, match.start() + len(plain))
        ends += [*range(at + 1, match.start() + 1), *[match.end()] * len(plain)]
        at = match.end()
        if match["opening"]:
            openings[len(text)] = match.start()
        elif match["closing"] and ends:
            ends[-1] = at
    starts = [openings.get(index, start) for index, start in enumerate([*starts, *range(at, len(typed))])]
    return PlainText(text + typed[at:], starts, [*ends, *range(at + 1, len(typed) + 1)])


def plain_word(word: str) -> str:
    """Return a word without its markup. It may hold only one of a pair of marks, as `*very` and `_any_body` do."""
    if word.isalnum():
        return word
    plain = without_markup(word).text
    return (re.sub("[_*]", "", plain) if word.strip("_*") != word else plain).strip() or word


def _plain(match: re.Match[str]) -> str | None:
    """Return the one character, if any, that the markup stands for. It is `None` for an unknown entity."""
    if match["entity"]:
        character = html.unescape(f"&{match['entity']};")
        return character if len(character) == 1 else None
    return PARAGRAPH_BREAK if match["block"] else " " if match["wrap"] else ""
