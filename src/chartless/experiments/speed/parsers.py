"""The parsers that a benchmark compares. Each takes one batch from words to trees."""

import copy
import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch

from chartless.inference.hardware import Precision
from chartless.inference.parser import Parser
from chartless.models.spans.model import SpanModel
from chartless.pcfg.arrays import Sentences
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.tensors import torch_struct_cky, triton_cky

logger = logging.getLogger(__name__)

MODEL = "model"
# torch-struct stores a weight for every triple of symbols and every sentence, so larger grammars exhaust memory.
_MOST_DENSE_SYMBOLS = 200


class TimedParser(NamedTuple):
    name: str
    parse: Callable[[Sentences], object]
    device: torch.device


def model_parsers(model: SpanModel, device: torch.device, precision: Precision, *, span_cky: bool) -> list[TimedParser]:
    """Return a copy of the model as `chartless parse` runs it and, with `span_cky`, the same with the CKY decoder."""
    with torch.inference_mode(False):
        own = replace(model, network=copy.deepcopy(model.network))
    own.fix_for_parsing()
    decoders = {MODEL: model.choose_decoder(None)}
    if span_cky:
        decoders = {MODEL: "confident" if decoders[MODEL] == "cky" else decoders[MODEL], "model + span CKY": "cky"}
    options = {"device": str(device), "precision": precision, "batch_tokens": sys.maxsize}
    return [
        TimedParser(name, Parser(own, decoder=decoder, **options).parse, device)  # type: ignore[arg-type]
        for name, decoder in decoders.items()
    ]


def cky_parsers(grammar: Grammar, device: torch.device, *, torch_struct: bool) -> list[TimedParser]:
    """Return the compiled CKY on torch's number of threads, and whichever other exact parsers run on the device."""
    name = "tuned CKY" if device.type == "cpu" else "tuned CKY (CPU)"
    parsers = [TimedParser(name, ExactParser(grammar, threads=torch.get_num_threads()).parse, torch.device("cpu"))]
    if triton_cky.is_available(device):
        parsers.append(TimedParser("tuned CKY (Triton)", triton_cky.TritonCKY(grammar, device).parse, device))
    if torch_struct and len(grammar.symbols) > _MOST_DENSE_SYMBOLS:
        logger.warning("torch-struct is left out, since the grammar has over %d nonterminals", _MOST_DENSE_SYMBOLS)
    elif torch_struct and torch_struct_cky.is_available():
        parsers.append(TimedParser("torch-struct", torch_struct_cky.TorchStructCKY(grammar, device).parse, device))
    return parsers
