"""Telling the user, once, when the input is plainly not the prose that the parser takes it for."""

import logging
import re
from itertools import pairwise

from chartless.text.english import COMMONEST, FOREIGN

logger = logging.getLogger(__name__)

# Only this many characters at the start of each text are looked at.
SAMPLE = 4_000

_NOT_PROSE = re.compile(
    r"(?P<subtitles>\d:\d\d[.,]\d{3} --> \d|^Dialogue: \d+,\d)"
    r"|(?P<HTML_or_XML></[\w:-]+>|<\?xml|<!(?i:doctype))"
    r"|(?P<LaTeX_or_RTF>\\(?:documentclass|begin|section|cite[pt]?|emph|textbf)[\[{]|\{\\rtf)"
    r"|(?P<Markdown_or_wiki_text>^```|\]\(https?://|\[\[\w[^\[\]\n]{0,80}\]\]|^==+ ?\w.{0,80}==$)"
    r"|(?P<parsed_trees>^\( ?(?:[A-Z]+ ?)?\([A-Z]|^\{\"tree\": |^1\t\S+\t\S+\t[A-Z]+\t)",
    re.MULTILINE,
)
# Chinese, Japanese and Korean characters count as a word each.
_WORD = re.compile(r"[\u3040-\ud7a3]|[^\W\d_]+")
_ENDS_IN_STOP = re.compile(r"[.?!\u2026\u3002\uff01\uff1f]\W{0,4}\Z")


class Notices:
    """Logs each kind of warning at most once. `pending` holds the kinds that may still be logged."""

    def __init__(self, *, expects_english: bool) -> None:
        self.pending = {"markup", "lines", "language"} if expects_english else {"markup", "lines"}

    def check(self, text: str, *, is_wrapped: bool, name: str | None = None) -> None:
        """Look at the start of a text. `is_wrapped` says that its line breaks are being read as spaces."""
        text, name = text[:SAMPLE], name or f"the text {text[:30]!r}..."
        if markup := _NOT_PROSE.search(text):
            kind = str(markup.lastgroup).replace("_", " ")
            advice = "common HTML tags are skipped, but other markup is parsed as words, so extract the prose first"
            self._warn("markup", f"{name} looks like {kind}; {advice}")
        elif is_wrapped and _has_separate_lines(text):
            advice = "if each line stands alone, give --lines sentences or --lines paragraphs (in Python, lines=)"
            self._warn("lines", f"{name} has lines with no full stop, which are joined to the next; {advice}")
        if "language" in self.pending and _is_foreign(text):
            self._warn("language", f"{name} does not look like English, and the model knows only English")

    def _warn(self, kind: str, message: str) -> None:
        if kind in self.pending:
            self.pending.discard(kind)
            logger.warning("%s", message)


def _has_separate_lines(text: str) -> bool:
    """Tell whether most line breaks that follow no stop were put there on purpose, and not by wrapping."""
    lines = [line.strip() for line in text.split("\n")]
    breaks = [(line, after) for line, after in pairwise(lines) if line and after and not _ENDS_IN_STOP.search(line)]
    if len(breaks) < 2:
        return False
    # Wrapping fills each line as far as it can, and seldom breaks before a capital.
    width = max(map(len, lines))
    filled = [(len(line) + 1 + len(after.split()[0])) / width for line, after in breaks]
    meant = sum(share < 0.7 or after[0].isupper() for share, (_, after) in zip(filled, breaks, strict=True))
    if re.search(r"[.?!]", text):
        return meant > 0.6 * len(breaks) and min(filled) <= 1
    return meant > 1 or len(breaks) > 2


def _is_foreign(text: str) -> bool:
    """Tell whether foreign words far outnumber English ones. Capitalised words may be names, so they do not count."""
    words = _WORD.findall(text.replace(" et al", ""))
    foreign = sum(word in FOREIGN or not (word.isascii() or word.istitle()) for word in words)
    return foreign >= max(3, len(words) / 40) and foreign > 2 * sum(word.lower() in COMMONEST for word in words)
