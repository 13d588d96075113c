"""Timing several parsers side by side, by batch size and by sentence length."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

import torch

from chartless.errors import InputError
from chartless.experiments.speed.meters import peak_megabytes, time_jobs
from chartless.experiments.speed.parsers import TimedParser, cky_parsers, model_parsers
from chartless.inference.hardware import Precision
from chartless.limits import MAX_WORDS
from chartless.models.spans.model import SpanModel
from chartless.pcfg.arrays import Sentences
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.sampling import samples

logger = logging.getLogger(__name__)

# A parser is not timed on a sentence length at which, if its cost is cubic, one batch would take longer than this.
_SLOWEST_SECONDS = 10.0
# How many sentences the batches are chosen from.
SENTENCES = 4_096


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    """The settings of a speed benchmark.

    Args:
        batch_sizes: The numbers of sentences in a batch to time.
        batches: How many batches of each size are parsed in one round.
        rounds: How many times the timing is repeated. The median is reported.
        lengths: Sentence lengths to time separately, each as one batch of the first batch size.
        torch_struct: Whether to time torch-struct too, if it is installed. On a CPU that takes minutes.
    """

    batch_sizes: Sequence[int] = (32, 64, 128)
    batches: int = 4
    rounds: int = 5
    lengths: Sequence[int] = (10, 20, 40, 80)
    torch_struct: bool = True

    def __post_init__(self) -> None:
        if not self.batch_sizes or min(*self.batch_sizes, self.batches, self.rounds, *self.lengths) < 1:
            raise InputError(
                "a benchmark needs a batch size, and its sizes, batches, rounds and lengths must be positive"
            )
        if max(self.lengths, default=0) > MAX_WORDS:
            raise InputError(f"a benchmark's sentences can have at most {MAX_WORDS:,} words")


class Timing(NamedTuple):
    """One parser's speed at one batch size.

    Attributes:
        length: The number of words in every sentence, or `None` if their lengths are mixed.
        rate, slowest, fastest: Sentences per second in the median, the slowest and the fastest round.
        megabytes: The peak memory that parsing added, if it can be measured.
    """

    parser: str
    batch_size: int
    length: int | None
    rate: float
    slowest: float
    fastest: float
    megabytes: float | None

    @property
    def work(self) -> str:
        return f"batch {self.batch_size}" + (f", {self.length} words" if self.length else "")


def benchmark_model(
    model: SpanModel,
    sentences: Sentences,
    grammar: Grammar | None,
    options: BenchmarkOptions,
    *,
    device: torch.device,
    precision: Precision,
) -> list[Timing]:
    """Time a model against exact CKY under `grammar`, or, with no grammar, against the model with its CKY decoder.

    The model's weights and the global random state are left unchanged.
    """
    parsers = model_parsers(model, device, precision, span_cky=grammar is None)
    if grammar is not None:
        parsers += cky_parsers(grammar, device, torch_struct=options.torch_struct)
    return compare(parsers, sentences, grammar, options)


def compare(
    parsers: Sequence[TimedParser], sentences: Sentences, grammar: Grammar | None, options: BenchmarkOptions
) -> list[Timing]:
    """Time every parser on the same batches: of `sentences` at each batch size, and then at each fixed length.

    Sentences of a fixed length are sampled from the grammar or, if there is none, cut from the words of `sentences`.
    """
    timings: list[Timing] = []
    for size in options.batch_sizes:
        timings += _time(parsers, typical_batches(sentences, size, options.batches), None, options.rounds)
    size = options.batch_sizes[0]
    # Each parser's seconds for a batch, divided by the cube of the length.
    cube = statistics.fmean(len(words) ** 3 for words in sentences)
    costs = {each.parser: size / each.rate / cube for each in timings if each.batch_size == size}
    for length in sorted(set(options.lengths)):
        quick = [each for each in parsers if costs.get(each.name, float("inf")) * length**3 < _SLOWEST_SECONDS]
        if batch := _of_length(length, size, sentences, grammar):
            timed = list(_time(quick, [batch], length, options.rounds))
            costs = {each.parser: size / each.rate / length**3 for each in timed}
            timings += timed
    return timings


def dev_sentences(data: Any) -> list[list[str]]:
    """Return a datamodule's first dev sentences, or training ones if it has none."""
    return list(data.table("dev" if data.has("dev") else "train")["words"][:SENTENCES])


def typical_batches(sentences: Sentences, size: int, count: int) -> list[Sentences]:
    """Return `count` batches of `size` sentences, which stand for a whole corpus that was batched by length.

    They are taken at even intervals from the sorted sentences, which are repeated if there are too few.
    """
    ordered = sorted(list(sentences) * -(-size * count // len(sentences)), key=len)
    starts = ((2 * number + 1) * len(ordered) // (2 * count) - size // 2 for number in range(count))
    return [ordered[start : start + size] for start in starts]


def _of_length(length: int, count: int, sentences: Sentences, grammar: Grammar | None) -> Sentences:
    if grammar is None:
        words = cycle(chain.from_iterable(sentences))
        return [list(islice(words, length)) for _ in range(count)]
    try:
        drawn = samples(grammar, seed=0, min_length=length, max_length=length)
        return [sample.tree.words for sample in islice(drawn, count)]
    except InputError as error:
        logger.warning("%s", error)
        return []


def _time(
    parsers: Sequence[TimedParser], batches: list[Sentences], length: int | None, rounds: int
) -> Iterator[Timing]:
    def parse_all(parser: TimedParser) -> None:
        for batch in batches:
            parser.parse(batch)
        if parser.device.type != "cpu":
            torch.accelerator.synchronize(parser.device)

    memory: dict[TimedParser, float | None] = {}
    for parser in parsers:
        try:
            # Neither call is timed. The first compiles the kernels, and the second also warms up every batch shape.
            parser.parse(batches[0][:1])
            memory[parser] = peak_megabytes(partial(parse_all, parser), parser.device)
        except torch.OutOfMemoryError:
            logger.warning("%s ran out of memory on a batch of %d sentences", parser.name, len(batches[0]))
    for parser, seconds in time_jobs({each: partial(parse_all, each) for each in memory}, rounds).items():
        own = [sum(map(len, batches)) / each for each in seconds]
        yield Timing(parser.name, len(batches[0]), length, statistics.median(own), min(own), max(own), memory[parser])
