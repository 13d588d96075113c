"""Rerun the experiments of a published table, and print our results beside the published ones.

Each cell of a table is one training run, and its result is saved as a record. Cells that already have a record are
skipped, so the command can be interrupted and run again. Numbered tables are those of Khalighinejad et al. (2023).
"""

import argparse
import hashlib
import io
import json
import logging
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from chartless.commands.fit import experiment
from chartless.commands.fit.runs import Run
from chartless.commands.fit.sources import flags_of
from chartless.errors import InputError
from chartless.experiments.reproduce.catalogue import TABLES, find_table
from chartless.experiments.reproduce.cells import Cell, Job, ResultsTable, Scale, Scope
from chartless.experiments.reproduce.pages import as_markdown, rendered
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.treebanks import OPEN, TREEBANKS
from chartless.files import write_text
from chartless.text.printing import format_table

logger = logging.getLogger(__name__)

_COMMITTED = Path("benchmarks", "results")
_ONE_DEVICE = "a cell trains on one device; start a process for each, and they share the cells out"
# The flags of `fit` that `reproduce` sets itself, and the advice for a user who passes one.
_RESERVED = {
    "--output": "use --runs",
    "--resume": "cells resume by themselves",
    "--seed_everything": "use --seeds",
    "--trainer.max_time": "use --minutes",
    "--trainer.devices": _ONE_DEVICE,
    "--trainer.num_nodes": _ONE_DEVICE,
    "--wandb.mode": "use --wandb",
    "--data.root": "use --treebank NAME=FOLDER",
}


def main(command: str, arguments: list[str]) -> int:
    options = _parse(command, arguments)
    results = options.results or (_COMMITTED if _COMMITTED.is_dir() else options.runs / "results")
    if options.render:
        _render(options.render, results)
        return 0
    roots = _roots(options.treebank)
    table, scope = find_table(options.table, options.scale, list(roots))
    records = Records(results / _setting(options))
    _check_patterns(table, scope, records, options.cells or ())
    whole = options.no_train or _complete(table, scope, records, options, roots)
    _print(table, scope, records, options)
    return 0 if whole else 1


def _complete(
    table: ResultsTable, scope: Scope, records: Records, options: argparse.Namespace, roots: Mapping[str, str]
) -> bool:
    """Run the jobs that have no record, and then those that their results call for. Returns whether all succeeded."""
    missing = _missing(table, scope, records, options)
    if not missing:
        return True
    supplied = {name: root for name, root in roots.items() if root}
    _check_supplied([job for job, _ in missing], supplied)
    from chartless.experiments.reproduce.runner import Runner

    runs = options.runs / _setting(options)
    runner = Runner(
        scale=scope.scale,
        records=records,
        runs=runs.absolute(),
        command=_run,
        resumable=lambda folder: Run(folder).checkpoint.is_file(),
        roots=supplied,
        overrides=options.overrides,
        minutes=options.minutes,
        wandb=options.wandb,
    )
    whole, tried = True, []
    while missing:
        logger.info("%d cell(s) to run in %s", len(missing), runs)
        whole &= runner.complete(missing)
        tried += missing
        missing = [each for each in _missing(table, scope, records, options) if each not in tried]
    table.draw(scope, records)
    return whole


