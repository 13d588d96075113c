"""Reading minimal pairs from a TSV file, or from JSON lines as BLiMP publishes them."""

import csv
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chartless.errors import InputError
from chartless.files import Source, read_lines, source_name

# What a file may call each column, the preferred name first.
_GOOD = ("sentence_good", "good", "grammatical", "acceptable")
_BAD = ("sentence_bad", "bad", "ungrammatical", "unacceptable")
_GROUP = ("uid", "group", "condition", "phenomenon")


class Pair(NamedTuple):
    """An acceptable sentence and an unacceptable one, as they are written. `place` names their file and line."""

    good: str
    bad: str
    group: str
    place: str


def read_pairs(source: Source, encoding: str | None = None) -> list[Pair]:
    name = source_name(source)
    lines = [(f"{name}, line {number}", text) for number, text in read_lines(source, encoding) if text.strip()]
    is_json = bool(lines) and lines[0][1].lstrip().startswith("{")
    pairs = list(_from_json(lines) if is_json else _from_tsv(lines))
    if not pairs:
        raise InputError(f"{name} has no pairs; expected a good and a bad sentence a line, with a tab between them")
    for pair in pairs:
        if not (pair.good and pair.bad):
            raise InputError(f"{pair.place}: the {'bad' if pair.good else 'good'} sentence is missing")
    return pairs


def _from_json(lines: Sequence[tuple[str, str]]) -> Iterator[Pair]:
    for place, text in lines:
        try:
            record = {_column_name(key): value for key, value in json.loads(text).items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{place}: expected one JSON object a line") from None
        good, bad, group = (next((record[n] for n in names if n in record), None) for names in (_GOOD, _BAD, _GROUP))
        if not isinstance(good, str) or not isinstance(bad, str):
            raise InputError(f"{place}: expected text under the keys {_GOOD[0]} and {_BAD[0]}")
        yield Pair(good.strip(), bad.strip(), "" if group is None else str(group), place)


def _from_tsv(lines: Sequence[tuple[str, str]]) -> Iterator[Pair]:
    rows = [(place, cells) for place, text in lines if any(cells := _cells(text))]
    # A title has text in its first cell alone.
    if rows and not any(rows[0][1][1:]):
        del rows[0]
    header = [_column_name(cell) for cell in rows[0][1]] if rows else []
    columns = [next((header.index(n) for n in names if n in header), None) for names in (_GOOD, _BAD, _GROUP)]
    if columns[:2] != [None, None]:
        if None in columns[:2]:
            raise InputError(f"{rows[0][0]}: the header needs the columns {_GOOD[0]} and {_BAD[0]}")
        del rows[0]
    elif any(any(cells[3:]) for _, cells in rows):
        raise InputError(f"{rows[0][0]}: with over three columns, a header must name {_GOOD[0]} and {_BAD[0]}")
    else:
        columns = [0, 1, 2]
    for place, cells in rows:
        good, bad, group = (cells[at] if at is not None and at < len(cells) else "" for at in columns)
        yield Pair(good, bad, group, place)


def _cells(text: str) -> list[str]:
    """Split at tabs. Quotes are a spreadsheet's if they are well formed, and otherwise part of the sentence."""
    try:
        cells = next(csv.reader([text], delimiter="\t", strict=True))
    except csv.Error:
        cells = text.split("\t")
    return [cell.strip() for cell in cells]


def _column_name(text: str) -> str:
    return "_".join(text.lower().split())
