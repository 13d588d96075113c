"""The tree type. It is flat, so no depth of nesting makes anything recurse."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chartless.trees.words import written_form

ROOT = "TOP"
NO_TAG = "XX"


class Span(NamedTuple):
    """A phrase over `words[start:end]`."""

    start: int
    end: int
    label: str


@dataclass(frozen=True, slots=True, repr=False)
class Tree:
    """A constituency tree under an implicit `TOP`. `str(tree)` is its bracketed form, on one line.

    Attributes:
        words: The sentence. A tree with no words stands for a blank line.
        tags: A part-of-speech tag for each word.
        phrases: The phrases in the order that their brackets open. They nest, and none is empty.
        probabilities: A parser's probability for each phrase, if it gives any. Equality ignores them.
    """

    words: tuple[str, ...]
    tags: tuple[str, ...]
    phrases: tuple[Span, ...]
    probabilities: tuple[float, ...] | None = field(default=None, compare=False)

    def spans(self) -> list[Span]:
        """Return the phrases, outermost and leftmost first. `TOP` and the tags are not among them."""
        return list(self.phrases)

    def to_nltk(self) -> Any:
        """Return the tree as an `nltk.Tree` over the words as given. Needs the `nltk` extra."""
        import nltk

        stack = [nltk.Tree(ROOT, [])]
        for opened, tag, word, closed in self._leaves():
            for label in opened:
                stack[-1].append(nltk.Tree(label, []))
                stack.append(stack[-1][-1])
            stack[-1].append(nltk.Tree(tag, [word]))
            del stack[len(stack) - closed :]
        return stack[0]

    def __str__(self) -> str:
        if not self.words:
            return ""
        parts = [f"({ROOT}"]
        for opened, tag, word, closed in self._leaves():
            parts += [f"({label}" for label in opened]
            # NLTK reads a backslash before a bracket as an escape.
            gap = " " if word.endswith("\\") else ""
            parts.append(f"({tag} {written_form(word)}{gap}){')' * closed}")
        return " ".join(parts) + ")"

    def __repr__(self) -> str:
        return f"<Tree {self}>"

    def _leaves(self) -> Iterator[tuple[list[str], str, str, int]]:
        """Yield for each word the labels that open before it, its tag, itself, and how many phrases close after it."""
        opened: list[list[str]] = [[] for _ in self.words]
        closed = [0] * len(self.words)
        for start, end, label in self.phrases:
            opened[start].append(label)
            closed[end - 1] += 1
        return zip(opened, self.tags, self.words, closed, strict=True)


def in_bracket_order(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Sort spans as their brackets open. Those over the same words keep their order."""
    return tuple(sorted(spans, key=lambda span: (span.start, -span.end)))


def kept_before(keep: Sequence[bool]) -> list[int]:
    """Return for each of the `len(keep) + 1` word boundaries where it falls once only the kept words remain."""
    positions = [0]
    for kept in keep:
        positions.append(positions[-1] + kept)
    return positions
