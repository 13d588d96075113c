"""Batches of sentences of similar length under a token budget, as datasets whose items are whole batches."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import Dataset

from chartless.errors import InputError
from chartless.models.batching import bucket


class Batches(Dataset[Any]):
    """An epoch's batches. A key is an epoch and a batch's number in it, or only the number for the first epoch.

    Args:
        count: The number of batches in an epoch.
        make: Returns the batch for an epoch and a number. The same key must always give the same batch.
    """

    def __init__(self, count: int, make: Callable[[int, int], Any]) -> None:
        self.count, self.make = count, make

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, key: tuple[int, int] | int) -> Any:
        return self.make(*key) if isinstance(key, tuple) else self.make(0, key)


class TrainingOrder:
    """Which sentences each training batch holds. That depends only on the seed and the epoch.

    Args:
        sizes: Each sentence's number of tokens.
        budget: The most padded tokens in a batch.
        shares: For each treebank in turn, how many sentences it has and how many times an epoch should hold each.
            A fraction is drawn afresh each epoch. If empty, an epoch holds every sentence once.
    """

    def __init__(self, sizes: Sequence[int], budget: int, seed: int, shares: Sequence[tuple[int, float]] = ()) -> None:
        self._sizes, self._budget, self._seed, self._shares = sizes, budget, seed, shares or [(len(sizes), 1)]
        # Lightning needs all epochs to have one length, so a later epoch may lose or repeat a few batches.
        self.count = len(bucket(self._draw(random.Random(seed)), sizes, budget))
        self._epoch, self._batches = -1, list[list[int]]()

    def __call__(self, epoch: int, number: int) -> list[int]:
        if epoch != self._epoch:
            shuffler = random.Random(f"{self._seed} {epoch}")
            shuffler.shuffle(order := self._draw(shuffler))
            self._epoch, self._batches = epoch, bucket(order, self._sizes, self._budget)
            shuffler.shuffle(self._batches)
        return self._batches[number % len(self._batches)]

    def _draw(self, shuffler: random.Random) -> list[int]:
        numbers: list[int] = []
        start = 0
        for sentences, weight in self._shares:
            own, start = range(start, start + sentences), start + sentences
            passes, rest = divmod(drawn_count(sentences, weight), sentences)
            numbers += [*own] * passes + shuffler.sample(own, rest)
        return numbers


def drawn_count(sentences: int, weight: float) -> int:
    """Return how many sentences an epoch takes from a treebank: at least one, however small its weight."""
    return max(1, round(sentences * weight))


class EvaluationOrder:
    """One rank's evaluation batches. Over all ranks, each sentence occurs once. Blank lines (size 0) are left out."""

    def __init__(self, sizes: Sequence[int], budget: int, rank: int = 0, ranks: int = 1) -> None:
        numbers = sorted((number for number, size in enumerate(sizes) if size), key=sizes.__getitem__)
        if 0 < len(numbers) < ranks:
            raise InputError(f"cannot share {len(numbers)} sentence(s) among {ranks} process(es); each needs one")
        self._batches = bucket(numbers[rank::ranks], sizes, budget)
        self.count = len(self._batches)

    def __call__(self, epoch: int, number: int) -> list[int]:
        return self._batches[number]
