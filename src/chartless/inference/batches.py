"""Running a model over any sentences: checked first, batched by length, and answered in their own order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from chartless.encoding.batch import bucket
from chartless.errors import InputError
from chartless.inference.model import Model, SpanModel
from chartless.inference.word_models import RNNGModel
from chartless.trees.words import check_sentence

Result = TypeVar("Result")

_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 1_024, 16_384
# Recurrent models take many small steps, which more sentences make worth their cost.
_RECURRENT_FACTOR = 4


class Batcher:
    """Holds a model ready on a device."""

    def __init__(self, model: Model, device: torch.device, batch_tokens: int | None = None) -> None:
        if batch_tokens is None:
            batch_tokens = _CPU_BATCH_TOKENS if device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS
            batch_tokens *= 1 if isinstance(model, SpanModel) else _RECURRENT_FACTOR
        if batch_tokens < 1:
            raise InputError(f"the batch size in tokens must be positive, not {batch_tokens}")
        self._model, self._device, self._batch_tokens = model, device, batch_tokens
        with torch.inference_mode(False):
            model.network.to(device).eval()

    def check(self, words: Sequence[str]) -> None:
        """Raise `InputError` if the model cannot take the sentence."""
        check_sentence(words)
        if isinstance(self._model, RNNGModel):
            self._model.check_length(words)

    def map(
        self, function: Callable[[Any], Iterable[Result]], sentences: Iterable[Sequence[str]], blank: Result
    ) -> list[Result]:
        """Return what `function` makes of each sentence in its batch, or `blank` for one with no words."""
        sentences, collator = list(sentences), self._model.collator
        for number, words in enumerate(sentences, 1):
            try:
                self.check(words)
            except InputError as error:
                raise InputError(f"sentence {number}: {error}") from None
        results = [blank] * len(sentences)
        wanted = [number for number, words in enumerate(sentences) if len(words)]
        with torch.no_grad():
            for numbers in bucket(wanted, list(map(collator.size, sentences)), self._batch_tokens):
                batch = collator([sentences[number] for number in numbers]).to(self._device)
                for number, result in zip(numbers, function(batch), strict=True):
                    results[number] = result
        return results
