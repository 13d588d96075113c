"""Parsing from Python."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import torch

from chartless.decoding.decoders import Decoder
from chartless.encoding.batch import bucket
from chartless.errors import InputError
from chartless.files import Source
from chartless.inference.hardware import Precision, choose_device, choose_precision
from chartless.inference.model import SpanModel
from chartless.inference.storage import load_model
from chartless.trees.tree import Tree
from chartless.trees.words import check_sentence

_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 1_024, 16_384


class Parser:
    """A trained constituency parser. Make one with `from_pretrained`.

    Attributes:
        device: Where it runs.
        precision: `fp32` or `bf16`.
        decoder: `greedy`, `confident` or `cky`.
    """

    def __init__(
        self,
        model: SpanModel,
        *,
        decoder: Decoder | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        batch_tokens: int | None = None,
    ) -> None:
        self.decoder = decoder or model.decoder
        _check_choice("decoder", self.decoder, Decoder)
        _check_choice("precision", precision, Precision)
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device, differentiates=model.network.differentiates_encoder)
        if batch_tokens is None:
            batch_tokens = _CPU_BATCH_TOKENS if self.device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS
        if batch_tokens < 1:
            raise InputError(f"the batch size in tokens must be positive, not {batch_tokens}")
        self._batch_tokens = batch_tokens
        self._model = model
        with torch.inference_mode(False):
            model.network.to(self.device).eval()

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        *,
        decoder: Decoder | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        batch_tokens: int | None = None,
    ) -> "Parser":
        """Load a parser.

        Args:
            source: A run, a model folder or a Hugging Face Hub id. A folder needs no network.
            decoder: If unset, the one that the model was validated with.
            device: A torch device; `auto` takes a CUDA GPU if there is one.
            precision: `auto` is bf16 where the hardware has it, except for gradient decoding.
            batch_tokens: The most padded subwords in a batch. If unset, a size that suits the device.
        """
        model = load_model(source)
        model.network.fix_for_parsing()
        return cls(model, decoder=decoder, device=device, precision=precision, batch_tokens=batch_tokens)

    def parse(self, sentences: Iterable[Sequence[str]]) -> list[Tree]:
        """Return a tree for each list of words, in order. An empty list gives a tree with no words.

        Raises:
            InputError: A sentence is not a list of words, or is too long. Nothing has been parsed by then.
        """
        sentences = list(sentences)
        for number, words in enumerate(sentences, 1):
            try:
                check_sentence(words)
            except InputError as error:
                raise InputError(f"sentence {number}: {error}") from None
        model = self._model
        sizes = [model.collator.tokenizer.size(words) for words in sentences]
        trees = [Tree((), (), ())] * len(sentences)
        to_parse = [number for number, words in enumerate(sentences) if len(words)]
        # Inside no_grad rather than inference mode, autocast converts each weight once and not for every batch.
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            for numbers in bucket(to_parse, sizes, self._batch_tokens):
                batch = model.collator([sentences[number] for number in numbers]).to(self.device)
                for number, tree in zip(numbers, model.trees(batch, model.network(batch), self.decoder), strict=True):
                    trees[number] = tree
        return trees


def _check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(get_args(choices))}")
