"""Print the surprisal in bits of each word of a text, or of each row of a table. It never depends on later words.

Each line holds a sentence or several, as typed or already tokenized. With --column the input is a table, which is
printed again with the columns surprisal and known added.
"""

import argparse
import json
import logging
import sys
from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING

from chartless.commands.language_models import (
    add_language_model,
    add_tokenized,
    load_language_model,
    open_lines,
    score_lines,
)
from chartless.commands.lines import Record, json_line, with_progress
from chartless.commands.options import add_encoding
from chartless.errors import InputError
from chartless.files import STDIN
from chartless.text.columns import find_column, matching_names
from chartless.text.tables import Row, Table, format_by_name, read_table
from chartless.text.tsv import write_rows

if TYPE_CHECKING:
    from chartless.inference.language_model import LanguageModel
    from chartless.inference.split_text import SplitText
    from chartless.models.rnng.model import Reading

logger = logging.getLogger(__name__)


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_language_model(parser, sampling=False)
    parser.add_argument("file", metavar="FILE", nargs="?", default=STDIN, help="default: standard input")
    parser.add_argument(
        "--format", choices=("tsv", "csv", "jsonl"), help="the output's format (default: the table's own, or else tsv)"
    )
    parser.add_argument("--interactive", action="store_true", help="answer each line before reading the next")
    add_tokenized(parser)
    add_encoding(parser)
    tables = parser.add_argument_group("for a CSV, TSV, JSONL or Parquet table")
    tables.add_argument("--column", metavar="NAME", help="the column that holds each row's sentence, region or word")
    tables.add_argument(
        "--group-by",
        metavar="NAMES",
        action="append",
        default=[],
        help="the columns that identify a sentence or a text, as in item,condition; rows that agree in them are joined "
        "in the table's order (default: each row stands alone)",
    )
    options = parser.parse_intermixed_args(arguments)
    if options.column is None and options.group_by:
        parser.error("--group-by needs --column, which names the column that holds the text")
    if options.column is not None and options.interactive:
        parser.error("a table is read whole, so --column cannot be used with --interactive")
    return _score_lines(options) if options.column is None else _score_table(options)


def _score_lines(options: argparse.Namespace) -> int:
    if format_by_name(options.file):
        logger.warning("each line of %s is read as a sentence; if the file is a table, give --column", options.file)
    lines, model, unknown = open_lines(options), load_language_model(options), 0
    separator = "," if options.format == "csv" else "\t"
    from chartless.inference.language_model import word_surprisals

    def answer(number: int, words: list[str], text: "SplitText", reading: "Reading") -> Record:
        nonlocal unknown
        unknown += text.known.count(False)
        surprisals = word_surprisals(text, reading)
        if options.format != "jsonl":
            cells = enumerate(zip(words, surprisals, text.known, strict=True), 1)
            rows = ((number, at, word, f"{bits:.4f}", _as_cell(known)) for at, (word, bits, known) in cells)
            write_rows(rows, sys.stdout, separator)
        return {"words": words, "surprisals": [round(each, 4) for each in surprisals], "known": text.known}

    if options.format != "jsonl":
        write_rows([("sentence", "position", "word", "surprisal", "known")], sys.stdout, separator)
    status = score_lines(lines, model, options, answer, incremental=True)
    _warn_of_classes(model, unknown, "word(s) are outside the vocabulary")
    return status


def _score_table(options: argparse.Namespace) -> int:
    table = read_table(options.file, options.column, encoding=options.encoding)
    (column,), rows = table.found, list(table.rows)
    names = (each for text in options.group_by for each in _names_in(text, table))
    group_by = [find_column(table.columns, name, table.name) for name in names]
    if column in group_by:
        raise InputError(f"--group-by names the columns that identify a sentence, and {column!r} holds its text")
    from chartless.inference.regions import group_rows, new_columns, score_rows

    def report(row: Row, cause: str) -> None:
        logger.error("%s: %s", table.place(row), cause)

    model, texts = load_language_model(options), _without_missing(rows, column, table)
    groups = group_rows(texts, column, group_by, report)
    columns = list(dict.fromkeys([*table.columns, *(name for row in rows for name in row.cells)]))
    added = new_columns(columns)
    if added != new_columns([]):
        logger.warning("the table already has a column surprisal or known, so the new ones are %s and %s", *added)
    style = options.format or table.format
    separator = "," if style == "csv" else "\t"
    if style != "jsonl":
        # A column that had no name, like R's row names, gets none here either.
        header = ["" if name == f"Unnamed: {at}" else name for at, name in enumerate(columns)]
        write_rows([header + added], sys.stdout, separator, verbatim=True)
    scores = score_rows(model, texts, column, groups, tokenized=options.tokenized, report=report)
    ready, counts = with_progress(scores, options, "groups" if group_by else "rows", groups.__len__), Counter[object]()
    for row, (bits, known) in zip(rows, chain.from_iterable(ready), strict=True):
        counts[known] += 1
        if style == "jsonl":
            print(json_line(row.cells | dict(zip(added, (bits and round(bits, 4), known), strict=True))))
        else:
            cells = [*map(row.cells.get, columns), None if bits is None else f"{bits:.4f}", known]
            write_rows([list(map(_as_cell, cells))], sys.stdout, separator, verbatim=True)
    _warn_of_classes(model, counts[False], "row(s) have a word outside the vocabulary")
    return int(counts[None] > 0)


def _names_in(text: str, table: Table) -> list[str]:
    """Split a list of names at its commas, unless it is the name of one column."""
    return [text] if matching_names(table.columns, text) else text.split(",")


def _without_missing(rows: list[Row], column: str, table: Table) -> list[Row]:
    """Return the rows with no text in place of `NA`, which is how R writes an empty region to a CSV or TSV file."""
    missing = {row.number for row in rows if table.separator and row.cells.get(column) == "NA"}
    if missing:
        logger.warning("%d row(s) have the text NA, which is read as empty, as in R", len(missing))
    return [row._replace(cells=row.cells | {column: ""}) if row.number in missing else row for row in rows]


def _as_cell(value: object) -> str:
    """Return a value as R and pandas both read it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)


def _warn_of_classes(model: "LanguageModel", count: int, what: str) -> None:
    if count and not model.open_vocabulary:
        logger.warning("%d %s; such a word gets its whole class's surprisal, which is too low", count, what)
