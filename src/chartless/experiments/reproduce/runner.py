"""Running the cells that have no record yet. Several processes can share the work."""

import json
import logging
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from chartless.errors import InputError, first_line
from chartless.experiments.comparison import Result
from chartless.experiments.reproduce.cells import Cell, SpeedRun
from chartless.experiments.reproduce.records import Records, seeded
from chartless.experiments.reproduce.speed_runs import time_models
from chartless.experiments.summaries import is_finished, read_result
from chartless.inference.hardware import choose_device, describe_device
from chartless.runs import Run

logger = logging.getLogger(__name__)

Job = tuple[Cell | SpeedRun, int]
# A file in a cell's run folder, which shows that `reproduce` made it.
_BEGUN = ".cell"
_POLL_SECONDS = 2.0


@dataclass(kw_only=True)
class Runner:
    """Trains, scores and records cells.

    A process holds a file lock on a cell while it works on it. If the process dies, the operating system releases the
    lock, and the next process to take it resumes from the cell's checkpoint.

    Attributes:
        command: Runs a `chartless` command and returns its standard output. It raises if the command fails.
        roots: The folder of each treebank that the user has supplied.
        overrides: Extra arguments for every `fit`.
        device: Where speed runs are timed.
    """

    records: Records
    runs: Path
    command: Callable[[Sequence[str]], str]
    roots: Mapping[str, str] = field(default_factory=dict)
    overrides: Sequence[str] = ()
    wandb: str = "disabled"
    device: str = "auto"
    _failed: set[Path] = field(default_factory=set)

    def complete(self, jobs: Sequence[Job]) -> bool:
        """Run each `(job, seed)`, or wait for the process that is running it. Returns whether all succeeded."""
        pending, waiting, whole = list(jobs), False, True
        while pending:
            for job, seed in pending:
                try:
                    with self._lock(job, seed):
                        self._record(job, seed) if isinstance(job, Cell) else self._time(job, seed)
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

    def _record(self, cell: Cell, seed: int) -> None:
        if cell.is_recorded(self.records, seed):
            return
        run = self._train(cell, seed)
        scoring = ["--output", str(run.folder), *self._root(cell, run), *_logging("disabled")]
        scoring += self._needed(cell.scoring_needs, seed)
        if "operations_per_sentence" in cell.metrics:
            scoring.append(f"--trainer.callbacks+={__package__}.operations.OperationCount")
        result = read_result(run)
        figures = {name: value for name, value in result.figures.items() if not name.startswith(("val_", "test_"))}
        is_tested = any(name.startswith("test_") for name in cell.metrics)
        for stage in ("validate", "test") if is_tested else ("validate",):
            logger.info("%s: %s", run.folder.name, stage)
            # The cell's own scores may be marked as those of other settings, such as an RNNG's proposal.
            scores = json.loads(self.command([stage, *scoring]))
            figures |= {name.partition("[")[0]: score for name, score in scores.items()}
        is_on_cpu = run.read_config()["trainer"].get("accelerator") == "cpu"
        hardware = describe_device(choose_device("cpu" if is_on_cpu else "auto"))
        arguments = [*cell.arguments, *self.overrides]
        self.records.write(cell.stored, seed, arguments, hardware, Result(figures, result.curve))

    def _time(self, job: SpeedRun, seed: int) -> None:
        if not (path := self.records.path(job.name, seed)).exists():
            runs = {name: self._trained(cell, seed) for name, cell in job.models.items()}
            device = choose_device(self.device)
            logger.info("%s: timing on %s", job.name, describe_device(device))
            figures = time_models(job, runs, self.roots.get(job.treebank or ""), device, path.with_suffix(".png"))
            arguments = [*(run.folder.name for run in runs.values()), *self.overrides]
            self.records.write(job.name, seed, arguments, describe_device(device), Result(figures))

    def _needed(self, needs: Mapping[str, Cell], seed: int) -> list[str]:
        return [f"--{flag}={self._trained(cell, seed).folder}" for flag, cell in needs.items()]

    def _trained(self, cell: Cell, seed: int) -> Run:
        """Return the run of a cell that another job needs. A missing run is trained even if it has a record."""
        if is_finished(run := self._run(cell, seed)):
            return run
        with self._lock(cell, seed):
            return self._train(cell, seed)

    def _train(self, cell: Cell, seed: int) -> Run:
        """Start or resume a cell's training, unless it has finished."""
        run = self._run(cell, seed)
        if run.folder in self._failed:
            raise InputError(f"{run.folder.name} could not be trained")
        if not (run.folder / _BEGUN).exists() and any(run.folder.glob("*")):
            raise InputError(f"{run.folder} was not made by reproduce; choose another folder as --runs")
        if is_finished(run):
            return run
        if resumes := run.checkpoint.is_file():
            arguments = ["--resume"]
        else:
            arguments = [*cell.arguments, *self._needed(cell.needs, seed), *self.overrides]
            arguments += ["--seed_everything", str(seed), "--wandb.name", f"{self.runs.name}/{run.folder.name}"]
            arguments += ["--trainer.devices", "1", "--trainer.num_nodes", "1"]
            _clear(run)
        logger.info("%s: %s", run.folder.name, "resuming" if resumes else "training")
        self._failed.add(run.folder)
        self.command(["fit", *arguments, *self._root(cell, run), *_logging(self.wandb), "--output", str(run.folder)])
        self._failed.remove(run.folder)
        return run

    def _root(self, cell: Cell, run: Run) -> list[str]:
        """Return `--data.root`, unless the run has it already. The flag also resets any overridden split."""
        root = self.roots.get(cell.treebank or "")
        return ["--data.root", root] if root and root != run.data.get("root") else []

    def _run(self, job: Cell | SpeedRun, seed: int) -> Run:
        return Run(self.runs / seeded((job.trial or job).stored if isinstance(job, Cell) else job.name, seed))

    def _lock(self, job: Cell | SpeedRun, seed: int) -> BaseFileLock:
        """Return a lock that raises `Timeout` at once if another process holds it."""
        return FileLock(self.runs / ".locks" / self._run(job, seed).folder.name, timeout=0)


def _logging(wandb: str) -> list[str]:
    return ["--wandb.mode", wandb, "--trainer.enable_progress_bar", str(sys.stderr.isatty()).lower()]


def _clear(run: Run) -> None:
    """Make a new run's folder. An attempt that ended before its first checkpoint may have left files in it."""
    if run.model.exists():
        shutil.rmtree(run.model)
    for file in (run.config, run.grammar, run.metrics, run.record):
        file.unlink(missing_ok=True)
    run.folder.mkdir(parents=True, exist_ok=True)
    (run.folder / _BEGUN).touch()
