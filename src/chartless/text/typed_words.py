"""Splitting words as people type them, such as `fell.` or `don't`, into the words that a language model knows.

`raw_text.tokenize` reads a whole sentence, so it can tell a final period from an abbreviation's by what follows. A
word's surprisal must not depend on later words, so here each word is split knowing only the words before it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from unicodedata import normalize

from chartless.text.english import BEFORE_NUMBERS, Abbreviations
from chartless.text.markup import without_markup
from chartless.text.raw_text import Offsets, Tokenization, as_trained, word_offsets

_STRAIGHT = str.maketrans(dict.fromkeys("\u201c\u201d", '"') | dict.fromkeys("\u2018\u2019\u02bc", "'"))
# The only words without punctuation that the Penn Treebank splits.
_FUSED = frozenset({"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"})
# Only tokenized text has a treebank's escapes.
_ESCAPE = re.compile(r"-[LR][RSC]B-|\\[/*]")
_LIST_NUMBER = re.compile(r"\d{1,3}(?:\.\d{1,3})*\.")
# A word with ordinary punctuation or a clitic attached. Vocabularies hold a few, such as `it's`, by annotators' slips.
_ATTACHED = re.compile(r"""^["'`(\[{].*\w|\w.*(?:[.,;:?!"')\]}]|n't|'(?:s|m|d|ll|re|ve))$""", re.IGNORECASE)
# A known word such as `ISO-8859-1` is put together again from at most this many pieces.
_MOST_PIECES = 8
# Text that opens a quotation. After it, the apostrophe of `cabin'` closes the quotation and is no dropped letter.
_OPEN_QUOTATION = "'x "


@dataclass
class _OpenQuotes:
    single: bool = False
    double: bool = False


class WordSplitter:
    """Splits typed words as one model's treebank would, and leaves words that are already split as they are.

    Args:
        tokenization: The treebank's style. With `spaces`, nothing is ever split or respelled.
        abbreviations: The words that the treebank keeps with their period, in lower case and without the period.
        knows: Tells whether a word is in the model's vocabulary.
    """

    def __init__(self, tokenization: Tokenization, abbreviations: Iterable[str], knows: Callable[[str], bool]) -> None:
        self._tokenization, self._abbreviations, self._knows = tokenization, Abbreviations(abbreviations), knows

    def split(self, words: Sequence[str]) -> list[list[str]]:
        """Return the parts of each word. Every word has at least one."""
        if self._tokenization == "spaces":
            return [[word] for word in words]
        quotes, parts = _OpenQuotes(), []
        for position, typed in enumerate(words):
            # Some systems store an accent apart from its letter.
            word = (typed if typed.isascii() or self._knows(typed) else normalize("NFC", typed)).translate(_STRAIGHT)
            word = word if self._knows(word) else without_markup(word).text.strip().translate(_STRAIGHT) or word
            if word.isalnum() and word.lower() not in _FUSED:
                parts.append([word])
                continue
            is_whole = _ESCAPE.search(word) or (position == 0 and _LIST_NUMBER.fullmatch(word))
            pieces = [] if is_whole else list(self._rejoined(word, self._pieces(word, quotes)))
            parts.append([self._spelling(word, piece, quotes) for piece in pieces or [(0, len(word))]])
        return parts

    def _pieces(self, word: str, quotes: _OpenQuotes) -> list[Offsets]:
        """Return the word's pieces as if it ended the sentence, so that a final period is always split off."""
        if len(word) == 1:
            return [(0, 1)]
        before = _OPEN_QUOTATION if quotes.single else ""
        offsets = word_offsets(before + word, self._tokenization)
        return [(start - len(before), end - len(before)) for start, end in offsets if start >= len(before)]

    def _rejoined(self, word: str, pieces: list[Offsets]) -> Iterator[Offsets]:
        """Join each longest run of pieces that the treebank has as one word."""
        first = 0
        while first < len(pieces):
            start, longer = pieces[first][0], range(min(first + _MOST_PIECES, len(pieces)) - 1, first, -1)
            last = next((at for at in longer if self._is_one_word(word[start : pieces[at][1]])), first)
            yield start, pieces[last][1]
            first = last + 1

    def _is_one_word(self, text: str) -> bool:
        stem = text.removesuffix(".")
        if stem == text or not stem[-1:].isalpha():
            return self._knows(text) and not _ATTACHED.search(text)
        if stem.lower() in self._abbreviations or (len(stem) == 1 and stem != "I"):
            return True
        # `No.` is an abbreviation, but `no.` more often ends a sentence.
        is_likely = (stem.istitle() and stem.lower() in BEFORE_NUMBERS) or (stem.isalpha() and not self._knows(stem))
        return is_likely and self._knows(text)

    def _spelling(self, word: str, piece: Offsets, quotes: _OpenQuotes) -> str:
        """Return a piece with its quotes and dashes as the vocabulary has them, and note which quotations are open."""
        start, end = piece
        text, (usual,) = word[start:end], as_trained(word, [piece], self._tokenization)
        choices = [text, usual, text.replace("'", "\u2019")]
        if usual in ("`", "'"):
            quotes.single = usual == "`"
            choices = [usual, "\u2018" if quotes.single else "\u2019", text]
        elif text in ('"', "``", "''"):
            # A straight quote opens at the start of a word. Standing alone, it alternates.
            opens = not quotes.double if word == text else not any(map(str.isalnum, word[:start])) and end < len(word)
            quotes.double = opens if text == '"' else text == "``"
            choices = [text, "\u201c" if quotes.double else "\u201d"]
        return next(filter(self._knows, choices), text)
