"""Plot the records of `chartless reproduce budgets`: test F1 against the operations of training, and the paper's F1."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chartless.experiments.comparison import Group
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.tables import Table

RESULTS = Path(__file__).parent / "results" / "cpu"
METRIC, OPERATIONS = "test_raw_f1", "operations_per_sentence"


def draw_grammar(panel: Axes, groups: Sequence[Group], colour: str) -> None:
    """Draw one grammar's budgets as a curve, and its published F1 as a level line."""
    seeds = [[result.figures for result in group.results] for group in groups]
    operations = [fmean(run["sentences"] * run[OPERATIONS] for run in runs) for runs in seeds]
    scores = [fmean(run[METRIC] for run in runs) for runs in seeds]
    grammar, published = groups[0].column, float(groups[0].published[METRIC])
    panel.plot(operations, scores, color=colour, marker="o", label=f"{grammar}: ours, on one CPU core")
    panel.axhline(published, color=colour, linestyle="--", label=f"{grammar}: the paper's {published:.1f}, on a GPU")
    for point in zip(operations, scores, strict=True):
        panel.annotate(f"{point[1]:.1f}", point, xytext=(2, -13), textcoords="offset points", color=colour)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, default=RESULTS, help="the folder of records (default: the clone's)")
    parser.add_argument("--output", type=Path, default=RESULTS / "budgets.png", help="the picture to write")
    options = parser.parse_args()
    # `reproduce 4` records some of the same cells, but does not count their operations.
    groups = [each for each in Table("budgets").groups(Records(options.records)) if each.spread(OPERATIONS)]
    if not groups:
        parser.error(f"{options.records} has no records of `chartless reproduce budgets`")
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    panel = figure.subplots()
    for number, grammar in enumerate(dict.fromkeys(group.column for group in groups)):
        draw_grammar(panel, [group for group in groups if group.column == grammar], f"C{number}")
    panel.set(title="A plain transformer learns CKY on random grammars", xscale="log")
    panel.set(xlabel="Operations in training", ylabel="Test F1 against CKY")
    panel.margins(x=0.5, y=0.1)
    panel.tick_params(axis="x", which="minor", labelbottom=False)
    panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(options.output, dpi=110)


if __name__ == "__main__":
    main()