def _parse(command: str, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=f"chartless {command}",
        usage="%(prog)s TABLE [options] [-- arguments for every fit]\n       %(prog)s --render PAGE...",
        description=__doc__,
        epilog="tables:\n" + format_table(((f"  {name}", table.title) for name, table in TABLES.items()), "<"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("table", metavar="TABLE", nargs="?", help="one of the tables listed below")
    scales = "cpu and gpu train each cell for minutes; paper uses the published settings (default: %(default)s)"
    add("--scale", choices=get_args(Scale), default="cpu", help=scales)
    add("--seeds", type=int, default=1, metavar="N", help="run each cell with the seeds 0 to N - 1 (default: 1)")
    add("--no-train", action="store_true", help="train nothing, and only print the recorded results")
    treebank = "run on this treebank, read from FOLDER; may be repeated (default: the table's, or an open one for cpu)"
    add("--treebank", action="append", default=[], metavar="NAME[=FOLDER]", help=treebank)
    cells = "run only the cells whose names match, such as '*-800'; may be repeated (default: all)"
    add("--cells", action="append", metavar="PATTERN", help=cells)
    add("--minutes", type=float, metavar="M", help="train each cell for at most M minutes (default: its own limit)")
    modes = ("disabled", "offline", "online")
    add("--wandb", choices=modes, default="disabled", help="how to log to Weights & Biases (default: %(default)s)")
    runs = "where to keep the training runs (default: %(default)s)"
    add("--runs", type=Path, default=Path("runs/reproduce"), metavar="FOLDER", help=runs)
    results = f"where to keep the records (default: {_COMMITTED} if it exists, or else results in the --runs folder)"
    add("--results", type=Path, metavar="FOLDER", help=results)
    render = "run nothing, and rewrite the tables marked <!-- reproduce ... --> in these Markdown files"
    add("--render", type=Path, nargs="+", metavar="PAGE", help=render)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(arguments[:end], argparse.Namespace(overrides=arguments[end + 1 :]))
    if (options.table is None) == (options.render is None):
        parser.error(f"give either --render or a TABLE: {', '.join(TABLES)}")
    if options.seeds < 1 or not (options.minutes is None or 0 < options.minutes < math.inf):
        raise InputError("--seeds and --minutes must be positive")
    for flag in sorted(flags_of(options.overrides) & _RESERVED.keys()):
        raise InputError(f"{flag} cannot be passed on to fit: {_RESERVED[flag]}")
    return options


def _roots(given: Sequence[str]) -> dict[str, str]:
    """Return the folder of each `--treebank NAME[=FOLDER]`, or an empty string if none was given."""
    roots = {}
    for name, joined, root in (each.partition("=") for each in given):
        if joined and not os.path.isdir(root := os.path.expanduser(root)):
            raise InputError(f"--treebank {name}: {root!r} is not a folder")
        roots[name.lower()] = root and os.path.abspath(root)
    return roots


def _setting(options: argparse.Namespace) -> str:
    """Return the name of the subfolder for runs and records. Changed settings get their own, to keep results apart."""
    if not options.overrides and options.minutes is None:
        return str(options.scale)
    digest = hashlib.sha256(json.dumps([options.minutes, options.overrides]).encode())
    for value in (each.partition("=")[2] if each.startswith("-") else each for each in options.overrides):
        if os.path.isfile(value):
            digest.update(Path(value).read_bytes())
    return f"{options.scale}-{digest.hexdigest()[:8]}"


def _check_patterns(table: ResultsTable, scope: Scope, records: Records, patterns: Sequence[str]) -> None:
    names = [job.name for job in (*table.jobs(scope), *table.later_jobs(scope, records))]
    for name in names:
        # Read every record now, so that a damaged one is reported before hours of training.
        records.figures(name)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"no cell matches {pattern}; the cells are {', '.join(names)}")


def _missing(table: ResultsTable, scope: Scope, records: Records, options: argparse.Namespace) -> list[tuple[Job, int]]:
    """Return each `(job, seed)` that the options ask for and that has no record."""
    jobs = [*table.jobs(scope), *table.later_jobs(scope, records)]
    chosen = [job for job in jobs if any(fnmatchcase(job.name, pattern) for pattern in options.cells or ["*"])]
    return [
        (job, seed)
        for seed in range(options.seeds)
        for job in chosen
        if not (seed and isinstance(job, Cell) and job.is_trial) and not records.path(job.name, seed).exists()
    ]


def _check_supplied(jobs: Sequence[Job], roots: Mapping[str, str]) -> None:
    needed = dict.fromkeys(job.treebank for job in jobs if job.treebank not in (*OPEN, *roots))
    if lacking := [f"  --treebank {name}=FOLDER: {TREEBANKS[name].supply}" for name in needed if name]:
        instead = " or ".join(f"--treebank {name}" for name in OPEN)
        advice = f"Or run on an open treebank with {instead}, or print the published figures with --no-train."
        raise InputError("\n".join(["these treebanks cannot be downloaded; supply any of them:", *lacking, advice]))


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


def _print(table: ResultsTable, scope: Scope, records: Records, options: argparse.Namespace) -> None:
    grids = as_markdown(table, scope, records)
    changes = [*(["--minutes", f"{options.minutes:g}"] if options.minutes else []), *options.overrides]
    changed = f", changed by {shlex.join(changes)}" if changes else ""
    print(f"{table.title}\nScale: {scope.scale}{changed}\n\n{grids}\n")
    print(
        "Published figures are in round brackets, or in columns of their own. ± is the standard deviation over n seeds."
    )
    print(table.note)
    if records.hardware:
        print(f"From the records in {records.folder}, made on: {'; '.join(sorted(records.hardware))}.")


def _render(pages: Sequence[Path], results: Path) -> None:
    if not results.is_dir():
        raise InputError(f"{results}: no such folder of records; give it as --results")
    for page in pages:
        try:
            text = page.read_bytes().decode()
        except UnicodeDecodeError:
            raise InputError(f"{page}: the text is not UTF-8") from None
        if (current := rendered(text, results, str(page))) != text:
            write_text(page, current)
            logger.info("updated %s", page)
