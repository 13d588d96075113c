"""Reading the results of runs, and grouping the runs that differ only in their seed."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from chartless.errors import InputError
from chartless.experiments.comparison import Result, Spread
from chartless.files import Source
from chartless.runs import Run

logger = logging.getLogger(__name__)

# `data.grammar_seed` is not among them: it makes another grammar, and so another task.
_SEEDS = ("seed_everything", "data.seed")
# These say where a run reports and how its work is scheduled, and do not change what it learns.
_INCIDENTAL = (
    *("wandb.", "output", "resume", "imports", "checkpoint_minutes", "data.num_workers", "trainer.logger"),
    *("trainer.default_root_dir", "trainer.enable_progress_bar", "trainer.enable_model_summary"),
    "trainer.log_every_n_steps",
)
_SCORES = ("val_", "test_")


class RunGroup(NamedTuple):
    """Finished runs that differ only in their seed.

    Attributes:
        settings: The settings that tell this group from the others, by their flags' names.
        metrics: The dev and test metrics of the runs' saved models.
        results: Each run's own metrics, cost and learning curve.
    """

    runs: list[Path]
    settings: dict[str, Any]
    metrics: dict[str, Spread]
    results: list[Result]


def summarize_runs(folders: Iterable[Source]) -> list[RunGroup]:
    """Group run folders that differ only in their seed, and return each group's mean metrics with their spread.

    A run's metrics are those of its saved model. An unfinished run is left out, with a warning.

    Raises:
        InputError: A folder is not a run, or its files cannot be read.
    """
    found = {}
    for run in {run.folder.resolve(): run for run in map(Run, folders)}.values():
        if not run.config.is_file():
            raise InputError(f"{run.folder} is not a run: it has no {run.config.name}")
        if is_finished(run):
            flags = as_flags(run.read_config())
            found[run] = {name: value for name, value in flags if not name.startswith(_INCIDENTAL)}
        else:
            logger.warning("%s is unfinished, and is left out; fit --resume will finish it", run.folder)
    _name_grammars(found)
    seeds = {run: [settings.pop(key, None) for key in _SEEDS] for run, settings in found.items()}
    keys = dict.fromkeys(key for settings in found.values() for key in settings)
    # Values are compared as text, because an option such as `trainer.devices` may be stored as 1 or as "1".
    varied = [key for key in keys if len({str(settings.get(key)) for settings in found.values()}) > 1]
    groups = defaultdict[str, list[Run]](list)
    for run, settings in found.items():
        group = groups[repr([str(settings.get(key)) for key in varied])]
        if twin := next((other for other in group if seeds[other] == seeds[run]), None):
            logger.warning("%s and %s have the same seed, so their spread is too small", twin.folder, run.folder)
        group.append(run)
    own = {run: {key: settings[key] for key in varied if key in settings} for run, settings in found.items()}
    return [_group(runs, own[runs[0]]) for runs in groups.values()]


def as_flags(section: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting of a nested config, with the name of its flag."""
    for key, value in section.items():
        name = ".".join(part for part in f"{path}.{key}".split(".") if part not in ("", "class_path", "init_args"))
        yield from as_flags(value, name) if isinstance(value, dict) else [(name, value)]


def read_result(run: Run) -> Result:
    """Return the metrics of a run's saved model, what its training cost, and its learning curve."""
    record, steps = run.read_record(), defaultdict[float, dict[str, float]](dict)
    for row in _rows(run):
        # The run's own score came first. A later one may be of an edited file, or in version 1 of any other data.
        own = {
            name: value for name, value in steps[row["step"]].items() if name.startswith(_SCORES) and "[" not in name
        }
        if any(abs(row.get(name, value) - value) > 0.01 for name, value in own.items()):
            logger.warning("%s was scored again with another result; only the first counts", run.folder)
        steps[row["step"]] |= row | own
    scored = [step for step, row in steps.items() if any(name.startswith(_SCORES) for name in row)]
    saved = record.model.get("step", max(scored, default=0))
    figures = {name: value for name, value in steps.get(saved, {}).items() if name.startswith(_SCORES)}
    if record.parameters is not None:
        figures["parameters"] = record.parameters
    for step in sorted(steps):
        figures |= _progress(steps[step])
    with suppress(FileNotFoundError):
        figures |= json.loads(_old_cost(run).read_bytes())["figures"]
    dev = {step: {name: row[name] for name in row if name.startswith("val_")} for step, row in steps.items()}
    return Result(figures, [dev[step] | _progress(steps[step]) for step in sorted(steps) if dev[step]])


