"""Print the subtrees that match a Tregex or TGrep2 pattern, in treebanks or in the output of `chartless parse`."""

import argparse
import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile
from typing import Any, NamedTuple

from chartless.commands.lines import json_line
from chartless.commands.options import add_treebank_format
from chartless.errors import InputError
from chartless.files import STDIN, Source, read_lines, source_name
from chartless.inference.parses import Parse
from chartless.text.tsv import write_rows
from chartless.text.words import written_form
from chartless.trees.cleaning import Kept, without_root
from chartless.trees.dialects import best_of_k
from chartless.trees.heads import HeadRules
from chartless.trees.labels import category, without_indices
from chartless.trees.paths import expand
from chartless.trees.patterns import nodes_of, read_pattern
from chartless.trees.phrases import Nodes
from chartless.trees.reading import numbered_trees
from chartless.trees.recovery import NumberedLine
from chartless.trees.search import Match, find
from chartless.trees.tree import ROOT, Span, Tree

logger = logging.getLogger(__name__)

# What `parse --format jsonl` says about the text that a tree came from.
_ORIGIN_KEYS = ("file", "line", "row_number", "row")
_FUNCTION_TAG = re.compile(r"[A-Z/*]-[A-Z]{3}(?![A-Z-])|SBJ")


class _Found(NamedTuple):
    """A tree, the labels of its root and phrases as the file has them, and the keys that say where it came from."""

    tree: Tree
    whole_labels: list[str]
    origin: dict[str, Any]


def main(command: str, arguments: list[str]) -> int:
    options = _options(command, arguments)
    read_pattern(options.pattern)
    if _FUNCTION_TAG.search(options.pattern) and not (options.keep_function_tags or options.words or options.count):
        logger.info("a pattern can match function tags, but only --keep-function-tags prints them")
    rules = HeadRules.from_file(options.head_rules) if options.head_rules else None
    files: list[Source] = [file for path in options.paths for file in ([STDIN] if path == STDIN else expand(path))]
    for file in files:
        counts = Counter[str]()
        for found in _trees(file, options):
            matches = find(options.pattern, Nodes(found.tree, rules), found.whole_labels) if found.tree.words else []
            counts[str(found.origin["file"])] += len(matches)
            for match in () if options.count else matches:
                print(_shown(match, found, options))
        if options.count:
            write_rows(counts.items() or [(source_name(file), 0)], sys.stdout)
    return 0


def _options(command: str, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    parser.add_argument("pattern", metavar="PATTERN", help="in quotes, such as 'NP < PP' for an NP that has a PP child")
    inputs = "files, folders or globs of bracketed trees or of parse's JSONL (default: standard input)"
    parser.add_argument("paths", nargs="*", default=[STDIN], metavar="PATH", help=inputs)
    output = parser.add_mutually_exclusive_group()
    formats = "each match in brackets (the default), or as JSON with its head, offsets and source"
    output.add_argument("--format", choices=("ptb", "jsonl"), help=formats)
    output.add_argument("--words", action="store_true", help="print each match's words instead")
    output.add_argument("--count", action="store_true", help="print each file's name and number of matches instead")
    parser.add_argument("--head-rules", metavar="FILE", help="a table of head rules (default: Collins's, for English)")
    parser.add_argument("--skip-bad", action="store_true", help="warn of each malformed tree, instead of stopping")
    add_treebank_format(parser)
    # argparse would take a pattern such as `-NONE-` for a flag, but not with a space before it.
    return parser.parse_intermixed_args([f" {each}" if re.match("-[A-Z]+-", each) else each for each in arguments])


def _trees(file: Source, options: argparse.Namespace) -> Iterator[_Found]:
    name, lines = source_name(file), dropwhile(lambda line: not line[1].strip(), read_lines(file, options.encoding))
    if (first := next(lines, None)) is None:
        return
    if re.match(r'\s*\{\s*"', first[1]):
        yield from _parses(chain([first], lines), name, options)
        return
    nodes = (node for pattern in read_pattern(options.pattern) for node in nodes_of(pattern))
    names_empty = any(each.names_empty_element for node in nodes for each in node.descriptions)
    kept: Kept = "labels and empty elements" if names_empty else "labels"
    cut = without_indices if options.keep_function_tags else category
    best = ((number, best_of_k(text)) for number, text in chain([first], lines))
    for line, whole in numbered_trees(best, name, options.dialect, skip_bad=options.skip_bad, kept=kept):
        phrases = list(without_root(whole.phrases, len(whole.words)))
        root = whole.phrases[0].label if len(phrases) < len(whole.phrases) else ROOT
        tree = Tree(whole.words, whole.tags, (Span(start, end, cut(label)) for start, end, label in phrases))
        yield _Found(tree, [root, *(each.label for each in phrases)], {"file": name, "line": line})


def _parses(lines: Iterable[NumberedLine], name: str, options: argparse.Namespace) -> Iterator[_Found]:
    for line, text in (each for each in lines if each[1].strip()):
        try:
            record = json.loads(text)
            tree = Parse.from_dict(record, keep_function_tags=options.keep_function_tags)
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, InputError) else "expected one JSON object on each line"
            if not options.skip_bad:
                raise InputError(f"{name}, line {line}: {cause}") from None
            logger.warning("%s, line %d: %s; skipped the line", name, line, cause)
            continue
        origin = {key: record[key] for key in _ORIGIN_KEYS if key in record}
        # Text that `parse` read from standard input has no file, so the tree's own place stands in for it.
        origin = origin if "file" in origin else origin | {"file": name, "line": line}
        # Only a label with a dash in it can have a function tag.
        whole = Parse.from_dict(record) if "-" in record.get("tree", "") else tree
        yield _Found(tree, [ROOT, *(each.label for each in whole.phrases)], origin)


def _shown(match: Match, found: _Found, options: argparse.Namespace) -> str:
    (phrase, is_bare_word), (tree, (root, *_), origin) = match, found
    words = " ".join(map(written_form, phrase.words))
    if options.words:
        return words
    label = root if phrase.parent is None and root in options.pattern else phrase.label
    brackets = words if is_bare_word else str(phrase).replace(phrase.label, label, 1)
    if options.format != "jsonl":
        return brackets
    record = {"tree": brackets, "label": label, "words": phrase.words, "text": phrase.text}
    place = {"head": phrase.head.text, "start": phrase.start, "end": phrase.end, "probability": phrase.probability}
    offsets = dict(zip(("start_char", "end_char"), phrase.offsets or (), strict=False))
    return json_line(
        record | place | offsets | {"sentence": getattr(tree, "text", None) or " ".join(tree.words)} | origin
    )
