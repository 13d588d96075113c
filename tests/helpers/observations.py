"""Describes what a user can see of chartless, in plain values that JSON can hold.

`tests/data/release/make.py` runs these functions on a released version and stores the answers. The tests in
`tests/release` run them on today's code and compare. They must therefore use nothing but the released public API.
"""

import dataclasses
import io
import json
from contextlib import redirect_stderr, redirect_stdout

import chartless
from chartless.commands.main import main


def printed(*arguments):
    """Run a command that must succeed, and return its standard output."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(each) for each in arguments])
    assert status == 0, err.getvalue()
    return out.getvalue()


def parser_outputs(parser, sentences):
    found = {
        "decoder": parser.decoder,
        "tokenization": parser.tokenization,
        "trees": [[str(tree), tree.probabilities, tree.confidence] for tree in parser.parse(sentences)],
    }
    if parser.decoder in ("confident", "cky"):
        found["best_scores"] = [tree.score for tree in parser.parse_k_best(sentences[:1], 3)[0]]
    return plain(found)


def language_model_outputs(model, sentences):
    return {"log_probs": [each.log_prob for each in model.score(sentences)], "surprisals": model.surprisals(sentences)}


def validation_figures(run, *flags):
    return json.loads(printed("validate", "--output", run, "--trainer.logger=false", *flags))


def plain(value):
    """Return a value as it would come back from JSON, with a dataclass as a dictionary of its fields."""

    def convert(each):
        return dataclasses.asdict(each) if dataclasses.is_dataclass(each) else str(each)

    return json.loads(json.dumps(value, default=convert))


def load_parser(source, **options):
    return chartless.Parser.from_pretrained(source, precision="fp32", device="cpu", **options)


def load_language_model(source, **options):
    return chartless.LanguageModel.from_pretrained(source, device="cpu", **options)
