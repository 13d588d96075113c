"""What the commands share that use a language model: their options, and scoring lines."""

import argparse
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import TYPE_CHECKING

from chartless.commands.lines import Record, add_progress, is_interactive, json_line, opened, with_progress
from chartless.commands.options import add_device, add_model
from chartless.errors import InputError
from chartless.files import STDIN, Line, scan_lines, source_name
from chartless.text.words import split_words

if TYPE_CHECKING:
    from chartless.inference.language_model import LanguageModel
    from chartless.inference.split_text import SplitText
    from chartless.models.rnng.model import Reading, SearchOptions

logger = logging.getLogger(__name__)


_INCREMENTAL = {
    "particles": (int, "derivations that particle search keeps (default: 20, or 400 for a top-down model)"),
    "seed": (int, "chooses the particles, or the samples (default: 0)"),
    "beam": (int, "use beam search, with so many actions surviving each step (default: 100)"),
    "word_beam": (int, "derivations that survive each word of beam search (default: 10)"),
    "fast_track": (int, "ways to generate the word that survive a step of beam search regardless (default: 1)"),
}
_SAMPLING = {
    "samples": (int, "trees drawn from the proposal for each sentence (default: 100)"),
    "flatten": (float, "multiplies the proposal's logits (default: 0.8)"),
}


def add_search(parser: argparse.ArgumentParser, *, sampling: bool = True) -> None:
    group = parser.add_argument_group("for a generative RNNG")
    if sampling:
        group.add_argument("--proposal", metavar="MODEL", help="a discriminative RNNG, for importance sampling")
    for name, (kind, meaning) in (_INCREMENTAL | _SAMPLING if sampling else _INCREMENTAL).items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N" if kind is int else "X", help=meaning)


def search_options(options: argparse.Namespace) -> "SearchOptions | None":
    from chartless.models.rnng.model import SearchOptions

    given = {name: value for name in _INCREMENTAL | _SAMPLING if (value := getattr(options, name, None)) is not None}
    return SearchOptions(**given) if given else None


def add_language_model(parser: argparse.ArgumentParser, *, sampling: bool = True) -> None:
    add_model(parser)
    add_device(parser)
    parser.add_argument(
        "--precision", choices=("auto", "fp32"), default="auto", help="auto runs an RNNG in int8 on an x86 CPU"
    )
    add_progress(parser)
    if sampling:
        parser.add_argument(
            "--decoder",
            choices=("particles", "beam", "importance"),
            help="an RNNG's search (default: importance if there is a proposal, else particles)",
        )
    add_search(parser, sampling=sampling)


def add_tokenized(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenized", action="store_true", help="take each word exactly as given, and split off no punctuation"
    )


def load_language_model(options: argparse.Namespace) -> "LanguageModel":
    from chartless.inference.language_model import LanguageModel

    search = search_options(options)
    model = LanguageModel.from_pretrained(
        options.model,
        # A command with no decoder to choose searches word by word.
        decoder=options.decoder if "decoder" in options else search.incremental if search else None,
        device=options.device,
        precision=options.precision,
        proposal=getattr(options, "proposal", None),
        search=search,
    )
    if search and model.decoder and (unused := search.unused_by(model.decoder)):
        raise InputError(unused)
    return model


def open_lines(options: argparse.Namespace) -> Iterator[Line]:
    """Stream the input's lines. A file is opened at once, so that a wrong name is reported before a model loads."""
    return opened(scan_lines(options.file, options.encoding), options)


def score_lines(
    lines: Iterable[Line],
    model: "LanguageModel",
    options: argparse.Namespace,
    answer: "Callable[[int, list[str], SplitText, Reading], Record]",
    *,
    incremental: bool,
) -> int:
    """Call `answer` with each line's number, words and scores as soon as they are ready, and return the exit status.

    The format JSONL prints what `answer` returns. A line that cannot be scored is reported, and is not answered.
    """
    from chartless.inference.split_text import SplitText

    def prepare(line: Line) -> tuple[Line, SplitText]:
        try:
            return line, model.prepare([] if line.problem else split_words(line.text), tokenized=options.tokenized)
        except InputError as error:
            return line._replace(problem=str(error)), SplitText()

    def count_lines() -> int | None:
        is_file = options.file != STDIN and os.path.isfile(options.file)
        return sum(1 for _ in scan_lines(options.file, options.encoding)) if is_file else None

    (prepared, ahead), status = tee(map(prepare, lines)), 0
    readings = model.stream((text for _, text in ahead), incremental=incremental, interactive=is_interactive(options))
    for reading, (line, text) in with_progress(zip(readings, prepared, strict=True), options, "lines", count_lines):
        if line.problem:
            record, status = {"error": f"{source_name(options.file)}, line {line.number}: {line.problem}"}, 1
            logger.error("%s", record["error"])
        else:
            record = answer(line.number, split_words(line.text), text, reading)
        if options.format == "jsonl":
            print(json_line(record))
    return status
