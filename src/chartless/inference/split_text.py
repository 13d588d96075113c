"""A line, or a group of rows, as a language model reads it: cut into sentences, and those into the model's words.

A surprisal must not depend on later words. So whether a word starts a sentence is decided from that word and the
words before it, although a parser, which may read on, sometimes decides better.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from chartless.errors import InputError
from chartless.limits import MAX_WORD_LENGTH, MAX_WORDS
from chartless.models.rnng.model import WordModel
from chartless.text.english import STARTERS
from chartless.text.sentence_ends import SentenceEnds
from chartless.text.typed_words import WordSplitter
from chartless.text.words import check_sentence, plain_form

# The special tokens by which corpora and other language models mark a sentence's start and its end.
_START, _END = r"<(?:s|bos|sos)>|\[bos\]", r"</s>|<eos>|\[eos\]|<\|endoftext\|>"
_SPECIAL = re.compile(rf"(?P<start>{_START})|{_END}", re.IGNORECASE)
_AROUND_SPECIAL = re.compile(rf"({_START}|{_END})", re.IGNORECASE)
_STOPS, _CLOSERS = ".?!\u2026\u3002\uff01\uff1f\u0964\u061f", "\"'\u00bb\u2019\u201d)]}\u300d\u300f\uff09"
_FINAL_STOP = re.compile(rf"[{_STOPS}](?:\W|_|\[\d+\])*\Z")
_QUOTED_CRY = re.compile("[?!][\"'\u00bb\u2019\u201d]+\\Z")
# How many earlier words decide whether a sentence has ended.
_CONTEXT = 40


class SplitSentence(NamedTuple):
    """The model's `words`. A special token may come before them if `is_opened`, and after them if `is_closed`."""

    words: tuple[str, ...]
    is_opened: bool = False
    is_closed: bool = False


class SplitText(NamedTuple):
    """Typed words that are ready to be scored.

    Attributes:
        parts: What each typed word was split into. Together they are the sentences' words and special tokens.
        known: For each typed word, whether all its parts are in the vocabulary.
    """

    sentences: Sequence[SplitSentence] = ()
    parts: Sequence[list[str]] = ()
    known: Sequence[bool] = ()

    @property
    def words(self) -> list[str]:
        """The model's words in all the sentences, without special tokens."""
        return [word for sentence in self.sentences for word in sentence.words]

    @property
    def sentence_count(self) -> int:
        """How many sentences have any words."""
        return sum(bool(sentence.words) for sentence in self.sentences)


class TextSplitter:
    """Splits text for one model. A model of a grammar takes no punctuation for the end of a sentence."""

    def __init__(self, model: WordModel) -> None:
        self._model, self._has_stops = model, model.tokenization != "spaces"
        self._words = WordSplitter(model.tokenization, model.provenance.abbreviations, model.knows)

    def split(self, typed: Sequence[str], *, tokenized: bool) -> SplitText:
        """Return the text's sentences and words, or raise `InputError` if the model cannot score them."""
        _check(typed)
        pieces = [list(filter(None, _AROUND_SPECIAL.split(word))) for word in typed]
        sentences, split = list[SplitSentence](), list[list[str]]()
        for before, words, after in self._sentences(list(chain(*pieces))):
            check_sentence(words)
            parts = [[word] for word in words] if tokenized else self._words.split(words)
            sentences.append(SplitSentence(tuple(chain(*parts)), bool(before), bool(after)))
            self._model.check(sentences[-1].words)
            split += filter(None, [before, *parts, after])
        each_piece = iter(split)
        by_word = [[part for _ in own for part in next(each_piece)] for own in pieces]
        known = [all(self._model.knows(part) or _SPECIAL.fullmatch(part) for part in own) for own in by_word]
        return SplitText(sentences, by_word, known)

    def _sentences(self, words: list[str]) -> Iterator[tuple[list[str], list[str], list[str]]]:
        """Yield each sentence's start token if it has one, its words, and its end token if it has one."""
        before, sentence, glued, is_quoted = list[str](), list[str](), list[str](), False
        for word in words:
            # A grammar may have such a token among its own words.
            if (special := _SPECIAL.fullmatch(word)) and not self._model.knows(word):
                yield before, sentence, [] if special["start"] else [word]
                before, sentence, glued, is_quoted = [word] if special["start"] else [], [], [], False
                continue
            # `glued` is the sentence as it would be typed, with stops and closing quotes attached to their words.
            plain = plain_form(word)
            opens = word == "``" or (word == '"' and not is_quoted) or (word == "'" and not _has_single_quote(glued))
            if glued and not opens and not plain.strip(_STOPS + _CLOSERS):
                glued[-1] += plain
            else:
                if glued and len(sentence) <= MAX_WORDS and self._starts_sentence(plain, glued, sentence):
                    yield before, sentence, []
                    before, sentence, glued = [], [], []
                glued.append(plain)
            sentence.append(word)
            is_quoted ^= plain.count('"') % 2 == 1
        yield before, sentence, []

    def _starts_sentence(self, word: str, glued: list[str], sentence: list[str]) -> bool:
        """Tell whether the word starts a new sentence after the words of `sentence`."""
        if not self._has_stops or not _FINAL_STOP.search(glued[-1]) or word[0] in ",;:":
            return False
        # A period that stands alone is no abbreviation's. It may still be a list number's, or part of an ellipsis.
        if sentence[-1] == "." and not glued[-1].endswith("..") and not re.fullmatch(r"\d+\.", "".join(glued[:2])):
            return True
        # In `"Why?" Tom asked`, only a later word would tell that the sentence goes on.
        if _QUOTED_CRY.search(glued[-1]) and word[0].isalpha() and (word == "I" or word.lower() not in STARTERS):
            return False
        text = " ".join(glued[-_CONTEXT:])
        return len(text) in self._ends(f"{text} {word}")

    @cached_property
    def _ends(self) -> SentenceEnds:
        return SentenceEnds(self._model.provenance.abbreviations)


def _has_single_quote(glued: list[str]) -> bool:
    return any(word in ("'", "`") for word in glued[-_CONTEXT:])


def _check(typed: Sequence[str]) -> None:
    """Refuse what is not a list of words. The limit on their number holds for each sentence, so it is checked later."""
    for start in range(0, max(1, len(typed)), MAX_WORDS):
        check_sentence(typed[start : start + MAX_WORDS])
    for position, word in enumerate(typed, 1):
        if len(word) > MAX_WORD_LENGTH:
            raise InputError(f"word {position} has {len(word):,} characters, and the limit is {MAX_WORD_LENGTH:,}")
