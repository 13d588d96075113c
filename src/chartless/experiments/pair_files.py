"""Reading minimal pairs from a table, with or without a header, or from JSON lines as BLiMP publishes them."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from chartless.errors import InputError
from chartless.files import Line, Source, scan_lines, source_name
from chartless.text.columns import NoColumnError, matching_names
from chartless.text.delimited import RULE_OR_BLANK, records
from chartless.text.tables import Table, format_by_name, read_table, table_of_lines

logger = logging.getLogger(__name__)

# The names that each column may have, the preferred one first.
_GOOD = ("sentence_good", "good_sentence", "good", "grammatical", "acceptable")
_BAD = ("sentence_bad", "bad_sentence", "bad", "ungrammatical", "unacceptable")
_GROUP = ("UID", "group", "condition", "phenomenon")
_ID = ("pairID", "pair_id", "id", "item", "item_id", "item_number", "pair")
_HEADER_NEEDED = f"a header must name the columns {_GOOD[0]} and {_BAD[0]}"
_EXPECTED = "expected a good and a bad sentence a line, with a tab, comma or semicolon between them"
_QUOTED = re.compile(r'"[^"]*"')
# A column's name in several words, such as `Correct sentence` or `Sentence 1`.
_COLUMN_TITLE = re.compile(r"\w+ (?:sentence|version|example)s?|(?:sentence|version|example) \w", re.IGNORECASE)


class Pair(NamedTuple):
    """An acceptable sentence and an unacceptable one, as they are written.

    Attributes:
        place: The file and the line, for messages.
        id: The value in the file's column of ids, if it has one.
        row: All of the file's columns but the two sentences, if it names its columns.
    """

    good: str
    bad: str
    group: str
    place: str
    id: Any = None
    row: dict[str, Any] | None = None


def read_pairs(source: Source, encoding: str | None = None) -> list[Pair]:
    """Return a file's pairs, of which there is at least one, or raise `InputError` with the line and the cause."""
    is_parquet = format_by_name(source) == "parquet"
    pairs = list(_from_table(read_table(source, _GOOD, _BAD), []) if is_parquet else _from_text(source, encoding))
    if not pairs:
        raise InputError(f"{source_name(source)} has no pairs; {_EXPECTED}, or one JSON object a line")
    for pair in pairs:
        if not (pair.good and pair.bad):
            raise InputError(f"{pair.place}: the {'bad' if pair.good else 'good'} sentence is missing")
    return pairs


def _from_text(source: Source, encoding: str | None) -> Iterator[Pair]:
    lines = list(scan_lines(source, encoding, verbatim=True))
    if faulty := next((line for line in lines if line.problem), None):
        raise InputError(f"{source_name(source)}, line {faulty.number}: {faulty.problem}")
    lines = [line._replace(text="\n") if RULE_OR_BLANK.fullmatch(line.text) else line for line in lines]
    if not (first := next((line.text for line in lines if line.text.strip()), None)):
        return iter(())
    try:
        return _from_table(table_of_lines(lines, source, _GOOD, _BAD), lines)
    except NoColumnError:
        if re.match(r'\s*\{\s*"', first):
            raise
    return _without_header(lines, source_name(source))


def _from_table(table: Table, lines: Sequence[Line]) -> Iterator[Pair]:
    for row in table.rows:
        place = table.place(row)
        if row.problem:
            raise InputError(f"{place}: {row.problem}")
        # Each line of JSON may name its keys in its own way.
        keys = [next(iter(matching_names(row.cells, names)), None) for names in (_GOOD, _BAD, _GROUP, _ID)]
        good, bad, group, identifier = (row.cells[key] if key else None for key in keys)
        if not isinstance(good, str) or not isinstance(bad, str):
            raise InputError(f"{place}: expected text under the keys {_GOOD[0]} and {_BAD[0]}")
        if table.separator and row.line:
            _check_cells(list(row.cells.values()), place, lines[row.line - 1].text, table.separator, has_header=True)
        others = {key: value for key, value in row.cells.items() if key not in keys[:2]}
        yield Pair(good.strip(), bad.strip(), "" if group is None else str(group).strip(), place, identifier, others)


