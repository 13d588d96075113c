"""Splitting a sentence as it is written into a treebank's words. NLTK has the Penn Treebank's rules."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Literal

Tokenization = Literal["ptb", "hyphens", "spaces"]
# Where a word starts and ends in a text, in characters.
Offsets = tuple[int, int]

# A stretch between whitespace.
ATOM = re.compile(r"[^\s\ufeff]+")
# NLTK would cut these at their punctuation: addresses, and names such as AT&T.
_WHOLE = re.compile(
    r"""\b(?:https?://|ftp://|www\.|doi:)[^\s<>()\[\]{}"\u201c\u201d]{0,2000}[\w/]"""
    r"|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64}){1,8}"
    r"|\b[A-Z]{1,3}&[A-Z]{1,3}\b"
)
_APOSTROPHE = re.compile(r"(?<=\w)\u2019(?=\w)")
# Marks that NLTK leaves in a word: the ellipsis, currencies, and the punctuation of other scripts.
_MARKS = "\u2026\u00a3\u00a5\u20ac\u00a1\u00bf\u3001\u3002\uff01\uff08\uff09\uff0c\uff1f\u060c\u061f\u0964"
# Hyphens, slashes and the signs of arithmetic.
_JOINS = r"\-\u2010\u2011/:+=~\u00b1\u00b7\u00d7\u2032\u2212\u223c\u2264\u2265"
# Treebanks that split hyphens keep them after a bound prefix, and before a bound suffix.
_PREFIXES = (
    "anti|bi|co|counter|cross|de|e|ex|extra|hyper|hypo|inter|intra|macro|micro|mid|mini|mis|multi|neo|non|over|peri"
    "|post|pre|pro|pseudo|quasi|re|semi|sub|super|tri|ultra|un|under|uni|vice"
)
_BOUND = re.compile(rf"(?i:\b(?:{_PREFIXES}))(?<!\b[A-Z])(?<![A-Z]{{2}})-(?=\w)|(?<=\w)-(?:fold|less|wise|esque)\b")
_CITATIONS = re.compile(r"\[\d[\d,\-\u2013 ]{0,200}\]")
_PIECES = {
    "ptb": re.compile(rf"[{_MARKS}]|[^{_MARKS}]+"),
    "hyphens": re.compile(rf"--+|[{_MARKS}{_JOINS}]|.[^{_MARKS}{_JOINS}\u00b0]*"),
}
_QUOTES = {"\u201c": '"', "\u201d": '"', "\u201e": '"', "\u2018": "'", "\u2019": "'", "\u2026": "..."}
_AS_TRAINED = {
    "ptb": str.maketrans(_QUOTES | {"\u2018": "`", "\u2013": "--", "\u2014": "--"}),
    "hyphens": str.maketrans(_QUOTES),
    "spaces": {},
}


def tokenize(sentence: str, tokenization: Tokenization = "ptb") -> list[str]:
    """Split off punctuation and clitics, as the Penn Treebank does, and spell quotes as a model knows them."""
    return as_trained([sentence[start:end] for start, end in word_offsets(sentence, tokenization)], tokenization)


def as_trained(words: Iterable[str], tokenization: Tokenization) -> list[str]:
    """Return the words with typographic quotes and dashes as the treebanks of that style spell them."""
    return [word.translate(_AS_TRAINED[tokenization]) for word in words]


def word_offsets(sentence: str, tokenization: Tokenization) -> list[Offsets]:
    """Return where each word lies. Every character but whitespace is in exactly one."""
    atoms = [match.span() for match in ATOM.finditer(sentence)]
    if tokenization == "spaces":
        return atoms
    # NLTK reads a stand-in that has the same characters' places, and none that it would rewrite.
    masked = " ".join(sentence[start:end] for start, end in atoms)
    masked = _APOSTROPHE.sub("'", _WHOLE.sub(_as_letters, masked)).replace('"', "\u201d")
    if tokenization == "hyphens":
        masked = _CITATIONS.sub(lambda match: match.group().replace(",", ";"), _BOUND.sub(_as_letters, masked))
    pieces = (piece for word in _penn_rules().tokenize(masked) for piece in _PIECES[tokenization].findall(word))
    return list(_cut(atoms, map(len, pieces)))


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


def _cut(atoms: list[Offsets], sizes: Iterator[int]) -> Iterator[Offsets]:
    for start, end in atoms:
        while start < end:
            size = next(sizes)
            yield start, start + size
            start += size
