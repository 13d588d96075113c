"""The JSON reports in which these scripts save their tables, for docs/tools/results.py to put into the manual."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chartless.experiments.reproduce.records import origin
from chartless.files import write_text
from chartless.inference.hardware import choose_device, describe_device
from chartless.text.printing import markdown_table

FORMAT_VERSION = 1


class Grid(NamedTuple):
    """A header and rows of text, which `str` turns into Markdown."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return markdown_table(self.header, self.rows)


def save_tables(path: Path | None, tables: Mapping[str, Grid], **details: Any) -> None:
    """Save the tables with a description of the machine, and any `details`. Does nothing if `path` is `None`."""
    if path is not None:
        header = {"format_version": FORMAT_VERSION, **origin(describe_device(choose_device("cpu")))}
        write_text(path, json.dumps({**header, "tables": dict(tables), **details}) + "\n")


def publish(path: Path | None, tables: Mapping[str, Grid], **details: Any) -> None:
    """Print the tables, and save them."""
    print(*tables.values(), sep="\n\n")
    save_tables(path, tables, **details)
