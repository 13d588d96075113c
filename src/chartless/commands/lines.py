"""For commands that write one line out for each line in."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from chartless.commands.options import add_encoding
from chartless.errors import InputError
from chartless.files import STDIN, source_name
from chartless.trees.sentences import Sentence, read_sentences

logger = logging.getLogger(__name__)

# A line's result: `tree` and whatever else JSONL shows, or else `error`.
Record = dict[str, Any]

# Input is sorted by length within blocks of about this many words, which bounds memory and keeps padding low.
_BLOCK_WORDS = 100_000
# JSON allows these raw, but many readers would take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def add_line_options(parser: argparse.ArgumentParser, formats: Sequence[str] = ("ptb", "jsonl")) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", default=STDIN, help="default: standard input")
    parser.add_argument("--format", choices=formats, default=formats[0], help="default: %(default)s")
    parser.add_argument("--interactive", action="store_true", help="answer each line before reading the next")
    add_encoding(parser)


def sentence_blocks(options: argparse.Namespace) -> Iterator[list[Sentence]]:
    """Stream the input in blocks. A file is opened at once, so that a wrong name is reported before a model loads."""
    interactive = options.interactive or (options.file == STDIN and sys.stdin.isatty())
    blocks = _blocks(read_sentences(options.file, options.encoding), 1 if interactive else _BLOCK_WORDS)
    return blocks if options.file == STDIN else chain(list(islice(blocks, 1)), blocks)


def _write_tree(number: int, record: Record) -> None:
    print(record.get("tree", ""))


def print_records(
    blocks: Iterator[list[Sentence]],
    handle: Callable[[list[list[str]]], Sequence[Record]],
    options: argparse.Namespace,
    *,
    check: Callable[[list[str]], None] | None = None,
    write: Callable[[int, Record], None] = _write_tree,
) -> int:
    """Print what `handle` makes of each block's words, and return the exit status.

    Args:
        check: Raises `InputError` for a sentence that `handle` would refuse.
        write: Prints a line's record in any format but JSONL.
    """
    status = 0
    for block in blocks:
        if check:
            block = [_checked(sentence, check) for sentence in block]
        for sentence, record in zip(block, handle([sentence.words for sentence in block]), strict=True):
            if cause := sentence.error or record.get("error"):
                record = {"error": f"{source_name(options.file)}, line {sentence.number}: {cause}"}
                logger.error("%s", record["error"])
                status = 1
            if options.format == "jsonl":
                print(json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS))
            else:
                write(sentence.number, record)
        sys.stdout.flush()
    return status


def _checked(sentence: Sentence, check: Callable[[list[str]], None]) -> Sentence:
    try:
        check(sentence.words)
    except InputError as error:
        return Sentence(sentence.number, [], str(error))
    return sentence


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
