"""What the processes of one distributed job tell each other. Every process must make the same calls in one order."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from chartless.errors import InputError

Value = TypeVar("Value")


class SharedError(InputError):
    """An error that all processes raise at once, so that none is left waiting and one message is enough."""


def gathered(value: Value, processes: int, group: dist.ProcessGroup | None = None) -> list[Value]:
    """Return every process's value, by rank."""
    values: list[Any] = [value] * processes
    if processes > 1:
        dist.all_gather_object(values, value, group)
    return values


@contextmanager
def failing_together(processes: int, *, patient: bool = False) -> Iterator[None]:
    """Wait until all have run the block. If a file or an option was unusable for any, raise `SharedError` in all.

    Args:
        patient: Wait however long it takes, and not only for the process group's timeout.
    """
    if processes == 1:
        yield
        return
    group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=365)) if patient else None
    message = None
    try:
        yield
    except (InputError, OSError) as error:
        message = str(error)
    messages = gathered(message, processes, group)
    if patient:
        dist.destroy_process_group(group)
    raise_first(messages)


def raise_first(messages: list[str | None]) -> None:
    """Raise the first of the processes' error messages, if there is any."""
    for rank, message in enumerate(messages):
        if message is not None:
            raise SharedError(f"in process {rank}: {message}" if rank else message)
