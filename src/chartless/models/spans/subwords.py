"""Cutting words into an encoder's subwords, and long sentences into its windows."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, NamedTuple

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from chartless.errors import InputError
from chartless.limits import MAX_SUBWORDS
from chartless.text.words import plain_form

logger = logging.getLogger(__name__)

# Only words of ordinary length are cached, which bounds the cache's memory.
_CACHED_WORDS, _LONGEST_CACHED = 200_000, 64
# A very long word is cut down, first to its last characters and then to its last subwords.
_LONGEST_WORD, _MOST_WORD_SUBWORDS = 1_000, 128
# The typographic marks that some vocabularies lack, by their ASCII forms.
_TYPOGRAPHIC = {
    '"': "\u00ab\u00bb\u201c\u201d\u201e\u201f",
    "'": "\u2018\u2019\u201a\u201b\u2039\u203a",
    "-": "\u2010\u2011\u2012\u2013\u2212",
    "--": "\u2014\u2015",
    "...": "\u2026",
}


@dataclass(frozen=True)
class Framing:
    """How an encoder expects a row of subwords.

    Attributes:
        prefix, suffix: The special ids around the text.
        window: The most ids in a row, the special ones included.
    """

    prefix: Sequence[int]
    suffix: Sequence[int]
    padding: int
    unknown: int
    window: int


class Window(NamedTuple):
    """One row of the encoder's input.

    `word_positions` locates the last subword of each word whose vector is read from this row.
    """

    subwords: list[int]
    word_positions: list[int]


class SubwordTokenizer:
    """Gives every word at least one subword, and never one of the encoder's special tokens.

    Words are cut one at a time, so that a word's subwords do not depend on its sentence and can be cached.
    """

    def __init__(self, backend: Tokenizer, framing: Framing) -> None:
        backend.no_truncation()
        backend.no_padding()
        self.backend = backend
        self.framing = framing
        self._room = framing.window - len(framing.prefix) - len(framing.suffix)
        if self._room < 4:
            raise InputError(f"a window of {framing.window} subwords is too small")
        self._word_room = min(self._room // 4, _MOST_WORD_SUBWORDS)
        added = backend.get_added_tokens_decoder()
        self._special = {index for index, token in added.items() if token.special} | {framing.padding}
        self._cache: dict[str, list[int]] = {}

    @classmethod
    def from_transformers(cls, tokenizer: Any, window: int) -> "SubwordTokenizer":
        """Wrap a fast Hugging Face tokenizer."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"{tokenizer.name_or_path} has no fast tokenizer (tokenizer.json)")
        framed = tokenizer("a", return_special_tokens_mask=True)
        text = [position for position, special in enumerate(framed.special_tokens_mask) if not special]
        known = [tokenizer.unk_token_id, tokenizer.mask_token_id, tokenizer.eos_token_id, 0]
        unknown = next(index for index in known if index is not None)
        padding = unknown if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        framing = Framing(framed.input_ids[: text[0]], framed.input_ids[text[-1] + 1 :], padding, unknown, window)
        return cls(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), framing)._with_ascii_forms()

    @classmethod
    def from_words(cls, words: Iterable[str], window: int) -> "SubwordTokenizer":
        """Build a WordPiece vocabulary of repeated words, common endings and characters.

        Counting gives the same vocabulary in every process, which the `tokenizers` trainers do not promise.
        """
        counts = Counter(map(plain_form, words))
        endings = Counter(word[-size:] for word in counts for size in (2, 3, 4) if len(word) > size)
        characters = {character for word in counts for character in word}
        pieces = {word for word, count in counts.items() if count > 1} | characters
        pieces |= {f"##{ending}" for ending in characters | {ending for ending, n in endings.items() if n >= 10}}
        return cls._over(models.WordPiece, sorted(pieces), window)._with_ascii_forms()

    @classmethod
    def _over(cls, model: Any, pieces: Iterable[str], window: int) -> "SubwordTokenizer":
        # These hold a space, as no word does, so a word can never be mistaken for a special token.
        specials = ["[ PAD]", "[ UNK]", "[ CLS]", "[ SEP]"]
        vocabulary = {piece: index for index, piece in enumerate([*specials, *pieces])}
        backend = Tokenizer(model(vocabulary, unk_token=specials[1]))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return cls(backend, Framing(prefix=[2], suffix=[3], padding=0, unknown=1, window=window))

    def _with_ascii_forms(self) -> "SubwordTokenizer":
        """Respell the quotes and dashes that the vocabulary lacks. The normalizer does it, so it is saved too."""
        steps = [
            normalizers.Replace(mark, form)
            for form, marks in _TYPOGRAPHIC.items()
            for mark in marks
            if self.framing.unknown in self._cut(mark) and self.framing.unknown not in self._cut(form)
        ]
        if steps:
            own = self.backend.normalizer
            self.backend.normalizer = normalizers.Sequence(steps if own is None else [*steps, own])
        return self

    def subwords(self, words: Sequence[str]) -> list[list[int]]:
        """Return each word's subword ids. A word keeps its last 128 at most, and at most a quarter of the window."""
        if len(self._cache) > _CACHED_WORDS:
            self._cache = {}
        cache = self._cache
        return [cache.get(word) or self._remember(word) for word in words]

    def _remember(self, word: str) -> list[int]:
        ids = self._cut(word)
        if len(word) <= _LONGEST_CACHED:
            self._cache[word] = ids
        return ids

    def check(self, words: Sequence[str]) -> None:
        """Raise `InputError` if the sentence has too many subwords. Counting stops at the limit."""
        if len(words) * self._word_room > MAX_SUBWORDS:
            counts = accumulate(len(self.subwords([word])[0]) for word in words)
            if any(count > MAX_SUBWORDS for count in counts):
                raise InputError(
                    f"the sentence's {len(words):,} words make more than the limit of {MAX_SUBWORDS:,} subwords"
                )

    def size(self, words: Sequence[str]) -> int:
        """Return how many ids the sentence has, the special ones included."""
        return sum(map(len, self.subwords(words))) + self.framing.window - self._room

    def windows(self, words: Sequence[str]) -> list[Window]:
        """Cover a sentence with rows that fit the encoder. They break between words and overlap by about half."""
        self.check(words)
        pieces = self.subwords(words)
        offsets = [0, *accumulate(map(len, pieces))]
        windows = []
        start = covered = 0
        while covered < len(words):
            end = bisect_right(offsets, offsets[start] + self._room) - 1
            following = bisect_left(offsets, offsets[end] - self._room // 2)
            # Each word of an overlap is read from the row in which it has more context.
            read_to = end if end == len(words) else (following + end + 1) // 2
            row = [*self.framing.prefix, *chain.from_iterable(pieces[start:end]), *self.framing.suffix]
            shift = len(self.framing.prefix) - offsets[start] - 1
            windows.append(Window(row, [offset + shift for offset in offsets[covered + 1 : read_to + 1]]))
            start, covered = following, read_to
        return windows

    def _cut(self, word: str) -> list[int]:
        # Set here because pickling a tokenizer for a worker process resets it.
        self.backend.encode_special_tokens = True
        # The space gives byte-level and SentencePiece vocabularies their start-of-word marker.
        ids = self.backend.encode(" " + plain_form(word)[-_LONGEST_WORD:], add_special_tokens=False).ids
        unknown = self.framing.unknown
        return [unknown if index in self._special else index for index in ids[-self._word_room :]] or [unknown]


class WordTokenizer(SubwordTokenizer):
    """Gives each word of a closed vocabulary, such as a grammar's, one id. Any other word gets the unknown id."""

    def __init__(self, backend: Tokenizer, framing: Framing) -> None:
        super().__init__(backend, framing)
        self.ids: dict[str, int] = backend.get_vocab()
        self._warned = False

    @classmethod
    def from_words(cls, words: Iterable[str], window: int) -> SubwordTokenizer:
        return cls._over(models.WordLevel, dict.fromkeys(words), window)

    def size(self, words: Sequence[str]) -> int:
        return len(words) + self.framing.window - self._room

    def windows(self, words: Sequence[str]) -> list[Window]:
        ids = [self.ids.get(word, -1) for word in words]
        if not 0 < len(ids) <= self._room or -1 in ids:
            return super().windows(words)
        first = len(self.framing.prefix)
        return [Window([*self.framing.prefix, *ids, *self.framing.suffix], list(range(first, first + len(ids))))]

    def _cut(self, word: str) -> list[int]:
        # Tree files hold brackets in their written form.
        index = self.ids.get(word, self.ids.get(plain_form(word)))
        if index is None and not self._warned:
            logger.warning("the word %r, and maybe others, is not in the model's grammar; expect poor trees", word[:60])
            self._warned = True
        return [self.framing.unknown if index is None else index]
