"""Parse files of text, or a column of a table, and print one tree for each sentence, in order."""

import argparse
import logging
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, get_args

from chartless.commands.language_models import add_search, search_options
from chartless.commands.lines import (
    Record,
    add_progress,
    add_stream_options,
    in_blocks,
    opened,
    place_of,
    print_records,
    with_progress,
)
from chartless.commands.options import add_hardware, add_model
from chartless.commands.parse_files import Corpus
from chartless.commands.parse_input import constraints_of
from chartless.errors import InputError
from chartless.files import STDIN, check_not_input, is_own_output
from chartless.inference.parses import Parse
from chartless.text.passages import Lines, TextSentence
from chartless.text.raw_text import Tokenization
from chartless.text.sentences import Sentence
from chartless.trees.drawing import Figure, as_text, svg_document

if TYPE_CHECKING:
    from chartless.inference.parser import Parser

logger = logging.getLogger(__name__)

# An SVG picture is written at the end, so all its trees are held in memory.
_MAX_DRAWN_TREES = 1_000


def main(command: str, arguments: list[str]) -> int:
    options = _options(command, arguments)
    corpus = Corpus(options)
    if options.heat_map:
        check_not_input(options.heat_map, [*corpus.files, options.grammar])
        if is_own_output(options.heat_map):
            raise InputError(f"{options.heat_map}: the trees go to this file too; give the heat map another name")
    model, sentences = _model_and_input(corpus, options)
    k = options.k_best
    model.check([], k=k)
    if options.heat_map:
        sentences = _draw_heat_map(model, sentences, options)
    if options.format == "svg":
        most = _MAX_DRAWN_TREES // (k or 1)
        if len(sentences := list(islice(filter(_is_given, sentences), most + 1))) > most:
            raise InputError(f"an SVG picture holds at most {_MAX_DRAWN_TREES:,} trees; give fewer sentences")
    figures: list[Figure] = []

    def parse(block: list[list[str]]) -> list[Record]:
        constraints = list(map(constraints_of, block))
        if k is None:
            found = [[tree] for tree in model.parse(block, constraints=constraints)]
        else:
            found = model.parse_k_best(block, k, constraints=constraints)
        if options.format == "jsonl":
            return list(map(partial(_json_record, k=k), block, found))
        return [{"trees": trees} for trees in found]

    def write(number: int, record: Record) -> None:
        trees: list[Parse] = record.get("trees", [])
        place = f"row {record['row_number']}" if options.column else f"line {number}"
        if len(corpus.files) > 1 and "file" in record:
            place = f"{record['file']}, {place}"
        drawn = _figures(trees, place, k, names_place=bool(options.column) or len(corpus.files) > 1)
        if options.format == "ptb":
            print("\t".join(map(str, trees)))
        elif options.format == "pretty":
            print("".join(f"{as_text(figure)}\n\n" for figure in drawn), end="")
        else:
            figures.extend(drawn)

    status = print_records(
        with_progress(in_blocks(sentences, options, starts_small=True, weight=k or 1), options, "sentences", size=len),
        parse,
        options,
        check=lambda words: model.check(words, constraints_of(words), k=k),
        write=write,
    )
    if options.format == "svg":
        print(svg_document(figures))
    return 2 if corpus.has_failed else status


