"""A command's run on Weights & Biases. Whatever becomes of W&B, training goes on, and waits for a limited time only."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import WandbLogger

from chartless.callbacks.preemption import Stopped, stopping_at_once
from chartless.errors import InputError, check_choice, first_line

logger = logging.getLogger(__name__)

WandbMode = Literal["offline", "online", "disabled"]
DEFAULT_PROJECT = "chartless"

# The most seconds to wait for the server, unless these variables are set. The end of a run uploads the model.
_TIMEOUTS = {"WANDB_INIT_TIMEOUT": 30, "WANDB_FINISH_TIMEOUT": 300}
# A sweep hands a run to an agent again only if it is marked as pre-empted, and ends with a status such as this.
_PREEMPTED = 143
# What has failed in the present run, so that each thing is reported once; and the calls that W&B has not answered.
_failed: set[str] = set()
_unanswered: list[threading.Thread] = []


@dataclass(kw_only=True)
class WandbOptions:
    """How a run is logged to Weights & Biases.

    Args:
        mode: `offline` keeps the records in the run's folder, for `wandb sync`. If unset, the WANDB_MODE variable
            decides; without that, the mode is `online` under a sweep's agent and `offline` otherwise.
        project: The W&B project. If unset, the WANDB_PROJECT variable, or `chartless`.
        entity: The team or user that owns the project.
        name: The run's name. If unset, the WANDB_NAME variable, or the name of the run's folder.
        group: A name for runs that belong together, such as the seeds of one experiment.
        tags: Labels to filter runs by.
        notes: A description of the run.
        trees: How many gold and predicted trees to draw in a table. 0 leaves the table out.
        artifacts: Log the grammar and the saved model as artifacts.
    """

    mode: WandbMode | None = None
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)
    notes: str | None = None
    trees: int = 8
    artifacts: bool = True

    def __post_init__(self) -> None:
        if self.mode is not None:
            check_choice("wandb.mode", self.mode, WandbMode)
        if self.trees < 0 or not all(0 < len(tag) <= 64 for tag in self.tags):
            raise InputError("wandb.trees must be 0 or more, and each of wandb.tags have 1 to 64 characters")


class GuardedWandbLogger(WandbLogger):
    """A `WandbLogger` whose failures are warnings. A scheduler's SIGTERM, for one, also kills wandb's own process."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        with guarded(next((key for key, each in metrics.items() if not isinstance(each, int | float)), "the metrics")):
            super().log_metrics(metrics, step)

    def log_hyperparams(self, params: Any) -> None:
        with guarded("the configuration"):
            super().log_hyperparams(params)


def wandb_logger_of(trainer: Trainer) -> WandbLogger | None:
    """Return the trainer's W&B logger, on rank 0 only."""
    return next((each for each in trainer.loggers if isinstance(each, WandbLogger) and trainer.is_global_zero), None)


@contextmanager
def guarded(what: str) -> Iterator[None]:
    """Turn any failure of a block that logs `what` into a warning."""
    try:
        yield
    except Exception as error:
        if what not in _failed:
            _failed.add(what)
            logger.warning("cannot log %s to Weights & Biases, and going on without: %s", what, first_line(error))


def attempt(what: str, call: Callable[[], object]) -> None:
    """Log a table or an artifact. Online, wandb asks the server first, and blocks for as long as that is silent."""
    if not any(thread.is_alive() for thread in _unanswered):
        (thread := threading.Thread(target=guarded(what)(call), daemon=True)).start()
        thread.join(_seconds("WANDB_INIT_TIMEOUT"))
        if thread.is_alive():
            _unanswered.append(thread)
            logger.warning("Weights & Biases is not answering, so tables and artifacts are left out until it does")


