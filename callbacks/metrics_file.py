"""The logger that keeps a run's `metrics.csv`."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from chartless.callbacks.locking import locked
from chartless.errors import InputError
from chartless.files import write_text
from chartless.runs import Run, keep_earlier

logger = logging.getLogger(__name__)


class MetricsFile(Logger):
    """Appends rows to a run's CSV file. Lightning's `CSVLogger` would erase it on resuming or testing the run.

    If the file cannot be written, training goes on, and the rows wait in memory for the next attempt.
    """

    name, version = "", ""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self.path = run, run.metrics
        self._columns: list[str] = []
        self._unwritten: list[Mapping[str, Any]] = []
        # The file's size after our last write. If it has changed, another program has written to the file.
        self._size = -1

    @property
    def save_dir(self) -> str:
        return str(self.run.folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Log nothing, because the hyperparameters are in the run's `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._unwritten.append({"step": step, **metrics})
        try:
            # `test` may run during `fit`, and rewrites the file to add its columns.
            with locked(self.path, wait=2):
                is_ours = self.path.exists() and self.path.stat().st_size == self._size
                if is_ours and all(row.keys() <= {*self._columns} for row in self._unwritten):
                    with self.path.open("a", newline="", encoding="utf-8") as file:
                        csv.DictWriter(file, self._columns).writerows(self._unwritten)
                else:
                    self._rewrite([*self._read(), *self._unwritten])
                self._unwritten, self._size = [], self.path.stat().st_size
        except (OSError, InputError) as error:
            if len(self._unwritten) == 1:
                logger.warning("%s lacks the latest rows, and gets them when it can be written: %s", self.path, error)

    def forget_from(self, step: int) -> None:
        """Drop the rows of that step and later ones, which a resumed run will log again. A user's own rows stay."""
        if self.path.exists():
            with locked(self.path, wait=2):
                rows = self._read()
                self._rewrite([row for row in rows if not (_is_number(row.get("step")) and float(row["step"]) >= step)])

    def _rewrite(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        write_text(self.path, _as_text(self._columns, rows))

    def _read(self) -> list[dict[str, str]]:
        """Return the file's rows. If another program has saved it, keep a copy, since a rewrite may lose parts."""
        content = self.path.read_bytes() if self.path.exists() else b""
        try:
            rows = self.run.read_metrics()
        except InputError as error:
            logger.warning("%s, so a new file is begun", error)
            rows = []
        header = next(csv.reader(content.decode(errors="replace").splitlines()[:1]), [])
        is_plain = "step" in header and all(row.keys() <= {*header} for row in rows)
        if content and not (is_plain and _as_text(header, rows).encode() == content[: content.rfind(b"\n") + 1]):
            keep_earlier(self.path)
        return rows


def _as_text(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), columns)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _is_number(cell: str | None) -> bool:
    return bool(cell) and str(cell).replace(".", "", 1).isdigit()
