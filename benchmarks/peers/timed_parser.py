"""What every parser in the comparison is given, and what it must do. Both environments import this."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

Words = list[str]
Work = Literal["parsing", "training"]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The same for every parser.

    Attributes:
        sentences: What is parsed.
        calibration: The sentences on which the null label's bias is set.
        phrases_per_word: In the gold trees of `sentences`.
        batches: What is trained on, as bracketed trees.
        labels: Unary chains joined by spaces, without the null label.
        label_biases: The log of each label's frequency, relative to the commonest.
    """

    sentences: list[Words]
    calibration: list[Words]
    phrases_per_word: float
    batches: list[list[str]]
    labels: list[str]
    label_biases: list[float]
    tags: list[str]


class TimedParser(ABC):
    """A parser with random weights, on the named encoder's shape and tokenizer.

    Attributes:
        libraries: The modules whose versions are reported.
        network: The `torch.nn.Module` that holds all the weights.
    """

    libraries: ClassVar[tuple[str, ...]]
    network: Any

    def __init__(self, encoder: str, workload: Workload, device: str) -> None:
        self.encoder = encoder
        self.workload = workload
        self.device = device

    @abstractmethod
    def set_biases(self, null: float, labels: Sequence[float]) -> None:
        """Set the constant term of the null label's score, and of each other label's."""

    def load(self, precision: str, batch_tokens: int) -> None:  # noqa: B027
        """Do whatever belongs to loading a model, before a pass is timed."""

    @abstractmethod
    def parse(self, sentences: list[Words], precision: str, batch_tokens: int) -> Sequence[Any]:
        """Return a tree for each sentence, in the parser's own type. Nothing may be kept from an earlier call."""

    def count_phrases(self, tree: Any) -> int:
        """Count an `nltk.Tree`'s nodes, less the root and the tags."""
        return sum(not isinstance(node[0], str) for node in tree.subtrees()) - 1

    def collate(self, trees: list[str]) -> Any:
        """Return a training batch on the CPU."""
        raise NotImplementedError

    def loss(self, batch: Any, precision: str) -> Any:
        """Move a training batch to the device, and return its loss."""
        raise NotImplementedError
