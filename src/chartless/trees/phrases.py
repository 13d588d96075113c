"""A tree as linked phrases, each with its children, parent and head."""

from collections.abc import Iterator
from functools import cached_property

from chartless.errors import InputError
from chartless.text.raw_text import Offsets
from chartless.trees.heads import HeadRules, collins
from chartless.trees.labels import category
from chartless.trees.tree import ROOT, Span, Tree


class Nodes:
    """A tree's nodes, numbered as their brackets open: `TOP`, the phrases, and the tag over each word.

    The links between nodes are lists of numbers, so pickling or copying a `Phrase` does not recurse.

    Attributes:
        spans: Each node's words and label.
        parents: Each node's parent. The root's is -1.
        children: Each node's children. A tag has none.
        probabilities: Each node's probability, or `None`.
        phrases: Each node as a `Phrase`.
    """

    def __init__(self, tree: Tree, head_rules: HeadRules | None = None) -> None:
        if not isinstance(head_rules, HeadRules | None):
            raise InputError(f"expected HeadRules(text) or HeadRules.from_file(path), not {type(head_rules).__name__}")
        self.tree, self._head_rules = tree, head_rules or collins()
        self.spans, self.parents = [Span(0, len(tree.words), ROOT)], [-1]
        self.children: list[list[int]] = [[]]
        self.probabilities: list[float | None] = [None]
        phrases, probabilities, unclosed = iter(tree.phrases), iter(tree.probabilities or ()), [0]
        for at, (opened, tag, _, closed) in enumerate(tree.leaves()):
            for _label in opened:
                unclosed.append(self._add(next(phrases), unclosed[-1], next(probabilities, None)))
            self._add(Span(at, at + 1, tag), unclosed[-1], None)
            del unclosed[len(unclosed) - closed :]
        self.phrases = [Phrase(self, number) for number in range(len(self.spans))]

    def _add(self, span: Span, parent: int, probability: float | None) -> int:
        self.children[parent].append(len(self.spans))
        self.spans.append(span)
        self.parents.append(parent)
        self.children.append([])
        self.probabilities.append(probability)
        return len(self.spans) - 1

    @cached_property
    def head_children(self) -> list[int]:
        """Each node's head child. A node with no children is its own."""
        return [
            own[self._head_rules.head_of(span.label, [self.spans[each].label for each in own])] if own else number
            for number, (span, own) in enumerate(zip(self.spans, self.children, strict=True))
        ]

    @cached_property
    def heads(self) -> list[int]:
        """Each node's lexical head."""
        heads = list(self.head_children)
        # A child's number is higher than its parent's, so going backwards finds its head first.
        for number in reversed(range(len(heads))):
            heads[number] = heads[heads[number]]
        return heads

    def under(self, number: int) -> range:
        """Return the numbers of a node and all its descendants."""
        last = number
        while self.children[last]:
            last = self.children[last][-1]
        return range(number, last + 1)


class Phrase:
    """A node of a tree: a phrase, or one word under its part-of-speech tag. `str(phrase)` is its bracketed form.

    Get one from `tree.root` or `tree.search`.

    Attributes:
        label: The phrase's label, or the word's tag.
        start: The position of its first word in the sentence, from 0.
        end: The position after its last word, so that `tree.words[start:end]` are its words.
    """

    __slots__ = ("_nodes", "_number", "end", "label", "start")

    def __init__(self, nodes: Nodes, number: int) -> None:
        self._nodes, self._number = nodes, number
        self.start, self.end, self.label = nodes.spans[number]

    @property
    def category(self) -> str:
        """The label without any function tags: `NP` for `NP-SBJ`."""
        return self.label if self.is_word else category(self.label)

    @property
    def words(self) -> tuple[str, ...]:
        """Its words."""
        return self._nodes.tree.words[self.start : self.end]

    @property
    def text(self) -> str:
        """The phrase as it was written, if the tree came from running text. Otherwise, its words with spaces."""
        tree, offsets = self._nodes.tree, self.offsets
        if offsets is None:
            return " ".join(self.words)
        first = getattr(tree, "offsets")[0][0]  # noqa: B009 (only a Parse has them)
        return str(getattr(tree, "text")[offsets[0] - first : offsets[1] - first])  # noqa: B009

    @property
    def offsets(self) -> Offsets | None:
        """Its `(start, end)` in the whole text, in characters. It is `None` unless the tree came from running text."""
        offsets = getattr(self._nodes.tree, "offsets", None)
        return (offsets[self.start][0], offsets[self.end - 1][1]) if offsets else None

    @property
    def probability(self) -> float | None:
        """The parser's probability for it. It is `None` for `TOP`, for a word, and if the tree has none."""
        return self._nodes.probabilities[self._number]

    @property
    def is_word(self) -> bool:
        """Whether this is one word under its tag, and not a phrase."""
        return self._number > 0 and not self._nodes.children[self._number]

    @property
    def children(self) -> tuple["Phrase", ...]:
        """The phrases and words directly under it, from left to right. A word has none."""
        return tuple(self._nodes.phrases[each] for each in self._nodes.children[self._number])

    @property
    def parent(self) -> "Phrase | None":
        """The phrase directly above it. `TOP` has none."""
        return self._nodes.phrases[self._nodes.parents[self._number]] if self._number else None

    @property
    def head(self) -> "Phrase":
        """Its lexical head: `head.text` is the word, and `head.label` is the tag. A word is its own head."""
        return self._nodes.phrases[self._nodes.heads[self._number]]

    @property
    def head_child(self) -> "Phrase | None":
        """The child that holds its head. A word has none."""
        child = self._nodes.head_children[self._number]
        return None if child == self._number else self._nodes.phrases[child]

    def walk(self) -> Iterator["Phrase"]:
        """Yield this phrase and every phrase and word under it, outermost and leftmost first."""
        return map(self._nodes.phrases.__getitem__, self._nodes.under(self._number))

    def search(self, pattern: str) -> list["Phrase"]:
        """Return the phrases of `walk()` that match a pattern. A word that matches is given under its tag.

        The pattern's links may lead anywhere in the tree, such as to this phrase's parent.

        Raises:
            InputError: The pattern is malformed.
        """
        from chartless.trees.search import find

        own = self._nodes.under(self._number)
        found = dict.fromkeys(match.phrase for match in find(pattern, self._nodes))
        return [phrase for phrase in found if phrase._number in own]

    def __str__(self) -> str:
        inner = (self._nodes.spans[each] for each in self._nodes.under(self._number) if self._nodes.children[each])
        phrases = (Span(start - self.start, end - self.start, label) for start, end, label in inner)
        return Tree(self.words, self._nodes.tree.tags[self.start : self.end], phrases).brackets()

    def __repr__(self) -> str:
        return f"<Phrase {self}>"