def _options(command: str, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_model(parser)
    inputs = "files, folders or globs (default: standard input)"
    parser.add_argument("paths", nargs="*", default=[STDIN], metavar="PATH", help=inputs)
    parser.add_argument(
        "--column",
        metavar="NAME",
        help="parse this column of CSV, TSV, JSONL or Parquet tables; --format jsonl keeps the other columns",
    )
    add_stream_options(parser, formats=("ptb", "jsonl", "pretty", "svg"))
    add_progress(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--tokenized", action="store_true", help="each line, or cell, is one sentence with spaces between its words"
    )
    kind.add_argument(
        "--constrained",
        action="store_true",
        help="each line is one sentence with constraints on its tree, "
        'as {"words": [...], "required": [[0, 2, "NP"]], "forbidden": [[1, 3]]}',
    )
    parser.add_argument(
        "--decoder",
        choices=("greedy", "confident", "cky", "particles", "beam", "importance"),
        help="how a tree is chosen from the model's scores (default: as in the model's validation)",
    )
    parser.add_argument(
        "--k-best", type=int, metavar="K", help="print the K best trees, found by exact search, with tabs between them"
    )
    parser.add_argument(
        "--heat-map", metavar="IMAGE", help="draw one sentence's span probabilities: .png, .svg or .pdf"
    )
    parser.add_argument("--grammar", metavar="GRAMMAR", help="for a grammar reader, the grammar to parse by")
    add_hardware(parser)
    parser.add_argument("--batch-tokens", type=int, metavar="N", help="the most padded subwords in a batch")
    text = parser.add_argument_group("for running text")
    text.add_argument(
        "--tokenization", choices=get_args(Tokenization), help="how words are split (default: as in the training data)"
    )
    text.add_argument(
        "--lines",
        choices=get_args(Lines),
        help="whether each line is part of a paragraph that ends at a blank line (wrapped, the default unless "
        "interactive), a whole paragraph, or one sentence",
    )
    add_search(parser)
    options = parser.parse_intermixed_args(arguments)
    options.file = options.paths[0]
    if options.column is not None and options.constrained:
        parser.error("--constrained reads its own JSON lines, so it does not go with --column")
    if (options.tokenized or options.constrained) and (options.tokenization or options.lines):
        parser.error("--tokenization and --lines are for running text, and this input is split already")
    if options.k_best is not None and options.decoder in ("greedy", "confident"):
        parser.error(f"--k-best searches exactly, so it cannot use --decoder {options.decoder}")
    return options


def _model_and_input(corpus: Corpus, options: argparse.Namespace) -> tuple["Parser", Iterable[Sentence]]:
    """A single file is opened first, so that a wrong column is reported before the model loads."""
    load = cache(partial(_model, options))
    if len(corpus.files) > 1:
        load()
    sentences = opened(corpus.sentences(load), options)
    if options.constrained:
        from chartless.models.spans.decoding.constraints import Constraints

        load().check([], Constraints())
    return load(), sentences


def _model(options: argparse.Namespace) -> "Parser":
    from chartless.inference.parser import Parser
    from chartless.pcfg.grammar_files import read_grammar

    parser = Parser.from_pretrained(
        options.model,
        decoder=options.decoder,
        device=options.device,
        precision=options.precision,
        batch_tokens=options.batch_tokens,
        proposal=options.proposal,
        search=search_options(options),
        grammar=None if options.grammar is None else read_grammar(options.grammar, options.encoding),
    )
    if options.lines:
        parser.notices.pending.discard("lines")
    return parser


def _json_record(words: list[str], trees: list[Parse], k: int | None) -> Record:
    record = trees[0].to_dict()
    if isinstance(words, TextSentence):
        record["line"] = words.line
    if k is not None:
        others = (tree.to_dict() for tree in trees if tree.words)
        record["k_best"] = [{key: each[key] for key in ("tree", "score", "confidence", "spans")} for each in others]
    return record


def _figures(trees: list[Parse], place: str, k: int | None, *, names_place: bool) -> Iterator[Figure]:
    for rank, tree in enumerate(trees, 1):
        if tree.words:
            yield Figure(tree, f"{place}, tree {rank}: score {tree.score:.2f}" if k else place * names_place)


def _is_given(sentence: Sentence) -> bool:
    return bool(sentence.words or sentence.error)


def _draw_heat_map(model: "Parser", sentences: Iterable[Sentence], options: argparse.Namespace) -> list[Sentence]:
    given = list(islice(filter(_is_given, sentences), 2))
    if len(given) != 1:
        raise InputError(f"a heat map shows one sentence, and the input has {'more' if given else 'none'}")
    if given[0].error:
        raise InputError(f"{place_of(given[0], options)}: {given[0].error}")
    model.span_chart(given[0].words).save(options.heat_map)
    return given
