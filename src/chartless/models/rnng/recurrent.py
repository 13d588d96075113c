"""An LSTM that also runs over a forest, where many nodes may continue one state, and one step at a time."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.errors import InputError

if TYPE_CHECKING:
    from chartless.models.int8_training import Int8Products


class Forest:
    """The shape of some trees whose nodes are numbered by depth: the roots first, then their children, and so on.

    Args:
        parents: Each node's parent, `(nodes,)`. Those of the roots are not used.
        levels: How many nodes there are at each depth.
        continued: At each depth, only so many of the first nodes have children. If unset, any may.
    """

    def __init__(self, parents: Tensor, levels: Sequence[int], continued: Sequence[int] | None = None) -> None:
        starts = list(accumulate(levels, initial=0))
        self._steps: list[tuple[slice, slice, Tensor | None]] = [(slice(0, levels[0]), slice(0, 0), None)]
        for above, start, end, count in zip(starts, starts[1:], starts[2:], continued or levels, strict=False):
            self._steps.append((slice(start, end), slice(above, above + count), parents[start:end] - above))

    def steps(self) -> list[tuple[slice, slice, Tensor | None]]:
        """Return for each depth its nodes, the nodes that may be their parents, and each one's parent among those."""
        return self._steps


class Recurrent(nn.Module):
    """LSTM layers of one width, with dropout on the input of each.

    Args:
        int8: In training, round the operands of the matrix products to int8, if the CPU multiplies those faster.
    """

    def __init__(self, width: int, layers: int, dropout: float, *, int8: bool = False) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, layers, batch_first=True, dropout=dropout if layers > 1 else 0)
        self.dropout, self._int8 = nn.Dropout(dropout), int8
        with torch.no_grad():
            for _, _, bias, _ in self._layers():
                bias[width : 2 * width] += 1  # The forget gate starts out open.

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the output after each input of `(sequences, steps, width)`."""
        if self._multiplies_in_int8(inputs):
            sequences, steps, width = inputs.shape
            forest = Forest(torch.arange(sequences * steps) - sequences, [sequences] * steps)
            return self.over_forest(inputs.transpose(0, 1).flatten(0, 1), forest).view(steps, -1, width).transpose(0, 1)
        # oneDNN has no bf16 LSTM on most processors, and cuDNN's may be cast to fp16 with no loss scaling.
        with torch.autocast(inputs.device.type, enabled=False):
            outputs: Tensor = self.lstm(self.dropout(inputs).to(self._layers()[0][0].dtype))[0]
        return outputs

    def over_forest(self, inputs: Tensor, forest: Forest) -> Tensor:
        """Return each node's output, `(nodes, width)`, as if the path to it from its root were a sequence."""
        linear: Callable[[Tensor, Tensor, Tensor], Tensor] = F.linear
        products: type[_Products | Int8Products] = _Products
        if self._multiplies_in_int8(inputs):
            from chartless.models import int8_training

            linear, products = int8_training.int8_linear, int8_training.Int8Products
        for input_weight, weight, input_bias, bias in self._layers():
            gates = linear(self.dropout(inputs), input_weight, input_bias + bias)
            with torch.autocast(inputs.device.type, enabled=False):
                inputs = _ForestLayer.apply(gates.to(weight.dtype), weight, forest, products(weight))
        return inputs

    def start(self, count: int) -> Tensor:
        """Return empty memories: each layer's output and cell, `(count, layers, 2, width)`."""
        return self._layers()[0][0].new_zeros(count, self.lstm.num_layers, 2, self.lstm.hidden_size)

    def step(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """Return the memories after one more input each, with no dropout. `[:, -1, 0]` is the output."""
        rows, after = torch.arange(len(memory), device=memory.device), memory.clone()
        self.push(inputs, after, rows, rows, rows)
        return after

    def push(self, inputs: Tensor, memory: Tensor, items: Tensor, parents: Tensor, targets: Tensor) -> None:
        """Set `memory[targets]` to `step(inputs[items], memory[parents])`. A row that many share is multiplied once."""
        distinct, rows = parents.unique(return_inverse=True)
        before, after = memory.index_select(0, distinct), memory.new_empty(len(rows), *memory.shape[1:])
        for layer, (input_weight, weight, input_bias, bias) in enumerate(self._layers()):
            gates = F.linear(before[:, layer, 0], weight, input_bias + bias).to(memory.dtype).index_select(0, rows)
            read = F.linear(inputs, input_weight)
            gates += read if layer else read.index_select(0, items)
            inputs = _update(gates, before[:, layer, 1].index_select(0, rows), *after[:, layer].unbind(1))
        memory.index_copy_(0, targets, after)

    def _multiplies_in_int8(self, inputs: Tensor) -> bool:
        if not (self._int8 and self.training and inputs.is_cpu and inputs.dtype == torch.float32):
            return False
        # Imported here, so that other runs start without numba.
        from chartless.models.int8_training import is_supported

        return is_supported() and not torch.is_autocast_enabled("cpu")

    def _layers(self) -> Sequence[Sequence[Tensor]]:
        return self.lstm.all_weights


def _update(gates: Tensor, previous: Tensor | None, output: Tensor, cell: Tensor) -> Tensor:
    """Activate the gates in place, and fill in `cell` and `output`."""
    remember, forget, candidate, show = gates.chunk(4, 1)
    # tanh(x) = 2 sigmoid(2x) - 1 lets one pass over contiguous memory activate all four.
    candidate.mul_(2)
    gates.sigmoid_()
    torch.mul(remember, candidate.mul_(2).sub_(1), out=cell)
    if previous is not None:
        cell.addcmul_(forget, previous)
    return torch.mul(show, cell.tanh(), out=output)


class _Products:
    """The three products of a linear layer in the weight's own precision. `Int8Products` has the same methods."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self._weight.T

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return gradient @ self._weight

    def weight_gradient(self, gradient: Tensor, inputs: Tensor) -> Tensor:
        return gradient.T @ inputs


class _ForestLayer(torch.autograd.Function):
    """The recurrence of one layer, with a hand-written backward pass.

    Autograd would make a weight gradient at every depth, and this makes just one. A node's output is multiplied by the
    weight once, however many children it has. Each depth is finished before the next, while it is still in the cache.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, forest: Forest, products: _Products) -> Tensor:
        gates = torch.empty_like(inputs)
        outputs, cells = (inputs.new_empty(len(inputs), weight.shape[1]) for _ in range(2))
        for level, above, parents in forest.steps():
            if parents is None:
                _update(gates[level].copy_(inputs[level]), None, outputs[level], cells[level])
                continue
            torch.index_select(products.forward(outputs[above]), 0, parents, out=gates[level]).add_(inputs[level])
            _update(gates[level], cells[above].index_select(0, parents), outputs[level], cells[level])
        ctx.forest, ctx.products = forest, products
        ctx.save_for_backward(gates, outputs, cells)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (gates, outputs, cells), steps = ctx.saved_tensors, ctx.forest.steps()
        to_outputs, to_cells = output_gradient.clone(memory_format=torch.contiguous_format), torch.zeros_like(cells)
        to_gates, continued = torch.empty_like(gates), torch.cat([outputs[above] for _, above, _ in steps])
        to_products, end = gates.new_zeros(len(continued), gates.shape[1]), len(continued)
        for level, above, parents in reversed(steps):
            active, squashed, to_output = gates[level], cells[level].tanh(), to_outputs[level]
            remember, forget, candidate, show = active.chunk(4, 1)
            to_cell = to_cells[level].addcmul_(to_output, torch.addcmul(show, outputs[level], squashed, value=-1))
            # The slope of a sigmoid s is s - s², and that of the candidate's tanh t is 1 - t².
            slopes = torch.addcmul(active, active, active, value=-1, out=to_gates[level])
            to_remember, to_forget, to_candidate, to_show = slopes.chunk(4, 1)
            to_show.mul_(squashed.mul_(to_output))
            gated = to_cell * candidate
            to_remember.mul_(gated)
            torch.mul(torch.addcmul(to_cell, gated, candidate, value=-1), remember, out=to_candidate)
            if parents is None:
                to_forget.zero_()
                continue
            to_forget.mul_(cells[above].index_select(0, parents).mul_(to_cell))
            to_cells[above].index_add_(0, parents, to_cell.mul_(forget))
            start = end - (above.stop - above.start)
            to_outputs[above] += ctx.products.input_gradient(to_products[start:end].index_add_(0, parents, slopes))
            end = start
        return to_gates, ctx.products.weight_gradient(to_products, continued), None, None


def check_sizes(width: int, layers: int, dropout: float) -> None:
    if min(width, layers) < 1 or not 0 <= dropout < 1:
        raise InputError("network.width and network.layers must be positive, and network.dropout from 0 to below 1")
