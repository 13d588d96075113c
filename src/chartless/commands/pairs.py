"""Count how often a language model prefers the acceptable sentence of each minimal pair."""

import argparse
import json
import logging
import os
from collections import defaultdict

from chartless.commands.language_models import add_language_model, add_tokenized, load_language_model
from chartless.commands.lines import json_line, with_progress
from chartless.commands.options import add_encoding
from chartless.experiments.negative_polarity import NAME, anybody_pairs
from chartless.experiments.pair_files import read_pairs
from chartless.files import STDIN
from chartless.text.printing import format_table

logger = logging.getLogger(__name__)


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_language_model(parser)
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        help=f"CSV, TSV, Parquet or BLiMP's JSONL files, or {NAME} for the shipped pairs (default: standard input)",
    )
    add_tokenized(parser)
    parser.add_argument("--target", metavar="WORD", help="compare only this word's probability, given those before it")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    output.add_argument("--each", action="store_true", help="print a JSON object for each pair, with its id")
    add_encoding(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.target is not None:
        if options.proposal or options.decoder == "importance":
            parser.error("--target uses no later word, so it cannot sample from a proposal")
        # Without this option the model loads as it does for `surprisal`, with an incremental search.
        del options.decoder
    pairs = [
        pair
        for file in options.files or [STDIN]
        for pair in (
            anybody_pairs() if file == NAME and not os.path.isfile(file) else read_pairs(file, options.encoding)
        )
    ]
    from chartless.experiments.pairs import Verdict, judge, summarise

    model = load_language_model(options)
    judged = zip(pairs, judge(model, pairs, options.target, tokenized=options.tokenized), strict=True)
    if options.target is not None and not model.open_vocabulary and not model.knows(options.target):
        logger.warning("the model lacks the word %r, so these figures are about its class", options.target)
    grouped = defaultdict[str, list[Verdict]](list)
    for pair, verdict in with_progress(judged, options, "pairs", pairs.__len__):
        grouped[pair.group].append(verdict)
        if options.each:
            texts = {"sentence_good": pair.good, "sentence_bad": pair.bad, "group": pair.group}
            scores = {"log_prob_good": verdict.good, "log_prob_bad": verdict.bad}
            print(json_line(texts | scores | {"id": pair.id, "row": pair.row or {}}))
    figures = summarise([verdict for each in grouped.values() for verdict in each])
    if (unknown := figures["with_unknown_words"]) and not model.open_vocabulary:
        logger.warning("%d of %d pairs have a word that the model knows only by its class", unknown, len(pairs))
    groups = {name: summarise(each) for name, each in grouped.items() if name}
    if options.json:
        print(json.dumps(figures | {"groups": groups}))
    elif not options.each:
        rows = ((name, *row.values()) for name, row in [*groups.items(), ("all", figures)])
        print(format_table([("group", *figures), *rows]))
    return 0
