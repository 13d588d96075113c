"""A run's folder: the paths of its files, and the reading of those that other commands need. It imports no torch."""

import json
import logging
import os
import re
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from chartless.errors import InputError, first_line
from chartless.files import RUN_MODEL, Source, replacing_file, scan_lines, write_text
from chartless.text.delimited import find_header, records

logger = logging.getLogger(__name__)

_RECORD_VERSION = 2
# How a number is spelled under each decimal mark. Its thousands may be grouped by the other mark, or by spaces.
_NUMBER = {
    mark: re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}([{other}'\s]\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_UNFINISHED_NUMBER = re.compile(r"-|-?[\d.]*(\.|\de[-+]?)")


@dataclass
class RunRecord:
    """A run's `run.json`.

    Attributes:
        model: The `step` and `epoch` under which the saved model's metrics are logged.
        wandb: The `id`, `project` and `entity` of the W&B run that `fit` logs to.
        finished: Whether the latest `fit` reached its end. `None` in version 1, which did not record this.
        parameters: The model's number of weights. `None` in version 1.
    """

    model: dict[str, int] = field(default_factory=dict)
    wandb: dict[str, str] = field(default_factory=dict)
    finished: bool | None = None
    parameters: int | None = None


class Run:
    """The files of a run, which need not exist yet."""

    def __init__(self, folder: Source) -> None:
        self.folder = Path(folder).expanduser()
        self.model = self.folder / RUN_MODEL
        self.checkpoint = self.folder / "checkpoints" / "last.ckpt"
        self.config = self.folder / "config.yaml"
        self.grammar = self.folder / "grammar.pcfg"
        self.metrics = self.folder / "metrics.csv"
        self.record = self.folder / "run.json"

    @classmethod
    def holding(cls, model: Source) -> "Run":
        """Return the run for the path of a run's folder or of its `model` folder."""
        path = Path(model).expanduser()
        return cls(path.parent if path.name == RUN_MODEL and not (path / RUN_MODEL).exists() else path)

    def has_results(self) -> bool:
        return self.checkpoint.exists() or self.model.exists()

    def read_config(self) -> dict[str, Any]:
        """Return the settings in `config.yaml`, or nothing if there is no such file."""
        try:
            config = yaml.safe_load(self.config.read_bytes()) if self.config.is_file() else {}
        except yaml.YAMLError as error:
            raise InputError(f"{self.config}: {first_line(error)}") from None
        if not isinstance(config, dict):
            raise InputError(f"{self.config} is not a run's config")
        return config

    @property
    def data(self) -> dict[str, Any]:
        """The datamodule's arguments, or nothing if there is no config."""
        return dict((self.read_config().get("data") or {}).get("init_args") or {})

    def read_record(self) -> RunRecord:
        """Return the contents of `run.json`, or an empty record if there is no such file."""
        if not self.record.is_file():
            return RunRecord()
        try:
            stored = json.loads(self.record.read_bytes())
            if stored["format_version"] <= _RECORD_VERSION:
                later = stored.get("finished"), stored.get("parameters")
                return RunRecord(dict(stored["model"]), dict(stored["wandb"]), *later)
        except (ValueError, KeyError, TypeError):
            advice = "move it away, and resuming will start a new W&B run"
            raise InputError(f"{self.record} is damaged, or is not a run's record; {advice}") from None
        raise InputError(f"{self.record} is from a newer release; upgrade chartless")

    def write_record(self, record: RunRecord) -> None:
        write_text(self.record, json.dumps({"format_version": _RECORD_VERSION, **asdict(record)}, indent=1) + "\n")

    def read_metrics(self) -> list[dict[str, str]]:
        """Return the filled cells of each row of `metrics.csv`, which a spreadsheet may have saved again.

        A last row that a kill cut short is left out.

        Raises:
            InputError: The file has no column called `step`.
        """
        lines = list(scan_lines(self.metrics, nameable=False, verbatim=True)) if self.metrics.exists() else []
        if not lines:
            return []
        header = find_header(lines[:20], lambda row: "step" in (cell.strip().lower() for cell in row.cells))
        if header is None:
            raise InputError(f"{self.metrics} has no column called step")
        names = list(map(_column_name, header.record.cells))
        rows = [row.cells for row in records(lines[header.record.line :], header.separator) if row.filled]
        is_unended = rows and not lines[-1].text.endswith(("\n", "\r"))
        if is_unended and (len(rows[-1]) < len(names) or _UNFINISHED_NUMBER.fullmatch(rows[-1][-1])):
            rows.pop()
        # One cell such as 1,700 is ambiguous, so take the decimal mark that makes more of all the cells numbers.
        cells = [cell.strip() for row in rows for cell in row]
        mark = max(_NUMBER, key=lambda mark: sum(bool(_NUMBER[mark].fullmatch(cell)) for cell in cells))
        return [
            {name: _plain(cell.strip(), mark) for name, cell in zip(names, row, strict=False) if name and cell.strip()}
            for row in rows
        ]


def keep_earlier(path: Path) -> None:
    """Copy a file that is about to be replaced to `earlier-N-NAME` beside it, with the first `N` that is free."""
    content = path.read_bytes()
    for copy in (path.with_name(f"earlier-{number}-{path.name}") for number in count(1)):
        if not os.path.lexists(copy):
            with replacing_file(copy) as file:
                file.write(content)
            logger.info("%s is being rewritten; its earlier version is kept as %s", path, copy.name)
        if copy.is_file() and copy.read_bytes() == content:
            return


def _column_name(heading: str) -> str:
    """Turn a retyped heading such as `Train Loss` back into the logged name."""
    heading = heading.strip()
    return heading.lower().replace(" ", "_") if heading.istitle() or heading.isupper() else heading


def _plain(cell: str, mark: str) -> str:
    """Return a number as Python spells it, and any other cell as it is."""
    return re.sub(rf"[^-+\deE{mark}]", "", cell).replace(mark, ".") if _NUMBER[mark].fullmatch(cell) else cell
