"""Length-bucketed batches under a token budget, shared out among processes."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from torch.utils.data import Sampler

from chartless.encoding.batch import bucket
from chartless.errors import InputError


class TrainingBatches(Sampler[list[int]]):
    """Batches of sentence numbers, remade and reshuffled each epoch from the seed alone.

    Every process gets as many batches as the others, or they would fall out of step; a few are repeated to even out.
    """

    def __init__(self, sizes: Sequence[int], budget: int, *, seed: int, rank: int = 0, processes: int = 1) -> None:
        self._sizes, self._budget, self._seed = sizes, budget, seed
        self._rank, self._processes = rank, processes
        self._length = -(-len(bucket(range(len(sizes)), sizes, budget)) // processes)
        self._epoch = 0
        self._resumed_at: tuple[int, int] | None = None

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def resume(self, epoch: int, done: int) -> None:
        """Leave out the batches of that epoch that were trained on before an interruption."""
        self._epoch, self._resumed_at = epoch, (epoch, done)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[list[int]]:
        shuffler = random.Random(f"{self._seed} {self._epoch}")
        order = list(range(len(self._sizes)))
        shuffler.shuffle(order)
        batches = bucket(order, self._sizes, self._budget)
        shuffler.shuffle(batches)
        done = self._resumed_at[1] if self._resumed_at and self._resumed_at[0] == self._epoch else 0
        first = self._rank + done * self._processes
        yield from islice(cycle(batches), first, self._length * self._processes, self._processes)


def evaluation_batches(sizes: Sequence[int], budget: int, *, rank: int = 0, processes: int = 1) -> list[list[int]]:
    """Return one process's batches. Together they hold each sentence once, but none of size 0, a blank line."""
    numbers = sorted((number for number, size in enumerate(sizes) if size), key=sizes.__getitem__)
    if len(numbers) < processes:
        raise InputError(f"cannot share {len(numbers)} sentence(s) among {processes} process(es); each needs one")
    return bucket(numbers[rank::processes], sizes, budget)
