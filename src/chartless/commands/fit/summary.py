"""What `fit` prints at its end."""

import logging
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from chartless.callbacks import CKYBenchmark, ModelExport
from chartless.experiments.speed.benchmark import Timing
from chartless.experiments.speed.parsers import MODEL
from chartless.lightning_modules.trainers import callbacks_of
from chartless.models import Ability
from chartless.runs import Run
from chartless.text.printing import format_table

logger = logging.getLogger(__name__)


def conclude(run: Run, trainer: Any, export: ModelExport, results: TextIO) -> None:
    """Say where the model is and what to try next. For a parser of a grammar, also print a summary of its results."""
    module = trainer.lightning_module
    name = module.monitor.removeprefix("val_").replace("f1", "F1").replace("_", " ")
    score = f", with dev {name} {abs(export.best):.2f}," if math.isfinite(export.best) else ""
    # The commands that load a model must be told where a user's own classes are.
    own = "" if type(module).__module__.startswith("chartless.") else f" --import {type(module).__module__}"
    model = shlex.quote(str(run.folder)) + own
    if module.model.can(Ability.PARSE):
        advice = f"Try: chartless parse {model} --tokenized"
    elif module.model.can(Ability.PREFIX_PROBABILITIES):
        advice = f"Try: chartless surprisal {model}"
    else:
        advice = f"Fine-tune it with --model.encoder.pretrained {run.folder}"
    logger.info("the model%s is in %s. %s", score, run.model, advice)
    if "val_delta_lp" in export.scores:
        timings = next((each.timings for each in callbacks_of(trainer, CKYBenchmark)), [])
        print(*_summary(export.scores, timings), sep="\n", file=results)
        sample = f"chartless grammar sample {shlex.quote(str(run.grammar))}"
        steps = [f"chartless test --output {shlex.quote(str(run.folder))}", f"chartless benchmark {model}"]
        print("\nNext", *steps, f"{sample} | chartless parse {model} --tokenized", sep="\n  ", file=results)


def _summary(scores: Mapping[str, float], timings: Sequence[Timing]) -> Iterator[str]:
    """Yield the lines: accuracy, and speed if it was measured."""
    yield f"\nAgainst CKY's parses of {scores['val_sentences']:,.0f} dev sentences"
    valid = f"{scores['val_valid_trees']:.0f}% form a tree"
    accuracy = [
        ("  F1 of the repaired trees", f"{scores['val_f1']:.2f}"),
        ("  F1 of the T - 1 best spans", f"{scores['val_raw_f1']:.2f}", valid),
        ("  Exact match", f"{scores['val_exact_match']:.2f}"),
        ("  Δlp", f"{scores['val_delta_lp']:.3f}", "nats lost at each production; CKY has 0"),
    ]
    yield format_table(accuracy, "<><")
    mixed = [each for each in timings if each.length is None]
    if own := max((each for each in mixed if each.parser == MODEL), key=lambda each: each.batch_size, default=None):
        yield f"\nSentences a second, from words to trees, in batches of {own.batch_size}"
        speeds = []
        for each in mixed:
            if each.batch_size == own.batch_size:
                ratio = "" if each is own else f"{each.rate / own.rate:.3g} times the model's speed"
                speeds.append((f"  {each.parser}", f"{each.rate:,.0f}", ratio))
        yield format_table(speeds, "<><")
