"""A module's options as checkpoints store them, and what happens when they disagree with a saved model."""

import inspect
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from typing import Any, TypeVar, cast

import numpy as np

from chartless.models import Model
from chartless.models.spans.encoders.hugging_face import (
    EncoderOptions,
    HuggingFaceEncoder,
    adjust_config,
    rebuild_encoder,
)
from chartless.models.spans.encoders.transformer import CopyGateLayer, TransformerEncoder

logger = logging.getLogger(__name__)

Options = TypeVar("Options")


def as_options(kind: type[Options], value: Any) -> Options:
    """Accept the options themselves, or the dictionary that a checkpoint holds. NumPy's numbers become Python's."""
    kind, fields = (cast(type[Options], type(value)), vars(value)) if is_dataclass(value) else (kind, value)
    return kind(**{name: each.item() if isinstance(each, np.generic) else each for name, each in fields.items()})


def plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in the types that `weights_only` loads, and without those that have no such form."""
    found = {}
    for name, value in options.items():
        with suppress(TypeError):
            found[name] = _plain(value)
    return found


def _plain(value: Any) -> Any:
    if is_dataclass(type(value)) or isinstance(value, dict):
        return plain(value if isinstance(value, dict) else asdict(value))
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or type(value) in (str, int, float, bool) else os.fspath(value)


def with_shape_of(model: Model, options: Mapping[str, Any], module_type: type) -> dict[str, Any]:
    """Return a module's plain options with the model's shape in them. Warn of any choice that this overrules."""
    shape = {name: value for name, value in _shape(model).items() if name in options}
    given, parameters = flattened(options), inspect.signature(module_type).parameters
    defaults = flattened(plain({name: each.default for name, each in parameters.items()}))
    for name, value in flattened(shape).items():
        is_chosen = name in given and (given[name] or None) != (defaults.get(name, given[name]) or None)
        if is_chosen and given[name] != value:
            logger.warning("model.%s is %s in the saved model, so %s has no effect", name, value, given[name])
    merged = {name: options[name] | value if isinstance(value, dict) else value for name, value in shape.items()}
    return {**options, **merged}


def set_dropout(model: Model, options: object) -> None:
    """Give a loaded Hugging Face encoder the dropout rates that the options set, if they set any."""
    if isinstance(old := getattr(model.network, "encoder", None), HuggingFaceEncoder):
        if not isinstance(options, EncoderOptions) or (options.dropout, options.attention_dropout) == (None, None):
            return
        rates = EncoderOptions(dropout=options.dropout, attention_dropout=options.attention_dropout)
        adjust_config(old.transformer.config, rates)
        # Rebuild the encoder, because its layers read their dropout rates only when they are built.
        model.network.encoder = rebuild_encoder(old.describe(), eager=model.network.differentiates_encoder).train()
        model.network.encoder.load_state_dict(old.state_dict())


def _shape(model: Model) -> dict[str, Any]:
    """Return the options that the model was built with, under the argument names that the modules use for them."""
    own, encoder = getattr(model.network, "options", {}), getattr(model.network, "encoder", None)
    shape = plain(own) if isinstance(own, dict) else {"network": asdict(own), **asdict(own)}
    if isinstance(encoder, TransformerEncoder):
        sizes = {name: value for name, value in asdict(encoder.options).items() if name != "freeze_embeddings"}
        is_gated = issubclass(encoder.layer_type, CopyGateLayer)
        return shape | {"encoder": sizes} | {"shared_layers": encoder.shared_layers, "copy_gate": is_gated}
    if isinstance(encoder, HuggingFaceEncoder):
        layers = encoder.transformer.config.num_hidden_layers
        return shape | {"encoder": {"name": model.provenance.encoder, "layers": layers}}
    return shape


def flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options under dotted names, such as `encoder.layers`."""
    nested = {group: values for group, values in options.items() if isinstance(values, dict)}
    flat = {f"{group}.{name}": value for group, values in nested.items() for name, value in values.items()}
    return flat | {name: value for name, value in options.items() if name not in nested}
