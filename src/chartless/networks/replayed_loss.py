"""A training step's forward and backward pass as one CUDA graph."""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from chartless.encoding.batch import Batch
from chartless.networks.cuda_graphs import MOST_GRAPHS


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    batch: Batch
    loss: Tensor


class ReplayedLoss:
    """Stands in for a loss that never waits for the device. Batches whose lengths recur replay a recording of it.

    The result is differentiable as usual, so clipping, accumulation and the optimiser need not know.
    """

    def __init__(self, network: nn.Module, loss: Callable[[Batch], Tensor]) -> None:
        self.recordings: dict[tuple[object, ...], _Recording] = {}
        self._plain = _Loss(network, loss)
        self._weights = {name: weight for name, weight in self._plain.named_parameters() if weight.requires_grad}
        self._gradients = [torch.empty_like(weight) for weight in self._weights.values()]
        self._calls: Counter[tuple[object, ...]] = Counter()

    def __call__(self, batch: Batch) -> Tensor:
        key = (*map(len, batch.sentences), *(each.shape for each in _tensors(batch)))
        if key not in self.recordings:
            self._calls[key] += 1
            if self._calls[key] == 1 or len(self.recordings) == MOST_GRAPHS:
                return self._plain.loss(batch)
            self.recordings[key] = self._record(batch.to(batch.subwords.device, copy=True))
        graph, buffers, loss = self.recordings[key]
        for buffer, each in zip(_tensors(buffers), _tensors(batch), strict=True):
            buffer.copy_(each)
        graph.replay()
        return _KnownGradients.apply(loss, self._gradients, *self._weights.values())  # type: ignore[no-any-return]

    def _record(self, batch: Batch) -> _Recording:
        # This call numbers the batch's spans, which waits for the device, and lets libraries prepare their kernels.
        self._step(batch)
        graph = torch.cuda.CUDAGraph()
        pool = next((each.graph.pool() for each in self.recordings.values()), None)
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            return _Recording(graph, batch, self._step(batch))

    def _step(self, batch: Batch) -> Tensor:
        # New leaves over the same memory. The weights themselves may be tied to the default stream by an earlier step,
        # and autocast may hold copies of them that a graph would not refresh.
        leaves = {name: weight.detach().requires_grad_() for name, weight in self._weights.items()}
        loss: Tensor = torch.func.functional_call(self._plain, leaves, (batch,))
        with torch.autocast(loss.device.type, enabled=False):
            torch._foreach_copy_(self._gradients, torch.autograd.grad(loss, list(leaves.values())))
        return loss.detach()


class _Loss(nn.Module):
    def __init__(self, network: nn.Module, loss: Callable[[Batch], Tensor]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, batch: Batch) -> Tensor:
        return self.loss(batch)


class _KnownGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loss: Tensor, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, *scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(context.gradients, scale[0])


def _tensors(batch: Batch) -> list[Tensor]:
    return [value for field in fields(batch) if isinstance(value := getattr(batch, field.name), Tensor)]
