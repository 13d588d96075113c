"""Parse sentences with a trained model: one line out for each line in, in order."""

import argparse

from chartless.commands.language_models import add_search, search_options
from chartless.commands.lines import Record, add_line_options, print_records, sentence_blocks
from chartless.commands.options import add_hardware, add_model
from chartless.trees.tree import Tree


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_model(parser)
    add_line_options(parser)
    parser.add_argument("--tokenized", action="store_true", help="one sentence a line, with spaces between words")
    parser.add_argument(
        "--decoder", choices=("greedy", "confident", "cky", "beam", "importance"), help="default: the model's own"
    )
    add_hardware(parser)
    parser.add_argument("--batch-tokens", type=int, metavar="N", help="the most padded subwords in a batch")
    add_search(parser)
    options = parser.parse_intermixed_args(arguments)
    if not options.tokenized:
        parser.error("raw text is not supported; give one sentence a line with spaces between words, and --tokenized")

    blocks = sentence_blocks(options)
    from chartless.inference.parser import Parser

    model = Parser.from_pretrained(
        options.model,
        decoder=options.decoder,
        device=options.device,
        precision=options.precision,
        batch_tokens=options.batch_tokens,
        proposal=options.proposal,
        search=search_options(options),
    )
    describe = _in_full if options.format == "jsonl" else lambda tree: {"tree": str(tree)}
    return print_records(
        blocks, lambda sentences: list(map(describe, model.parse(sentences))), options, check=model.check
    )


def _in_full(tree: Tree) -> Record:
    spans = [
        {**span._asdict(), "probability": None if tree.probabilities is None else round(tree.probabilities[number], 6)}
        for number, span in enumerate(tree.phrases)
    ]
    return {"tree": str(tree), "words": tree.words, "tags": tree.tags, "spans": spans}
