"""Tokenizing a sentence of ordinary text as a treebank would. NLTK supplies the Penn Treebank's rules."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Literal

from chartless.text.english import STARTERS, Abbreviations
from chartless.text.marks import CITATION, DASH, EMOTICON, MAIL_ADDRESS, WEB_ADDRESS
from chartless.text.markup import plain_word, without_markup

# `ptb` keeps hyphenated words whole, `hyphens` splits them as newer treebanks do, and `spaces` splits only at spaces.
Tokenization = Literal["ptb", "hyphens", "spaces"]
# Where a word starts and ends in a text, in characters.
Offsets = tuple[int, int]

# A run of characters between whitespace.
ATOM = re.compile(r"[^\s\ufeff]+")
# Tokens to keep whole, which NLTK would split at their punctuation.
_WHOLE = re.compile(
    rf"{WEB_ADDRESS}|{MAIL_ADDRESS}"
    # AT&T, C++, #hashtag, @name
    r"|\b[A-Z]{1,3}&[A-Z]{1,3}\b|\b[CF](?:\+\+|#)(?![\w+])|(?<![\w#@])[#@][^\W\d]\w+"
    # 8:30, but not a dilution such as 1:50
    r"|(?<![\w:.])(?!1:[125][05]\b(?! ?[ap]\.?m))[012]?\d:[0-5]\d(?::[0-5]\d)?(?![\d:])"
    # Dates, telephone numbers and postal codes, but not ranges
    r"|(?<![\w/-])(?:\d{1,4}(?:-\d{2,4}){2,3}|\d{3}(?:\d\d)?-\d{4}|\d\d?/\d\d?/\d{2,4})(?![\w/-])"
    # 'em, the '90s, rock 'n' roll
    r"|(?<![\w.,?!])['\u2019](?:(?:em|er|im|til|till|cause|bout)\b(?!')|\d\ds?\b(?!['\u2019])|n['\u2019])"
    # The number of a list item
    r"|^(?:\d{1,3}(?:\.\d{1,3})*|[a-z])[.)](?= \S)"
)
# These are words even when they touch another: emoticons, US$, runs such as `?!`, and marks that NLTK does not know.
_APART = re.compile(
    rf"{EMOTICON}|\b[A-Z]{{1,2}}\$(?= ?\d)|[?!]{{2,}}|(?P<repeated>[-#*=/])(?P=repeated)+"
    "|[\u2026\u00a3\u00a5\u20ac\u00a1\u00bf\u3001\u3002\uff01\uff08\uff09\uff0c\uff1f\u060c\u061f\u0964]"
)
_APOSTROPHE = re.compile(r"(?<=\w)\u2019(?=\w)")
# NLTK splits only the last clitic off a word such as `she'd've`. This matches each clitic that another one follows.
_CLITIC = r"(?:n't|'(?:s|m|d|ll|re|ve))"
_INNER_CLITIC = re.compile(rf"(?<=\w){_CLITIC}(?={_CLITIC}{{1,3}}\b)", re.IGNORECASE)
# In `goin'` the apostrophe is part of the word, unless it closes a quotation.
_DROPPED_LETTER = re.compile(r"\b(?:\w{2,30}in|an|o|ol)['\u2019](?!\w)")
_OPENING_QUOTE = re.compile(r"(?<![\w.,?!])['`\u2018](?=\w)")
# NLTK splits off a period only at the very end. It misses one before a quote, a dash, a citation or a sentence.
_INNER_PERIOD = re.compile(
    rf"""(?<![\w.])([\w.]*\w)\.(?=["'\u2019\u201d*_]|{DASH}|{CITATION}| ?(?:{EMOTICON})"""
    r"|(?<=\w\w\.) (?P<next>[A-Z][a-z]*)\b(?!\.))"
)
_ABBREVIATIONS = Abbreviations()
# Hyphens, slashes and the signs of arithmetic.
_JOINS = r"\-\u2010\u2011/:+=~\u00b1\u00b7\u00d7\u2032\u2212\u223c\u2264\u2265"
# Treebanks that split hyphens keep them after a bound prefix, and before a bound suffix.
_PREFIXES = (
    "anti|bi|co|counter|cross|de|e|ex|extra|hyper|hypo|inter|intra|macro|micro|mid|mini|mis|multi|neo|non|over|peri"
    "|post|pre|pro|pseudo|quasi|re|semi|sub|super|tri|ultra|un|under|uni|vice"
)
_BOUND = re.compile(rf"(?i:\b(?:{_PREFIXES}))(?<!\b[A-Z])(?<![A-Z]{{2}})-(?=\w)|(?<=\w)-(?:fold|less|wise|esque)\b")
_CITATIONS = re.compile(r"\[\d[\d,\-\u2013 ]{0,200}\]")
_PIECES = re.compile(rf"[{_JOINS}]|.[^{_JOINS}\u00b0]*")
_QUOTES = dict.fromkeys("\u00ab\u00bb\u201c\u201d\u201e", '"') | {"\u2018": "'", "\u2019": "'", "\u2026": "..."}
_AS_TRAINED = {
    "ptb": str.maketrans(_QUOTES | {"\u2013": "--", "\u2014": "--"}),
    "hyphens": str.maketrans(_QUOTES | {"\u2010": "-", "\u2011": "-"}),
}


def tokenize(sentence: str, tokenization: Tokenization = "ptb") -> list[str]:
    """Split off punctuation and clitics, as the Penn Treebank does, and spell quotes as a model knows them."""
    return as_trained(sentence, word_offsets(sentence, tokenization), tokenization)


def as_trained(sentence: str, offsets: Iterable[Offsets], tokenization: Tokenization) -> list[str]:
    """Return the words at these offsets, with no markup, and with quotes and dashes spelled as in that style."""
    if tokenization == "spaces":
        return [sentence[start:end] for start, end in offsets]
    words = []
    for start, end in offsets:
        word = plain_word(sentence[start:end])
        before, after = sentence[start - 1 : start], sentence[end : end + 1]
        if word == "\u2018" or (word == "'" and _OPENING_QUOTE.match(f"{before}'{after}", len(before))):
            word = "`"
        elif word == "\u2013" and before.isspace():
            word = "--"
        words.append(word.translate(_AS_TRAINED[tokenization]))
    return words


def word_offsets(sentence: str, tokenization: Tokenization) -> list[Offsets]:
    """Return the start and end of each word. All but whitespace and HTML tags belongs to exactly one word."""
    if tokenization == "spaces":
        return [match.span() for match in ATOM.finditer(sentence)]
    plain = without_markup(sentence)
    return [(plain.starts[start], plain.ends[end - 1]) for start, end in _plain_offsets(plain.text, tokenization)]


def _plain_offsets(sentence: str, tokenization: Tokenization) -> Iterator[Offsets]:
    atoms = [match.span() for match in ATOM.finditer(sentence)]
    # NLTK tokenizes a masked copy, in which letters replace whatever it must not split or rewrite. The lengths of its
    # tokens then say where to cut the original.
    masked = _WHOLE.sub(_as_letters, " ".join(sentence[start:end] for start, end in atoms))
    masked = _APOSTROPHE.sub("'", masked)
    if not _OPENING_QUOTE.search(masked):
        masked = _DROPPED_LETTER.sub(_as_letters, masked)
    masked = _APART.sub(lambda match: f" {_as_letters(match)} ", _INNER_PERIOD.sub(_with_period_apart, masked))
    masked = _INNER_CLITIC.sub(r"\g<0> ", masked).replace('"', "\u201d")
    if tokenization == "ptb":
        return _cut(atoms, map(len, _penn_rules().tokenize(masked)))
    masked = _CITATIONS.sub(lambda match: match.group().replace(",", ";"), _BOUND.sub(_as_letters, masked))
    return _cut(atoms, (len(piece) for word in _penn_rules().tokenize(masked) for piece in _PIECES.findall(word)))


def recognise_tokenization(sentences: Iterable[Sequence[str]]) -> Tokenization:
    """Return the style of a treebank's words: `hyphens` if more hyphens stand between words than inside them."""
    between = inside = 0
    for words in sentences:
        between += words[1:-1].count("-")
        inside += sum("-" in word.strip("-") for word in words)
    return "hyphens" if between > inside else "ptb"


@cache
def _penn_rules() -> Any:
    # Imported here, so that tokenized input never waits for NLTK.
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()


def _as_letters(match: re.Match[str]) -> str:
    return "x" * len(match.group())


def _with_period_apart(match: re.Match[str]) -> str:
    is_abbreviation = match[1].lower() in _ABBREVIATIONS or (match["next"] and match["next"].lower() not in STARTERS)
    return match.group() if is_abbreviation else f"{match[1]} . "


def _cut(atoms: list[Offsets], sizes: Iterator[int]) -> Iterator[Offsets]:
    for start, end in atoms:
        while start < end:
            size = next(sizes)
            yield start, start + size
            start += size
