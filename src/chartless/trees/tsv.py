"""Writing users' words into tab-separated files."""

import re
from collections.abc import Iterable
from typing import TextIO

# What a spreadsheet would compute or run. Signs, dashes and `-LRB-` are left as they are.
_FORMULA = re.compile(r"=.|[-+@].*[(|!]", re.DOTALL)
_SPECIAL = re.compile('["\t\r\n]')


def write_rows(rows: Iterable[Iterable[object]], file: TextIO) -> None:
    """Write rows as R, pandas and spreadsheets read them. A cell that would be a formula gets an apostrophe first."""
    file.writelines("\t".join(_cell(str(value)) for value in row) + "\n" for row in rows)


def _cell(text: str) -> str:
    # Not `csv`, which leaves a lone carriage return unquoted unless lines end in one.
    text = f"'{text}" if _FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text
