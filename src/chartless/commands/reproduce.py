"""Run an experiment and print its table: a YAML file of your own, or a shipped table beside its published figures.

Each cell of a table is one training run for each seed, and its result is saved as a record. Cells that have a record
are skipped, so the command can be interrupted and run again. Numbered tables are those of Khalighinejad et al. (2023).
"""

import argparse
import hashlib
import io
import json
import logging
import math
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from pathlib import Path

from chartless.commands.fit import experiment
from chartless.commands.summarize import add_comparison_options
from chartless.configs import find_config
from chartless.errors import InputError
from chartless.experiments.comparison import comparison_table, headline_metrics, metric_names
from chartless.experiments.curves import draw_curves
from chartless.experiments.reproduce.cells import Cell, SpeedRun
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.tables import OPEN_TREEBANKS, SHIPPED, Table

logger = logging.getLogger(__name__)

_COMMITTED = Path("benchmarks", "results")
_ONE_DEVICE = "a cell trains on one device; start a process for each, and they share the cells out"
# The flags of `fit` that `reproduce` sets itself, and the advice for a user who gives one.
_RESERVED = {
    "--output": "use --runs",
    "--resume": "cells resume by themselves",
    "--seed_everything": "use --seeds",
    "--trainer.devices": _ONE_DEVICE,
    "--trainer.num_nodes": _ONE_DEVICE,
    "--wandb.mode": "use --wandb",
}


def main(command: str, arguments: list[str]) -> int:
    options = _parse(command, arguments)
    roots = dict(map(_treebank, options.treebank))
    table = Table(options.table, options.scale, list(roots))
    if (seeds := table.seeds if options.seeds is None else options.seeds) < 1:
        raise InputError("the number of seeds must be positive")
    folder = (table.path.stem if table.is_editable else table.scale) + _suffix(options)
    is_committed = _COMMITTED.is_dir() and not table.is_editable
    records = Records((options.results or (_COMMITTED if is_committed else options.runs / "results")) / folder)
    jobs = _chosen(table, options.cells or ["*"])
    whole, tried = True, []
    # The end of a search's trials calls for further jobs, so look again after each round.
    while not options.no_train and (missing := [job for job in _missing(jobs, seeds, records) if job not in tried]):
        _check([job for job, _ in missing], roots, options.overrides)
        from chartless.experiments.reproduce.runner import Runner

        logger.info("%d cell(s) to run in %s", len(missing), options.runs / folder)
        limit = ["--trainer.max_time", f"00:00:00:{math.ceil(60 * options.minutes)}"] if options.minutes else []
        runner = Runner(
            records=records,
            runs=(options.runs / folder).absolute(),
            command=_run,
            roots=roots,
            overrides=[*limit, *options.overrides],
            wandb=options.wandb,
            device="cpu" if table.scale == "cpu" else "auto",
        )
        whole &= runner.complete(missing)
        tried += missing
    _report(table, records, options)
    return 0 if whole else 1


def _parse(command: str, arguments: list[str]) -> argparse.Namespace:
    usage = "%(prog)s TABLE [options] [-- arguments for every fit]"
    parser = argparse.ArgumentParser(prog=f"chartless {command}", usage=usage, description=__doc__)
    add = parser.add_argument
    add("table", metavar="TABLE", help=f"an experiment's YAML file, or a shipped table: {', '.join(SHIPPED)}")
    add("--scale", help="of a shipped table: cpu (the default) and gpu train for minutes, and paper as published")
    add("--seeds", type=int, metavar="N", help="run each cell with the seeds 0 to N - 1 (default: the file's, or 1)")
    add("--no-train", action="store_true", help="train nothing, and only print the recorded results")
    treebank = "run on this treebank, read from FOLDER; may be repeated (default: the table's)"
    add("--treebank", action="append", default=[], metavar="NAME[=FOLDER]", help=treebank)
    cells = "run only the cells whose names match, such as '*-800'; may be repeated (default: all)"
    add("--cells", action="append", metavar="PATTERN", help=cells)
    add("--minutes", type=float, metavar="M", help="stop each cell after M minutes, to try a table out")
    modes = ("disabled", "offline", "online")
    add("--wandb", choices=modes, default="disabled", help="how to log to Weights & Biases (default: %(default)s)")
    runs = "where to keep the training runs (default: %(default)s)"
    add("--runs", type=Path, default=Path("runs/reproduce"), metavar="FOLDER", help=runs)
    results = f"where to keep the records (default: results in the --runs folder, or a shipped table's in {_COMMITTED})"
    add("--results", type=Path, metavar="FOLDER", help=results)
    add_comparison_options(parser, "markdown")
    add("--wide", action="store_true", help="print the columns side by side, with only their metrics")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(arguments[:end], argparse.Namespace(overrides=arguments[end + 1 :]))
    if not (options.minutes is None or 0 < options.minutes < math.inf):
        raise InputError("--minutes must be positive")
    return options


