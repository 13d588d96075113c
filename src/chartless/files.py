"""Reading text as people save it, and writing files and folders whole."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from chartless.errors import InputError
from chartless.limits import MAX_LINE

Source = str | os.PathLike[str]
STDIN = "-"
# The folder in which a run keeps its saved model.
RUN_MODEL = "model"
# What the running command calls the option, for the message about a file that cannot be decoded.
ENCODING_FLAG = ContextVar("ENCODING_FLAG", default="the encoding argument")

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UNDECODED = re.compile("[\x00\ud800-\udfff]")


class Line(NamedTuple):
    """A line, numbered from 1 and without its ending. If it could not be read, `problem` says why."""

    number: int
    text: str
    problem: str | None = None


def cache_folder() -> Path:
    """Return where downloaded treebanks and sampled corpora are kept."""
    own = os.environ.get("CHARTLESS_CACHE")
    return Path(own or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "chartless")).expanduser()


def source_name(source: Source) -> str:
    return "standard input" if source == STDIN else os.fspath(source)


def scan_lines(source: Source, encoding: str | None = None, *, nameable: bool = True) -> Iterator[Line]:
    """Stream the lines of a file, or of standard input for `-`, going on past those that cannot be read.

    Gzip is recognised by content. A byte order mark decides the encoding; without one it is `encoding`, or UTF-8.

    Args:
        nameable: Whether the user has a way to give `encoding` for this file.
    """
    name = source_name(source)
    advice = f"name its encoding with {ENCODING_FLAG.get()}" if nameable else "save the file as UTF-8"
    try:
        with ExitStack() as stack:
            stream, is_marked = _open_text(source, encoding, stack)
            if is_marked:
                advice = "the file has that encoding's byte order mark, so it is damaged or mixes two encodings"
            for number, text in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
                if len(text) > MAX_LINE and not text.endswith("\n"):
                    yield Line(number, "", f"the line is longer than {MAX_LINE:,} characters")
                    while text and not text.endswith("\n"):
                        text = stream.readline(MAX_LINE)
                elif ("\x00" in text or not text.isascii()) and _UNDECODED.search(text):
                    yield Line(number, "", f"the text is not {stream.encoding}; {advice} ({_evidence(text)})")
                else:
                    # Joining files leaves byte order marks at the start of later lines too.
                    yield Line(number, text.rstrip("\r\n").removeprefix("\ufeff"))
    except UnicodeError as error:
        raise InputError(f"{name}: {error}; {advice}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}: the gzip data is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def read_lines(source: Source, encoding: str | None = None, *, nameable: bool = True) -> Iterator[tuple[int, str]]:
    """Stream numbered lines as `scan_lines` does, but refuse the file at the first that cannot be read."""
    for number, text, problem in scan_lines(source, encoding, nameable=nameable):
        if problem:
            raise InputError(f"{source_name(source)}, line {number}: {problem}")
        yield number, text


def _evidence(text: str) -> str:
    if "\x00" in text:
        return "the line has zero bytes, as utf-16-le, utf-16-be and binary files do"
    # Python keeps a byte that it cannot decode as the low half of a surrogate.
    return f"the line has the byte {ord(_UNDECODED.findall(text)[0]) & 0xFF:#04x}"


def _open_text(source: Source, encoding: str | None, stack: ExitStack) -> tuple[io.TextIOWrapper, bool]:
    """Return the text, and whether a byte order mark decided its encoding."""
    opened = sys.stdin.buffer if source == STDIN else stack.enter_context(open(source, "rb"))  # noqa: SIM115
    binary = cast(io.BufferedReader, opened)
    if binary.peek(2).startswith(b"\x1f\x8b"):
        binary = cast(io.BufferedReader, gzip.GzipFile(fileobj=binary))
    head = binary.peek(io.DEFAULT_BUFFER_SIZE)
    marked = next((name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), None)
    try:
        # A lone carriage return ends a line only in a file with no line feeds, so that line counts agree with `wc`.
        newline = "\n" if b"\n" in head or b"\r" not in head else None
        stream = io.TextIOWrapper(binary, marked or encoding or "utf-8", errors="surrogateescape", newline=newline)
    except LookupError:
        raise InputError(f"there is no text encoding called {encoding!r}") from None
    stack.callback(stream.detach)  # or it would close standard input
    return stream, marked is not None


@contextmanager
def replacing_file(path: Path, *, shared: bool = False) -> Iterator[BinaryIO]:
    """Yield an open file that takes the place of `path` once the block has ended without an error.

    Args:
        shared: Other processes may be writing the same file. Otherwise a later write clears up after a killed one.
    """
    partial = path.with_name(f".{path.name}.{os.urandom(8).hex() if shared else 'new'}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            # A network file system may report a full disk only now.
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch hides a failed write behind its failure to close the archive.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        kept = ". The previous one is kept" if path.is_file() else ""
        raise OSError(f"cannot write {path}: {cause.strerror or cause}{kept}") from None
    finally:
        if path.parent.is_dir():
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, encoding: str = "utf-8", *, shared: bool = False) -> None:
    with replacing_file(path, shared=shared) as file:
        file.write(text.encode(encoding))


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` once the block has ended without an error."""
    new, old = folder.with_name(f".{folder.name}.new"), _set_aside(folder)
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        if folder.exists():
            shutil.rmtree(old, ignore_errors=True)
            folder.rename(old)
        new.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def surviving_folder(folder: Path) -> Path:
    """Return `folder`, or its previous whole version if a kill fell between the two renames that replace it."""
    return _set_aside(folder) if not folder.exists() and _set_aside(folder).exists() else folder


def _set_aside(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.old"
