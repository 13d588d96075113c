"""DataLoaders that share their batches among the ranks, and resume in the middle of an epoch."""

import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, DistributedSampler

from chartless.datamodules.batching import Batches
from chartless.models.handover import DataInfo

if TYPE_CHECKING:
    from chartless.datamodules.base import TreeDataModule


class RankSampler(DistributedSampler[Any]):
    """Yields the keys of this rank's batches. It is a `DistributedSampler`, so Lightning does not shard it again.

    Args:
        plan: Returns the batches. In training they are all the ranks' batches, and otherwise this rank's.
        lines: How many sentences an evaluation loader stands for, with the blank ones. `None` for training.
    """

    def __init__(self, data: "TreeDataModule", plan: Callable[[], Batches], *, lines: int | None = None) -> None:
        self.data, self.plan, self.batches, self.lines, self.trains = data, plan, plan(), lines, lines is None
        super().__init__(self.batches, num_replicas=1, rank=0, shuffle=False)
        # After a resume, Lightning starts to iterate before it calls `set_epoch`.
        self.epoch = data.start[0]

    def describe(self) -> DataInfo:
        return self.data.describe()

    def connect(self, model: Any, trainer: Any, start: tuple[int, int]) -> None:
        """Serve a loader that was made before its model and handed to a Trainer by itself."""
        self.data.connect(model, trainer, start)
        self.epoch = start[0]
        self.plan_again()

    def plan_again(self) -> None:
        # A DataLoader cannot change its dataset, so change that in place.
        new = self.plan()
        self.batches.count, self.batches.make = new.count, new.make

    def __len__(self) -> int:
        # Every rank gets as many training batches as the others, or DDP would hang. A few repeat to make that so.
        return -(-len(self.batches) // self.data.ranks) if self.trains else len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        rank, ranks = (self.data.rank, self.data.ranks) if self.trains else (0, 1)
        done = self.data.start[1] if self.trains and self.epoch == self.data.start[0] else 0
        yield from ((self.epoch, number * ranks + rank) for number in range(done, len(self)))


class BatchLoader(DataLoader[Any]):
    """A loader of whole batches. Checkpoints store its datamodule's state, even if the Trainer has only the loader."""

    def state_dict(self) -> dict[str, Any]:
        # For `overfit_batches`, Lightning replaces the sampler.
        return self.sampler.data.state_dict() if isinstance(self.sampler, RankSampler) else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state and isinstance(self.sampler, RankSampler):
            self.sampler.data.load_state_dict(state)
            self.sampler.plan_again()


def loader_of(sampler: RankSampler, workers: int) -> BatchLoader:
    trainer = sampler.data.trainer
    return BatchLoader(
        sampler.batches,
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        pin_memory=trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.is_available(),
        # A scheduler signals all of a job's processes, and training would fail before its checkpoint if the workers
        # died. A fork server would die too, and take them with it. The Trainer ends its workers itself.
        worker_init_fn=_ignore_signals if trainer and sys.platform == "linux" else None,
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        # With a generator of its own, the loader does not advance the random state that dropout uses.
        generator=torch.Generator(),
    )


def _ignore_signals(worker: int) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
