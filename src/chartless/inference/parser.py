"""Parsing from Python."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, cast, get_args

import torch

from chartless.decoding.decoders import Decoder
from chartless.errors import InputError
from chartless.files import Source
from chartless.inference.batches import Batcher
from chartless.inference.hardware import Precision, choose_device, choose_precision
from chartless.inference.model import SpanModel
from chartless.inference.storage import load_parser, with_proposal
from chartless.inference.word_models import RNNGModel, SearchOptions
from chartless.trees.tree import Tree

AnyDecoder = Decoder | Literal["beam", "importance"]


class Parser:
    """A trained constituency parser. Make one with `from_pretrained`.

    Attributes:
        device: Where it runs.
        precision: `fp32` or `bf16`.
        decoder: For a span parser `greedy`, `confident` or `cky`, for a discriminative RNNG `greedy`, and for a
            generative one `beam` or `importance`.
    """

    def __init__(
        self,
        model: SpanModel | RNNGModel,
        *,
        decoder: AnyDecoder | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        batch_tokens: int | None = None,
        search: SearchOptions | None = None,
    ) -> None:
        if isinstance(model, SpanModel):
            self.decoder: str = decoder or model.decoder
            _check_choice("decoder", self.decoder, get_args(Decoder))
        else:
            self.decoder = model.choose_decoder(decoder)
        if search is not None and not (isinstance(model, RNNGModel) and model.network.generative):
            raise InputError("only a generative RNNG has a beam or samples to set")
        _check_choice("precision", precision, get_args(Precision))
        self.device = choose_device(device)
        prefers_fp32 = isinstance(model, RNNGModel) or model.network.differentiates_encoder
        self.precision = choose_precision(precision, self.device, prefers_fp32=prefers_fp32)
        self._model, self._search = model, search or SearchOptions()
        self._batcher = Batcher(model, self.device, batch_tokens)

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        *,
        decoder: AnyDecoder | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        batch_tokens: int | None = None,
        proposal: Source | None = None,
        search: SearchOptions | None = None,
    ) -> "Parser":
        """Load a parser.

        Args:
            source: A run, a model folder or a Hugging Face Hub id. A folder needs no network.
            decoder: If unset, the one that the model was validated with, or `importance` if there is a proposal.
            device: A torch device; `auto` takes a CUDA GPU if there is one.
            precision: `auto` is bf16 where the hardware has it, except for gradient decoding and RNNGs.
            batch_tokens: The most padded subwords in a batch. If unset, a size that suits the device.
            proposal: For a generative RNNG, the discriminative one whose sampled trees it ranks.
            search: For a generative RNNG, the beam or the number of samples.
        """
        model = with_proposal(load_parser(source), proposal)
        if isinstance(model, SpanModel):
            model.network.fix_for_parsing()
        return cls(model, decoder=decoder, device=device, precision=precision, batch_tokens=batch_tokens, search=search)

    def check(self, words: Sequence[str]) -> None:
        """Raise the `InputError` that `parse` would for this sentence, if any."""
        self._batcher.check(words)

    def parse(self, sentences: Iterable[Sequence[str]]) -> list[Tree]:
        """Return a tree for each list of words, in order. An empty list gives a tree with no words.

        Raises:
            InputError: A sentence is not a list of words, or is too long. Nothing has been parsed by then.
        """
        # Inside no_grad rather than inference mode, autocast converts each weight once and not for every batch.
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            return self._batcher.map(self._trees, sentences, Tree((), (), ()))

    def _trees(self, batch: Any) -> list[Tree]:
        model = self._model
        if isinstance(model, SpanModel):
            return model.trees(batch, model.network(batch), cast(Decoder, self.decoder))
        return [cast(Tree, each.tree) for each in model.read(batch, self._search, self.decoder)]


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
