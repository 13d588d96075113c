"""Finding the sentences of running text, as a stream."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from chartless.limits import MAX_WORDS
from chartless.text.notices import Notices
from chartless.text.raw_text import ATOM, Offsets, Tokenization, as_trained, word_offsets
from chartless.text.sentence_ends import SentenceEnds

# What a line of the text is: part of a paragraph that ends at a blank line, a paragraph, or one sentence.
Lines = Literal["wrapped", "paragraphs", "sentences"]

# Sentence ends are sought in so many characters at a time, which keeps the cost linear and the memory bounded.
_WINDOW = 10_000
# Text that runs on for this many characters with no sentence end is cut, and treated as one sentence.
_LONGEST = 50_000


class _Passage(NamedTuple):
    """A piece of a text, with the offset of its first character and the number of its first line."""

    text: str
    start: int = 0
    line: int = 1

    def cut(self, ends: Iterable[int]) -> Iterator["_Passage"]:
        """Yield the consecutive pieces that end at each of `ends`, which are ascending."""
        start, line = 0, self.line
        for end in ends:
            yield _Passage(self.text[start:end], self.start + start, line)
            start, line = end, line + self.text.count("\n", start, end)


class TextSentence(list[str]):
    """The words of a sentence of running text, exactly as they are written there.

    Attributes:
        text: The sentence, from its first word to its last.
        offsets: Where each word lies in the whole text, so that `text[start:end] == word`.
        line: The line of the whole text in which it starts, from 1.
    """

    def __init__(
        self, text: str, start: int, offsets: Iterable[Offsets], tokenization: Tokenization, line: int = 1
    ) -> None:
        """`text` is a piece of the whole text that contains the sentence. It begins at offset `start`, on `line`."""
        self.offsets, self._tokenization = list(offsets), tokenization
        super().__init__(text[first - start : end - start] for first, end in self.offsets)
        first, end = (self.offsets[0][0] - start, self.offsets[-1][1] - start) if self.offsets else (0, 0)
        self.text, self.line = text[first:end], line + text.count("\n", 0, first)

    def as_trained(self) -> list[str]:
        """Return the words with no markup, and with quotes and dashes spelled as in the model's training data."""
        first = self.offsets[0][0] if self.offsets else 0
        return as_trained(self.text, ((start - first, end - first) for start, end in self.offsets), self._tokenization)


class SentenceSplitter:
    """Splits running text into sentences. It is fed one line at a time, and yields each sentence once it has ended.

    Args:
        tokenization: How to split a sentence into words.
        lines: What a line of the text is: part of a wrapped paragraph, a whole paragraph, or one sentence.
        abbreviations: Words besides the usual English ones whose period need not end a sentence.
        notices: Is shown each whole text that `split` is given.
    """

    def __init__(
        self,
        tokenization: Tokenization,
        lines: Lines = "wrapped",
        abbreviations: Iterable[str] = (),
        notices: Notices | None = None,
    ) -> None:
        self._notices = notices
        self.tokenization, self.lines, self._sentence_ends = tokenization, lines, SentenceEnds(abbreviations)
        self.restart()

    def restart(self) -> None:
        """Begin another text, whose offsets count from 0 again."""
        # The text that is waiting for its end, and where it starts.
        self._parts: list[str] = []
        self._size, self._start, self._line = 0, 0, 1

    def split(self, text: str) -> Iterator[TextSentence]:
        """Yield the sentences of a whole text."""
        self.restart()
        if self._notices:
            self._notices.check(text, is_wrapped=self.lines == "wrapped")
        for line in text.removesuffix("\n").split("\n") if text else ():
            yield from self.feed(line)
        yield from self.finish()

    def feed(self, line: str) -> Iterator[TextSentence]:
        """Take a line, without its line feed. A blank one yields an empty sentence only if `lines` is `sentences`."""
        if self.lines == "sentences":
            self._parts = [line, "\n"]
            yield self._sentence(self._take(len(line) + 1))
            return
        for at in range(0, len(line) + 1, _WINDOW):
            self._parts.append(line[at : at + _WINDOW] + "\n" * (at + _WINDOW > len(line)))
            self._size += len(self._parts[-1])
            if self._size >= _WINDOW:
                yield from self._release(is_whole=False)
        if self.lines == "paragraphs" or not ATOM.search(line):
            yield from self.finish()

    def finish(self) -> Iterator[TextSentence]:
        """End the current paragraph, and yield its remaining sentences."""
        return self._release(is_whole=True)

    def _release(self, *, is_whole: bool) -> Iterator[TextSentence]:
        text = "".join(self._parts)
        ends = self._sentence_ends(text)
        # Hold back the last two sentences: more text may continue the last, or show that the one before did not end.
        if not is_whole:
            ends = ends[:-2] if len(text) < _LONGEST else ends[:-1] or [_last_break(text)]
        for passage in self._take(ends[-1] if ends else 0).cut(ends):
            sentence = self._sentence(passage)
            if len(sentence) <= MAX_WORDS:
                yield from filter(None, [sentence])
                continue
            # This is too long for a sentence. It may be a list of titles or the like, so split it at its line breaks.
            lines = passage.cut(match.end() for match in re.finditer(r"\n|\Z", passage.text))
            yield from filter(None, map(self._sentence, lines))

    def _sentence(self, passage: _Passage) -> TextSentence:
        text, start, line = passage
        offsets = ((start + first, start + end) for first, end in word_offsets(text, self.tokenization))
        return TextSentence(text, start, offsets, self.tokenization, line)

    def _take(self, size: int) -> _Passage:
        text = "".join(self._parts)
        taken = _Passage(text[:size], self._start, self._line)
        self._parts, self._size = [text[size:]], 0
        self._start, self._line = self._start + size, self._line + taken.text.count("\n")
        return taken


def _last_break(text: str) -> int:
    """Return the end of the last complete line or, failing that, of the last complete word."""
    return text.rfind("\n") + 1 or text.rfind(" ") + 1 or len(text)
