"""The table that compares groups of seeds, as `summarize` and `reproduce` print it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from chartless.text.printing import format_table, markdown_table, visible

Format = Literal["text", "csv", "markdown", "latex"]

_HEADLINE = re.compile(r"(val|test)_(f1|raw_f1|delta_lp|(joint_)?perplexity)(\[.*\])?")
COSTS = {"parameters": "Parameters", "sentences": "Sentences", "minutes": "Training"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "Δ": r"$\Delta$", "<": "$<$", ">": "$>$", "|": "$|$"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


class Spread(NamedTuple):
    """The mean of a metric over some runs, and its sample standard deviation, which is `None` for a single run."""

    mean: float
    deviation: float | None
    runs: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        mean = fmean(values)
        # `stdev` raises an error for NaN or an infinity, such as the perplexity of a run that diverged.
        deviation = None if len(values) == 1 else stdev(values) if mean - mean == 0 else float("nan")
        return cls(mean, deviation, len(values))

    def __format__(self, form: str) -> str:
        return f"{self.mean:{form}}" + ("" if self.deviation is None else f" ± {self.deviation:{form}}")


class Result(NamedTuple):
    """What one finished run gave.

    Attributes:
        figures: The metrics of its saved model, and its `parameters`, `sentences`, `steps` and `minutes` if known.
        curve: The dev metrics of each validation, with the `sentences`, `steps` and `minutes` of training until then.
    """

    figures: Mapping[str, float]
    curve: Sequence[Mapping[str, float]] = ()


class Group(NamedTuple):
    """The seeds of one model in one setting.

    Attributes:
        published: A paper's figures for the same metrics, to print in brackets after ours.
        details: Text for further columns, by their headings.
    """

    row: str
    column: str
    results: Sequence[Result]
    published: Mapping[str, str] = {}
    details: Mapping[str, str] = {}

    def spread(self, metric: str) -> Spread | None:
        values = [result.figures[metric] for result in self.results if metric in result.figures]
        return Spread.of(values) if values else None


def metric_names(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for result in group.results for name in result.figures))


def headline_metrics(groups: Sequence[Group]) -> list[str]:
    """Return the metrics to show when none are asked for."""
    return list(filter(_HEADLINE.fullmatch, metric_names(groups))) or ["val_loss"]


def comparison_table(groups: Sequence[Group], metrics: Mapping[str, str], form: Format, *, wide: bool = False) -> str:
    """Return a table with a row for each group: its metrics' means and deviations, and what its training cost.

    Args:
        metrics: The heading of each metric to show.
        wide: Put the groups of one row side by side, and show only their metrics.
    """
    rows = _side_by_side(groups, metrics, form) if wide else _one_by_one(groups, metrics, form)
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    body = [[row.get(heading, "" if form == "csv" else "-") for heading in header] for row in rows]
    return _laid_out(header, body, form, "<<>" if "Setting" in header else "<>")


def _one_by_one(groups: Sequence[Group], metrics: Mapping[str, str], form: Format) -> list[dict[str, str]]:
    costs = {name: COSTS[name] for name in COSTS if name not in metrics and any(each.spread(name) for each in groups)}
    rows = []
    for group in groups:
        rows.append(row := {"Model": group.row, **({"Setting": group.column} if group.column else {})})
        for metric, heading in {**metrics, **costs}.items():
            row.update(_cells(group, metric, heading, form))
        row.update({"Seeds": str(len(group.results)), **group.details})
    return rows


def _side_by_side(groups: Sequence[Group], metrics: Mapping[str, str], form: Format) -> list[dict[str, str]]:
    rows, has_columns = {each.row: {"Model": each.row} for each in groups}, len({each.column for each in groups}) > 1
    for metric, heading in metrics.items():
        for group in groups:
            title = f"{heading}, {group.column}" if has_columns else heading
            rows[group.row].update(_cells(group, metric, title, form))
    return list(rows.values())


def _cells(group: Group, metric: str, heading: str, form: Format) -> Iterator[tuple[str, str]]:
    """Yield the headings and the text of one figure. CSV gives each number a column of its own."""
    spread, published = group.spread(metric), group.published.get(metric)
    if form != "csv":
        ours = _shown(metric, spread, len(group.results)) if spread else "-" if group.results else "not run"
        yield heading, f"{ours} ({published})" if published else ours
        return
    name = "Training minutes" if heading == COSTS["minutes"] else heading
    yield name, f"{spread.mean:.10g}" if spread else ""
    if metric not in COSTS:
        yield f"{name} deviation", f"{spread.deviation:.6g}" if spread and spread.deviation is not None else ""
    if published:
        yield f"{name} published", published


def _shown(metric: str, spread: Spread, seeds: int) -> str:
    if metric == "minutes":
        if spread.mean < 1:
            return f"{spread.mean * 60:.0f} s"
        return f"{spread.mean:.1f} min" if spread.mean < 120 else f"{spread.mean / 60:.1f} h"
    if not metric.startswith(("val_", "test_", "f1")):
        return format(spread.mean, ",.0f" if spread.mean >= 100 else ".3g")
    form = "z.3f" if "delta_lp" in metric else ".2f"
    return format(spread, form) + (f", n={spread.runs}" if spread.runs < seeds else "")


def _laid_out(header: list[str], rows: list[list[str]], form: Format, align: str) -> str:
    if form == "text":
        return format_table([header, *rows], align)
    if form == "markdown":
        return markdown_table(header, rows, align)
    if form == "csv":
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *rows])
        return text.getvalue().removesuffix("\n")
    escapes = str.maketrans(_LATEX)
    top, *body = (" & ".join(visible(cell).translate(escapes) for cell in row) + r" \\" for row in (header, *rows))
    columns = ("l" * align.count("<")).ljust(len(header), "r")
    rule = r"\hline"
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", rule, top, rule, *body, rule, r"\end{tabular}"])
