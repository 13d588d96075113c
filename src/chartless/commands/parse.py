"""Parse sentences with a trained model: one line out for each line in, in order."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from itertools import chain, islice

from chartless.commands.options import add_encoding
from chartless.files import STDIN
from chartless.trees.sentences import Sentence, read_sentences
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)

# Input is sorted by length within blocks of about this many words, which bounds memory and keeps padding low.
_BLOCK_WORDS = 100_000
# JSON allows these raw, but many readers would take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a run, a model folder or a Hugging Face Hub id")
    parser.add_argument("file", metavar="FILE", nargs="?", default=STDIN, help="default: standard input")
    parser.add_argument("--tokenized", action="store_true", help="one sentence a line, with spaces between words")
    parser.add_argument("--format", choices=("ptb", "jsonl"), default="ptb")
    parser.add_argument("--decoder", choices=("greedy", "confident", "cky"), help="default: the model's own")
    parser.add_argument(
        "--precision", choices=("auto", "fp32", "bf16"), default="auto", help="auto: bf16 if it is fast"
    )
    parser.add_argument("--device", default="auto", help="a torch device; auto takes a CUDA GPU if there is one")
    parser.add_argument("--batch-tokens", type=int, metavar="N", help="the most padded subwords in a batch")
    add_encoding(parser)
    options = parser.parse_intermixed_args(arguments)
    if not options.tokenized:
        parser.error("raw text is not supported; give one sentence a line with spaces between words, and --tokenized")

    interactive = options.file == STDIN and sys.stdin.isatty()
    blocks = _blocks(read_sentences(options.file, options.encoding), 1 if interactive else _BLOCK_WORDS)
    # A missing file is reported before the seconds that torch takes to load.
    first = [] if options.file == STDIN else list(islice(blocks, 1))
    from chartless.inference.parser import Parser

    model = Parser.from_pretrained(
        options.model,
        decoder=options.decoder,
        device=options.device,
        precision=options.precision,
        batch_tokens=options.batch_tokens,
    )
    status = 0
    for block in chain(first, blocks):
        for sentence, tree in zip(block, model.parse(sentence.words for sentence in block), strict=True):
            if sentence.error:
                logger.error("%s", sentence.error)
                status = 1
            print(tree if options.format == "ptb" else _as_json(tree, sentence.error))
        sys.stdout.flush()
    return status


def _blocks(sentences: Iterator[Sentence], limit: int) -> Iterator[list[Sentence]]:
    block: list[Sentence] = []
    size = 0
    for sentence in sentences:
        block.append(sentence)
        size += 1 + sum(1 + len(word) // 32 for word in sentence.words)
        if size >= limit:
            yield block
            block, size = [], 0
    if block:
        yield block


def _as_json(tree: Tree, error: str | None) -> str:
    if error:
        return json.dumps({"error": error})
    spans = [
        {**span._asdict(), "probability": None if tree.probabilities is None else round(tree.probabilities[number], 6)}
        for number, span in enumerate(tree.phrases)
    ]
    record = {"tree": str(tree), "words": tree.words, "tags": tree.tags, "spans": spans}
    return json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS)
