"""The process that holds one parser on one encoder, and times it on request. `compare.py` starts it."""

import gc
import importlib
import importlib.metadata
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from itertools import cycle
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch
from timed_parser import TimedParser, Words, Work, Workload

Result = TypeVar("Result")

_NULL_BIAS_RANGE, _BISECTIONS = (-3.0, 5.0), 8
# The learning rates of the encoder and of the other layers, and the share of training that is warm-up.
_RATES, _WARM_UP = (3e-4, 1.5e-3), 0.15


class Worker:
    """Each public method answers a request."""

    def __init__(self, name: str) -> None:
        self._kind: type[TimedParser] = getattr(importlib.import_module(f"timed_{name}"), name.capitalize())

    def build(self, encoder: str, workload: Workload, device: str, threads: int) -> dict[str, Any]:
        """Make the parser, and return what it runs on."""
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self._parser = self._kind(encoder, workload, device)
        self._batches: list[Any] = []
        self._calibrate()
        # The collector would otherwise charge a walk over the libraries' own objects to whichever pass set it off.
        gc.collect()
        gc.freeze()
        return {
            "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
            "parameters": sum(weight.numel() for weight in self._parser.network.parameters()),
            "versions": {"python": sys.version.split()[0], **{name: _version(name) for name in self._kind.libraries}},
        }

    def measure(
        self, work: Work, precision: str, batch_tokens: int | None, every: int = 1
    ) -> tuple[float, float | None]:
        """Return the seconds of one pass, and for parsing the phrases per word that it gave."""
        parser = self._parser
        if work == "training":
            self._prepare_training()
            return self._time(lambda: self._train(precision))[0], None
        assert batch_tokens is not None
        sentences = parser.workload.sentences[::every]
        parser.load(precision, batch_tokens)
        seconds, trees = self._time(lambda: parser.parse(sentences, precision, batch_tokens))
        return seconds, self._phrases_per_word(trees, sentences)

    def learn(self, encoder: str, workload: Workload, minutes: float) -> tuple[int, list[str]]:
        """Train from the encoder's real weights for so much processor time. Returns the steps, and the dev trees."""
        import transformers

        torch.set_num_threads(1)
        torch.manual_seed(0)
        parser = self._kind(encoder, workload, "cpu")
        network = parser.network
        transformer = next(each for each in network.modules() if isinstance(each, transformers.PreTrainedModel))
        transformer.load_state_dict(transformers.AutoModel.from_pretrained(encoder).state_dict())
        transformer.get_input_embeddings().requires_grad_(False)
        own = set(transformer.parameters())
        groups = [[each for each in network.parameters() if (each in own) == encodes] for encodes in (True, False)]
        optimizer = torch.optim.AdamW([{"params": each} for each in groups], betas=(0.9, 0.98), fused=True)
        # In evaluation mode the encoder has no dropout.
        network.train()
        transformer.eval()
        start, steps, batches = time.process_time(), 0, cycle(workload.batches)
        while (spent := (time.process_time() - start) / (60 * minutes)) < 1:
            for group, rate in zip(optimizer.param_groups, _RATES, strict=True):
                group["lr"] = rate * min(spent / _WARM_UP, (1 - spent) / (1 - _WARM_UP))
            parser.loss(parser.collate(next(batches)), "fp32").backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        network.eval()
        trees = parser.parse(workload.sentences, "fp32", 512)
        for tree in trees:
            for place in tree.treepositions("leaves"):
                # The caller has the words, and some would break the brackets.
                tree[place] = "word"
                tree[place[:-1]].set_label("XX")
        return steps, [tree.pformat(sys.maxsize) for tree in trees]

    def _calibrate(self) -> None:
        """Bisect the null label's bias until as many phrases come out as the gold trees have."""
        parser, workload = self._parser, self._parser.workload
        low, high = _NULL_BIAS_RANGE
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            parser.set_biases(middle, workload.label_biases)
            trees = parser.parse(workload.calibration, "fp32", 4096 if parser.device == "cuda" else 512)
            too_many = self._phrases_per_word(trees, workload.calibration) > workload.phrases_per_word
            low, high = (middle, high) if too_many else (low, middle)

    def _phrases_per_word(self, trees: Any, sentences: list[Words]) -> float:
        if len(trees) != len(sentences):
            raise ValueError(f"{len(sentences)} sentences gave {len(trees)} trees")
        return sum(map(self._parser.count_phrases, trees)) / sum(map(len, sentences))

    def _prepare_training(self) -> None:
        if not self._batches:
            self._batches = [self._parser.collate(trees) for trees in self._parser.workload.batches]
            # A rate of zero costs the same as any other, and keeps the calibration.
            self._optimizer = torch.optim.AdamW(self._parser.network.parameters(), lr=0.0, fused=True)
        self._parser.network.train()

    def _train(self, precision: str) -> None:
        for batch in self._batches:
            loss = self._parser.loss(batch, precision)
            # Both parsers' own loops read the loss at every step, and so wait for the device.
            if not loss.isfinite():
                raise ValueError(f"the loss is {loss.item()}")
            loss.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()

    def _time(self, job: Callable[[], Result]) -> tuple[float, Result]:
        # SuPar's buckets are random.
        torch.manual_seed(0)
        gc.collect()
        self._synchronize()
        start = time.perf_counter()
        result = job()
        self._synchronize()
        return time.perf_counter() - start, result

    def _synchronize(self) -> None:
        if self._parser.device == "cuda":
            torch.cuda.synchronize()


def _version(module: str) -> str:
    return str(getattr(sys.modules.get(module), "__version__", None) or importlib.metadata.version(module))


def main() -> None:
    name, descriptor = sys.argv[1:]
    connection = Connection(int(descriptor))
    # The peers' deprecation warnings would cost them time.
    warnings.simplefilter("ignore")
    worker = None
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            worker = worker or Worker(name)
            connection.send((None, getattr(worker, method)(*arguments)))
        except Exception as error:  # a peer may raise anything
            traceback.print_exc()
            connection.send((f"{type(error).__name__}: {error}".splitlines()[0][:300], None))


if __name__ == "__main__":
    main()
