"""Sending tensors to an accelerator in few copies, none of which makes the host wait."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def can_overlap(device: torch.device | str) -> bool:
    """Tell whether a copy to the device may be non-blocking, so that the host goes on while it runs.

    A non-blocking copy to the CPU could be read before it has arrived, and one to MPS after its source has been freed.
    """
    return torch.device(device).type not in ("cpu", "mps")


def upload(arrays: Sequence[NDArray[np.int64]], device: torch.device) -> tuple[Tensor, ...]:
    """Return one-dimensional arrays of integers as tensors on the device, sent in a single copy."""
    if not arrays:
        return ()
    joined = torch.from_numpy(np.concatenate(arrays)).to(device, non_blocking=can_overlap(device))
    return tuple(joined.split_with_sizes(list(map(len, arrays))))
