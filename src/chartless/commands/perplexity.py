"""Print a language model's perplexity on a text with a sentence or several on each line, typed or tokenized.

Perplexity is exp(-log_prob / (words + sentences)), because the model also predicts each sentence's end. Words are
counted after punctuation and clitics are split off, so "fell." and "fell ." both count as two.
"""

import argparse
import math
from collections import Counter
from typing import TYPE_CHECKING

from chartless.commands.language_models import (
    add_language_model,
    add_tokenized,
    load_language_model,
    open_lines,
    score_lines,
)
from chartless.commands.lines import Record, add_line_options
from chartless.commands.options import print_figures
from chartless.errors import InputError
from chartless.files import source_name

if TYPE_CHECKING:
    from chartless.inference.split_text import SplitText
    from chartless.models.rnng.model import Reading


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_language_model(parser)
    add_line_options(parser, formats=("text", "json", "jsonl"))
    add_tokenized(parser)
    options = parser.parse_intermixed_args(arguments)
    lines, model, totals = open_lines(options), load_language_model(options), Counter[str]()

    def answer(number: int, words: list[str], text: "SplitText", reading: "Reading") -> Record:
        tree, log_prob, _, effective = reading
        if text.words:
            unknown = sum(model.known(each.words, tokenized=True).count(False) for each in text.sentences)
            totals.update(sentences=text.sentence_count, words=len(text.words), unknown_words=unknown)
            totals.update({"log_prob": log_prob})
            totals.update({"effective_samples": effective * text.sentence_count} if effective else {})
        found = {"log_prob": log_prob} | ({"effective_samples": effective} if effective else {})
        return {"words": words, **found} | ({"tree": str(tree)} if tree else {}) | {"length": len(text.words)}

    status = score_lines(lines, model, options, answer, incremental=False)
    if options.format != "jsonl":
        if not totals:
            raise InputError(f"{source_name(options.file)} has no sentence to score")
        figures: dict[str, float] = dict(totals)
        figures["perplexity"] = math.exp(-totals["log_prob"] / (totals["words"] + totals["sentences"]))
        if "effective_samples" in figures:
            figures["effective_samples"] /= totals["sentences"]
        print_figures({name: round(value, 2) for name, value in figures.items()}, as_json=options.format == "json")
    return status
