"""Records: the small JSON files that hold each cell's results."""

import json
import logging
import os
import platform
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from chartless import __version__
from chartless.errors import InputError
from chartless.experiments.comparison import Result
from chartless.files import write_text

logger = logging.getLogger(__name__)

# The earliest records have no version and no seed. They are of version 1, and their seed was 0.
FORMAT_VERSION = 2
# In version 1, a point of a learning curve is a figure whose name is this, followed by the sentences trained on.
_OLD_POINT = "val_raw_f1_after_"


class Records:
    """A folder of records: `CELL.json` for seed 0, and `CELL.seed-N.json` for the others.

    Attributes:
        origins: How the results that have been returned so far were made.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.origins: set[str] = set()

    def path(self, cell: str, seed: int) -> Path:
        return self.folder / f"{seeded(cell, seed)}.json"

    def read(self, cell: str) -> dict[int, dict[str, Any]]:
        """Return a cell's record for each seed that has been run."""
        paths = (*self.folder.glob(f"{cell}.json"), *sorted(self.folder.glob(f"{cell}.seed-*.json")))
        return {record.get("seed", 0): record for record in map(_read, paths)}

    def results(self, cell: str) -> list[Result]:
        """Return a cell's result for each seed. Seeds that ended by the clock are never averaged with others."""
        records = list(self.read(cell).values())
        if 0 < sum(map(_ended_by_clock, records)) < len(records):
            logger.warning("%s: the seeds that ended by the clock are left out; move their records away", cell)
            records = [record for record in records if not _ended_by_clock(record)]
        for record in records:
            clock = ", in a fixed time and not on a fixed number of sentences" if _ended_by_clock(record) else ""
            self.origins.add(f"{record.get('hardware', 'unknown hardware')}{clock}")
        return list(map(_result, records))

    def write(self, cell: str, seed: int, arguments: Sequence[str], hardware: str, result: Result) -> None:
        record = {"format_version": FORMAT_VERSION, "arguments": list(map(_portable, arguments)), "seed": seed}
        write_text(self.path(cell, seed), json.dumps({**record, **origin(hardware), **result._asdict()}) + "\n")


def seeded(cell: str, seed: int) -> str:
    return f"{cell}.seed-{seed}" if seed else cell


def origin(hardware: str) -> dict[str, str | None]:
    """Return the commit, the hardware and the software versions, as a record stores them."""
    software = f"chartless {__version__}, Python {platform.python_version()}, torch {version('torch')}"
    return {"commit": os.environ.get("CHARTLESS_COMMIT") or _commit(), "hardware": hardware, "software": software}


def _read(path: Path) -> dict[str, Any]:
    try:
        record = {"format_version": 1, "arguments": [], "curve": [], **json.loads(path.read_bytes())}
        is_newer = record["format_version"] > FORMAT_VERSION
        if not is_newer and all(isinstance(value, int | float) for value in record["figures"].values()):
            return record
    except (ValueError, TypeError, KeyError, AttributeError):
        is_newer = False
    if is_newer:
        raise InputError(f"{path} is of format version {record['format_version']}; upgrade chartless to read it")
    raise InputError(f"{path} is not a record of a cell's figures; move it away to have the cell scored again")


def _ended_by_clock(record: dict[str, Any]) -> bool:
    return record["format_version"] == 1 and not {"scale-cpu", "scale-gpu"}.isdisjoint(record["arguments"])


def _result(record: dict[str, Any]) -> Result:
    figures, curve = record["figures"], record["curve"]
    for name in [name for name in figures if name.startswith(_OLD_POINT)]:
        curve.append({"sentences": int(name.removeprefix(_OLD_POINT)), "val_raw_f1": figures.pop(name)})
    for point in curve:
        if "operations_per_sentence" in figures and "sentences" in point:
            point["operations"] = point["sentences"] * figures["operations_per_sentence"]
    return Result(figures, curve)


def _portable(argument: str) -> str:
    """Shorten a path among the arguments to its file name, since folders differ from machine to machine."""
    flag, joined, value = argument.partition("=") if argument.startswith("--") else ("", "", argument)
    return flag + joined + (Path(value).name if os.sep in value and os.path.exists(value) else value)


def _commit() -> str | None:
    """Return the commit of chartless's own clone. An installed copy has none, even inside another repository."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=Path(__file__).parent, capture_output=True, text=True).stdout

    try:
        return git("describe", "--always", "--dirty", "--exclude=*").strip() if git("ls-files", "__init__.py") else None
    except OSError:
        return None
