"""An open vocabulary, in which every word is a sequence of subwords and so has a probability of its own.

The subwords come from byte-pair encoding (Sennrich et al. 2016) over a word's UTF-8 bytes followed by a space. No word
contains a space, so a word ends exactly where a subword ends in one, and a model needs no later word to know that.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from chartless.errors import InputError
from chartless.limits import MAX_WORD_LENGTH
from chartless.text.words import plain_form

# The space, as byte-level BPE writes it. On its own it has the id 0, and spells the empty word.
_END = "\u0120"
_BYTES, _MOST_SUBWORDS = 256, 100_000
_STRAIGHT = str.maketrans(dict.fromkeys("\u00ab\u00bb\u201c\u201d\u201e", '"') | dict.fromkeys("`\u2018\u2019", "'"))


class Spellings(NamedTuple):
    """The subwords of a batch's distinct words. Word 0 is the empty word, which stands for a sentence's start or end.

    Attributes:
        subwords: The ids of all the words' subwords, one word after another.
        sizes: How many subwords each word has.
    """

    subwords: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def of(cls, words: Sequence[Sequence[int]]) -> "Spellings":
        """Return the spellings of the empty word and then of `words`, each given as its subwords' ids."""
        return cls(np.fromiter(chain([0], *words), np.int64), np.array([1, *map(len, words)]))

    def spell(self, words: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """Return three arrays over the words' subwords: its id, its word's index in `words`, and its place there."""
        sizes = self.sizes[words]
        owners = np.repeat(np.arange(len(words)), sizes)
        places = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
        return self.subwords[(self.sizes.cumsum() - self.sizes)[words][owners] + places], owners, places


@dataclass(frozen=True)
class SubwordLexicon:
    """Subwords by id, the most frequent first. Curly and straight quotation marks have the same spelling.

    Attributes:
        merges: The pairs of subwords that are joined, in order, each with a space between its two parts.
        words: The words that occurred at least `min_count` times in training. Only `knows` uses them.
    """

    subwords: tuple[str, ...]
    merges: tuple[str, ...]
    words: tuple[str, ...]

    closed: ClassVar[bool] = False
    open: ClassVar[bool] = True

    @classmethod
    def from_words(cls, words: Iterable[str], *, size: int, min_count: int) -> "SubwordLexicon":
        """Learn at most `size` subwords from the words of a text."""
        counts: Counter[str] = Counter()
        for word, count in Counter(words).items():
            counts[_normal_form(word)] += count
        tokenizer = _tokenizer(models.BPE())
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, min_frequency=2, show_progress=False)
        tokenizer.train_from_iterator(([f"{word} "] * count for word, count in counts.items()), trainer)
        uses: Counter[str] = Counter()
        for word, count in counts.items():
            for subword in tokenizer.encode(f"{word} ").tokens:
                uses[subword] += count
        return cls(
            tuple(sorted(tokenizer.get_vocab(), key=lambda subword: (subword != _END, -uses[subword], subword))),
            tuple(map(" ".join, json.loads(tokenizer.to_str())["model"]["merges"])),
            tuple(word for word, count in counts.most_common() if count >= min_count),
        )

    def __len__(self) -> int:
        return len(self.subwords)

    def knows(self, word: str) -> bool:
        """Tell whether the word occurred at least `min_count` times in training."""
        return _normal_form(word) in self._known

    def encode(self, words: Iterable[str]) -> list[int]:
        """Return the ids of the words' subwords, one word after another."""
        return [subword for word in words for subword in self.spell(word)]

    def spell(self, word: str) -> list[int]:
        """Return the ids of one word's subwords. Of a very long word, only the end is spelt."""
        if (subwords := self._cache.get(word)) is None:
            subwords = self._tokenizer.encode(f"{_normal_form(word[-MAX_WORD_LENGTH:])} ").ids
            if self.knows(word):
                self._cache[word] = subwords
        return subwords

    def decode(self, subwords: Sequence[int]) -> list[str]:
        """Return the words that these subwords spell. Bytes that are not valid UTF-8 become U+FFFD."""
        text: str = decoders.ByteLevel().decode([self.subwords[subword] for subword in subwords])
        return list(map(plain_form, text.split(" ")[:-1]))

    @cached_property
    def ends_word(self) -> NDArray[np.bool_]:
        """For each subword, whether it is the last of its word."""
        return np.array([subword.endswith(_END) for subword in self.subwords])

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        ids = {subword: index for index, subword in enumerate(self.subwords)}
        return _tokenizer(models.BPE(ids, [merge.partition(" ")[::2] for merge in self.merges]))

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def _cache(self) -> dict[str, list[int]]:
        return {}


def check_subwords(size: int | None) -> None:
    """Raise `InputError` unless the option `subwords` is unset or leaves room for every byte."""
    if size is not None and not _BYTES <= size <= _MOST_SUBWORDS:
        raise InputError(f"subwords must be from {_BYTES} (one for each byte) to {_MOST_SUBWORDS:,}, not {size}")


def _normal_form(word: str) -> str:
    return plain_form(word).translate(_STRAIGHT)


def _tokenizer(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return tokenizer
