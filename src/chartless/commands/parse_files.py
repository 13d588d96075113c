"""The files that `chartless parse` is given: finding them, and reading them in turn."""

import argparse
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from chartless.commands.lines import is_interactive
from chartless.commands.parse_input import constrained_sentences, row_sentences, text_sentences
from chartless.errors import InputError
from chartless.files import STDIN, Line, is_own_output, scan_lines, source_name
from chartless.text.columns import name_columns
from chartless.text.notices import SAMPLE
from chartless.text.passages import Lines
from chartless.text.sentences import Origin, Sentence, tokenized_sentences
from chartless.text.tables import format_by_name, read_table, table_of_lines
from chartless.trees.paths import distinct_files, matching_paths, name_some, visible_files

if TYPE_CHECKING:
    from chartless.inference.parser import Parser

logger = logging.getLogger(__name__)

# In a folder, prose has one of these endings, or none that could name another format.
_PROSE_SUFFIXES = ("txt", "text", "md", "markdown", "rst", "tok", "raw", "en")
_SUFFIX = re.compile(r"\.(\d?[a-z][a-z\d]{0,9})\Z")
# Files that lie in a corpus's folder without being part of it.
_BESIDE_A_CORPUS = re.compile(
    r"^(readme|licen[cs]e|copying|changelog|makefile|requirements|sha256sums|_success)(\.\w+)?$|^~\$|~$", re.IGNORECASE
)
_HEADER = re.compile(r'"?[\w ]{0,30}"?(?:([,;\t])"?\w[\w ]{0,30}"?)+|\{\s*".*\}\s*')


class Corpus:
    """The input files of one run of `parse`.

    Attributes:
        files: Their names, in order. `-` is standard input.
        has_failed: Whether any file has had to be skipped as unusable.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self.has_failed = options, False
        if options.paths.count(STDIN) > 1:
            raise InputError("standard input can be read only once")
        names = {Path(file): file for pattern in options.paths for file in self._expand(pattern)}
        self.files = [names[path] for path in distinct_files(names)]

    def sentences(self, model: Callable[[], "Parser"]) -> Iterator[Sentence]:
        """Stream the sentences of all files. If there are several, one that is unusable is reported and skipped.

        Args:
            model: Gives the parser. It is called only once a file is open, since loading takes seconds.
        """
        for file in self.files:
            try:
                yield from self._read(file, model)
            except InputError as error:
                if len(self.files) == 1:
                    raise
                logger.error("error: %s", error)
                self.has_failed = True

    def _expand(self, pattern: str) -> list[str]:
        """Return the files of a path, folder or glob. Only those found in a folder are sifted."""
        if pattern == STDIN or (os.path.exists(pattern) and not os.path.isdir(pattern)):
            return [pattern]
        matches = matching_paths(pattern)
        inside = list(dict.fromkeys(file for path in matches if path.is_dir() for file in visible_files(path)))
        named = {path for path in matches if not path.is_dir()}.difference(inside)
        usable = [path for path in inside if not _BESIDE_A_CORPUS.search(path.name) and not is_own_output(path)]
        tables, texts = list(filter(format_by_name, usable)), list(filter(self._is_prose, usable))
        # Tables are also saved as .txt, but beside other tables such a file is a page of notes.
        chosen, kind = (tables or texts, "tables") if self._options.column else (texts, "texts")
        found = sorted({*chosen, *(path for path in named if not is_own_output(path))})
        if skipped := sorted({*inside, *named}.difference(found)):
            hint = "give --column to parse tables" if tables and chosen is texts else "name a file or a glob to read it"
            logger.warning(
                "%s: skipped %d file(s) that are not %s: %s; %s", pattern, len(skipped), kind, name_some(skipped), hint
            )
        if not found:
            raise InputError(f"{pattern}: found no {kind} to parse")
        return list(map(str, found))

    def _is_prose(self, path: Path) -> bool:
        if suffix := _SUFFIX.search(path.name.lower().removesuffix(".gz")):
            return suffix[1] in _PROSE_SUFFIXES
        # A file that cannot be opened is kept, so that reading it reports the cause.
        with suppress(InputError):
            top = islice(scan_lines(path, self._options.encoding, verbatim=True), 9)
            return not any("\x00" in line.text for line in top)
        return True

    def _read(self, file: str, model: Callable[[], "Parser"]) -> Iterator[Sentence]:
        options, name = self._options, _printable(file)
        keys = {} if file == STDIN else {"file": name}
        table = None if options.column is None else read_table(file, options.column, encoding=options.encoding)
        lines = iter(()) if table else scan_lines(file, options.encoding)
        top = [] if is_interactive(options) else _sample(lines)
        is_table = bool(top) and not options.constrained and self._warn_of_table(file, top)
        kind: Lines = options.lines or ("paragraphs" if is_interactive(options) and not table else "wrapped")
        splitter = None if options.tokenized or options.constrained else model().splitter(options.tokenization, kind)
        if table:
            yield from row_sentences(table, Origin(name, keys), splitter)
            return
        if not is_table:
            is_wrapped = splitter is not None and kind == "wrapped"
            model().notices.check("\n".join(line.text for line in top), is_wrapped=is_wrapped, name=name)
        lines = chain(top, lines)
        if splitter:
            found = text_sentences(lines, splitter)
        else:
            found = constrained_sentences(lines) if options.constrained else tokenized_sentences(lines)
        for number, words, error, _ in found:
            yield Sentence(number, words, error, Origin(name, keys | {"line": number}) if keys else None)

    def _warn_of_table(self, file: str, top: Sequence[Line]) -> bool:
        """Warn if the file is a table by its name or its first two lines, since its ids would be parsed as prose."""
        header = _HEADER.fullmatch(top[0].text) if len(top) > 1 else None
        has_row = header and (not header[1] or top[1].text.count(header[1]) >= top[0].text.count(header[1]))
        if not has_row and not format_by_name(file):
            return False
        try:
            table = read_table(file) if format_by_name(file) == "parquet" else table_of_lines(top, file)
        except InputError:
            return False
        message = f"{table.name} looks like a table with the columns {name_columns(table.columns)}"
        if table.format == "parquet":
            raise InputError(f"{message}; name the one to parse with --column")
        logger.warning("%s, but is parsed whole as text; to parse one column, name it with --column", message)
        return True


def _sample(lines: Iterator[Line]) -> list[Line]:
    """Take the first lines, as many as the checks of the input look at."""
    top, size = [], 0
    while size < SAMPLE and (line := next(lines, None)):
        top.append(line)
        size += len(line.text) + 1
    return top


def _printable(file: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return os.fsencode(source_name(file)).decode(errors="replace")
