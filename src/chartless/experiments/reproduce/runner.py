"""Running the cells that have no record yet. Several processes can share the work."""

import json
import logging
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from chartless.errors import InputError, first_line
from chartless.experiments.reproduce.budget import Budget, BudgetWithCurve
from chartless.experiments.reproduce.cells import Cell, Job, Race, Scale
from chartless.experiments.reproduce.races import data_of, run_race
from chartless.experiments.reproduce.records import Records, origin, seeded
from chartless.experiments.speed.report import PLOT
from chartless.files import RUN_MODEL, replacing_file, surviving_folder
from chartless.inference.hardware import choose_device, describe_device

logger = logging.getLogger(__name__)

# Two files in a cell's run folder. The first shows that `reproduce` made it, and the second that training has ended.
_BEGUN, _COST = ".cell", "cost.json"
_POLL_SECONDS = 2.0


@dataclass(kw_only=True)
class Runner:
    """Trains, scores and records cells.

    A process holds a file lock on a cell while it works on it. If the process dies, the operating system releases the
    lock, and the next process to take it resumes from the cell's checkpoint.

    Attributes:
        command: Runs a `chartless` command and returns its standard output. It raises if the command fails.
        resumable: Tells whether a run folder has a checkpoint.
        roots: The folder of each treebank that the user has supplied.
        overrides: Extra arguments for every `fit`.
        minutes: If set, this replaces every cell's own time budget.
    """

    scale: Scale
    records: Records
    runs: Path
    command: Callable[[Sequence[str]], str]
    resumable: Callable[[Path], bool]
    roots: Mapping[str, str]
    overrides: Sequence[str] = ()
    minutes: float | None = None
    wandb: str = "disabled"
    _failed: set[str] = field(default_factory=set)

    def complete(self, jobs: Sequence[tuple[Job, int]]) -> bool:
        """Run each `(job, seed)`, or wait for the process that is running it. Returns whether all succeeded."""
        pending, waiting, whole = list(jobs), False, True
        while pending:
            for job, seed in pending:
                try:
                    self._record(job, seed)
                except Timeout:
                    continue
                except (InputError, RuntimeError) as error:
                    # One cell may diverge or run out of GPU memory. Report it, and go on with the others.
                    cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {first_line(error)}"
                    logger.error("%s failed: %s", seeded(job.name, seed), cause)
                    whole = False
                pending.remove((job, seed))
                waiting = False
                break
            else:
                if not waiting:
                    logger.info("waiting for other processes, with %d cell(s) to go", len(pending))
                waiting = True
                time.sleep(_POLL_SECONDS)
        return whole

    def _record(self, job: Job, seed: int) -> None:
        with self._lock(job, seed):
            if self.records.path(job.name, seed).exists():
                return
            if isinstance(job, Race):
                self._race(job, seed)
                return
            cost = self._train(job, seed)
            scoring = ["--output", str(self._folder(job, seed)), *self._moved(job, seed), *self._logging("disabled")]
            if job.proposal:
                scoring += ["--model.proposal", str(self._trained(job.proposal, seed))]
            figures = cost["figures"]
            for stage in ("validate", "test") if job.tested else ("validate",):
                logger.info("%s: %s", seeded(job.name, seed), stage)
                figures |= json.loads(self.command([stage, *scoring, "--trainer.callbacks", "null"]))
            self.records.write(job.name, seed, self._arguments(job, seed), cost["origin"], figures)

    def _race(self, race: Race, seed: int) -> None:
        runs = {name: self._trained(cell, seed) for name, cell in race.models.items()}
        device, folder = choose_device("cpu" if self.scale == "cpu" else "auto"), self._folder(race, seed)
        logger.info("%s: timing on %s", folder.name, describe_device(device))
        figures = run_race(race, runs, self.roots.get(race.treebank or ""), device, folder)
        if (folder / PLOT).exists():
            with replacing_file(self.records.path(race.name, seed).with_suffix(".png")) as file:
                file.write((folder / PLOT).read_bytes())
        arguments = [*(run.name for run in runs.values()), *self.overrides]
        self.records.write(race.name, seed, arguments, origin(describe_device(device)), figures)

    def _trained(self, cell: Cell, seed: int) -> Path:
        """Return the run folder of a cell that another job needs. A missing run is trained even if it has a record."""
        folder = self._folder(cell, seed)
        if not (folder / _COST).exists():
            with self._lock(cell, seed):
                self._train(cell, seed)
        return folder

    def _train(self, cell: Cell, seed: int) -> dict[str, Any]:
        """Start or resume a cell's training, unless it has finished, and return what it cost."""
        folder = self._folder(cell, seed)
        if folder.name in self._failed:
            raise InputError(f"{folder.name} could not be trained")
        if not (folder / _COST).exists():
            if cell.starts_from:
                self._trained(cell.starts_from, seed)
            # On a CPU the budget counts CPU time, and one thread gets the most done in a given CPU time.
            one_core = self.scale == "cpu" and cell.minutes is not None
            self._failed.add(folder.name)
            with _threads(1 if one_core else torch.get_num_threads()):
                self.command(["fit", *self._fit_arguments(cell, seed, one_core), "--output", str(folder)])
            self._failed.remove(folder.name)
        return dict(json.loads((folder / _COST).read_bytes()))

    def _fit_arguments(self, cell: Cell, seed: int, on_cpu: bool) -> list[str]:
        folder = self._folder(cell, seed)
        if not (folder / _BEGUN).exists() and any(folder.glob("*")):
            raise InputError(f"{folder} was not made by reproduce; choose another folder as --runs")
        shared = [*self._logging(self.wandb), "--trainer.default_root_dir", str(folder)]
        if self.resumable(folder):
            logger.info("%s: resuming", folder.name)
            return ["--resume", *self._moved(cell, seed), *shared]
        logger.info("%s: training", folder.name)
        # An attempt that ended before its first checkpoint may have left a model, which `fit` would not replace.
        while (model := surviving_folder(folder / RUN_MODEL)).exists():
            shutil.rmtree(model)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _BEGUN).touch()
        settings = {"minutes": self.minutes or cell.minutes, "report": _COST}
        timer = BudgetWithCurve if cell.curve else Budget
        budget = {"class_path": f"{timer.__module__}.{timer.__name__}", "init_args": settings}
        return [
            *self._arguments(cell, seed),
            *self._root(cell),
            *shared,
            *("--seed_everything", str(seed), "--wandb.name", f"{self.runs.name}/{folder.name}"),
            *("--trainer.devices", "1", "--trainer.num_nodes", "1", *(("--trainer.accelerator", "cpu") * on_cpu)),
            *("--trainer.max_time", "null", f"--trainer.callbacks+={json.dumps(budget)}"),
        ]

    def _arguments(self, cell: Cell, seed: int) -> list[str]:
        start = ["--model.encoder.pretrained", str(self._folder(cell.starts_from, seed))] if cell.starts_from else []
        return [*cell.arguments, *start, *self.overrides]

    def _root(self, cell: Cell) -> list[str]:
        root = self.roots.get(cell.treebank or "")
        return ["--data.root", root] if root else []

    def _moved(self, cell: Cell, seed: int) -> list[str]:
        """Return `--data.root` if the treebank has moved since training. The flag also resets any overridden split."""
        root = self._root(cell)
        return root if root and root[1] != data_of(self._folder(cell, seed))["root"] else []

    def _logging(self, wandb: str) -> list[str]:
        return ["--wandb.mode", wandb, "--trainer.enable_progress_bar", str(sys.stderr.isatty()).lower()]

    def _folder(self, job: Job, seed: int) -> Path:
        return self.runs / seeded((isinstance(job, Cell) and job.run) or job.name, seed)

    def _lock(self, job: Job, seed: int) -> Any:
        """Return a lock that raises `Timeout` at once if another process holds it."""
        return FileLock(self.runs / ".locks" / self._folder(job, seed).name, timeout=0)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
