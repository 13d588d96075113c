"""A command's logger for Weights & Biases."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pytorch_lightning.loggers import Logger, WandbLogger

from chartless.callbacks.wandb_runs import DEFAULT_PROJECT, GuardedWandbLogger, WandbOptions, run_arguments, tracked
from chartless.commands.fit.trainer import listed
from chartless.runs import Run

# The arguments of a `WandbLogger` that `wandb.init` does not take, or takes under another name.
_LOGGER_ONLY = ("log_model", "prefix", "checkpoint_name", "add_file_policy")
_RENAMED = {"save_dir": "dir", "version": "id"}


class WandbPlan(NamedTuple):
    """The arguments of `wandb.init`, or `None` to start no run, and those of the `WandbLogger`."""

    run: dict[str, Any] | None
    logger: dict[str, Any]


def plan_wandb(config: Any, run: Run) -> WandbPlan:
    """Return how to log to W&B. A plain `WandbLogger` is taken out of the config, to be started like the built-in."""
    loggers = listed(config.trainer.logger)
    for own in (each for each in loggers if not isinstance(each, bool)):
        if (kind := resolve_name(own.class_path)) is WandbLogger:
            config.trainer.logger = [each for each in loggers if each is not own]
            given = {name: value for name, value in own.init_args.items() if value} | own.get("dict_kwargs", {})
            of_logger = {name: given.pop(name) for name in _LOGGER_ONLY if name in given}
            mode = {"mode": "offline"} if given.pop("offline", False) else {}
            return WandbPlan({_RENAMED.get(name, name): value for name, value in given.items()} | mode, of_logger)
        if issubclass(kind, WandbLogger):
            return WandbPlan(None, {})
    return WandbPlan(run_arguments(WandbOptions(**config.wandb), run.folder), {})


@contextmanager
def wandb_loggers(run: Run, plan: WandbPlan, earlier: dict[str, str]) -> Iterator[list[Logger]]:
    """Yield a list of the run's W&B logger, which is empty if W&B is off.

    `earlier` names the W&B run to go on with, if any, and is updated to name the present one.
    """
    if plan.run is None:
        yield []
        return
    # A sweep's agent chooses the run's id itself, and a run that is sent to another project is a new one there.
    is_same = all(plan.run.get(key) in (None, DEFAULT_PROJECT, value) for key, value in earlier.items())
    goes_on = earlier if is_same and not os.environ.get("WANDB_SWEEP_ID") else {}
    with tracked({"job_type": "fit", **plan.run, **goes_on}, run.folder) as started:
        if started is None:
            yield []
            return
        earlier.clear()
        earlier.update((key, value) for key in ("id", "project", "entity") if (value := getattr(started, key)))
        yield [GuardedWandbLogger(experiment=started, save_dir=run.folder, **plan.logger)]
