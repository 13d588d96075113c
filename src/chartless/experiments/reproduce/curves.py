"""Plotting the recorded learning curves."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from chartless.experiments.reproduce.records import Records
from chartless.files import replacing_file

_MARKERS = "os^Dv"


def draw_curves(records: Records, cells: Mapping[str, Mapping[str, str]], path: Path) -> None:
    """Save a PNG of dev F1 against sentences and against operations. Bands show the range over the seeds.

    Args:
        cells: For each row of panels, by its title, the name of each line's cell, by the line's label. Cells with no
            record are left out.
    """
    # Imported here, so that printing a table does not wait for it.
    from matplotlib.figure import Figure

    plot = Figure(figsize=(9.5, 3 * len(cells)), layout="constrained")
    panels = plot.subplots(len(cells), 2, sharey="row", squeeze=False)
    for (by_sentences, by_operations), (title, lines) in zip(panels, cells.items(), strict=True):
        for number, (label, cell) in enumerate(lines.items()):
            if not (curve := records.curve(cell)):
                continue
            operations = fmean(records.values(cell, "operations_per_sentence"))
            lowest, mean, highest = (list(map(each, curve.values())) for each in (min, fmean, max))
            for panel, unit in ((by_sentences, 1e-3), (by_operations, operations * 1e-12)):
                x = [sentences * unit for sentences in curve]
                panel.plot(x, mean, marker=_MARKERS[number], markersize=4, color=f"C{number}", label=label)
                panel.fill_between(x, lowest, highest, color=f"C{number}", alpha=0.2, linewidth=0)
                panel.grid(visible=True, alpha=0.3)
        by_sentences.set_ylabel("Dev F1")
        by_sentences.set_title(title, loc="left", fontsize="medium")
        if by_sentences.lines:
            by_sentences.legend(frameon=False, loc="lower right")
    panels[-1, 0].set_xlabel("Thousands of sentences trained on")
    panels[-1, 1].set_xlabel("Trillions of operations in training")
    with replacing_file(path) as file:
        plot.savefig(file, format="png", dpi=110)
