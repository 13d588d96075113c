"""Saving a checkpoint when a signal stops training, and at regular times in case a kill comes without warning."""

import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, Trainer

from chartless.callbacks.checkpoint import LastCheckpoint
from chartless.errors import first_line
from chartless.lightning_modules.trainers import is_fitting

logger = logging.getLogger(__name__)


class Stopped(SystemExit):
    """Ends a run that a signal has stopped. `requeues` says whether the signal was SLURM's SIGUSR1."""

    def __init__(self, *, requeues: bool = False) -> None:
        super().__init__(128 + signal.SIGTERM)
        self.requeues = requeues


class Preemption(Callback):
    """On SIGTERM, or on SIGUSR1 in a SLURM job, finishes the optimiser step, saves the checkpoint and raises `Stopped`.

    This replaces Lightning's signal handlers, which communicate at whatever moment the signal arrives, and so put the
    ranks out of step. Outside training, a signal simply ends the process.

    Args:
        checkpoint: The callback that saves the checkpoint, if the run keeps one.
        minutes: Also save at this interval.
    """

    def __init__(self, checkpoint: LastCheckpoint | None = None, minutes: float | None = None) -> None:
        self.checkpoint, self.minutes = checkpoint, minutes

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._saved_at, self._signals = time.monotonic(), set[int]()
        handle_signals(lambda number, _: self._signals.add(number))
        # The ranks agree through the CPU, so that no step waits for its GPU.
        self._group = dist.new_group(backend="gloo") if trainer.world_size > 1 else None

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # As an optimiser step begins, the last one has been logged, and validated if that was due.
        if batch_idx % trainer.accumulate_grad_batches:
            return
        is_late = self.minutes is not None and time.monotonic() - self._saved_at >= 60 * self.minutes
        votes = torch.tensor([is_late, len(self._signals), len(self._signals - {signal.SIGTERM})])
        if self._group is not None:
            dist.all_reduce(votes, group=self._group)
        saves, stops, requeues = map(bool, votes.tolist())
        if (saves or stops) and self.checkpoint is not None:
            self.checkpoint.save(trainer)
            self._saved_at = time.monotonic()
        if stops:
            advice = ", which is saved; go on with --resume" if self.checkpoint else ""
            logger.warning("a signal stopped training after step %d%s", trainer.global_step, advice)
            # If another rank failed, SLURM could end the job before rank 0 has requeued it.
            raise SystemExit(0) if requeues and not trainer.is_global_zero else Stopped(requeues=requeues)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not is_fitting(trainer):
            handle_signals(signal.SIG_DFL)

    on_test_start = on_predict_start = on_validation_start


def handle_signals(handler: Any) -> None:
    """Install a handler for the signals that stop a run. Lightning restores the earlier ones when its run ends."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
        if "SLURM_JOB_ID" in os.environ:
            signal.signal(signal.SIGUSR1, handler)


@contextmanager
def stopping_at_once() -> Iterator[None]:
    """Raise `Stopped` on a SIGTERM that comes before training, so that the W&B run can be marked and closed."""

    def stop(*_: Any) -> None:
        raise Stopped

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield


def requeue() -> None:
    """Ask SLURM to run this job again. That ends the job's processes."""
    # One task of a job array shares its id with the whole array, so name the task explicitly.
    name = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}" if "SLURM_ARRAY_JOB_ID" in os.environ else "{SLURM_JOB_ID}"
    try:
        subprocess.run(["scontrol", "requeue", name.format_map(os.environ)], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        logger.error("cannot requeue the job: %s", first_line(error))