def _treebank(given: str) -> tuple[str, str]:
    name, joined, root = given.partition("=")
    if joined and not os.path.isdir(root := os.path.expanduser(root)):
        raise InputError(f"--treebank {name}: {root!r} is not a folder")
    return name.lower(), root and os.path.abspath(root)


def _suffix(options: argparse.Namespace) -> str:
    """Return the end of the name of the folders for runs and records, which keeps changed settings apart."""
    if not options.overrides and options.minutes is None:
        return ""
    digest = hashlib.sha256(json.dumps([options.minutes, options.overrides]).encode())
    for value in (each.partition("=")[2] if each.startswith("-") else each for each in options.overrides):
        if os.path.isfile(value):
            digest.update(Path(value).read_bytes())
    return f"-{digest.hexdigest()[:8]}"


def _chosen(table: Table, patterns: Sequence[str]) -> list[Cell | SpeedRun]:
    jobs: list[Cell | SpeedRun] = list(table.speed_runs()) or list(table.cells.values())
    names = [job.name for job in jobs]
    trials = [trial.name for cell in table.cells.values() for trial in cell.trials()]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names + trials):
            raise InputError(f"no cell matches {pattern}; the cells are {', '.join(names)}")
    places = dict.fromkeys(at for pattern in patterns for at, name in enumerate(names) if fnmatchcase(name, pattern))
    return [jobs[place] for place in places]


def _missing(jobs: Sequence[Cell | SpeedRun], seeds: int, records: Records) -> Iterator[tuple[Cell | SpeedRun, int]]:
    """Yield each `(job, seed)` that can be run now and has no record. A search's trials use seed 0 alone."""
    for seed in range(seeds):
        for job in jobs:
            if isinstance(job, SpeedRun):
                yield from [] if seed in records.read(job.name) else [(job, seed)]
                continue
            trials, cell = job.searched(records)
            if trials and seed == 0:
                yield from ((trial, 0) for trial in trials)
            elif not trials and not cell.is_recorded(records, seed):
                yield cell, seed


def _check(jobs: Iterable[Cell | SpeedRun], roots: Mapping[str, str], overrides: Sequence[str]) -> None:
    """Refuse now what would otherwise fail after hours of training."""
    cells = [cell for job in jobs for cell in ([job] if isinstance(job, Cell) else job.models.values())]
    for cell in cells:
        for name in cell.configs:
            find_config(name)
        for flag in (argument.partition("=")[0] for argument in (*cell.arguments, *overrides)):
            if flag in _RESERVED:
                raise InputError(f"{flag} cannot be passed on to fit: {_RESERVED[flag]}")
    at_hand = {None, *OPEN_TREEBANKS, *(name for name, root in roots.items() if root)}
    if lacking := dict.fromkeys(f"--treebank {cell.treebank}=FOLDER" for cell in cells if cell.treebank not in at_hand):
        raise InputError(
            f"these treebanks cannot be downloaded; supply any of them: {' '.join(lacking)}. Or run on an open one "
            "with --treebank craft or --treebank icon, or print the published figures with --no-train"
        )


def _run(arguments: Sequence[str]) -> str:
    with redirect_stdout(io.StringIO()) as output:
        try:
            status = experiment.main(arguments[0], list(arguments[1:]))
        except OSError as error:
            raise InputError(str(error)) from None
    if status > 128:
        raise SystemExit(status)
    if status:
        raise InputError(f"chartless {arguments[0]} ended with status {status}")
    return output.getvalue()


def _report(table: Table, records: Records, options: argparse.Namespace) -> None:
    groups = table.groups(records)
    metrics, recorded = table.metrics or {name: name for name in headline_metrics(groups)}, metric_names(groups)
    if table.is_editable and recorded and (unknown := [name for name in metrics if name not in recorded]):
        logger.warning("no cell has the metric %s; they have %s", unknown[0], ", ".join(recorded))
    # CSV and LaTeX are for other programs, which would stumble over the text around the table.
    around = sys.stderr if options.format in ("csv", "latex") else sys.stdout
    changes = [*(["--minutes", f"{options.minutes:g}"] if options.minutes else []), *options.overrides]
    heading = [table.title, *([] if table.is_editable else [f"Scale: {table.scale}"])]
    print(*heading, *([f"Changed by {shlex.join(changes)}"] if changes else []), "", sep="\n", file=around)
    print(comparison_table(groups, metrics, options.format, wide=options.wide))
    print(f"\n{table.note}".rstrip(), file=around)
    if records.origins:
        print(f"From the records in {records.folder}, made on: {'; '.join(sorted(records.origins))}.", file=around)
    if options.plot:
        draw_curves(groups, next(iter(metrics)), options.against, options.plot)
