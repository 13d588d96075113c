"""Hugging Face encoders: loading one to train, and rebuilding one from its stored configuration."""

import inspect
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import transformers
import transformers.modeling_utils
from torch import Tensor, nn

from chartless.errors import InputError, first_line
from chartless.models.spans.batch import Batch
from chartless.models.spans.encoders.base import Encoder, at_words
from chartless.models.spans.encoders.bert import BertShape, read_unpadded
from chartless.models.spans.subwords import SubwordTokenizer, WordTokenizer

logger = logging.getLogger(__name__)

# The names under which different architectures' configurations hold their dropout rates.
_DROPOUTS = ("hidden_dropout_prob", "dropout", "embedding_dropout", "mlp_dropout")
_ATTENTION_DROPOUTS = ("attention_probs_dropout_prob", "attention_dropout")
_NAMES_CODE = re.compile(r"^_|(_implementation|_implementation_internal|auto_map)$")
_LISTS_BY_LAYER = ("layer_types", "attention_window")


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """The transformer that reads the sentence.

    Args:
        name: A Hugging Face id or folder. Without one, a BERT and its vocabulary are made from the training trees.
        pretrained: If false, take only the named encoder's shape and tokenizer, and train from scratch.
        layers: Keep only the first layers of a named encoder. Without a name, the depth (4 if unset).
        width: The hidden size, without a name.
        heads: Attention heads, without a name.
        dropout: Hidden dropout. If unset, the encoder's own.
        attention_dropout: If unset, the encoder's own.
        freeze_embeddings: Do not train the subword embeddings, most of a small encoder's weights.
        window: The most subwords read at once, if the encoder allows as many. Longer sentences use several windows.
        int8_training: Round the operands of a BERT's or RoBERTa's matrix products to int8 in training steps, which is
            about twice as fast. It applies on a CPU with AVX-512 VNNI, in fp32, and changes nothing elsewhere.
    """

    name: str | None = None
    pretrained: bool = True
    layers: int | None = None
    width: int = 256
    heads: int = 4
    dropout: float | None = None
    attention_dropout: float | None = None
    freeze_embeddings: bool = False
    window: int = 512
    int8_training: bool = False

    def __post_init__(self) -> None:
        if min(self.width, self.heads, 1 if self.layers is None else self.layers) < 1 or self.width % (2 * self.heads):
            raise InputError("encoder.layers must be positive, and encoder.width a multiple of twice encoder.heads")
        if not all(0 <= (rate or 0) < 1 for rate in (self.dropout, self.attention_dropout)):
            raise InputError("encoder.dropout and encoder.attention_dropout must be at least 0 and below 1")


