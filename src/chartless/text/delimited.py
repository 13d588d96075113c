"""Splitting CSV and TSV text into records, and finding the header among the first of them."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from chartless.files import Line
from chartless.limits import MAX_LINE

SEPARATORS = "\t;,|"
# A table with one column has no separator, so its commas are text. This control character stands in for one.
NO_SEPARATOR = "\x1f"
# The rule under a Markdown table's header, or an empty line.
RULE_OR_BLANK = re.compile(r"[-|:\s]*")
# By default R's write.table separates cells by spaces. Only its quoted header tells such a table from prose.
_SPACED_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+\s*')


class Record(NamedTuple):
    """The cells of one row, which starts on the line `line`. If they cannot be trusted, `problem` says why."""

    line: int
    cells: list[str]
    problem: str | None = None

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)


class Header(NamedTuple):
    """A table's row of column names, with the separator that it uses and the records above it."""

    record: Record
    separator: str
    skips_spaces: bool
    above: list[Record]


def records(lines: Iterable[Line], separator: str, *, skips_spaces: bool = False) -> Iterator[Record]:
    """Stream the records of lines that still have their endings.

    Quotes that are placed as a spreadsheet places them enclose a cell, which may then hold separators and line breaks.
    Any other quote is part of the text, so a lone one never swallows the rows after it.

    Args:
        skips_spaces: Ignore the spaces after each separator.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 10 * MAX_LINE))
    source, unread = (_with_doubled_quotes(line, separator) for line in lines), deque[Line]()
    taken: list[Line] = []
    width = 0

    def take() -> str | None:
        line = unread.popleft() if unread else next(source, None)
        if line is None:
            return None
        taken.append(line)
        return line.text

    while True:
        taken.clear()
        reader = csv.reader(iter(take, None), delimiter=separator, strict=True, skipinitialspace=skips_spaces)
        try:
            for cells in reader:
                if '"' in taken[0].text and _are_stray_quotes(taken, separator, len(cells), width):
                    break
                width = width or len(cells)
                yield Record(taken[0].number, cells, next((line.problem for line in taken if line.problem), None))
                taken.clear()
            else:
                return
        except csv.Error:
            pass
        number, text, problem = taken[0]
        unread.extendleft(reversed(taken[1:]))
        # Programs that write TSV often quote nothing. In a CSV, the cell may have been meant to go on in the next line.
        if separator not in ("\t", NO_SEPARATOR) and text.count('"') % 2:
            problem = problem or "a quoted cell is not closed; inside a quoted cell, write each quote twice"
        yield Record(number, text.rstrip("\r\n").split(separator), problem)


def _with_doubled_quotes(line: Line, separator: str) -> Line:
    """R and Spark put a backslash before a quote in a quoted cell, where a spreadsheet writes the quote twice."""
    if '\\"' not in line.text:
        return line
    cell = rf'(?:"(?:\\"|[^"])*+"|[^"{separator}]*+)'
    is_escaped = re.fullmatch(rf"{cell}(?:[{separator}]{cell})*+\s*", line.text)
    return line._replace(text=line.text.replace('\\"', '""')) if is_escaped else line


def _are_stray_quotes(lines: Sequence[Line], separator: str, cells: int, width: int) -> bool:
    """Tell whether quotes that are text have paired up, so that these lines seemed one record of so many `cells`.

    That happens in TSV files, which are often written with no quoting. `width` is the first record's number of cells.
    """
    first = lines[0].text.rstrip("\r\n").split(separator)
    if separator != "\t":
        return separator == NO_SEPARATOR and first == ['"']
    if len(first) == width and (cells != width or '"' in first[:-1]):
        return True
    return (
        len(lines) > 1 and cells > 1 and all(line.text.count("\t") >= cells - 1 for line in lines if line.text.strip())
    )


def find_header(top: Sequence[Line], is_header: Callable[[Record], bool]) -> Header | None:
    """Return the first record in a file's top lines that `is_header` accepts under some separator."""
    found = []
    separators = f"{SEPARATORS} " if top and _SPACED_HEADER.fullmatch(top[0].text) else SEPARATORS
    for separator in (NO_SEPARATOR, *separators):
        rows = list(records(top, separator, skips_spaces=separator != "\t"))
        given = [row for row in rows if row.filled]
        for row, below in zip(given, [*given[1:], None], strict=False):
            # A title can be the very name of a column, as with "Text" above the header "id,text".
            if is_header(row) and not (row.filled == 1 and below and below.filled > 1 and is_header(below)):
                text = top[row.line - top[0].number].text
                is_spaced = separator != "\t" and 0 < text.count(separator) == text.count(f"{separator} ")
                found.append(Header(row, separator, is_spaced, rows[: rows.index(row)]))
                break
    # Under a wrong separator, the header is one cell and a title can pass for it.
    if any(header.record.filled > 1 for header in found):
        found = [header for header in found if header.record.filled > 1]
    return min(found, key=lambda header: (header.record.line, -len(header.record.cells)), default=None)
