"""Plotting the learning curves of groups of seeds."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from chartless.errors import InputError
from chartless.experiments.comparison import Group
from chartless.files import replacing_file

logger = logging.getLogger(__name__)

# For each choice of the horizontal axis, its key in a curve's points and its label.
AXES = {
    "sentences": ("sentences", "Sentences trained on"),
    "time": ("minutes", "Minutes of training"),
    "steps": ("steps", "Optimiser steps"),
    "operations": ("operations", "Operations in training"),
}


def draw_curves(groups: Sequence[Group], metric: str, against: str, path: Path) -> None:
    """Plot each group's mean on the dev split, with a band for its seeds' range, in a panel for each column.

    A line ends with its shortest run, so that all its points are means of the same seeds.
    """
    # Imported here, so that printing a table does not wait for it.
    from matplotlib.figure import Figure

    metric, (key, label) = metric.replace("test_", "val_", 1), AXES[against]
    columns = list(dict.fromkeys(group.column for group in groups))
    rows = list(dict.fromkeys(group.row for group in groups))
    figure = Figure(figsize=(2 + 4 * len(columns), 4 + len(rows) / 5), layout="constrained")
    panels = dict(zip(columns, figure.subplots(1, len(columns), squeeze=False)[0], strict=True))
    lines = {}
    for group in groups:
        curves = [[point for point in each.curve if key in point and metric in point] for each in group.results]
        validations = list(zip(*curves, strict=False))
        if not validations:
            if group.results:
                logger.warning("%s has no such curve, and is not plotted", f"{group.row} {group.column}".strip())
            continue
        x = [fmean(point[key] for point in points) for points in validations]
        scores = [[point[metric] for point in points] for points in validations]
        panel, colour = panels[group.column], f"C{rows.index(group.row)}"
        marker = "os^Dv<>"[rows.index(group.row) % 7]
        (lines[group.row],) = panel.plot(x, list(map(fmean, scores)), color=colour, marker=marker, markersize=4)
        panel.fill_between(x, list(map(min, scores)), list(map(max, scores)), color=colour, alpha=0.2, linewidth=0)
    if not lines:
        raise InputError(f"there is no curve of {metric} against {against} to plot")
    for column, panel in panels.items():
        panel.set(title=_plain(column), xlabel=label, ylabel=_plain(metric))
        panel.locator_params(axis="x", nbins=5)
        panel.grid(alpha=0.3)
    figure.legend(lines.values(), map(_plain, lines), loc="outside lower center", ncols=len(columns), frameon=False)
    with replacing_file(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=110)


def _plain(text: str) -> str:
    """Keep matplotlib from reading the text between two dollar signs as a formula."""
    return text.replace("$", r"\$")
