"""Print a language model's perplexity on a text of one tokenized sentence a line. An end counts as one more word."""

import argparse
import math
from collections import Counter

from chartless.commands.language_models import add_language_model, load_language_model
from chartless.commands.lines import Record, add_line_options, print_records, sentence_blocks
from chartless.commands.options import print_figures
from chartless.errors import InputError
from chartless.files import source_name


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_language_model(parser)
    add_line_options(parser, formats=("text", "json", "jsonl"))
    options = parser.parse_intermixed_args(arguments)
    blocks, model, totals = sentence_blocks(options), load_language_model(options), Counter[str]()

    def handle(sentences: list[list[str]]) -> list[Record]:
        records: list[Record] = []
        for words, (tree, log_prob, _, effective) in zip(sentences, model.score(sentences), strict=True):
            found = {"log_prob": log_prob} | ({"effective_samples": effective} if effective else {})
            records.append({"words": words, **found} | ({"tree": str(tree)} if tree else {}))
            if words:
                unknown = sum(not model.knows(word) for word in words)
                totals.update({"sentences": 1, "words": len(words), "unknown_words": unknown, **found})
        return records

    status = print_records(blocks, handle, options, check=model.check, write=lambda *_: None)
    if options.format != "jsonl":
        if not totals:
            raise InputError(f"{source_name(options.file)} has no sentence to score")
        figures: dict[str, float] = dict(totals)
        figures["perplexity"] = math.exp(-totals["log_prob"] / (totals["words"] + totals["sentences"]))
        if "effective_samples" in figures:
            figures["effective_samples"] /= totals["sentences"]
        print_figures({name: round(value, 2) for name, value in figures.items()}, as_json=options.format == "json")
    return status
