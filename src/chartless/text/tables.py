"""Streaming the rows of a CSV, TSV, JSONL or Parquet file."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from chartless.errors import InputError, first_line
from chartless.files import STDIN, Line, Source, scan_lines, source_name
from chartless.text.columns import NoColumnError, Wanted, distinct_names, find_column, matching_names, name_columns
from chartless.text.delimited import NO_SEPARATOR, RULE_OR_BLANK, SEPARATORS, Header, Record, find_header, records

logger = logging.getLogger(__name__)

TableFormat = Literal["csv", "tsv", "jsonl", "parquet"]

_SUFFIXES: dict[str, TableFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
# The header, or the keys of JSON objects, are looked for in this many lines.
_TOP_LINES = 50
_MOST_WARNINGS = 20
_PARQUET_BATCH_ROWS = 1_024
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|\}|$)|\s*\[\s*$')
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FENCE = re.compile(r"```\w*\s*")


class Row(NamedTuple):
    """One row of a table.

    Attributes:
        number: Its position among the table's rows, from 1. The header and wholly empty rows do not count.
        line: The line of the file on which it starts. Parquet has no lines.
        cells: Its values by column name. Those of a CSV or TSV file are strings, exactly as written.
        problem: Why the row could not be read, if it could not. `cells` then holds what could be saved.
    """

    number: int
    line: int | None
    cells: dict[str, Any]
    problem: str | None = None

    def text(self, column: str) -> str:
        """Return a cell as text, which is empty for a missing value.

        Raises:
            InputError: The row has a `problem`, or the cell holds something else, such as a list.
        """
        value = self.cells.get(column)
        if self.problem:
            raise InputError(self.problem)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if not isinstance(value, str | int | float):
            raise InputError(f"the column {column!r} holds a {type(value).__name__} value, not text")
        return str(value)


@dataclass(frozen=True)
class Table:
    """An open table. Its rows can be read once.

    Attributes:
        name: What messages call the file.
        format: The file's format. Any delimited text whose separator is not a tab is `csv`.
        columns: The names of all columns, in order. For JSONL, these are the keys in the first lines.
        found: For each column that was asked for, its name as the table spells it.
        rows: The rows, streamed.
        separator: What separates the cells of a CSV or TSV file.
    """

    name: str
    format: TableFormat
    columns: list[str]
    found: list[str]
    rows: Iterator[Row]
    separator: str | None = None

    def place(self, row: Row) -> str:
        """Return the file and the line or row, for the start of a message."""
        return f"{self.name}, row {row.number}" if row.line is None else f"{self.name}, line {row.line}"


def format_by_name(source: Source) -> TableFormat | None:
    """Return the format that a file's name stands for, if it is a table's."""
    return _SUFFIXES.get(Path(str(source).lower().removesuffix(".gz")).suffix)


def read_table(source: Source, *wanted: Wanted, encoding: str | None = None) -> Table:
    """Open a table, or standard input for `-`, and read as far as its header.

    Args:
        source: A CSV, TSV, JSONL or Parquet file. The format and the separator are recognised from the content.
        wanted: The columns that the table must have. Letter case and surrounding spaces do not matter.
        encoding: The text's encoding, if it is not UTF-8 and has no byte order mark.

    Raises:
        InputError: The file is no table, or a wanted column is absent or ambiguous. A fault in a single row raises
            nothing, and becomes that row's `problem`.
    """
    if format_by_name(source) == "parquet":
        return _parquet_table(source, wanted)
    return table_of_lines(scan_lines(source, encoding, verbatim=True), source, *wanted)


def table_of_lines(lines: Iterable[Line], source: Source, *wanted: Wanted) -> Table:
    """Do as `read_table` does, with lines that `scan_lines(source, verbatim=True)` has already read."""
    name, lines = source_name(source), iter(lines)
    top = list(islice(lines, _TOP_LINES))
    first = next((line for line in top if line.problem or not _is_filler(line.text)), None)
    if first is None:
        raise InputError(f"{name}: the table is empty")
    if first.problem and first.text.startswith("PAR1"):
        return _parquet_table(source, wanted)
    if first.problem and first.text.startswith("PK\x03\x04"):
        raise InputError(f"{name}: this is a zip archive or a spreadsheet's own format; save the table as CSV")
    if _JSON_START.match(first.text) or format_by_name(source) == "jsonl":
        return _json_table(top, lines, name, wanted)
    header = find_header(top, lambda row: all(matching_names(row.cells, each) for each in wanted)) if wanted else None
    header = header or find_header(top, lambda row: row.filled > 1) or find_header(top, lambda row: True)
    if header is None:
        raise InputError(f"{name}: the table is empty")
    if problem := header.record.problem or (first.problem if "\x00" in first.text else None):
        raise InputError(f"{name}, line {header.record.line}: {problem}")
    found = [find_column(header.record.cells, each, name).strip() for each in wanted]
    _check_titles(header, name)
    separator, top = header.separator, top[header.record.line - 1 :]
    if separator == "|" and len(top) > 1 and "--" in top[1].text and RULE_OR_BLANK.fullmatch(top[1].text):
        top[1] = top[1]._replace(text="\n")
    lines = chain(top, lines)
    candidates = f"{SEPARATORS} " if separator == NO_SEPARATOR else "" if header.skips_spaces else separator
    if after_names := next((each for each in candidates if _has_row_names(top, each)), None):
        logger.warning("%s: the header is one cell short, so each row's first cell is read as R's row name", name)
        separator, lines = after_names, _as_spreadsheet(lines, after_names)
    below = records(lines, separator, skips_spaces=header.skips_spaces)
    names = next(below).cells
    rows = _delimited_rows(below, names, name)
    if separator == NO_SEPARATOR:
        separator = "\t" if format_by_name(source) == "tsv" else ","
    return Table(name, "tsv" if separator == "\t" else "csv", distinct_names(names), found, rows, separator)


def _has_row_names(top: Sequence[Line], separator: str) -> bool:
    """Tell whether R's write.table wrote these lines. It starts each row with a name, which the header has no cell for.

    Rows can also be too long by mistake, so the names must be quoted as R quotes them, or else be numbers before a tab.
    """
    header, *rows = records(_as_spreadsheet(iter(top), separator), separator)
    name = re.compile(rf'"[^"]+"{re.escape(separator)}' if top[0].text.startswith('"') else r"\d+\t")
    longer = [row for row in rows if len(row.cells) == len(header.cells) and '"' not in row.cells[0]]
    named = list(filter(name.match, (top[row.line - header.line].text.rstrip("\r\n") for row in longer)))
    return 2 * len(named) > sum(row.filled > 0 for row in rows) and not all(text.endswith(separator) for text in named)


def _as_spreadsheet(lines: Iterator[Line], separator: str) -> Iterator[Line]:
    """Give R's header a cell for the row names. If R quoted the cells, double each quote that it escaped in them."""
    header = next(lines)
    for line in chain([header._replace(text=separator + header.text)], lines):
        yield line._replace(text=line.text.replace('\\"', '""')) if header.text.startswith('"') else line


