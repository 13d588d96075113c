"""Replacing a run's files so that neither a kill nor a full disk leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Yield an open file that takes the place of `path` once the block has ended without an error."""
    partial = path.with_name(f".{path.name}.new")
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


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing_file(path) as file:
        file.write(text.encode(encoding))
