"""Replaying a function as a CUDA graph, for batches too small to keep a GPU busy between kernel launches."""

from collections import Counter
from collections.abc import Callable
from threading import Lock
from typing import NamedTuple

import torch
from torch import Tensor

# Above this many tokens the GPU is the bottleneck, and a graph would only hold memory.
_MOST_TOKENS = 4_096
MOST_GRAPHS = 128
# Recording costs about as much as a few plain calls, so a shape must first show that it recurs.
_CALLS_BEFORE_RECORDING = 2


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Tensor]
    output: Tensor


class Replayer:
    """Calls a function of tensors that never waits for the device, and replays it for shapes that recur.

    The function's weights must stay where they are, and its result gets no gradient.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.recordings: dict[tuple[object, ...], _Recording] = {}
        self._calls: Counter[tuple[object, ...]] = Counter()
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[object]]:
        """A copy starts afresh, since graphs hold the addresses of the original's weights."""
        return Replayer, (self.function,)

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not inputs[0].is_cuda or inputs[0].numel() > _MOST_TOKENS or torch.is_grad_enabled():
            return self.function(*inputs)
        key = (torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda"), *(each.shape for each in inputs))
        with self._lock, torch.cuda.device_of(inputs[0]), torch.inference_mode(False), torch.no_grad():
            if key not in self.recordings:
                self._calls[key] += 1
                if self._calls[key] <= _CALLS_BEFORE_RECORDING or len(self.recordings) == MOST_GRAPHS:
                    return self.function(*inputs)
                self.recordings[key] = self._record([each.clone() for each in inputs])
            graph, buffers, output = self.recordings[key]
            for buffer, each in zip(buffers, inputs, strict=True):
                buffer.copy_(each)
            graph.replay()
            # The graphs share their memory, so the next replay of any of them may overwrite this.
            return output.clone()

    def _record(self, inputs: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        pool = next((each.graph.pool() for each in self.recordings.values()), None)
        # Autocast's cached copies of the weights are freed with its block, and a graph would go on reading them.
        uncached = torch.autocast(
            "cuda", torch.get_autocast_dtype("cuda"), enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False
        )
        with uncached, torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, self.function(*inputs))
