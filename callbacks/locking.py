"""Keeping two trainings from writing to the same place."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from pytorch_lightning import Callback, LightningModule, Trainer

from chartless.distributed import failing_together
from chartless.errors import InputError

logger = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, *, inside: bool = False, wait: float = 0) -> Iterator[None]:
    """Hold the lock on a file or folder, or raise `InputError` if someone else has it.

    The operating system frees the lock when its holder dies, so a lock file that a kill leaves behind blocks nobody.

    Args:
        inside: Keep the lock file in the folder `path`, and not beside it.
        wait: How many seconds to wait for another holder.
    """
    real = path.resolve()
    file = real / ".lock" if inside else real.with_name(f".{real.name}.lock")
    # filelock's soft fallback treats the file's existence as the lock, so a kill would leave it locked for ever.
    lock = FileLock(file, timeout=wait, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{path} is in use by another training; wait for it to end, or choose another place") from None
    except (OSError, NotImplementedError) as error:
        _warn_unlocked(file.parent, getattr(error, "strerror", None) or str(error))
    try:
        yield
    finally:
        if lock.is_locked:
            # Delete it before releasing it, or this could delete the next holder's file.
            with suppress(OSError):
                file.unlink()
            lock.release()


@cache
def _warn_unlocked(folder: Path, cause: str) -> None:
    logger.warning("cannot lock files in %s (%s), so take care that no other training writes there", folder, cause)


class SoleWriter(Callback):
    """A callback that locks its output during `fit`. Rank 0 takes the lock, and if it cannot, all ranks fail."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._held = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            with failing_together(trainer.world_size):
                if trainer.is_global_zero:
                    self._held.enter_context(locked(self._output))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._held.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._held.close()
