"""Records: the small JSON files that hold each cell's results."""

import json
import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from chartless import __version__
from chartless.errors import InputError
from chartless.files import write_text

# The earliest records have no version and no seed. Their layout is the same, and their seed was 0.
FORMAT_VERSION = 1
# A point of a learning curve is a figure whose name is this, followed by the number of sentences trained on.
CURVE = "val_raw_f1_after_"


class Records:
    """A folder of records: `CELL.json` for seed 0, and `CELL.seed-N.json` for the others.

    Attributes:
        hardware: The machines named in the records that have been read so far.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hardware: set[str] = set()

    def path(self, cell: str, seed: int) -> Path:
        return self.folder / f"{seeded(cell, seed)}.json"

    def figures(self, cell: str) -> list[dict[str, float]]:
        """Return a cell's figures for each seed that has been run."""
        paths = (*self.folder.glob(f"{cell}.json"), *sorted(self.folder.glob(f"{cell}.seed-*.json")))
        records = list(map(_read, paths))
        self.hardware.update(str(record.get("hardware", "unknown hardware")) for record in records)
        return [record["figures"] for record in records]

    def values(self, cell: str, key: str) -> list[float]:
        return [figures[key] for figures in self.figures(cell) if key in figures]

    def curve(self, cell: str) -> dict[int, list[float]]:
        """Return a cell's dev F1 with each seed, by the number of sentences trained on, in rising order."""
        points: dict[int, list[float]] = {}
        for figures in self.figures(cell):
            for key in filter(lambda key: key.startswith(CURVE), figures):
                points.setdefault(int(key.removeprefix(CURVE)), []).append(figures[key])
        return dict(sorted(points.items()))

    def write(
        self, cell: str, seed: int, arguments: Sequence[str], origin: Mapping[str, Any], figures: Mapping[str, float]
    ) -> None:
        record = {"format_version": FORMAT_VERSION, "arguments": list(map(_portable, arguments)), "seed": seed}
        write_text(self.path(cell, seed), json.dumps({**record, **origin, "figures": figures}) + "\n")


def seeded(cell: str, seed: int) -> str:
    return f"{cell}.seed-{seed}" if seed else cell


def origin(hardware: str) -> dict[str, str | None]:
    """Return the commit, the hardware and the software versions, as a record stores them."""
    software = f"chartless {__version__}, Python {platform.python_version()}, torch {version('torch')}"
    return {"commit": os.environ.get("CHARTLESS_COMMIT") or _commit(), "hardware": hardware, "software": software}


def _read(path: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
        if record.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(f"{path} is of format version {record['format_version']}; upgrade chartless to read it")
        if all(isinstance(value, int | float) for value in record["figures"].values()):
            return record
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(f"{path} is not a record of a cell's figures; move it away to have the cell scored again")


def _portable(argument: str) -> str:
    """Shorten a path among the arguments to its file name, since folders differ from machine to machine."""
    flag, joined, value = argument.partition("=") if argument.startswith("--") else ("", "", argument)
    return flag + joined + (Path(value).name if os.sep in value and os.path.exists(value) else value)


def _commit() -> str | None:
    """Return the commit of chartless's own clone. An installed copy has none, even inside another repository."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=Path(__file__).parent, capture_output=True, text=True).stdout

    try:
        if not git("ls-files", "__init__.py"):
            return None
        return git("describe", "--always", "--dirty", "--exclude=*").strip() or None
    except OSError:
        return None
