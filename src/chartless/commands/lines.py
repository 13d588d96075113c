"""What the commands share that read sentences and write one line for each: options, progress and printing."""

import argparse
import base64
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time
from itertools import chain, islice
from typing import Any, TypeVar

from chartless.commands.options import add_encoding
from chartless.errors import InputError
from chartless.files import STDIN, source_name
from chartless.text.sentences import Origin, Sentence, blocks_of, read_sentences, size_in_words

logger = logging.getLogger(__name__)

# A line's result: `tree` and whatever else JSONL shows, or else `error`.
Record = dict[str, Any]
Item = TypeVar("Item")

# JSON allows these raw, but many readers would take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def add_line_options(parser: argparse.ArgumentParser, formats: Sequence[str] = ("ptb", "jsonl")) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", default=STDIN, help="default: standard input")
    add_stream_options(parser, formats)


def add_stream_options(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument(
        "--format", choices=formats, default=formats[0], help="the output's format (default: %(default)s)"
    )
    parser.add_argument("--interactive", action="store_true", help="answer each line before reading the next")
    add_encoding(parser)


def sentence_blocks(options: argparse.Namespace) -> Iterator[list[Sentence]]:
    """Stream the input in blocks. A file is opened at once, so that a wrong name is reported before a model loads."""
    return in_blocks(opened(read_sentences(options.file, options.encoding), options), options)


def opened(items: Iterator[Item], options: argparse.Namespace) -> Iterator[Item]:
    """Return the same stream, having read its first item so that a file that cannot be opened is reported now."""
    return items if options.file == STDIN else chain(list(islice(items, 1)), items)


def is_interactive(options: argparse.Namespace) -> bool:
    return bool(options.interactive or (options.file == STDIN and sys.stdin.isatty()))


def add_progress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show a progress bar (default: at a terminal)"
    )


def with_progress(
    items: Iterable[Item],
    options: argparse.Namespace,
    unit: str,
    total: Callable[[], int | None] | None = None,
    size: Callable[[Item], int] = lambda item: 1,
) -> Iterator[Item]:
    """Pass the items on, flush what the caller prints for each, and show on standard error how many are done.

    Args:
        total: Counts the units. It is called only if the bar is shown.
        size: Gives the number of units in an item.
    """
    from tqdm.contrib.logging import tqdm_logging_redirect

    shows = options.progress
    if shows is None:
        shows = sys.stderr.isatty() and not ("interactive" in options and is_interactive(options))
    with tqdm_logging_redirect(
        total=total() if shows and total else None,
        unit=f" {unit}",
        disable=not shows,
        smoothing=0,
        leave=False,
        loggers=[logging.getLogger("chartless")],
    ) as bar:
        for item in items:
            if sys.stdout.isatty():
                bar.clear()
            yield item
            sys.stdout.flush()
            # Items come in bursts, and tqdm on its own would draw only the first of each.
            if not bar.update(size(item)):
                bar.refresh()


def in_blocks(
    sentences: Iterable[Sentence], options: argparse.Namespace, *, starts_small: bool = False, weight: int = 1
) -> Iterator[list[Sentence]]:
    """Stream sentences in blocks of a bounded size.

    Args:
        starts_small: Begin with a small block and double it, so that `| head` need not wait for a whole one.
        weight: How many times as much memory as usual a word's result takes.
    """
    if is_interactive(options):
        return ([sentence] for sentence in sentences)

    def size(sentence: Sentence) -> int:
        return 1 + weight * size_in_words(sentence.words) + (sentence.origin.size if sentence.origin else 0)

    return blocks_of(sentences, size, starts_small=starts_small)


def json_line(record: Record) -> str:
    """Return a record as one line of valid JSON, whatever values a table's row has brought into it."""
    try:
        text = _JSON.encode(record)
    except ValueError:
        # JSON has no NaN or infinity, so they become null.
        return json_line(json.loads(json.dumps(record, default=_as_text), parse_constant=lambda name: None))
    return text if text.isascii() else text.translate(_LINE_BREAKS)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


# `json.dumps` would make a new encoder for every line.
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_as_text)


def _write_tree(number: int, record: Record) -> None:
    sys.stdout.write(f"{record.get('tree', '')}\n")


def print_records(
    blocks: Iterable[list[Sentence]],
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
                record = {"error": f"{place_of(sentence, options)}: {cause}"}
                logger.error("%s", record["error"])
                status = 1
            if sentence.origin:
                record |= sentence.origin.keys
            if options.format == "jsonl":
                sys.stdout.write(f"{json_line(record)}\n")
            else:
                write(sentence.number, record)
        sys.stdout.flush()
    return status


def place_of(sentence: Sentence, options: argparse.Namespace) -> str:
    """Return a sentence's file and line, for the start of a message."""
    origin = sentence.origin or Origin(source_name(options.file), {})
    return f"{origin.name}, {origin.unit} {sentence.number}"


def _checked(sentence: Sentence, check: Callable[[list[str]], None]) -> Sentence:
    try:
        check(sentence.words)
    except InputError as error:
        return sentence._replace(words=[], error=str(error))
    return sentence