def is_finished(run: Run) -> bool:
    """Tell whether a run's training reached its end. For a run of version 1, see whether it reached a limit."""
    record = run.read_record()
    if record.finished is not None:
        return record.finished
    config, rows = dict(as_flags(run.read_config())), _rows(run)
    if "reproduce.budget" in str(config.get("trainer.callbacks")):
        return _old_cost(run).exists()
    validated = {row["step"]: row for row in rows if any(name.startswith("val_") for name in row)}
    if not record.model or not validated or str(config.get("model")).endswith("KneserNey"):
        # With no dev split, or for a model that only counts, the model is saved only at the end.
        return bool(record.model)
    if (last := max(validated)) < max(row["step"] for row in rows):
        return False
    since_best = sum(step > record.model["step"] for step in validated)
    is_past_patience = config.get("patience") is not None and since_best >= max(1, config["patience"])
    reached = {"trainer.max_steps": last + 1, "trainer.max_epochs": validated[last].get("epoch", 0) + 1}
    limits = {name: config[name] for name in reached if (config.get(name) or -1) > 0}
    if is_past_patience or any(reached[name] >= limit for name, limit in limits.items()):
        return True
    if may_have_ended := bool(config.get("trainer.max_time") or config.get("trainer.callbacks") or not limits):
        logger.warning("%s does not record whether it finished, and is counted", run.folder)
    return may_have_ended


def _old_cost(run: Run) -> Path:
    """Return the file that `reproduce` wrote into a run of version 1 when its training ended."""
    return run.folder / "cost.json"


def _rows(run: Run) -> list[dict[str, float]]:
    """Return the numbers in `metrics.csv`, without the rows that have no step, such as a mean that a user added."""
    rows = []
    for cells in run.read_metrics():
        rows.append(row := dict[str, float]())
        for name, cell in cells.items():
            with suppress(ValueError):
                row[name] = float(cell)
    return [row for row in rows if "step" in row]


def _progress(row: Mapping[str, float]) -> dict[str, float]:
    progress = {"steps": row["step"] + 1}
    if "train_sentences" in row and "train_seconds" in row:
        progress |= {"sentences": row["train_sentences"], "minutes": row["train_seconds"] / 60}
    return progress


def _name_grammars(found: Mapping[Run, dict[str, Any]]) -> None:
    """Make `data.grammar` the same for runs that hold the same grammar, and different for those that do not.

    A path cannot tell: its file may have been edited, and resuming in version 1 pointed it at the run's own copy.
    """
    digests = {run: hashlib.sha256(run.grammar.read_bytes()).hexdigest() for run in found if run.grammar.is_file()}
    names: dict[str, str | None] = {}
    for run in sorted(digests, key=lambda run: str(found[run].get("data.grammar")).endswith(run.grammar.name)):
        name, digest = found[run].get("data.grammar"), digests[run]
        is_taken = name is not None and name in names.values()
        found[run]["data.grammar"] = names.setdefault(digest, f"{name} ({digest[:8]})" if is_taken else name)


def _group(runs: Sequence[Run], settings: dict[str, Any]) -> RunGroup:
    results, values = list(map(read_result, runs)), defaultdict[str, list[float]](list)
    for run, result in zip(runs, results, strict=True):
        if not (scores := [name for name in result.figures if name.startswith(_SCORES)]):
            logger.warning("%s has no dev or test metrics for its saved model yet", run.folder)
        for name in scores:
            values[name].append(result.figures[name])
    return RunGroup([run.folder for run in runs], settings, {name: Spread.of(values[name]) for name in values}, results)
