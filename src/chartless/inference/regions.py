"""The surprisal of regions, which are the stretches of a sentence that an experiment compares, and of tables' rows."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice, tee
from typing import TYPE_CHECKING, Any, NamedTuple

from chartless.errors import InputError
from chartless.inference.split_text import SplitText
from chartless.text.columns import find_column
from chartless.text.tables import Row

if TYPE_CHECKING:
    from chartless.inference.language_model import LanguageModel

logger = logging.getLogger(__name__)

_NEW_COLUMNS = ("surprisal", "known")
# A row's surprisal and whether the model knows all its words, or `None` twice if its group cannot be scored.
RowScore = tuple[float, bool] | tuple[None, None]


class Region(NamedTuple):
    """The surprisal in bits of each of the model's words in a region, and whether the model knows them all."""

    surprisals: list[float]
    known: bool


class SplitRegions(NamedTuple):
    """A text that is ready to be scored, and how many typed words each of its regions has."""

    text: SplitText
    sizes: list[int]


def split_regions(model: "LanguageModel", texts: Sequence[str], *, tokenized: bool = False) -> SplitRegions:
    """Prepare the regions of one text, or raise `InputError` if the model cannot score them."""
    typed = [text.split() for text in texts]
    return SplitRegions(model.prepare(list(chain(*typed)), tokenized=tokenized), list(map(len, typed)))


def score_regions(model: "LanguageModel", texts: Iterable[SplitRegions]) -> Iterator[list[Region]]:
    """Stream each text's regions. A region is conditioned on the regions before it in its sentence."""
    texts, ahead = tee(texts)
    readings = model.stream((each.text for each in ahead), incremental=True)
    for (text, sizes), reading in zip(texts, readings, strict=True):
        bits = (abs(each) / math.log(2) for each in reading.word_log_probs or ())
        parts, known = iter(text.parts), iter(text.known)
        yield [
            Region(list(islice(bits, sum(map(len, islice(parts, size))))), all(list(islice(known, size))))
            for size in sizes
        ]


def new_columns(columns: Collection[object]) -> list[str]:
    """Return the names of the two added columns, with a number after them if the table already has such a column."""
    # Spreadsheets and databases ignore letter case in names.
    taken = {str(name).casefold() for name in columns}
    candidates = ([name + (f"_{number}" if number > 1 else "") for name in _NEW_COLUMNS] for number in count(1))
    return next(names for names in candidates if taken.isdisjoint(names))


def score_mappings(
    model: "LanguageModel", rows: Iterable[Mapping[str, Any]], column: str, group_by: Sequence[str], tokenized: bool
) -> list[dict[str, Any]]:
    """Do the work of `LanguageModel.surprisal_table`."""
    given = list(rows)
    if not all(isinstance(row, Mapping) for row in given):
        raise InputError('each row must be a dict from column names to cells; for pandas, pass df.to_dict("records")')
    if not given:
        return []
    columns = list(dict.fromkeys(str(name) for row in given for name in row))
    column, *keys = (find_column(columns, name, "the table") for name in (column, *group_by))

    def refuse(row: Row, cause: str) -> None:
        raise InputError(f"row {row.number}: {cause}")

    table = [Row(number, None, dict(cells)) for number, cells in enumerate(given, 1)]
    groups, names = group_rows(table, column, keys, refuse), new_columns(columns)
    results = chain.from_iterable(score_rows(model, table, column, groups, tokenized=tokenized, report=refuse))
    return [row.cells | dict(zip(names, result, strict=True)) for row, result in zip(table, results, strict=True)]


def score_rows(
    model: "LanguageModel",
    rows: Sequence[Row],
    column: str,
    groups: Sequence[list[int]],
    *,
    tokenized: bool,
    report: Callable[[Row, str], None],
) -> Iterator[list[RowScore]]:
    """Score the groups in turn, and yield after each the scores of the rows that are now ready, in the table's order.

    Args:
        column: The column that holds the text.
        groups: What `group_rows` gives.
        report: Is given the row and the cause when a group cannot be scored.
    """

    def prepare(members: list[int]) -> SplitRegions:
        texts, culprit = [], rows[members[0]]
        try:
            for at in members:
                culprit = rows[at]
                texts.append(culprit.text(column))
            culprit = rows[members[0]]
            return split_regions(model, texts, tokenized=tokenized)
        except InputError as error:
            report(culprit, str(error))
            return SplitRegions(SplitText(), [])

    waiting, done = dict[int, RowScore](), 0
    for members, regions in zip(groups, score_regions(model, map(prepare, groups)), strict=True):
        scores: list[RowScore] = [(math.fsum(each.surprisals), each.known) for each in regions]
        waiting.update(zip(members, scores or [(None, None)] * len(members), strict=True))
        ready = []
        while done in waiting:
            ready.append(waiting.pop(done))
            done += 1
        yield ready


def group_rows(
    rows: Sequence[Row], column: str, group_by: Sequence[str], report: Callable[[Row, str], None]
) -> list[list[int]]:
    """Return the indices of the rows that agree in the columns `group_by`. With no such column, each row is a group."""
    if not group_by:
        if len(rows) > 2 and all(len(_key(row.cells.get(column)).split()) < 2 for row in rows):
            logger.warning(
                "each row has one word and is scored as a whole sentence; to join rows, name columns to group by"
            )
        return [[at] for at in range(len(rows))]
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        key = tuple(_key(row.cells.get(name)) for name in group_by)
        if row.problem or not any(key):
            report(row, row.problem or f"the row has no {' or '.join(group_by)}; repeat the value in every row")
            # The row's own sentence would be scored without it, and get wrong values.
            raise InputError("no row was scored, because that row could belong to any sentence")
        groups[key].append(at)
    if blank := [name for at, name in enumerate(group_by) if not all(key[at] for key in groups)]:
        logger.warning("some rows have no %s, and were not joined to the rows that have one", " or ".join(blank))
    if scattered := [key for key, members in groups.items() if members[-1] - members[0] >= len(members)]:
        logger.warning(
            "the rows of %d sentence(s), first %s, are not adjacent and were joined in the table's order; "
            "if they are different sentences, group by more columns",
            len(scattered),
            ", ".join(f"{name} {value!r}" for name, value in zip(group_by, scattered[0], strict=True)),
        )
    return list(groups.values())


def _key(cell: object) -> str:
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell).strip()
