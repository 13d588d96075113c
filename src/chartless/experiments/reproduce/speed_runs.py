"""The timings behind the speed tables."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import torch

from chartless.datamodules import PCFGDataModule, TreebankDataModule
from chartless.experiments.reproduce.cells import SpeedRun
from chartless.experiments.speed.benchmark import SENTENCES, BenchmarkOptions, Timing, compare
from chartless.experiments.speed.parsers import TimedParser, cky_parsers, model_parsers
from chartless.experiments.speed.report import draw_timings
from chartless.inference.hardware import Precision, describe_device, has_fast_bf16
from chartless.inference.parser import Parser
from chartless.metrics import SpanF1
from chartless.models.base import Ability
from chartless.models.spans.decoding.decoders import Decoder
from chartless.models.spans.model import SpanModel
from chartless.models.storage import load_model
from chartless.pcfg.sampling import samples
from chartless.runs import Run

_PAPER_SENTENCES = 60_000
_BATCH_SIZES = (32, 64, 128)
_BATCH_TOKENS = 1024


def time_models(
    job: SpeedRun, runs: Mapping[str, Run], root: str | None, device: torch.device, plot: Path
) -> dict[str, float]:
    """Time the runs' models on the first one's data, from words to trees. A grammar's timings are also plotted."""
    settings: dict[str, Any] = next(iter(runs.values())).data | ({"root": root} if root else {})
    models = {name: load_model(run.folder, able_to=Ability.SCORE_SPANS) for name, run in runs.items()}
    if "grammar" not in settings:
        return _on_treebank(models, TreebankDataModule(**settings), device)
    timings = _on_grammar(job, models, PCFGDataModule(**settings), device)
    draw_timings(timings, plot, describe_device(device))
    return _figures((f"{each.parser}, {each.work}", each) for each in timings)


def _on_grammar(
    job: SpeedRun, models: Mapping[str, SpanModel], data: PCFGDataModule, device: torch.device
) -> list[Timing]:
    drawn = samples(data.pcfg, seed=0, min_length=data.lengths[0], max_length=data.lengths[1])
    count = SENTENCES if job.batches else _PAPER_SENTENCES
    sentences = [sample.tree.words for sample in islice(drawn, count)]
    parsers = cky_parsers(data.pcfg, device, torch_struct=True)
    precisions: tuple[Precision, ...] = ("fp32", "bf16") if has_fast_bf16(device) else ("fp32",)
    for name, model in models.items():
        for precision in precisions:
            (parser,) = model_parsers(model, device, precision, span_cky=False)
            parsers.append(parser._replace(name=f"{name}, {precision}"))
    timings = []
    for size in _BATCH_SIZES:
        lengths = job.lengths if size == _BATCH_SIZES[0] else ()
        options = BenchmarkOptions(batch_sizes=[size], batches=job.batches or count // size, lengths=lengths)
        timings += compare(parsers, sentences, data.pcfg, options)
    return timings


def _on_treebank(models: Mapping[str, SpanModel], data: TreebankDataModule, device: torch.device) -> dict[str, float]:
    gold = data.trees("dev")
    sentences = [tree.words for tree in gold]
    options: dict[str, Any] = {"device": str(device), "precision": "fp32", "batch_tokens": _BATCH_TOKENS}
    parsers: list[TimedParser] = []
    scores, metric = {}, SpanF1(data.params)
    for name, model in models.items():
        model.fix_for_parsing()
        for decoder in get_args(Decoder):
            parse = Parser(model, decoder=decoder, **options).parse
            parsers.append(TimedParser(f"{name}, {decoder}", parse, device))
            scores[f"{name}, {decoder}: f1"] = round(float(metric(parse(sentences), gold)["f1"]), 2)
    # Give each parser the whole split in one call, and let it form its own batches.
    whole = BenchmarkOptions(batch_sizes=[len(sentences)], batches=1, lengths=())
    return scores | _figures((each.parser, each) for each in compare(parsers, sentences, None, whole))


def _figures(timings: Iterable[tuple[str, Timing]]) -> dict[str, float]:
    return {
        f"{name}: {key}": round(value, 2)
        for name, timing in timings
        for key in ("rate", "slowest", "fastest", "megabytes")
        if (value := getattr(timing, key)) is not None
    }