def _is_filler(text: str) -> bool:
    """Tell whether a line is blank, or the code fence that comes along when a table is copied from Markdown."""
    return not text.strip() or bool(_FENCE.fullmatch(text))


def _check_titles(header: Header, name: str) -> None:
    """Warn of the rows above the header. If they look like a table, the "header" may be one of its rows."""
    titles = [row for row in header.above if row.filled]
    if titles and header.above[-1].filled >= max(2, header.record.filled):
        raise NoColumnError(
            f"{name}: the column's name is on line {header.record.line}, but the table seems to start above it, with "
            f"the columns {name_columns(titles[0].cells)}; name one of those, or delete the lines above the header"
        )
    if titles:
        logger.warning(
            "%s: skipped %d line(s) above the header, which is line %d", name, len(titles), header.record.line
        )


def _delimited_rows(found: Iterator[Record], header: list[str], name: str) -> Iterator[Row]:
    columns, number, short_rows, width = distinct_names(header), 0, 0, len(header)
    # A separator at the end of each line is no column, unless a row has something there.
    named = least = max(at for at, cell in enumerate(header, 1) if cell.strip())
    repeats = [header] if header[0] else [header, header[1:]]
    for line, cells, problem in found:
        # Joining files repeats their header. In a table of one column, `""` is an empty cell and not an empty row.
        is_skipped = _is_filler("".join(cells)) or (cells in repeats and named > 1)
        if is_skipped and not problem and not (width == 1 and cells == [""]):
            continue
        # Empty cells count too: a stray separator pushes the row's last cell, which may be empty, past the header.
        counts = f"the row has {len(cells)} cells, and the header has {width}"
        if len(cells) > width:
            problem = problem or f"{counts}; a cell that holds the separator must be in double quotes"
        elif len(cells) < least and not problem and (short_rows := short_rows + 1) <= _MOST_WARNINGS:
            logger.warning("%s, line %d: %s; check that its cells are in the right columns", name, line, counts)
        least = width if len(cells) == width else least
        while len(cells) > named and not cells[-1].strip():
            cells.pop()
        if problem:
            cells = [_SURROGATE.sub("\ufffd", cell) for cell in cells]
        number += 1
        yield Row(number, line, dict(zip(columns, cells + [""] * (named - len(cells)), strict=False)), problem)
    if short_rows > _MOST_WARNINGS:
        logger.warning("%s: %d more row(s) have fewer cells than the header", name, short_rows - _MOST_WARNINGS)


