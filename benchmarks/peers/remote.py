"""Starting a worker in an environment of its own, and calling it."""

import multiprocessing
import os
import subprocess
from pathlib import Path
from typing import Any


class WorkerError(Exception):
    """A request failed, or the worker is gone."""


class Remote:
    """A running `worker.py`.

    Args:
        name: `chartless`, `benepar` or `supar`.
        python: The interpreter.
        path: Replaces `PYTHONPATH`, if given.
        patience: The seconds to wait for an answer before ending the worker.
    """

    def __init__(self, name: str, *, python: str, path: str | None, device: str, threads: int, patience: float) -> None:
        environment = dict(os.environ)
        environment.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads)))
        if path is not None:
            environment["PYTHONPATH"] = path
        if device == "cpu":
            # SuPar takes a GPU if it sees one.
            environment["CUDA_VISIBLE_DEVICES"] = ""
        self._patience = patience
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            command = [python, str(Path(__file__).with_name("worker.py")), name, str(theirs.fileno())]
            # Whatever a peer prints goes to standard error, clear of the table.
            self._process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()], stdout=2)

    def call(self, method: str, *arguments: Any) -> Any:
        """Return what the `Worker` method of that name returns."""
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(self._patience):
                self.close()
                raise WorkerError(f"no answer in {self._patience:g} s")
            error, result = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerError(f"the worker ended with status {self._process.wait()}") from None
        if error is not None:
            raise WorkerError(error)
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
