"""The Muon optimiser (Jordan et al. 2024) for a network's matrices, with AdamW for its other weights."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

# Embeddings learn at this many times the rate, since a step reaches only a few of their rows.
EMBEDDING_FACTOR = 5
_MOMENTUM = 0.95
# Five steps of this odd polynomial bring all the singular values of a matrix near to 1.
_COEFFICIENTS, _STEPS = (3.4445, -4.7750, 2.0315), 5


def weight_roles(network: nn.Module) -> dict[Tensor, str]:
    """Mark each `embedding` table, and each `matrix` of a linear map. Other weights have no role."""
    matrices = (each for each in network.modules() if isinstance(each, nn.Linear | nn.RNNBase | nn.RNNCellBase))
    roles: dict[Tensor, str] = {w: "matrix" for each in matrices for w in each.parameters() if w.ndim == 2}
    return roles | {each.weight: "embedding" for each in network.modules() if isinstance(each, nn.Embedding)}


class MuonWithAdamW(torch.optim.AdamW):
    """Updates the groups whose `role` is `matrix` by their orthogonalised momentum, and the rest by AdamW.

    Updates are scaled to the size of AdamW's (Liu et al. 2025), so that one learning rate suits both. torch's own Muon
    takes only matrices, one at a time and always in bf16, which is slow on most CPUs.

    Args:
        groups: The parameter groups.
        bf16: Orthogonalise in bf16, and not in fp32.
        **options: AdamW's options.
    """

    def __init__(self, groups: list[dict[str, Any]], *, bf16: bool, **options: Any) -> None:
        super().__init__(groups, **options)
        self.precision = torch.bfloat16 if bf16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = self.param_groups
        for group in groups:
            if group["role"] == "matrix":
                self._update_matrices(group)
        self.param_groups = [group for group in groups if group["role"] != "matrix"]
        try:
            super().step()
        finally:
            self.param_groups = groups
        return loss

    def _update_matrices(self, group: dict[str, Any]) -> None:
        weights = sorted((weight for weight in group["params"] if weight.grad is not None), key=Tensor.size)
        # Matrices of one shape are orthogonalised as one stack.
        for shape, same in groupby(weights, key=Tensor.size):
            matrices = list(same)
            directions = torch.stack(list(map(self._nesterov_direction, matrices)))
            for weight, update in zip(matrices, orthogonalised(directions.to(self.precision)), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-0.2 * max(shape) ** 0.5 * group["lr"])

    def _nesterov_direction(self, weight: Any) -> Tensor:
        # AdamW expects a step count in every weight's state when it loads a checkpoint.
        state = self.state[weight] = self.state[weight] or {"step": torch.zeros(()), "mean": torch.zeros_like(weight)}
        state["step"] += 1
        direction: Tensor = weight.grad.lerp(state["mean"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
        return direction


def orthogonalised(matrices: Tensor) -> Tensor:
    """Return about `U Vᵀ` for each `U S Vᵀ` in a stack `(matrices, rows, columns)`, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = _COEFFICIENTS
    result: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_STEPS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result
