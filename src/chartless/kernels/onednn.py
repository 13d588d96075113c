"""A BERT in int8 through oneDNN's matrix product, for the processors that our own int8 kernels are not written for.

oneDNN uses AMX where there is any, and also runs on ARM. Everything between the products stays in torch.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from chartless.models.spans import Batch, Encoder
from chartless.models.spans.encoders.bert import BertShape, read_unpadded

_TINY = 1e-20


class OneDNNBert(Encoder):
    """A copy of a BERT's present weights, for parsing only. Each token has its own scale, as in the kernels."""

    def __init__(self, transformer: Any, shape: BertShape) -> None:
        super().__init__()
        self.transformer, self.shape, self.width = transformer, shape, shape.width
        matrices = [weight for weight in transformer.encoder.parameters() if weight.ndim == 2]
        self._products: dict[Tensor, _Product] = {weight: _Product(weight) for weight in matrices}

    def forward(self, batch: Batch) -> Tensor:
        return read_unpadded(self.transformer, self.shape, batch, multiply=self._multiply, pad=False)

    def _multiply(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self._products[weight](inputs).add_(bias)


class _Product:
    """Multiplies rows `(rows, inputs)` by the transpose of one matrix `(outputs, inputs)`."""

    @torch.no_grad()
    def __init__(self, weight: Tensor) -> None:
        # Without VNNI, x86 adds pairs of products in 16 bits, which weights of more than 7 bits could overflow.
        capabilities = torch.cpu.get_capabilities()
        largest = 63 if capabilities.get("avx2") and not capabilities.get("avx512_vnni") else 127
        self._scales = (weight.abs().amax(1) / largest).clamp(min=_TINY)
        rounded = (weight / self._scales[:, None]).round()
        self._sums, self._zeros = rounded.sum(1) * self._scales, torch.zeros(len(weight), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)

    def __call__(self, rows: Tensor) -> Tensor:
        least = rows.amin(1, keepdim=True)
        steps = ((rows.amax(1, keepdim=True) - least) / 255).clamp_(min=_TINY)
        small = (rows - least).div_(steps).round_().to(torch.uint8)
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            small, 1.0, 0, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return sums.mul_(steps).addcmul_(least, self._sums)


@cache
def has_int8_product() -> bool:
    """Tell whether this build of torch has oneDNN's int8 product."""
    try:
        _Product(torch.ones(16, 16, device="cpu"))(torch.ones(1, 16, device="cpu"))
    except (AttributeError, RuntimeError):
        return False
    return True
