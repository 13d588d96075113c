"""Reading text files line by line, and replacing files and folders atomically."""

import atexit
import codecs
import errno
import gzip
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, cast

from chartless.errors import InputError
from chartless.limits import MAX_LINE

Source = str | os.PathLike[str]
STDIN = "-"
# The folder in which a run keeps its saved model.
RUN_MODEL = "model"
# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Inside a folder whose files are being replaced: the new files while they are written, and once all are whole.
_WRITING, _WRITTEN = ".writing", ".written"
_UNDECODED = re.compile("[\x00\ud800-\udfff]")


class Line(NamedTuple):
    """A line, numbered from 1 and without its ending. If it could not be read, `problem` says why."""

    number: int
    text: str
    problem: str | None = None


def cache_folder() -> Path:
    """Return where downloaded treebanks and sampled corpora are kept.

    If the default folder cannot be created, as in a read-only home, this is `temporary_folder()`.
    """
    if own := os.environ.get("CHARTLESS_CACHE"):
        return Path(own).expanduser()
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "chartless").expanduser()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # RuntimeError: the user has no home at all
        return temporary_folder()
    return folder


@cache
def temporary_folder() -> Path:
    """Return a private folder that is deleted when this process ends."""
    folder = tempfile.mkdtemp(prefix="chartless-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def source_name(source: Source) -> str:
    return "standard input" if source == STDIN else os.fspath(source)


def scan_lines(
    source: Source, encoding: str | None = None, *, nameable: bool = True, verbatim: bool = False
) -> Iterator[Line]:
    """Stream the lines of a file, or of standard input for `-`. A line that cannot be read has a `problem`.

    Gzip is recognised by its content. A byte order mark decides the encoding; without one it is `encoding`, or UTF-8.

    Args:
        nameable: Whether the user has an option that sets this file's encoding, for error messages to suggest.
        verbatim: Keep each line's ending, and the text of a line that cannot be decoded, as a CSV reader needs.

    Raises:
        InputError: The file cannot be opened, or this process's own output is being written to it.
    """
    name = source_name(source)
    advice = "name its encoding with --encoding (in fit, --data.encoding)" if nameable else "save the file as UTF-8"
    try:
        with ExitStack() as stack:
            binary = sys.stdin.buffer if source == STDIN else stack.enter_context(open(source, "rb"))
            status = _status(binary)
            if _is_output(status):
                raise InputError(f"{name}: the command's own output goes to this file; send the output elsewhere")
            stream, is_marked = _as_text(cast(io.BufferedReader, binary), encoding, stack)
            if is_marked:
                advice = "the file has that encoding's byte order mark, so it is damaged or mixes two encodings"
            for number, text in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
                # Output can also come back through another program, as in `parse MODEL f | tee -a f`.
                if number % 1_000 == 0 and status and binary.tell() > status.st_size:
                    raise InputError(f"{name}: the file grows while it is read; is the command's output added to it?")
                if len(text) > MAX_LINE and not text.endswith("\n"):
                    yield Line(number, "", f"the line is longer than {MAX_LINE:,} characters")
                    while text and not text.endswith("\n"):
                        text = stream.readline(MAX_LINE)
                elif ("\x00" in text or not text.isascii()) and _UNDECODED.search(text):
                    problem = f"the text is not {stream.encoding}; {advice} ({_evidence(text)})"
                    yield Line(number, text if verbatim else "", problem)
                else:
                    # Concatenating files leaves byte order marks at the start of later lines too.
                    yield Line(number, (text if verbatim else text.rstrip("\r\n")).removeprefix("\ufeff"))
    except UnicodeError as error:
        raise InputError(f"{name}: {error}; {advice}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}: the gzip data is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def read_lines(source: Source, encoding: str | None = None, *, nameable: bool = True) -> Iterator[tuple[int, str]]:
    """Stream `(number, text)` as `scan_lines` does, but raise `InputError` at the first line that cannot be read."""
    for number, text, problem in scan_lines(source, encoding, nameable=nameable):
        if problem:
            raise InputError(f"{source_name(source)}, line {number}: {problem}")
        yield number, text


def _evidence(text: str) -> str:
    if "\x00" in text:
        return "the line has zero bytes, as utf-16-le, utf-16-be and binary files do"
    # Python keeps a byte that it cannot decode as the low half of a surrogate.
    return f"the line has the byte {ord(_UNDECODED.findall(text)[0]) & 0xFF:#04x}"


def _as_text(binary: io.BufferedReader, encoding: str | None, stack: ExitStack) -> tuple[io.TextIOWrapper, bool]:
    """Return the text, and whether a byte order mark decided its encoding."""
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
    # Otherwise the wrapper would close standard input when it is collected.
    stack.callback(lambda: stream.closed or stream.detach())
    return stream, marked is not None


def is_own_output(path: Source) -> bool:
    """Tell whether this process's standard output or standard error goes to the file."""
    return _is_output(_status(path))


def check_not_input(output: Source, inputs: Iterable[Source | None]) -> None:
    """Raise `InputError` if writing `output` would replace one of the inputs, even through a link.

    Among the inputs, `-` is standard input and `None` is an option that was not given.
    """
    target = _status(output)
    for source in filter(None, inputs):
        if _is_same_file(target, _status(sys.stdin if source == STDIN else source)):
            raise InputError(f"{output}: the output would replace the input ({source_name(source)}); give another name")


def _status(file: Source | IO[Any] | None) -> os.stat_result | None:
    """Return the status of the regular file behind a path or a stream. A pipe, a console or a device has none."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.stat(file if isinstance(file, str | os.PathLike) else cast(IO[Any], file).fileno())
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def _is_same_file(one: os.stat_result | None, other: os.stat_result | None) -> bool:
    # Some of Windows's network drives give every file the inode number 0.
    return one is not None and other is not None and one.st_ino != 0 and os.path.samestat(one, other)


def _is_output(status: os.stat_result | None) -> bool:
    return any(_is_same_file(status, _status(stream)) for stream in (sys.stdout, sys.__stdout__, sys.stderr))


@contextmanager
def replacing_file(path: Path, *, shared: bool = False) -> Iterator[BinaryIO]:
    """Yield an open file that takes the place of `path` once the block has ended without an error.

    A symbolic link is followed, the old file's permissions are kept, and a read-only file is refused. A pipe or a
    device, such as /dev/stdout, is written directly.

    Args:
        shared: Other processes may write the same file at once, so give the temporary file a random name. Otherwise
            its name is fixed, so that the next write replaces whatever a killed process left behind.
    """
    is_stream = os.path.exists(path) and (not os.path.isfile(path) or is_own_output(path))
    try:
        with path.open("ab") if is_stream else _staged(Path(os.path.realpath(path)), shared) as file:
            yield file
    except (OSError, RuntimeError) as error:
        # When a write fails, `torch.save` raises a RuntimeError while closing its archive, which hides the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or isinstance(cause, BrokenPipeError):
            raise
        kept = ". The previous one is kept" if not is_stream and os.path.isfile(path) else ""
        raise OSError(f"cannot write {path}: {cause.strerror or cause}{kept}") from None


@contextmanager
def _staged(path: Path, shared: bool) -> Iterator[BinaryIO]:
    """Write a hidden file beside `path`, and rename it over `path` when it is whole."""
    partial = path.with_name(f".{path.name[:50]}.{os.urandom(8).hex()}" if shared else f".{path.name}.new")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            copy_permissions(path, partial)
            yield file
            file.flush()
            # A network file system may report a full disk only now.
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode, group and owner of `old`, if that exists, and as far as the system allows."""
    if not new.is_symlink():
        # Windows has no `chown`, some file systems have no permissions, and only root may give a file away.
        with suppress(OSError, AttributeError):
            shutil.copymode(old, new)
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)


def write_text(path: Path, text: str, encoding: str = "utf-8", *, shared: bool = False) -> None:
    with replacing_file(path, shared=shared) as file:
        file.write(text.encode(encoding))


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files go into `folder` once the block has ended without an error.

    The folder itself stays, with its permissions and its other files. One rename makes all the new files count, so if
    the process is killed, `latest_file` gives either the old files or the new ones, and never some of each.
    """
    _move_written_files(folder)
    exists = folder.exists()
    new = folder / _WRITING if exists else folder.with_name(f".{folder.name}{_WRITING}")
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        for path in new.iterdir():
            copy_permissions(folder / path.name, path)
        new.rename(folder / _WRITTEN if exists else folder)
    finally:
        shutil.rmtree(new, ignore_errors=True)
    _move_written_files(folder)


def latest_file(path: Path) -> Path:
    """Return `path`, or its new version if `replacing_files` was stopped before it had moved that into place."""
    written = path.parent / _WRITTEN / path.name
    return written if os.path.exists(written) else path


def _move_written_files(folder: Path) -> None:
    if (written := folder / _WRITTEN).is_dir() and not written.is_symlink():
        for path in sorted(written.iterdir()):
            os.replace(path, folder / path.name)
        written.rmdir()