def _json_table(top: list[Line], rest: Iterator[Line], name: str, wanted: Sequence[Wanted]) -> Table:
    first = list(_json_rows(top, []))
    if (start := next(line for line in top if line.problem or not _is_filler(line.text))).text.lstrip()[:1] == "[":
        raise InputError(f"{name}, line {start.number}: expected one JSON object on each line, not a JSON array")
    if all(row.problem for row in first):
        raise InputError(f"{name}, line {first[0].line}: {first[0].problem}")
    columns = list(dict.fromkeys(key for row in first for key in row.cells))
    found = [find_column(columns, each, name) for each in wanted]
    return Table(name, "jsonl", columns, found, _json_rows(chain(top, rest), found))


def _json_rows(lines: Iterable[Line], found: Sequence[str]) -> Iterator[Row]:
    given = (line for line in lines if line.problem or not _is_filler(line.text))
    for number, (line, text, problem) in enumerate(given, 1):
        try:
            cells = json.loads(text)
            # JSON can spell half of a character, which could never be printed.
            if (problem or _ESCAPED_SURROGATE.search(text)) and _SURROGATE.search(
                text := json.dumps(cells, ensure_ascii=False)
            ):
                cells, problem = json.loads(_SURROGATE.sub("\ufffd", text)), problem or "the text is not valid Unicode"
        except (ValueError, RecursionError):
            cells = None
        if not isinstance(cells, dict):
            cells, problem = {}, problem or "expected one JSON object on each line"
        for column in found:
            if column not in cells and (spellings := matching_names(cells, column)):
                cells[column] = cells.pop(spellings[0])
        yield Row(number, line, cells, problem)


def _parquet_table(source: Source, wanted: Sequence[Wanted]) -> Table:
    import pyarrow
    import pyarrow.parquet

    name = source_name(source)
    if source == STDIN:
        raise InputError("Parquet cannot be read from standard input; give the file's name")
    failures = (OSError, ValueError, OverflowError, pyarrow.ArrowException)
    try:
        # Without these two options, pyarrow would hold a whole row group, which can be the whole file.
        file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
    except failures as error:
        raise InputError(f"{name}: cannot read it as Parquet: {first_line(error)}") from None

    def rows() -> Iterator[Row]:
        try:
            with file:
                batches = file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False)
                values = (cells for batch in batches for cells in batch.rename_columns(columns).to_pylist())
                yield from (Row(number, None, cells) for number, cells in enumerate(values, 1))
        except failures as error:
            raise InputError(f"{name}: cannot read it as Parquet: {first_line(error)}") from None

    columns = distinct_names(file.schema_arrow.names)
    return Table(
        name, "parquet", columns, [find_column(file.schema_arrow.names, each, name).strip() for each in wanted], rows()
    )
