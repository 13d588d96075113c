"""What `chartless score` prints."""

import argparse
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from chartless.errors import InputError
from chartless.files import source_name
from chartless.text.printing import format_table
from chartless.trees.breakdown import marked_differences
from chartless.trees.drawing import Figure, side_by_side, svg_document
from chartless.trees.evalb import Counts
from chartless.trees.parameters import Parameters
from chartless.trees.tree import Tree

# The figures that need more than two decimal places.
_PLACES = {"delta_lp": 6, "p_value": 6}
_HEADINGS = {
    "by_label": "Label",
    "by_length": "Sentence length",
    "by_span": "Span length",
    "by_kind": "Kind of error",
    "label_confusions": "Gold label -> predicted",
    "tag_confusions": "Gold tag -> predicted",
}
_CONFUSIONS_PRINTED = 10


class Scored(NamedTuple):
    """One sentence and its counts. `number` starts at 1, and `line` is where its predicted tree starts in the file."""

    number: int
    line: int
    gold: Tree
    predicted: Tree
    counts: Counts


def rounded(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: rounded(value) if isinstance(value, dict) else round(value, _PLACES.get(key, 2))
        for key, value in figures.items()
    }


def print_report(
    columns: Mapping[str, Mapping[str, float]], sections: Mapping[str, Any], options: argparse.Namespace
) -> None:
    """Print the summary's two columns, and then each breakdown and the comparison."""
    (first, every), (second, short) = columns.items()
    rows = ((_title(key), _figure(key, value), _figure(key, short[key])) for key, value in every.items())
    print(format_table([("", first, second), *rows], gap=1, widths=(18, 9, 13)))
    for name, section in sections.items():
        if name == "against":
            _print_comparison(section, options)
        elif section:
            printed = islice(section.items(), _CONFUSIONS_PRINTED if name.endswith("confusions") else None)
            _print_table(_HEADINGS[name], dict(printed))


def print_differences(every: Sequence[Scored], parameters: Parameters, options: argparse.Namespace) -> None:
    """Draw the gold and predicted trees of the sentences that the options choose."""
    if options.sentence:
        if max(options.sentence) > len(every):
            raise InputError(f"there is no sentence {max(options.sentence)}: the files have {len(every):,}")
        chosen = [every[number - 1] for number in options.sentence]
    else:
        chosen = [each for each in every if each.counts.wrong_brackets]
    if options.worst:
        chosen = sorted(chosen, key=lambda each: -each.counts.wrong_brackets)[: options.worst]
    views = (_view(each, parameters) for each in chosen if not each.counts.errors)
    if options.diff == "svg":
        print(svg_document(figure for view in views for figure in view))
    else:
        for view in views:
            print(side_by_side(*view), end="\n\n")


def _view(sentence: Scored, parameters: Parameters) -> tuple[Figure, Figure]:
    gold, predicted = marked_differences(sentence.gold, sentence.predicted, parameters)
    return (
        gold._replace(caption=f"Sentence {sentence.number}, gold: {len(gold.marked_phrases)} missed"),
        predicted._replace(caption=f"Predicted: {len(predicted.marked_phrases)} extra"),
    )


def _print_table(heading: str, groups: Mapping[str, Mapping[str, float]]) -> None:
    header = (heading, *map(_title, next(iter(groups.values()))))
    rows = ((name, *(_figure(*each) for each in figures.items())) for name, figures in groups.items())
    print("\n" + format_table([header, *rows], gap=1, widths=(0, 9)))


def _print_comparison(figures: Mapping[str, float], options: argparse.Namespace) -> None:
    print(f"\nPaired bootstrap over {figures['sentences']} sentences, {options.samples} samples")
    rows = [
        ("F1", f"{figures['f1']:.2f}", source_name(options.predicted)),
        ("F1", f"{figures['other_f1']:.2f}", source_name(options.against)),
        ("Difference", f"{figures['difference']:+.2f}", f"95% from {figures['low']:+.2f} to {figures['high']:+.2f}"),
        ("p, two-sided", f"{figures['p_value']:.3g}"),
    ]
    print(format_table(rows, "<><", widths=(16, 10, 0)))


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _figure(key: str, value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.{_PLACES.get(key, 2)}f}"