class HuggingFaceEncoder(Encoder):
    """A Hugging Face transformer."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        self.width = transformer.config.hidden_size
        self._shape = BertShape.of(transformer.config.to_dict())
        self._multiply_in_training: Callable[[Tensor, Tensor, Tensor], Tensor] = F.linear

    @property
    def shape(self) -> BertShape | None:
        """The transformer's shape if it is a plain BERT, with no adapter, hook or missing layer; else `None`."""
        if self._shape is None or len(self.transformer.encoder.layer) != self._shape.layers:
            return None
        return self._shape if all(map(_is_stock, self.transformer.modules())) else None

    def forward(self, batch: Batch) -> Tensor:
        # On a GPU, finding the real subwords would make the host wait for the device.
        if batch.mask.is_cpu and (shape := self.shape) is not None:
            if not self.training:
                return read_unpadded(self.transformer, shape, batch)
            config = self.transformer.config
            is_fp32 = self.transformer.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
            rates = (config.hidden_dropout_prob, config.attention_probs_dropout_prob)
            multiply = self._multiply_in_training if is_fp32 else F.linear
            return read_unpadded(self.transformer, shape, batch, *rates, multiply)
        output = self.transformer(input_ids=batch.subwords, attention_mask=self._mask(batch))
        return at_words(output.last_hidden_state, batch)

    def layer_states(self, batch: Batch) -> tuple[Tensor, ...]:
        # If the weights are frozen, autograd records nothing unless the embeddings' output requires a gradient.
        hook = self.transformer.get_input_embeddings().register_forward_hook(lambda _, __, out: out.requires_grad_())
        with hook:
            output = self.transformer(
                input_ids=batch.subwords, attention_mask=self._mask(batch), output_hidden_states=True
            )
        return (*output.hidden_states[:-1], output.last_hidden_state)

    def _mask(self, batch: Batch) -> Tensor:
        """Return the attention mask, in four dimensions for a BERT.

        Given a 2-D mask, `transformers` makes the host wait for the device, to see whether any row is padded.
        """
        if self._shape is None or batch.mask.is_cpu:
            return batch.mask.long()
        return batch.mask[:, None, None].to(self.transformer.dtype).log()

    def freeze_embeddings(self) -> None:
        self.transformer.get_input_embeddings().requires_grad_(False)

    def train_in_int8(self, enabled: bool = True) -> None:
        """Use int8 products in training steps, if this CPU has them."""
        # Imported here, so that other runs start without numba.
        from chartless.models.int8_training import int8_linear, is_supported

        self._multiply_in_training = int8_linear if enabled and is_supported() else F.linear

    def fix_for_parsing(self) -> None:
        super().fix_for_parsing()
        with suppress(ValueError):  # some architectures have no fused attention
            self.transformer.set_attn_implementation("sdpa")

    def describe(self) -> dict[str, Any]:
        return dict(_without_code(json.loads(self.transformer.config.to_json_string(use_diff=False))))


def _is_stock(module: nn.Module) -> bool:
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks)
    is_changed = any(hooks) or getattr(module, "gradient_checkpointing", False) or "forward" in vars(module)
    return type(module).__module__.startswith(("torch.nn.modules.", "transformers.")) and not is_changed


def new_encoder(
    options: EncoderOptions, words: Iterable[str], *, eager: bool, closed: bool = False
) -> tuple[HuggingFaceEncoder, SubwordTokenizer]:
    """Return an encoder in training mode, and its tokenizer.

    Args:
        words: The training text, read only if the encoder has no name.
        eager: Use plain attention, the only kind that can be differentiated twice.
        closed: There are no other words, as with a grammar.
    """
    if options.name is None:
        tokenizer = (WordTokenizer if closed else SubwordTokenizer).from_words(words, options.window)
        config = transformers.BertConfig(
            vocab_size=tokenizer.backend.get_vocab_size(),
            hidden_size=options.width,
            intermediate_size=4 * options.width,
            num_hidden_layers=options.layers or 4,
            num_attention_heads=options.heads,
            max_position_embeddings=options.window,
        )
        adjust_config(config, options)
        return HuggingFaceEncoder(_untrained(config, eager)).train(), tokenizer
    try:
        with _quiet():
            config = transformers.AutoConfig.from_pretrained(options.name, trust_remote_code=False)
            original = transformers.AutoTokenizer.from_pretrained(options.name, trust_remote_code=False)
            adjust_config(config, options)
            transformer = _pretrained(options.name, config, eager) if options.pretrained else _untrained(config, eager)
            window = min(options.window, original.model_max_length, _positions(transformer) or options.window)
            tokenizer = SubwordTokenizer.from_transformers(original, window)
            _check_behaviour(transformer, tokenizer)
    except Exception as error:  # each architecture fails in its own way, some by an assertion
        raise InputError(f"cannot load the encoder {options.name!r}: {first_line(error)}") from None
    return HuggingFaceEncoder(transformer).train(), tokenizer


@torch.no_grad()
def _check_behaviour(transformer: Any, tokenizer: SubwordTokenizer) -> None:
    """Raise `InputError` if the model cannot be a parser's encoder.

    Configurations have no common way to say so, so the model is run on a small input.
    """
    window = tokenizer.windows(["a"] * 4)[0]
    rows = torch.tensor([window.subwords] * 2)
    first, last = window.word_positions[0], window.word_positions[-1]
    rows[1, last] += -1 if rows[1, last] else 1
    with torch.random.fork_rng(devices=[]):
        outputs = [transformer.eval()(input_ids=row[None], attention_mask=torch.ones_like(row[None])) for row in rows]
    one, other = (output.last_hidden_state[0] for output in outputs)
    if one.shape != (rows.shape[1], transformer.config.hidden_size):
        raise InputError("it does not give one vector for each subword")
    if torch.equal(one[first], other[first]):
        raise InputError(
            "it is causal, so a word's vector knows nothing of the words after it; choose one such as BERT or RoBERTa"
        )