def _without_header(lines: Sequence[Line], name: str) -> Iterator[Pair]:
    """Read each line as a good sentence, a bad one and perhaps a group."""
    separator, rows = _separator([line.text for line in lines]), list[Pair]()
    for number, cells, problem in records(lines, separator, skips_spaces=separator != "\t"):
        place, cells = f"{name}, line {number}", [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) == 1 and not rows:
            logger.warning("%s: skipped as a title: %r", place, cells[0][:60])
        elif cells:
            _check_cells(cells, place, lines[number - 1].text, separator, has_header=False)
            if problem or len(cells) > 3:
                raise InputError(f"{place}: {problem or f'with over three columns, {_HEADER_NEEDED}'}")
            good, bad, group = (*cells, "", "")[:3]
            rows.append(Pair(good, bad, group, place))
    if rows:
        _check_first_is_a_pair(rows)
    return iter(rows)


def _separator(texts: Sequence[str]) -> str:
    """Return the separator that divides the most lines into cells."""
    unquoted = [_QUOTED.sub('""', text) for text in texts]
    # Sentences hold no tabs, so one line with a tab is enough.
    if any("\t" in text.rstrip() for text in texts):
        return "\t"
    counts = {each: sum(each in text and not _is_punctuation(each, text) for text in unquoted) for each in "|;,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","


def _is_punctuation(separator: str, unquoted: str) -> bool:
    """Tell whether the line has a comma or semicolon as prose does: after a word and before a space, or in `1,000`."""
    return separator in ",;" and bool(
        re.search(rf'[^.?!"\s,;]\s*{separator} +[^\s,;]|\d{separator}\d{{3}}\b', unquoted)
    )


def _check_cells(cells: Sequence[str], place: str, text: str, separator: str, *, has_header: bool) -> None:
    """Refuse a line in which a sentence's own comma, semicolon or quote may have been taken for the table's."""
    if any("\n" in cell for cell in cells):
        raise InputError(f"{place}: a quoted cell is not closed; a pair must be on one line")
    unquoted = _QUOTED.sub('""', text)
    # Under a header, cells may be numbers, and the writer may have put a space after every separator.
    if has_header:
        unquoted = re.sub(r"\d", "x", unquoted) if re.search(rf"[{separator}][^\s{separator}]", unquoted) else ""
    # A line whose quotes are not a spreadsheet's is split at every separator, even inside a quotation.
    is_split_bare = all(
        piece.strip() == cell.strip() for piece, cell in zip(text.split(separator), cells, strict=False)
    )
    splits_quotation = is_split_bare and any(cell.lstrip()[:1] == '"' and cell.count('"') % 2 for cell in cells)
    if _is_punctuation(separator, unquoted) or (splits_quotation and separator in ",;"):
        raise InputError(
            f"{place}: a {separator!r} may be part of a sentence or separate two cells; "
            "put each sentence in double quotes, or separate the cells with tabs"
        )


def _check_first_is_a_pair(pairs: Sequence[Pair]) -> None:
    """Refuse a first row that looks like a header with unknown names, or like an id and a sentence."""
    cells, has_sentences = pairs[0][:2], any(" " in pair.good + pair.bad for pair in pairs[1:])
    names = [cell for cell in cells if re.fullmatch(r"[\w-]+", cell)]
    if all(map(_COLUMN_TITLE.fullmatch, cells)) or matching_names(cells, _GOOD + _BAD) or (names and has_sentences):
        raise InputError(
            f"{pairs[0].place}: {(names or cells)[0][:60]!r} does not look like a sentence; {_HEADER_NEEDED}"
        )
