"""Swapping a model's slow parts for kernels that are compiled for this CPU."""

import logging
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import torch
from torch import nn

from chartless.cpu_features import LIMIT_VARIABLE, instruction_set
from chartless.errors import first_line
from chartless.kernels.bert import NativeBert, can_compile
from chartless.kernels.classifier import NativeClassifier, gains_from_int8
from chartless.kernels.int8 import Int8Linear, WideInt8Linear
from chartless.kernels.linear import Linear, WideLinear
from chartless.kernels.llvm_builder import LANES
from chartless.kernels.modules import NativeLinear
from chartless.kernels.rnng import int8_rnng
from chartless.kernels.span_filter import SpanFilter
from chartless.kernels.span_scores import NativeHead
from chartless.kernels.vnni import VnniLinear
from chartless.models.base import Ability, Model
from chartless.models.rnng.model import RNNGModel
from chartless.models.spans import SpanModel
from chartless.models.spans.networks import ClassifierNetwork

logger = logging.getLogger(__name__)

_NOT_COMPILED = "the kernels could not be compiled (%s), so plain torch is used; %s=off skips the attempt"


def why_no_int8(model: Model, device: torch.device) -> str | None:
    """Return what int8 would need in order to run this model on this device, or `None` if it can."""
    if device.type != "cpu":
        return "a CPU"
    if not model.can(Ability.SCORE_SPANS) or not model.network.needs_only_word_vectors:
        return "a span classifier, or another span parser that asks its encoder only for word vectors"
    shape = getattr(model.network.encoder, "shape", None)
    if shape is None or not can_compile(shape) or next(model.network.parameters()).dtype != torch.float32:
        return f"a BERT or RoBERTa encoder whose heads and layers are a multiple of {LANES} wide"
    return None


def is_compilable(model: Model, device: torch.device) -> bool:
    """Tell whether the compiled kernels can run this model on this device."""
    return instruction_set() != "off" and not why_no_int8(model, device)


def fastest_linear(*, int8: bool) -> type[Linear]:
    """Return the linear layer for this CPU's instructions."""
    if int8:
        return {"vnni": VnniLinear, "avx512": WideInt8Linear}.get(instruction_set(), Int8Linear)
    return Linear if instruction_set() == "avx2" else WideLinear


@torch.no_grad()
def compile_model(model: Model, *, int8: bool) -> SpanModel | None:
    """Return a copy of a model that parses faster on this CPU, or `None` if the kernels cannot be compiled.

    The model must be one that `is_compilable` accepts. The copy cannot be trained or saved.
    """
    try:
        return _with_kernels(cast(SpanModel, model), int8)
    except (RuntimeError, OSError) as error:
        logger.warning(_NOT_COMPILED, first_line(error), LIMIT_VARIABLE)
        return None


def compile_rnng(model: RNNGModel, device: torch.device) -> RNNGModel | None:
    """Return a copy of a generative RNNG that searches in int8, or `None` if the kernels cannot run it here."""
    weight = model.network.action_layer.weight
    if device.type != "cpu" or instruction_set() == "off" or weight.dtype != torch.float32 or weight.shape[1] % LANES:
        return None
    try:
        return replace(model, network=int8_rnng(model.network, fastest_linear(int8=True)))
    except (RuntimeError, OSError) as error:
        logger.warning(_NOT_COMPILED, first_line(error), LIMIT_VARIABLE)
        return None


def _with_kernels(model: SpanModel, int8: bool) -> SpanModel:
    linear = fastest_linear(int8=int8)
    encoder: Any = model.network.encoder
    native = NativeBert(encoder.transformer, encoder.shape, linear)
    head, vocabulary = model.network.head, model.collator.vocabulary
    if type(model.network) is ClassifierNetwork and head.hidden % LANES == 0 and not vocabulary.normal_form:
        fused: Any = NativeClassifier(model.network, native, linear, fastest_linear(int8=False))
        rough = NativeHead(cast(Any, head), linear, margins=True)
        span_filter = SpanFilter(rough, fused.head, list(map(len, vocabulary.chains)), model.selection)
        return replace(model, network=fused, fast_decoder=span_filter)
    # deepcopy's memo substitutes the new encoder for the old one, which is therefore never copied.
    network = deepcopy(model.network, {id(encoder): native})
    for name, layer in list(network.head.named_children()) if int8 else ():
        # Labels and their probabilities stay in fp32, so that every decoder and search sees the same ones.
        if name != "output" and isinstance(layer, nn.Linear) and gains_from_int8(layer):
            setattr(network.head, name, NativeLinear(layer.weight, layer.bias, linear))
    return replace(model, network=network)
