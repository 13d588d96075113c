"""The rule for a run's folder: one `fit` at a time, a used folder only with `--resume`, and no user's file replaced."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from chartless.callbacks.locking import locked
from chartless.errors import InputError
from chartless.models.locations import MANIFEST
from chartless.runs import Run

logger = logging.getLogger(__name__)


@contextmanager
def claimed(run: Run, *, resume: bool, reports: Sequence[Path] = ()) -> Iterator[None]:
    """Lock the folder for the block, or raise `InputError`. `reports` are further files that callbacks will write."""
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {run.folder}: {error.strerror}; choose another --output") from None
    if not os.access(run.folder, os.W_OK):
        raise InputError(f"{run.folder} is read-only; choose another --output")
    try:
        with locked(run.folder, inside=True):
            if not resume and run.has_results():
                raise InputError(f"{run.folder} already holds a run; go on with --resume, or choose another --output")
            # Loading such a folder would always give the model that is already there, and never the run's.
            if (run.folder / MANIFEST).is_file() and not run.checkpoint.is_file():
                raise InputError(f"{run.folder} is a saved model, so it cannot hold a run; choose another --output")
            taken = list(filter(os.path.lexists, (run.config, run.metrics, run.record, *reports)))
            if taken and not is_run(run):
                raise InputError(f"fit would replace {taken[0]}, which is no run's; rename it, or change --output")
            yield
    finally:
        # This removes the folder only if a fit that could not start has left it empty.
        with suppress(OSError):
            run.folder.rmdir()


def is_run(run: Run) -> bool:
    """Tell whether the files in the folder are a run's own."""
    with suppress(InputError):
        return run.checkpoint.is_file() or (run.record.is_file() and bool(run.read_record()))
    return False


def checkpoint_to_resume(run: Run, start: str | None) -> str | None:
    """Return the run's checkpoint. If it has none yet, return `start`, the one that it began from, if any."""
    if run.checkpoint.is_file():
        return str(run.checkpoint)
    # A run that was killed just after it had exported its first model is still unfinished.
    if run.has_results() and run.read_record().finished is not False:
        raise InputError(f"there is nothing to resume: {run.folder} holds a model, but {run.checkpoint} is missing")
    logger.info("%s has no checkpoint yet, so training starts from %s", run.folder, start or "the beginning")
    return start
