"""Finding the treebank files that a path, folder or glob stands for."""

import glob
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from chartless.errors import InputError
from chartless.files import STDIN, Source, is_own_output, scan_lines
from chartless.trees.cleaning import Dialect
from chartless.trees.reading import read_trees
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)

AnyPath = TypeVar("AnyPath", bound=Source)

_TREE_SUFFIXES = frozenset({".fid", ".gld", ".mrg", ".prd", ".psd", ".ptb", ".tree", ".trees"})
_DOCUMENT_OR_BACKUP = re.compile(
    r"(^|\.)(readme|licen[cs]e|copying|changelog|sha256sums)\b|\.(md|bak|orig)$|~$", re.IGNORECASE
)
_LABEL, _UPPER_LABEL = r"[^\s()]++", r"[^\s()a-z]++"
_LEAF = rf"\(\s*+{_LABEL}\s++{_LABEL}\)\s*+"
# Prose has brackets too, but not three that open in a row, nor a phrase that starts with two leaves.
_HOLDS_TREE = re.compile(rf"(?<!\w)\(\s*+(?:{_LABEL})?\s*+(?:\(\s*+{_LABEL}\s*+\(|{_LEAF}{_LEAF})")
# Prose can look like a smaller tree, as in `(NASA (US agency))`, so these count only in a file of bracketed lines.
_HOLDS_SMALL_TREE = re.compile(
    rf"(?<!\w)\(\s*+(?:{_UPPER_LABEL})?\s*+\(\s*+{_LABEL}\s"
    rf"|\A\s*+(?:\({_UPPER_LABEL}\s++{_LABEL}\)\s*+)+\Z"
    rf"|\A\s*+\({_LABEL}\s++{_LEAF}[()]"
)
_NUMBERED_TREE = re.compile(r"\S+\t\(")


def read_paths(
    patterns: Iterable[str],
    *,
    dialect: Dialect = "auto",
    encoding: str | None = None,
    skip_bad: bool = False,
    keep_function_tags: bool = False,
    exclude: Collection[Path] = (),
) -> Iterator[Tree]:
    """Stream the cleaned trees of files, folders and globs, but not of the files `exclude`. `-` is standard input."""
    files: list[Source] = [file for pattern in patterns for file in ([STDIN] if pattern == STDIN else expand(pattern))]
    read = partial(
        read_trees, dialect=dialect, encoding=encoding, skip_bad=skip_bad, keep_function_tags=keep_function_tags
    )
    return chain.from_iterable(map(read, without(files, exclude)))


def without(files: Sequence[AnyPath], held_out: Collection[Path]) -> list[AnyPath]:
    """Leave the files of a dev or test split, which are given by their real paths, out of the training files."""
    if left_out := [Path(file) for file in files if Path(file).resolve() in held_out]:
        logger.info("left out of training, because they are dev or test files: %s", name_some(left_out))
    return [file for file in files if Path(file) not in left_out]


def expand(pattern: str) -> list[Path]:
    """Return the treebank files of a folder or glob, in name order. A file that is named itself is always taken."""
    matches = matching_paths(pattern)
    if matches == [Path(pattern).expanduser()] and not matches[0].is_dir():
        return matches
    files = (file for match in matches for file in (visible_files(match) if match.is_dir() else [match]))
    return distinct_files(treebank_files(dict.fromkeys(files), pattern))


def matching_paths(pattern: str) -> list[Path]:
    """Return the file or folder of that name, or else those that the glob matches, of which there must be one."""
    path = Path(pattern).expanduser()
    matches = [path] if path.exists() else [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]
    if not matches or not pattern:
        raise InputError(f"{pattern}: no such file or folder")
    return matches


def treebank_files(candidates: Iterable[Path], origin: str) -> list[Path]:
    """Leave out, with a warning, the licences, backups and other files that lie among a treebank's own."""
    found: list[Path] = []
    others: list[Path] = []
    for path in candidates:
        if is_own_output(path):
            logger.warning("%s: skipped %s, because the command's own output goes there", origin, path.name)
        else:
            (found if _holds_trees(path) else others).append(path)
    if not found:
        raise InputError(f"{origin}: no file of bracketed trees found")
    if others:
        logger.warning("%s: skipped %d file(s) that are no treebank: %s", origin, len(others), name_some(others))
    return found


def name_some(paths: list[Path]) -> str:
    """Return the first few names for a message, and one of each other kind of file."""
    shown = dict.fromkeys([*paths[:8], *islice({path.suffix: path for path in paths[8:]}.values(), 8)])
    return ", ".join(path.name for path in shown) + (", ..." if len(paths) > len(shown) else "")


def visible_files(folder: Path) -> list[Path]:
    """Return the files at any depth that are not hidden, in name order. Links lead into each folder only once."""
    files, seen, roots = list[Path](), set(folder.resolve().parents), [folder]
    # Linked folders join the end of the list, so that a folder's own name wins over a link to it.
    for parent, folders, names in chain.from_iterable(map(os.walk, roots)):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        roots += filter(Path.is_symlink, (Path(parent, name) for name in folders))
        files += (Path(parent, name) for name in names if not name.startswith("."))
    if broken := [path for path in files if not path.exists()]:
        logger.warning("%s: skipped %d link(s) that lead nowhere: %s", folder, len(broken), name_some(broken))
    return sorted(filter(Path.is_file, files))


def distinct_files(paths: Iterable[Path]) -> list[Path]:
    """Return each file once, however it is linked, in the same order. Its own name wins over a symbolic link."""
    paths, first = list(dict.fromkeys(paths)), dict[object, Path]()
    for path in sorted(paths, key=Path.is_symlink):
        status = path.stat() if path.is_file() else None
        first.setdefault((status.st_dev, status.st_ino) if status and status.st_ino else path, path)
    kept = set(first.values())
    if repeats := [path for path in paths if path not in kept]:
        logger.warning("skipped %d file(s) that are read under another name: %s", len(repeats), name_some(repeats))
    return [path for path in paths if path in kept]


def _holds_trees(path: Path) -> bool:
    if _DOCUMENT_OR_BACKUP.search(path.name):
        return False
    if _TREE_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes):
        return True
    # Brackets look the same in nearly every encoding, and Latin-1 decodes any byte.
    lines = [line.text[:1000] for line in islice(scan_lines(path, "latin-1"), 200)]
    if _HOLDS_TREE.search("\n".join(lines)) or (lines and lines[0].startswith('{"tree": ')):
        return True
    # Blank lines, comments and markup say nothing either way.
    lines = [line for line in lines if line.lstrip()[:1] not in "#<"]
    is_bracketed = 2 * sum(line.lstrip()[0] in "()" for line in lines) > len(lines)
    return (is_bracketed or any(map(_NUMBERED_TREE.match, lines))) and bool(_HOLDS_SMALL_TREE.search("\n".join(lines)))