def rebuild_encoder(description: dict[str, Any], *, eager: bool) -> HuggingFaceEncoder:
    """Return the described encoder, for the caller to fill with weights. Nothing is fetched or imported by name."""
    kind = description.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(f"its encoder is a {kind!r}, which transformers {transformers.__version__} does not know")
    # A composite model builds its parts from whatever its configuration names, even from the Hub. No text encoder is
    # composite, so refuse them all.
    is_composite = transformers.AutoConfig in transformers.CONFIG_MAPPING[kind].sub_configs.values()
    if is_composite or str(kind).startswith("timm"):
        raise InputError(f"its encoder is a {kind!r}, which is no text encoder")
    # transformers 5 moved this function.
    with getattr(transformers.modeling_utils, "init", transformers.modeling_utils).no_init_weights():
        return HuggingFaceEncoder(_untrained(transformers.AutoConfig.for_model(**_without_code(description)), eager))


def _without_code(value: Any) -> Any:
    """Drop at every depth the private keys, and those by which transformers could be made to fetch or run code."""
    if not isinstance(value, dict):
        return value
    return {key: _without_code(inner) for key, inner in value.items() if not _NAMES_CODE.search(str(key))}


def adjust_config(config: Any, options: EncoderOptions) -> None:
    """Set the depth and the dropout that the options ask for."""
    if config.is_encoder_decoder:
        raise InputError("it is an encoder-decoder model, and only encoders are supported")
    if options.layers:
        if options.layers > config.num_hidden_layers:
            raise InputError(f"it has {config.num_hidden_layers} layers, fewer than the {options.layers} asked for")
        config.num_hidden_layers = options.layers
        for name in _LISTS_BY_LAYER:
            if isinstance(getattr(config, name, None), list):
                setattr(config, name, getattr(config, name)[: options.layers])
    for names, rate in ((_DROPOUTS, options.dropout), (_ATTENTION_DROPOUTS, options.attention_dropout)):
        if rate is not None:
            config.update({name: rate for name in names if hasattr(config, name)})


def _arguments(config: Any, eager: bool) -> dict[str, Any]:
    arguments = {"dtype": torch.float32, "trust_remote_code": False, "attn_implementation": "eager" if eager else None}
    # Leave out the pooler. It would never get a gradient, and DDP raises an error for unused parameters.
    if "add_pooling_layer" in inspect.signature(transformers.MODEL_MAPPING[type(config)]).parameters:
        arguments["add_pooling_layer"] = False
    return arguments


def _untrained(config: Any, eager: bool) -> Any:
    return transformers.AutoModel.from_config(config, **_arguments(config, eager))


def _pretrained(name: str, config: Any, eager: bool) -> Any:
    # By default transformers would fetch kernels from the Hub on a GPU, whenever the model changes mode.
    transformer, report = transformers.AutoModel.from_pretrained(
        name, config=config, use_kernels=False, output_loading_info=True, **_arguments(config, eager)
    )
    if missing := sorted(report["missing_keys"]):
        logger.warning("%s lacks %d weight(s), which start untrained, first %s", name, len(missing), missing[0])
    return transformer


def _positions(transformer: Any) -> int | None:
    table = getattr(getattr(transformer, "embeddings", None), "position_embeddings", None)
    if isinstance(table, nn.Embedding) and table.padding_idx is not None:
        # RoBERTa's positions start after its padding id.
        return table.num_embeddings - table.padding_idx - 1
    # XLNet's positions are relative, and it gives -1 for "no limit".
    return max(0, getattr(transformer.config, "max_position_embeddings", None) or 0) or None


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the table of unused weights: the pooler, the pretraining head and cut layers are left out on purpose."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
