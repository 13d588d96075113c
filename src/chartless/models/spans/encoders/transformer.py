"""A BERT-shaped transformer, trained from scratch, with the variants of Khalighinejad et al. (section 5.2)."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from chartless.errors import InputError, check_choice
from chartless.models.spans.batch import Batch
from chartless.models.spans.encoders.attention import RelativeBias, SelfAttention
from chartless.models.spans.encoders.base import Encoder, at_words
from chartless.user_code import stored_name

# The `model_type` that tells this encoder's description apart from a Hugging Face configuration.
MODEL_TYPE = "chartless-transformer"
# The copy gate starts closed, so that a word keeps its state until its inputs are ready (Csordás et al. 2021).
_GATE_BIAS = -3.0
_MASKED = -1e4
PositionsName = Literal["absolute", "relative", "both"]
AttentionName = Literal["softmax", "geometric"]


@dataclass(frozen=True, kw_only=True)
class TransformerOptions:
    """The transformer that reads the sentence. The defaults are the paper's.

    Args:
        layers: The depth. With shared layers, how many times the one layer runs.
        width: The hidden size. Feed-forward layers are four times as wide.
        heads: Attention heads.
        positions: `absolute` adds an embedding to each word; `relative` adds a bias for each distance to attention.
        attention: `geometric` attends to the nearest match (Csordás et al. 2021).
        dropout: Hidden dropout.
        attention_dropout: Dropout of attention weights.
        window: The most subwords read at once. Longer sentences use several windows.
        pretrained: A run or model folder whose transformer, of this same shape, training starts from.
        freeze_embeddings: Do not train the word embeddings.
    """

    layers: int = 12
    width: int = 768
    heads: int = 12
    positions: PositionsName = "absolute"
    attention: AttentionName = "softmax"
    dropout: float = 0.3
    attention_dropout: float = 0.3
    window: int = 512
    pretrained: str | None = None
    freeze_embeddings: bool = False

    def __post_init__(self) -> None:
        check_choice("encoder.positions", self.positions, PositionsName)
        check_choice("encoder.attention", self.attention, AttentionName)
        if min(self.layers, self.width, self.heads) < 1 or self.width < 2 or self.width % self.heads:
            raise InputError("encoder.layers must be positive, and encoder.width a multiple of encoder.heads above 1")
        if not (0 <= self.dropout < 1 and 0 <= self.attention_dropout < 1):
            raise InputError("encoder.dropout and encoder.attention_dropout must be at least 0 and below 1")


class Layer(nn.Module):
    """BERT's layer: `a = LN(h + attention(h))`, and then `h' = LN(a + FFN(a))`. Subclass it for a layer of your own."""

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        width, geometric = options.width, options.attention == "geometric"
        self.attention = SelfAttention(width, options.heads, dropout=options.attention_dropout, geometric=geometric)
        self.relative = None if options.positions == "absolute" else RelativeBias(options.heads)
        self.feedforward = _feedforward(width, 4 * width)
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(options.dropout)
        _initialize(self, width)

    def attention_bias(self, padding: Tensor) -> Tensor:
        """Return what is added to the attention scores: the mask of the padding, and any relative positions."""
        return padding if self.relative is None else padding + self.relative(padding.shape[-1]).to(padding.dtype)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        """Update `states`, `(rows, subwords, width)`. `bias` is the result of `attention_bias`."""
        attended = self.attention_norm(states + self.dropout(self.attention(states, bias)))
        output: Tensor = self.output_norm(attended + self.dropout(self.feedforward(attended)))
        return output


class CopyGateLayer(Layer):
    """The layer of the Neural Data Router (Csordás et al. 2021), in which a gate lets a word keep its old state:

    a = LN(h + attention(h)),   g = sigmoid(FFN_gate(a)),   h' = g · LN(FFN(a)) + (1 - g) · h
    """

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__(options)
        # A checkpoint matches the optimiser's state to the weights by their order, in which the norms come last.
        del self.attention_norm, self.output_norm
        self.gate = _feedforward(options.width, options.width)
        self.attention_norm, self.output_norm = nn.LayerNorm(options.width), nn.LayerNorm(options.width)
        _initialize(self.gate, options.width)
        nn.init.constant_(self.gate.get_parameter("2.bias"), _GATE_BIAS)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        attended = self.attention_norm(states + self.dropout(self.attention(states, bias)))
        update = self.output_norm(self.dropout(self.feedforward(attended)))
        output: Tensor = states + self.gate(attended).sigmoid() * (update - states)
        return output


class TransformerEncoder(Encoder):
    """Embeddings and a stack of layers. A variant is a subclass that sets an attribute below or replaces `run_layers`.

    A saved model records its encoder's class by name, so a subclass must be imported before its models are loaded.

    Args:
        subwords: The vocabulary's size.
        options: The transformer's shape.

    Attributes:
        layer_type: The class of the layers.
        shared_layers: Whether one layer runs at every depth.
        options_type: The dataclass of `options`. A variant with settings of its own names a subclass.
    """

    layer_type: ClassVar[type[Layer]] = Layer
    shared_layers: ClassVar[bool] = False
    options_type: ClassVar[type[TransformerOptions]] = TransformerOptions
    variant: ClassVar[str] = "TransformerEncoder"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.variant = cls.__name__ if cls.__module__ == __name__ else stored_name(cls, _VARIANTS)
        _VARIANTS[cls.variant] = cls

    def __init__(self, subwords: int, options: TransformerOptions) -> None:
        super().__init__()
        if type(options) is not self.options_type:
            raise InputError(f"{type(self).__name__} got {type(options).__name__}, so make that its options_type")
        # Forget the path of the pretrained weights, so that it is not saved with the model.
        self.options, self.width = replace(options, pretrained=None), options.width
        self.embeddings = nn.Embedding(subwords, options.width)
        self.positions = None if options.positions == "relative" else nn.Embedding(options.window, options.width)
        self.embedding_norm, self.dropout = nn.LayerNorm(options.width), nn.Dropout(options.dropout)
        _initialize(self, options.width)
        count = 1 if self.shared_layers else options.layers
        self.layers = nn.ModuleList(self.layer_type(options) for _ in range(count))

    def run_layers(self, embeddings: Tensor, layers: Sequence[Callable[[Tensor], Tensor]]) -> Iterator[Tensor]:
        """Yield the states after each depth. `layers` has a function for each depth, which knows the padding."""
        states = embeddings
        for layer in layers:
            states = layer(states)
            yield states

    def forward(self, batch: Batch) -> Tensor:
        (last,) = deque(self._run(self._embed(batch.subwords), batch.mask), maxlen=1)
        return at_words(last, batch)

    def layer_states(self, batch: Batch) -> tuple[Tensor, ...]:
        # If the weights are frozen, autograd records nothing unless the embeddings' output requires a gradient.
        embeddings = self._embed(batch.subwords).requires_grad_()
        # Training differentiates these states twice, which torch's fused attention does not allow.
        is_learning = any(weight.requires_grad for weight in self.layers.parameters())
        with sdpa_kernel(SDPBackend.MATH) if is_learning else nullcontext():
            return embeddings, *self._run(embeddings, batch.mask)

    def _embed(self, subwords: Tensor) -> Tensor:
        states = self.embeddings(subwords)
        if self.positions is not None:
            states = states + self.positions.weight[: subwords.shape[1]]
        embeddings: Tensor = self.dropout(self.embedding_norm(states))
        return embeddings

    def _run(self, embeddings: Tensor, mask: Tensor) -> Iterator[Tensor]:
        device = embeddings.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else embeddings.dtype
        padding = (~mask)[:, None, None].to(dtype) * _MASKED
        layers = [partial(layer, bias=cast(Layer, layer).attention_bias(padding)) for layer in self.layers]
        return self.run_layers(embeddings, layers * (self.options.layers // len(layers)))

    def freeze_embeddings(self) -> None:
        self.embeddings.requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        return {
            "model_type": MODEL_TYPE,
            "subwords": self.embeddings.num_embeddings,
            "options": asdict(self.options),
            "variant": self.variant,
        }

    @staticmethod
    def from_description(description: dict[str, Any]) -> "TransformerEncoder":
        # Up to format 6, two switches said which of the built-in variants this is.
        name = built_in_encoder(**description["wiring"]).variant if "wiring" in description else description["variant"]
        if (kind := _VARIANTS.get(name)) is None:
            module, _, own = name.partition(":")
            raise InputError(f"its transformer is your own {own}; import it first, in a command with --import {module}")
        return kind(description["subwords"], kind.options_type(**description["options"]))


_VARIANTS = {TransformerEncoder.variant: TransformerEncoder}


class SharedEncoder(TransformerEncoder):
    """One layer runs at every depth, as in the Universal Transformer (Dehghani et al. 2018)."""

    shared_layers = True


class CopyGateEncoder(SharedEncoder):
    """One layer with a copy gate runs at every depth."""

    layer_type = CopyGateLayer


class UnsharedCopyGateEncoder(TransformerEncoder):
    """A stack of layers with copy gates."""

    layer_type = CopyGateLayer


def built_in_encoder(*, shared_layers: bool, copy_gate: bool) -> type[TransformerEncoder]:
    if copy_gate:
        return CopyGateEncoder if shared_layers else UnsharedCopyGateEncoder
    return SharedEncoder if shared_layers else TransformerEncoder


def _initialize(part: nn.Module, width: int) -> None:
    for module in part.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            # This is BERT's 0.02 at a width of 768, scaled so that a layer has the same gain at any other width.
            nn.init.normal_(module.weight, std=0.02 * math.sqrt(768 / width))
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)


def _feedforward(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
