"""Score a language model on test suites in SyntaxGym's JSON format.

An item is right if all of its suite's predictions hold. As in Hu et al. (2020), the score is the mean of the suites'
accuracies, without their suites fgd-embed3, fgd-embed4 and nn-nv-rpl.
"""

import argparse
import json
import logging
from collections import defaultdict
from typing import Any

from chartless.commands.language_models import add_language_model, add_tokenized, load_language_model
from chartless.commands.lines import with_progress
from chartless.commands.options import add_encoding
from chartless.experiments.suite_files import read_suites
from chartless.text.printing import format_table

logger = logging.getLogger(__name__)

_SCORE = "score, the mean of {} suite(s)"


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_language_model(parser, sampling=False)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="suites' JSON files, or folders or globs of them")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    output.add_argument("--each", action="store_true", help="print each item's results and surprisals as a JSON object")
    add_tokenized(parser)
    add_encoding(parser)
    options = parser.parse_intermixed_args(arguments)
    suites = read_suites(options.paths, options.encoding)
    from chartless.experiments.syntaxgym import CIRCUITS, judge_items, suite_result, summarise

    model, owners = load_language_model(options), [suite for suite in suites for _ in suite.items]
    judged = zip(owners, judge_items(model, suites, tokenized=options.tokenized), strict=True)
    width = max(map(len, [*(suite.name for suite in suites), *CIRCUITS, _SCORE.format(len(suites))]))

    def print_row(*cells: object) -> None:
        if not (options.each or options.json):
            print(format_table([cells], "<>><", widths=(width, len("items"), len("accuracy"), 0)))

    print_row("suite", "items", "accuracy")
    items, results = defaultdict[str, list[dict[str, Any]]](list), dict[str, dict[str, Any]]()
    for suite, item in with_progress(judged, options, "items", owners.__len__):
        items[suite.name].append(item)
        if options.each:
            print(json.dumps({"suite": suite.name, **item}))
        if len(items[suite.name]) == len(suite.items):
            result = results[suite.name] = suite_result(suite, suites, items[suite.name]) | {"items": len(suite.items)}
            print_row(suite.name, result["items"], f"{result['accuracy']:.1f}", _notes(result))
    if (unknown := sum(not item["known"] for each in items.values() for item in each)) and not model.open_vocabulary:
        logger.warning("%d of %d items have a word that the model knows only by its class", unknown, len(owners))
    summary = summarise(results)
    print_row("")
    for name, accuracy in summary["circuits"].items():
        print_row(name, "", f"{accuracy:.1f}")
    counted = [result["items"] for result in results.values() if result["in_score"]]
    print_row(_SCORE.format(len(counted)), sum(counted), f"{summary['score']:.1f}")
    if options.json:
        print(json.dumps(summary))
    return 0


def _notes(result: dict[str, Any]) -> str:
    notes = [] if result["in_score"] else ["not in the score"]
    if len(result["predictions"]) > 1:
        notes.append(f"each prediction alone {', '.join(f'{each:.1f}' for each in result['predictions'])}")
    return "; ".join(notes)