def run_arguments(options: WandbOptions, folder: Path) -> dict[str, Any] | None:
    """Return the arguments of `wandb.init` for the options, or `None` if W&B is disabled."""
    in_sweep = bool(os.environ.get("WANDB_SWEEP_ID"))
    mode = options.mode or os.environ.get("WANDB_MODE") or ("online" if in_sweep else "offline")
    name = options.name or os.environ.get("WANDB_NAME") or folder.resolve().name
    # A sweep's agent chooses the project itself.
    project = None if in_sweep else options.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
    labels = {"entity": options.entity, "group": options.group, "tags": options.tags or None, "notes": options.notes}
    return None if mode == "disabled" else {"mode": mode, "name": name, "project": project, **labels}


@contextmanager
def tracked(arguments: dict[str, Any], folder: Path) -> Iterator[Any]:
    """Give the W&B run for these arguments of `wandb.init`, or `None` if W&B cannot start. Close it after the block.

    Raises:
        InputError: wandb refuses the arguments, or is online without an API key.
    """
    # By default wandb keeps its copies of artifacts in the home folder, where they would outlive the run.
    own = {f"WANDB_{name.upper()}_DIR": str(folder.absolute() / "wandb" / name) for name in ("data", "cache")}
    own["WANDB_ERROR_REPORTING"] = "false"
    os.environ.update(added := {name: value for name, value in own.items() if name not in os.environ})
    _failed.clear()
    arguments, run, status = {"dir": str(folder.absolute()), "resume": "allow", **arguments}, None, 1
    try:
        run = _start(arguments)
        with stopping_at_once():
            yield run
        status = 0
    except Stopped:
        status = _PREEMPTED
        raise
    finally:
        # If a scheduler's signal has killed wandb's process too, start another, to tell the sweep.
        if not _finish(run, status) and status == _PREEMPTED and os.environ.get("WANDB_SWEEP_ID"):
            _finish(_start(arguments), status)
        for name in added:
            del os.environ[name]


def _start(arguments: dict[str, Any]) -> Any:
    """Start the run, offline if the server cannot be used."""
    import wandb

    is_offline = arguments.get("mode") in ("offline", "dryrun")
    settings = {"init_timeout": _seconds("WANDB_INIT_TIMEOUT"), "finish_timeout": _seconds("WANDB_FINISH_TIMEOUT")}
    settings |= {"login_timeout": 1, "finish_timeout_raises": True, "quiet": True, "silent": is_offline}
    try:
        # wandb would quietly fall back on a temporary folder if this one did not exist.
        Path(arguments["dir"]).mkdir(parents=True, exist_ok=True)
        run = wandb.init(**{"settings": {**settings, "console": "off", "git_root": os.getcwd()}, **arguments})
        if run.disabled and arguments.get("mode") == "online":
            raise wandb.errors.UsageError("there is no API key")
        run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
        return run
    except Exception as error:
        if isinstance(error, wandb.errors.UsageError | ValueError) or "API_KEY" in str(error):
            advice = "Check the --wandb options and `wandb login`, or use --wandb.mode offline"
            raise InputError(f"cannot start Weights & Biases: {first_line(error).rstrip('.')}. {advice}") from None
        if is_offline:
            logger.warning("cannot start Weights & Biases, so only metrics.csv is written: %s", first_line(error))
            return None
        advice = f"so this run is logged offline; upload it later with `wandb sync {arguments['dir']}/wandb`"
        logger.warning("cannot reach Weights & Biases, %s: %s", advice, first_line(error))
        return _start(arguments | {"mode": "offline"})


def _finish(run: Any, status: int) -> bool:
    """Close the run, if there is one, and tell whether wandb's own process was still there to do so."""
    import wandb

    try:
        if run is not None and status == _PREEMPTED:
            run.mark_preempting()
        if run is not None:
            run.finish(exit_code=status)
    except TimeoutError:
        logger.warning("Weights & Biases lacks some of the run; upload the rest with `wandb sync`")
    except Exception:
        # Forget the dead process and its run, or the next run would be sent to them.
        wandb.run = None
        with suppress(Exception, SystemExit):
            wandb.teardown()
        return False
    return True


def _seconds(variable: str) -> float:
    try:
        return float(os.environ.get(variable) or _TIMEOUTS[variable])
    except ValueError:
        raise InputError(f"{variable} must be a number of seconds") from None
