"""What a LightningModule and a datamodule know of each other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from chartless.pcfg.grammar import Grammar
from chartless.trees.tree import Tree


@dataclass(frozen=True)
class DataInfo:
    """What a module may know of its data. The trees are behind functions, so that a split is read only if it is needed.

    Attributes:
        train_trees: Gives the trees from which a new model takes its words, labels and tags.
        dev_trees: Gives the trees of all the dev sets, or none.
        test_trees: Gives the trees of the test split, or none.
        grammar: The grammar that the data is sampled from. A new model then takes its vocabularies from this instead.
        name: The known treebank that the training trees are from, for the model card.
        params: How trees are scored: `collins`, `spmrl` or a `.prm` file.
        dev_names, test_names: For each evaluation loader, the prefix of its logged metrics.
        predict_file: The file that `predict` reads, which its output must not replace.
        has_text: Some training sentences have no tree.
        has_many_grammars: Each training batch comes from a grammar of its own.
    """

    train_trees: Callable[[], Iterable[Tree]] = tuple
    dev_trees: Callable[[], Iterable[Tree]] = tuple
    test_trees: Callable[[], Iterable[Tree]] = tuple
    grammar: Grammar | None = None
    name: str | None = None
    params: str = "collins"
    dev_names: list[str] = field(default_factory=list)
    test_names: list[str] = field(default_factory=list)
    predict_file: str | None = None
    has_text: bool = False
    has_many_grammars: bool = False


@dataclass
class RawBatch:
    """Sentences and their trees, not yet numbered by any model's vocabularies. Every module accepts it."""

    sentences: Sequence[Sequence[str]]
    trees: Sequence[Tree] = ()
    numbers: Sequence[int] = ()


class RawCollator:
    """Makes the batches of a datamodule that has not met a model yet."""

    def size(self, words: Sequence[str]) -> int:
        return len(words) + 2

    def __call__(self, sentences: Sequence[Sequence[str]], trees: Sequence[Tree] = ()) -> RawBatch:
        return RawBatch(sentences, trees)


@runtime_checkable
class DataSource(Protocol):
    """One of the package's datamodules, or the sampler of one of its loaders."""

    def describe(self) -> DataInfo:
        """Return what a module may know of the data."""

    def connect(self, model: Any, trainer: Any, start: tuple[int, int]) -> None:
        """Make batches for this model and this trainer's rank. Training begins at the epoch and batch `start`."""
