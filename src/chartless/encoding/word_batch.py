"""Batches of whole words, and of their gold derivations, for RNNGs and language models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from chartless.encoding.lexicon import Lexicon
from chartless.encoding.plans import Plan, make_plan
from chartless.trees.transitions import REDUCE, SHIFT, Action, actions_to_tree, most_open, tree_to_actions
from chartless.trees.tree import Tree


@dataclass
class WordBatch:
    """Sentences, none of them empty, with their gold trees if there are any.

    Attributes:
        words: Ids, padded with 0, `(sentences, longest)`.
        lengths: `(sentences,)`.
        plan: The gold derivations, for an RNNG. A tree that it cannot derive has one with no phrases in its place.
        derivable: Which trees it can derive, `(sentences,)`.
        numbers: Each sentence's place in its dataset.
    """

    sentences: Sequence[Sequence[str]]
    words: Tensor
    lengths: Tensor
    plan: Plan | None = None
    derivable: Tensor | None = None
    trees: Sequence[Tree] = ()
    numbers: Sequence[int] = ()

    @property
    def mask(self) -> Tensor:
        """Which of `words` are real."""
        return torch.arange(self.words.shape[1], device=self.words.device) < self.lengths[:, None]

    def to(self, device: torch.device, *, non_blocking: bool = False) -> "WordBatch":
        """Lightning moves a batch by this method."""
        return replace(
            self,
            words=self.words.to(device, non_blocking=non_blocking),
            lengths=self.lengths.to(device, non_blocking=non_blocking),
            plan=self.plan and self.plan.to(device),
            derivable=None if self.derivable is None else self.derivable.to(device),
        )


@dataclass(frozen=True)
class ActionSet:
    """An RNNG's labels, and the bounds on the trees that it derives."""

    labels: tuple[str, ...]
    max_open: int
    max_words: int

    def obstacle(self, tree: Tree) -> str | None:
        """Say why the tree has no derivation, if so."""
        if unknown := {phrase.label for phrase in tree.phrases}.difference(self.labels):
            return f"has the label {min(unknown)!r}, which the model lacks"
        if len(tree.words) > self.max_words:
            return f"has {len(tree.words)} words, and network.max_words is {self.max_words}"
        if len(tree.phrases) > self.max_open and (depth := most_open(tree)) > self.max_open:
            return f"nests {depth} phrases, and network.max_open is {self.max_open}"
        return None

    def encode(self, tree: Tree) -> list[int]:
        return list(map(self._ids.__getitem__, tree_to_actions(tree)))

    def decode(self, derivation: Iterable[int], words: Sequence[str]) -> Tree:
        return actions_to_tree(map(self._actions.__getitem__, derivation), words)

    @cached_property
    def _actions(self) -> list[Action]:
        return [REDUCE, SHIFT, *(Action("NT", label) for label in self.labels)]

    @cached_property
    def _ids(self) -> dict[Action, int]:
        return {action: index for index, action in enumerate(self._actions)}


@dataclass(frozen=True)
class WordCollator:
    """Makes batches with one model's words and, if it derives trees, its actions."""

    lexicon: Lexicon
    actions: ActionSet | None = None

    def size(self, words: Sequence[str]) -> int:
        """Return a sentence's share of a batch's budget: its words, its start and its end."""
        return len(words) + 2

    def __call__(self, sentences: Sequence[Sequence[str]], trees: Sequence[Tree] = ()) -> WordBatch:
        longest = max(map(len, sentences))
        words = torch.tensor([self.lexicon.encode(each) + [0] * (longest - len(each)) for each in sentences])
        batch = WordBatch(sentences, words, torch.tensor(list(map(len, sentences))), trees=trees)
        if trees and self.actions:
            derivable = [self.actions.obstacle(tree) is None for tree in trees]
            usable = (
                tree if ok else Tree(tree.words, tree.tags, ()) for tree, ok in zip(trees, derivable, strict=True)
            )
            batch.plan = make_plan(list(map(self.actions.encode, usable)), len(self.actions.labels))
            batch.derivable = torch.tensor(derivable)
        return batch
