"""Writing users' words into tab-separated files."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

# What a spreadsheet would compute or run. Signs, dashes and `-LRB-` are left as they are.
_FORMULA = re.compile(r"=.|[-+@].*[(|!]", re.DOTALL)


def write_rows(rows: Iterable[Iterable[object]], file: TextIO) -> None:
    """Write rows as R, pandas and spreadsheets read them. A cell that would be a formula gets an apostrophe first."""
    writer = csv.writer(file, delimiter="\t", lineterminator="\n")
    writer.writerows([f"'{cell}" if _FORMULA.match(str(cell)) else cell for cell in row] for row in rows)
