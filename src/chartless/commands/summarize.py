"""Compare runs in one table, with a row for each group of runs that differ only in their seed.

A run's metrics are those of its saved model: the dev metrics from training, and the test metrics if you have run test.
Unfinished runs are left out.
"""

import argparse
import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from chartless.commands.lines import json_line
from chartless.errors import InputError
from chartless.experiments.comparison import Format, Group, comparison_table, headline_metrics, metric_names
from chartless.experiments.curves import AXES, draw_curves
from chartless.experiments.summaries import RunGroup, summarize_runs


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    parser.add_argument("runs", metavar="RUN", nargs="+", help="the folders that fit wrote")
    shown = "show the metrics whose names match, such as '*_f1'; may be repeated (default: F1, Δlp and perplexity)"
    parser.add_argument("--metrics", action="append", metavar="PATTERN", help=shown)
    parser.add_argument("--json", action="store_true", help="print each group as a line of JSON, with all its metrics")
    add_comparison_options(parser, "text")
    options = parser.parse_intermixed_args(arguments)
    if not (found := summarize_runs(options.runs)):
        raise InputError("all the runs are unfinished")
    groups = [Group(_title(each, found), "", each.results) for each in found]
    names = metric_names(groups)
    metrics = [name for pattern in options.metrics or () for name in _matching(pattern, names)]
    shown_metrics = metrics or headline_metrics(groups)
    if options.json:
        for each, group in zip(found, groups, strict=True):
            spreads = {name: spread._asdict() for name in metrics or names if (spread := group.spread(name))}
            print(json_line({"runs": each.runs, "settings": each.settings, "metrics": spreads}))
    else:
        print(comparison_table(groups, {name: name for name in shown_metrics}, options.format))
    if options.plot:
        draw_curves(groups, shown_metrics[0], options.against, options.plot)
    return 0


def add_comparison_options(parser: argparse.ArgumentParser, form: Format) -> None:
    """Add the options that `summarize` and `reproduce` share."""
    add = parser.add_argument
    add("--format", choices=get_args(Format), default=form, help="how to print the table (default: %(default)s)")
    add("--plot", type=_picture, metavar="FILE", help="plot the first metric's dev curves in a .png, .pdf or .svg file")
    add("--against", choices=AXES, default="sentences", help="the plot's horizontal axis (default: %(default)s)")


def _picture(name: str) -> Path:
    if not name.lower().endswith((".png", ".pdf", ".svg")):
        raise argparse.ArgumentTypeError(f"{name} must end in .png, .pdf or .svg")
    return Path(name).expanduser()


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    # The brackets of a name such as val_f1[data.dev=other.trees] are not a set of characters.
    if not (matching := [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]):
        raise InputError(f"no metric matches {pattern}; the runs have {', '.join(names) or 'none'}")
    return matching


def _title(group: RunGroup, groups: Sequence[RunGroup]) -> str:
    """Return the settings that tell a group from the others, without those that only follow from its model's class."""
    settings = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"
        for key, value in group.settings.items()
        if any(other.settings.get(key, value) != value for other in groups)
    ]
    return " ".join(settings).replace("chartless.lightning_modules.", "") or " ".join(map(str, group.runs))
