"""The tree type. A tree is stored as a flat list of spans, so that no operation on it recurses at any depth."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Final, NamedTuple, cast

from chartless.text.words import written_form

if TYPE_CHECKING:
    from chartless.trees.heads import HeadRules
    from chartless.trees.phrases import Phrase

ROOT = "TOP"
NO_TAG = "XX"


class Span(NamedTuple):
    """A phrase over `words[start:end]`."""

    start: int
    end: int
    label: str


# Not a dataclass: Lightning would copy one field by field on its way out of `predict_step`, and refuses a frozen one.
class Tree:
    """A constituency tree under an implicit `TOP`. `str(tree)` is its bracketed form, on one line.

    The tree is a flat list of phrases. To walk it from parents to children, start at `root`.

    Attributes:
        words: The sentence. A tree with no words stands for a blank line.
        tags: A part-of-speech tag for each word.
        phrases: The phrases in the order that their brackets open. They nest, and none is empty.
        probabilities: A parser's probability for each phrase, if it gives any. Equality ignores them.
    """

    __slots__ = ("_root", "phrases", "probabilities", "tags", "words")

    def __init__(
        self,
        words: Iterable[str],
        tags: Iterable[str],
        phrases: Iterable[Span],
        probabilities: Iterable[float] | None = None,
    ) -> None:
        self.words: Final = tuple(words)
        self.tags: Final = tuple(tags)
        self.phrases: Final = tuple(phrases)
        self.probabilities: Final = None if probabilities is None else tuple(probabilities)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tree):
            return NotImplemented
        return (self.words, self.tags, self.phrases) == (other.words, other.tags, other.phrases)

    def __hash__(self) -> int:
        return hash((self.words, self.tags, self.phrases))

    def __getstate__(self) -> Any:
        # `root` is rebuilt on demand, so a pickle is the same whether or not the tree has been walked.
        attributes, slots = cast(Any, super().__getstate__())
        return attributes, {name: value for name, value in slots.items() if name != "_root"}

    @property
    def root(self) -> "Phrase":
        """The `TOP` phrase, from which every other can be reached. Its heads follow Collins's rules for English."""
        if not hasattr(self, "_root"):
            self._root = self.root_with(None)
        return self._root

    def root_with(self, head_rules: "HeadRules | None") -> "Phrase":
        """Return the `TOP` phrase as `root` does, but with heads that follow other rules."""
        from chartless.trees.phrases import Nodes

        return Nodes(self, head_rules).phrases[0]

    def search(self, pattern: str) -> "list[Phrase]":
        """Return the phrases that match a Tregex or TGrep2 pattern, such as `NP < PP`, outermost and leftmost first.

        Raises:
            InputError: The pattern is malformed.
        """
        return self.root.search(pattern)

    def spans(self) -> list[Span]:
        """Return the phrases, outermost and leftmost first. `TOP` and the tags are not among them."""
        return list(self.phrases)

    def to_nltk(self) -> Any:
        """Return the tree as an `nltk.Tree` over the words as given."""
        import nltk

        stack = [nltk.Tree(ROOT, [])]
        for opened, tag, word, closed in self.leaves():
            for label in opened:
                stack[-1].append(nltk.Tree(label, []))
                stack.append(stack[-1][-1])
            stack[-1].append(nltk.Tree(tag, [word]))
            del stack[len(stack) - closed :]
        return stack[0]

    @staticmethod
    def from_string(text: str, *, keep_function_tags: bool = False) -> "Tree":
        """Return the one tree in bracketed text, cleaned as `read_trees` would.

        Args:
            text: A tree on one line or several, with or without `TOP`. A blank string gives a tree with no words.
            keep_function_tags: Read `NP-SBJ-1` as `NP-SBJ` instead of `NP`.

        Raises:
            InputError: The text is malformed, or holds several trees.
        """
        from chartless.trees.reading import tree_from_string

        return tree_from_string(text, keep_function_tags=keep_function_tags)

    @staticmethod
    def from_nltk(tree: Any, *, keep_function_tags: bool = False) -> "Tree":
        """Return an `nltk.Tree` as a `Tree`, cleaned as `read_trees` would. Its words stay as they are given.

        Args:
            tree: A tree in which each word is under its tag.
            keep_function_tags: Read `NP-SBJ-1` as `NP-SBJ` instead of `NP`.

        Raises:
            InputError: A word has no tag, or a tag no word.
        """
        from chartless.trees.nltk_trees import from_nltk

        return from_nltk(tree, keep_function_tags=keep_function_tags)

    def brackets(self) -> str:
        """Return the bracketed form without `TOP`."""
        parts = []
        for opened, tag, word, closed in self.leaves():
            parts += [f"({label}" for label in opened]
            parts.append(f"({tag} {leaf_form(word)}){')' * closed}")
        return " ".join(parts)

    def __str__(self) -> str:
        return f"({ROOT} {self.brackets()})" if self.words else ""

    def __repr__(self) -> str:
        return f"<Tree {self}>"

    def _repr_svg_(self) -> str | None:
        """Jupyter shows this."""
        from chartless.trees.drawing import as_svg

        return as_svg(self) if self.words else None

    def leaves(self) -> Iterator[tuple[list[str], str, str, int]]:
        """Yield for each word the labels that open before it, its tag, itself, and how many phrases close after it."""
        opened: list[list[str]] = [[] for _ in self.words]
        closed = [0] * len(self.words)
        for start, end, label in self.phrases:
            opened[start].append(label)
            closed[end - 1] += 1
        return zip(opened, self.tags, self.words, closed, strict=True)


def leaf_form(word: str) -> str:
    """Return a word as it is written before its tag's closing bracket."""
    # NLTK reads a backslash before a bracket as an escape.
    return written_form(word) + (" " if word.endswith("\\") else "")


def in_bracket_order(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Sort spans as their brackets open. Those over the same words keep their order."""
    return tuple(sorted(spans, key=lambda span: (span.start, -span.end)))


def has_one_root(tree: Tree) -> bool:
    """Tell whether one phrase covers the whole sentence."""
    return bool(tree.phrases) and tree.phrases[0][:2] == (0, len(tree.words))


def all_nodes(tree: Tree) -> tuple[Span, ...]:
    """Return the phrases and the tags, each a span of one word, in bracket order."""
    return in_bracket_order([*tree.phrases, *(Span(at, at + 1, tag) for at, tag in enumerate(tree.tags))])


def kept_before(keep: Sequence[bool]) -> list[int]:
    """Return the new position of each of the `len(keep) + 1` word boundaries, once only the kept words remain."""
    return list(accumulate(keep, initial=0))


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Use this while making many trees, which would otherwise set off repeated, fruitless scans of the whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
