"""Running a model over any sentences: checked first, batched by length, and answered in their own order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from chartless.errors import InputError
from chartless.inference.hardware import guard_forks
from chartless.inference.threads import share
from chartless.models.base import Model
from chartless.models.batching import bucket

Result = TypeVar("Result")

# An accelerator takes batches so many times as large as a CPU does.
_ACCELERATOR_FACTOR = 16
# A thread is given no fewer words at once than this, since each batch has a fixed cost.
_LEAST_WORDS = 96


class Batcher:
    """Moves a model to a device, and makes its batches there."""

    def __init__(self, model: Model, device: torch.device, batch_tokens: int | None = None) -> None:
        if batch_tokens is None:
            batch_tokens = model.cpu_batch_tokens * (1 if device.type == "cpu" else _ACCELERATOR_FACTOR)
        if batch_tokens < 1:
            raise InputError(f"the batch size in tokens must be positive, not {batch_tokens}")
        self._model, self._device, self._batch_tokens = model, device, batch_tokens
        guard_forks()
        with torch.inference_mode(False):
            model.network.to(device).eval()

    def map(
        self, function: Callable[[Any], Iterable[Result]], sentences: Iterable[Sequence[str]], blank: Result
    ) -> list[Result]:
        """Return what `function` makes of each sentence in its batch, or `blank` for one with no words."""
        sentences = list(sentences)
        check_each(self._model.check, sentences)
        results = [blank] * len(sentences)
        with torch.no_grad():
            for numbers, batch in self.batches(sentences):
                for number, result in zip(numbers, function(batch), strict=True):
                    results[number] = result
        return results

    def batches(self, sentences: Sequence[Sequence[str]]) -> Iterator[tuple[list[int], Any]]:
        """Yield the sentences that have words in batches, each with the numbers of its own."""
        sizes = list(map(self._model.collator.size, sentences))
        for numbers in bucket(_with_words(sentences), sizes, self._batch_tokens):
            yield numbers, self._collate(sentences, numbers)

    def in_threads(self, function: Callable[[list[int], Any], None], sentences: Sequence[Sequence[str]]) -> None:
        """Call `function` with what `batches` yields, giving each of torch's threads whole batches of its own.

        No thread then waits for another within a layer, and one's Python runs while the others' kernels do.
        """
        budget = self._batch_tokens
        longest_first = sorted(_with_words(sentences), key=lambda number: -len(sentences[number]))
        words = sum(map(len, sentences))
        # If there is too little for every thread to have two batches, the kernels divide each batch among them instead.
        threads = torch.get_num_threads()
        if min(len(longest_first), words // _LEAST_WORDS) < 2 * threads:
            threads = 1

        def groups() -> Iterator[list[int]]:
            # Words are cut into subwords only as each batch is needed, so that no thread waits for all to be cut.
            numbers: list[int] = []
            widest, words_left, own_words = 0, words, 0
            for number in longest_first:
                size = self._model.collator.size(sentences[number])
                # The last batches shrink, so that the threads finish together.
                is_enough = threads > 1 and own_words >= max(_LEAST_WORDS, words_left // (2 * threads))
                if numbers and (is_enough or (len(numbers) + 1) * max(widest, size) > budget):
                    yield numbers
                    numbers, widest, words_left, own_words = [], 0, words_left - own_words, 0
                numbers.append(number)
                widest, own_words = max(widest, size), own_words + len(sentences[number])
            if numbers:
                yield numbers

        share(lambda numbers: function(numbers, self._collate(sentences, numbers)), groups(), threads)

    def _collate(self, sentences: Sequence[Sequence[str]], numbers: list[int]) -> Any:
        batch = self._model.collator([sentences[number] for number in numbers])
        return batch if self._device.type == "cpu" else batch.to(self._device)


def _with_words(sentences: Sequence[Sequence[str]]) -> list[int]:
    return [number for number, words in enumerate(sentences) if len(words)]


def check_each(check: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """Return what `check` gives for each sentence's values, and add the sentence's number to what it raises."""
    results = []
    for number, values in enumerate(zip(*columns, strict=True), 1):
        try:
            results.append(check(*values))
        except InputError as error:
            raise InputError(f"sentence {number}: {error}") from None
    return results
