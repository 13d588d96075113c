"""Communication between the ranks of a distributed job. All ranks must make the same calls in the same order."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from chartless.errors import InputError

Value = TypeVar("Value")


class SharedError(InputError):
    """An error that every rank raises at once, so that none is left waiting and only one needs to print it."""


def gathered(value: Value, ranks: int, group: dist.ProcessGroup | None = None) -> list[Value]:
    """Return every rank's value, in the order of the ranks."""
    values: list[Any] = [value] * ranks
    if ranks > 1:
        dist.all_gather_object(values, value, group)
    return values


def summed(values: dict[str, Any], ranks: int) -> dict[str, float]:
    """Return the values summed over the ranks, with one all-reduce and one GPU synchronisation.

    The first value is a scalar on the device, and the rest are numbers. Lightning's `reduce` would add a barrier.
    """
    first, *numbers = values.values()
    if ranks == 1:
        return dict(zip(values, [first.item(), *numbers], strict=True))
    sums = torch.cat([first[None], torch.tensor(numbers).to(first.device, non_blocking=first.is_cuda)])
    dist.all_reduce(sums)
    return dict(zip(values, sums.tolist(), strict=True))


@contextmanager
def failing_together(ranks: int, *, patient: bool = False) -> Iterator[None]:
    """Wait until every rank has run the block. If any raised `InputError` or `OSError`, all raise `SharedError`.

    Args:
        patient: Wait however long it takes, instead of giving up at the process group's timeout.
    """
    if ranks == 1:
        yield
        return
    group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=365)) if patient else None
    problem = None
    try:
        yield
    except (InputError, OSError) as error:
        problem = str(error)
    problems = gathered(problem, ranks, group)
    if patient:
        dist.destroy_process_group(group)
    for rank, message in enumerate(problems):
        if message is not None:
            raise SharedError(f"in process {rank}: {message}" if rank else message)
