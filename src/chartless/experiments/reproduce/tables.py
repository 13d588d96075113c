"""An experiment's table: its cells at one scale, and the groups of results that fill it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from chartless import configs
from chartless.errors import InputError
from chartless.experiments.comparison import Group, Result
from chartless.experiments.reproduce.cells import Cell, Search, SpeedRun, slug
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.table_files import read_table_file
from chartless.experiments.summaries import as_flags

_CONFIGS = Path(configs.__file__).parent
SHIPPED = {path.stem: path for path in sorted(_CONFIGS.glob("tables/*.yaml"))} | {"11": _CONFIGS / "tables/5.yaml"}
OPEN_TREEBANKS = ("craft", "icon")
_SPMRL = ("German", "Korean", "Basque", "French", "Hebrew", "Hungarian", "Polish", "Swedish")
# The title and the flags of each treebank's column.
_TREEBANKS = {name: (name.upper(), {"data.name": name}) for name in (*OPEN_TREEBANKS, "ptb", "ctb")}
_TREEBANKS |= {name.lower(): (name, {"data.name": "spmrl", "data.params": "spmrl"}) for name in _SPMRL}

Section = dict[str, Any]


class Table:
    """A shipped table, or the experiment in a YAML file. docs/guides/reproducing.md describes the keys.

    Args:
        scale: One of the file's `scales`. The default is its first.
        treebanks: These replace the file's `treebanks`.
    """

    def __init__(self, name: str, scale: str | None = None, treebanks: Sequence[str] = ()) -> None:
        own = Path(name).expanduser()
        self.is_editable = own.is_file()
        path = own if self.is_editable else SHIPPED.get(name.lower().removeprefix("table").lstrip("-_ "))
        if path is None:
            raise InputError(f"there is no table {name}, and no such file; the tables are {', '.join(SHIPPED)}")
        self.path, file = path, read_table_file(path)
        scales = list(file.get("scales") or ["cpu"])
        self.scale = scale or scales[0]
        if self.scale not in scales:
            raise InputError(f"{name} has no scale {scale}; choose from {', '.join(scales)}")
        self._top = top = self._merged(file)
        self.title, self.note, self.seeds = top.get("title", path.stem), top.get("note", ""), top.get("seeds", 1)
        self.metrics = {name: str(heading or name) for name, heading in top.get("metrics", {}).items()}
        self._rows, self._columns = top["rows"], top.get("columns") or {"": {}}
        if treebanks and "treebanks" not in top:
            raise InputError(f"{name} has no list of treebanks, so it takes no --treebank")
        if "treebanks" in top:
            self._columns = dict(map(self._treebank_column, treebanks or top["treebanks"]))
        # The cells that the table shows, by their row's and their column's titles.
        self.cells = {
            (row, column): self._cell(row, column)
            for column in self._columns
            for row in self._rows
            if self._section(row, column).get("shown", True)
        }

    def speed_runs(self) -> Iterator[SpeedRun]:
        for column, section in self._columns.items() if "timed" in self._top else ():
            models = {_name(row, self._rows[row]): cell for (row, at), cell in self.cells.items() if at == column}
            timed, treebank = self._top["timed"], section.get("treebank")
            name = slug(f"{_name(column, section)} {timed.get('name', 'speed')}")
            name += "".join(cell.stored.removeprefix(cell.name) for cell in models.values())
            sizes = {"batches": timed.get("batches"), "lengths": timed.get("lengths", ())}
            yield SpeedRun(name=name, models=models, treebank=treebank, **sizes)

    def groups(self, records: Records) -> list[Group]:
        """Return the recorded results of each cell, or of each parser that a speed run timed."""
        if "timed" in self._top:
            return [group for run in self.speed_runs() for group in self._timings(run, records)]
        return [self._group(row, column, records) for row, column in self.cells]

    def _group(self, row: str, column: str, records: Records) -> Group:
        _, cell = self.cells[row, column].searched(records)
        details = {cell.search.flag: cell.flags[cell.search.flag]} if cell.search and cell.trial else {}
        published, elsewhere = self._published(self._section(row, column), _name(column, self._columns[column]))
        return Group(row, column, records.results(cell.stored), published, details | elsewhere)

    def _timings(self, run: SpeedRun, records: Records) -> Iterator[Group]:
        """A speed run's figures are named `PARSER: FIGURE`, or for a grammar `PARSER, batch N: FIGURE`."""
        figures = [result.figures for result in records.results(run.name)]
        sections = self._top["timed"].get("published", {})
        timed = [key.rpartition(": ")[0] for each in figures for key in each]
        for parser in dict.fromkeys([*timed, *sections]):
            # The timings at each length are only plotted.
            if not parser.endswith(" words"):
                own = [{key.removeprefix(f"{parser}: "): each[key] for key in each} for each in figures]
                row, _, batch = parser.partition(", batch")
                column = _TREEBANKS[run.treebank][0] if run.treebank else f"batch{batch}"
                published = self._published({"published": sections.get(parser, {})}, run.treebank or "")
                yield Group(row, column, list(map(Result, own)), *published)

    def _published(self, section: Section, column: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return a row's published figures in this column. If it is a stand-in, return those of other treebanks too."""
        here, elsewhere = {}, {}
        for metric, figures in section.get("published", {}).items():
            for name, figure in figures.items() if isinstance(figures, dict) else [(column, figures)]:
                if name == column:
                    here[metric] = str(figure)
                elif column in OPEN_TREEBANKS and name in _TREEBANKS and metric != "minutes":
                    heading = self.metrics.get(metric) or metric.replace("_", " ").replace("f1", "F1")
                    elsewhere[f"Published on {_TREEBANKS[name][0]}: {heading}"] = str(figure)
        return here, elsewhere

    def _treebank_column(self, name: str) -> tuple[str, Section]:
        if name not in _TREEBANKS:
            raise InputError(f"there is no treebank {name}; choose from {', '.join(_TREEBANKS)}")
        title, flags = _TREEBANKS[name]
        own = self._top.get("columns", {}).get(title, {})
        return title, self._merged({"name": name, "treebank": name, "settings": flags}, own)

    def _merged(self, *sections: Section) -> Section:
        """Let later sections, and each one's part for this scale, override earlier ones. Configs and flags add up."""
        merged: Section = {"configs": [], "settings": {}}
        for section in (part for each in sections for part in (each, each.get("scales", {}).get(self.scale, {}))):
            merged |= section | {
                "configs": merged["configs"] + section.get("configs", []),
                "settings": merged["settings"] | dict(as_flags(section.get("settings", {}))),
                "scales": {},
            }
        return merged

    def _section(self, row: str, column: str) -> Section:
        return self._merged(self._top, self._rows[row], self._columns[column])

    def _cell(self, row: str, column: str, waiting: Sequence[str] = ()) -> Cell:
        section = self._section(row, column)
        names = {"row": _name(row, self._rows[row]), "column": _name(column, self._columns[column])}
        names["configs"] = str(_CONFIGS)

        def filled(value: object) -> str:
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            return re.sub(r"\{(\w+)\}", lambda match: names.get(match[1], match[0]), text)

        def needed(key: str) -> Iterator[tuple[str, Cell]]:
            for flag, other in section.get(key, {}).items():
                is_row = isinstance(other, str) and other in self._rows and other not in (row, *waiting)
                if not is_row or (cell := self._cell(other, column, [*waiting, row])).search:
                    raise InputError(f"{flag.place}: {other} must be a row that has no search or need of this one")
                yield flag, cell

        names["cell"] = slug(filled(section.get("cell", "{row}-{column}")))[:100] or "cell"
        metrics = list(section.get("metrics", ()))
        return Cell(
            name=names["cell"],
            configs=list(map(filled, section["configs"])),
            flags={flag.removeprefix("--"): filled(value) for flag, value in section["settings"].items()},
            metrics=metrics,
            treebank=section.get("treebank"),
            needs=dict(needed("needs")),
            scoring_needs=dict(needed("scoring_needs")),
            search=_search(section["search"], metrics, filled) if section.get("search") else None,
            is_editable=self.is_editable,
        )


def _name(title: str, section: Section) -> str:
    return str(section.get("name") or slug(title))


def _search(section: Section, metrics: Sequence[str], as_text: Callable[[object], str]) -> Search:
    place, flags = next(iter(section)).place, dict(as_flags(section))  # type: ignore[attr-defined]
    scores = (name.replace("test_", "val_", 1) for name in metrics if name.startswith(("val_", "test_")))
    metric, start = str(flags.pop("metric", next(scores, "val_f1"))), flags.pop("start", None)
    if len(flags) != 1 or not all(values and isinstance(values, list) for values in flags.values()):
        raise InputError(f"{place}: a search needs one flag with a list, as in model.optimizer.lr: [0.01, 0.02]")
    ((flag, values),) = flags.items()
    if not metric.startswith("val_") or start not in (None, *values):
        raise InputError(f"{place}: a search's metric must start with val_, and its start must be one of its values")
    return Search(flag, list(map(as_text, values)), metric, None if start is None else values.index(start))
