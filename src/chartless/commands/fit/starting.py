"""Finding the checkpoint or the saved model that a command starts from."""

import argparse
import logging
import os
from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.io import TorchCheckpointIO

from chartless.callbacks.checkpoint import starting_point
from chartless.commands.fit.config_files import config_settings
from chartless.commands.fit.runs import Run
from chartless.errors import InputError, first_line
from chartless.models.descriptions import described_model
from chartless.models.loading import CHECKPOINT_KEY, read_checkpoint

logger = logging.getLogger(__name__)


def init_flag(arguments: list[str]) -> str | None:
    """Return the model that `fit --init` names, unless the run is resumed and may no longer need it."""
    parser = argparse.ArgumentParser(prog="chartless fit", add_help=False, allow_abbrev=False)
    parser.add_argument("--init")
    parser.add_argument("--output")
    known, _ = parser.parse_known_args(arguments)
    has_begun = "--resume" in arguments and known.output and Run(Path(known.output)).config.is_file()
    return known.init if arguments[0] == "fit" and known.init != "null" and not has_begun else None


def original_init(run: Run, given: str | None) -> str | None:
    """Return the model that a run with a checkpoint was started from, and warn if another is given now."""
    own: str | None = (config_settings(run.config) or {"init": given}).get("init")
    if given and own not in (given, os.path.abspath(os.path.expanduser(given))):
        logger.warning("%s goes on from its own checkpoint, so --init %s has no effect", run.folder, given)
    return own


def resumed_checkpoint(run: Run, given: str | None) -> str | None:
    """Return the run's checkpoint. If it has none yet, return `given`, or else the one that it started from."""
    if run.checkpoint.is_file():
        return str(run.checkpoint)
    if (pending := starting_point(run.checkpoint)).is_file():
        given = given or pending.read_text(encoding="utf-8") or None
    elif run.has_results():
        raise InputError(f"there is nothing to resume: {run.folder} holds a model, but {run.checkpoint} is missing")
    logger.info("%s has no checkpoint yet, so training starts from %s", run.folder, given or "the beginning")
    return given


class ReadCheckpoint(TorchCheckpointIO):
    """Reads a checkpoint for the command line, and hands the same contents to the Trainer, to read it only once.

    Attributes:
        model: The checkpoint's model, still without its weights.
        position: The step and epoch under which its metrics were logged.
    """

    def __init__(self, path: str) -> None:
        super().__init__()
        try:
            state = read_checkpoint(Path(path))
            self.path, self.model = path, described_model(state[CHECKPOINT_KEY])
        except Exception as error:  # torch.load fails in many ways on a damaged file
            raise InputError(f"cannot load the checkpoint {path}: {first_line(error)}") from None
        self.position = {"step": max(0, state.get("global_step", 0) - 1), "epoch": state.get("epoch", 0)}
        self._unused: dict[str, dict[str, Any]] = {path: state}

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._unused.pop(str(path), None) or super().load_checkpoint(path, *args, **kwargs)
