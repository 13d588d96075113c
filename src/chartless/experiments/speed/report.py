"""Showing a benchmark's timings as a table, a CSV file and a plot."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from chartless.experiments.speed.benchmark import Timing
from chartless.files import replacing_file, write_text
from chartless.text.printing import format_table

COLUMNS = ("parser", "batch_size", "length", "sentences_per_second", "slowest", "fastest", "peak_megabytes")
TABLE, PLOT = "benchmark.csv", "benchmark.png"


def as_text(timings: Sequence[Timing]) -> str:
    """Return a row for each batch size and each length, with a column for each parser."""
    parsers = list(dict.fromkeys(each.parser for each in timings))
    rows: dict[str, list[str]] = {"sentences/s (peak MB)": list(parsers)}
    for each in timings:
        memory = "" if each.megabytes is None else f" ({each.megabytes:,.0f})"
        rate = f"{each.rate:,.{int(each.rate < 100)}f}"
        rows.setdefault(each.work, ["-"] * len(parsers))[parsers.index(each.parser)] = rate + memory
    return format_table(([name, *cells] for name, cells in rows.items()), gap=3)


def write_report(timings: Sequence[Timing], folder: Path, title: str) -> None:
    """Write `TABLE` and `PLOT` into the folder."""
    rounded = ([round(value, 2) if isinstance(value, float) else value for value in each] for each in timings)
    csv.writer(table := io.StringIO()).writerows([COLUMNS, *rounded])
    write_text(folder / TABLE, table.getvalue())
    draw_timings(timings, folder / PLOT, title)


def draw_timings(timings: Sequence[Timing], path: Path, title: str) -> None:
    # A bare figure needs no display, and leaves pyplot's global state alone.
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    panels = {
        "Sentences in a batch": [(each.batch_size, each) for each in timings if each.length is None],
        "Words in a sentence": [(each.length, each) for each in timings if each.length is not None],
    }
    panels = {name: points for name, points in panels.items() if points}
    figure = Figure(figsize=(1.5 + 4 * len(panels), 3.8), layout="constrained")
    plots = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for plot, (name, points) in zip(plots, panels.items(), strict=True):
        for number, parser in enumerate(dict.fromkeys(each.parser for each in timings)):
            own = sorted((x, each.rate) for x, each in points if each.parser == parser)
            plot.loglog([x for x, _ in own], [y for _, y in own], "osD^vP"[number % 6] + "-", label=parser)
        ticks = sorted({x for x, _ in points})
        plot.set_xticks(ticks, list(map(str, ticks)))
        plot.xaxis.set_minor_formatter(NullFormatter())
        plot.set_xlabel(name)
        plot.grid(alpha=0.3)
    plots[0].set_ylabel("Sentences a second")
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title, fontsize="medium")
    with replacing_file(path) as file:
        figure.savefig(file, format="png", dpi=130)
