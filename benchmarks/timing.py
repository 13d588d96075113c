"""Timing several jobs side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Key = TypeVar("Key")


def time_jobs(jobs: Mapping[Key, Callable[[], object]], rounds: int) -> dict[Key, list[float]]:
    """Return each job's seconds in each round. Rounds alternate their order, so that drift favours no job."""
    seconds: dict[Key, list[float]] = {key: [] for key in jobs}
    for number in range(rounds):
        for key in list(jobs)[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            jobs[key]()
            seconds[key].append(time.perf_counter() - start)
    return seconds


def rate(count: int, seconds: list[float]) -> str:
    """Format the median rate, and the range."""
    return f"{count / statistics.median(seconds):,.0f} ({count / max(seconds):,.0f}-{count / min(seconds):,.0f})"
