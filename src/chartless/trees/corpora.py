"""The standard splits of known treebanks, in the folders that their publishers ship."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from chartless.errors import InputError, check_choice
from chartless.files import read_lines, scan_lines
from chartless.trees.cleaning import Dialect
from chartless.trees.download import OPEN_TREEBANKS, fetch_split, masc_documents
from chartless.trees.masc import read_masc
from chartless.trees.paths import name_some, read_paths, treebank_files, visible_files, without
from chartless.trees.reading import read_trees
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)

Split = Literal["train", "dev", "test"]
CorpusName = Literal["craft", "icon", "masc", "ptb", "ctb", "spmrl", "auto"]

_PTB_SECTIONS = {"train": range(2, 22), "dev": [22], "test": [23]}
_PTB_JOINED = {"train": "02-21.10way.clean", "dev": "22.auto.clean", "test": "23.auto.clean"}
_PTB_FILE = re.compile(r"wsj_(\d\d)\d\d\.mrg(\.gz)?", re.IGNORECASE)
_CTB_ARTICLES = {"train": {*range(1, 271), *range(440, 1152)}, "dev": range(301, 326), "test": range(271, 301)}
_CTB_FILE = re.compile(r"chtb_(\d+)\.(fid|mrg|nw|mz)(\.utf8)?(\.gz)?", re.IGNORECASE)
_SPMRL_FILE = re.compile(r"(train|train5k|dev|test)\.(\w+)\.gold\.ptb(\.gz)?", re.IGNORECASE)
SPLIT_NAMES: dict[Split, set[str]] = {
    "train": {"train", "training"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation"},
    "test": {"test"},
}
_DEV_EVERY = 10


def read_split(
    name: CorpusName,
    root: str | None,
    split: Split,
    *,
    dialect: Dialect = "auto",
    encoding: str | None = None,
    skip_bad: bool = False,
    keep_function_tags: bool = False,
    exclude: Collection[Path] = (),
) -> Iterator[Tree]:
    """Stream one split of a known treebank. Only that split's files need to exist.

    Args:
        name: The treebank. `auto` recognises it from the files under `root`.
        root: A folder with a copy. Without one, `craft`, `icon` and `masc` are downloaded.
        skip_bad: Warn of each malformed tree and go on, as `read_trees` does.
        keep_function_tags: Keep labels such as `NP-SBJ`, as `read_trees` does.
        exclude: The real paths of files to leave out.
    """
    check_choice("treebank", name, CorpusName)
    check_choice("split", split, Split)
    if root is not None:
        folder = Path(root).expanduser()
        if not folder.is_dir():
            raise InputError(f"{root}: no such folder")
    elif name in OPEN_TREEBANKS:
        folder = fetch_split(name, split)
    else:
        raise InputError(f"{name} cannot be downloaded; give the folder of your own copy as the root")
    layout = _recognise(folder) if name == "auto" else name
    options = {"skip_bad": skip_bad, "keep_function_tags": keep_function_tags}
    if layout == "unsplit":
        if split == "test":
            raise InputError(f"{folder} has no test split; name the test trees yourself")
        trees = read_paths([str(folder)], dialect=dialect, encoding=encoding, exclude=exclude, **options)
        return _held_out(trees, folder, split)
    files = _LAYOUTS[layout](folder, split)
    if not files:
        raise InputError(f"{folder}: found no {split} files; {_EXPECTED[layout]}")
    if _LAYOUTS[layout] is _named:
        files = treebank_files(files, str(folder))
        if len(files) > 1:
            logger.info("%s: the %s split is %s", folder, split, name_some(files))
    sections = {int(match[1]) for path in files if (match := _PTB_FILE.match(path.name))}
    if layout == "ptb" and sections and (absent := set(_PTB_SECTIONS[split]) - sections):
        logger.warning("%s: the %s split lacks %d section(s), first %02d", folder, split, len(absent), min(absent))
    if missing := [path for path in files if not path.is_file()]:
        raise InputError(f"{folder}: the {split} split lacks {len(missing)} of {len(files)} files, first {missing[0]}")
    files = without(files, exclude)
    if layout == "masc":
        return (tree for path in files for tree in read_masc(path, **options))
    return (
        tree
        for path in files
        for tree in read_trees(path, dialect=dialect, encoding=encoding or _usual_encoding(layout, path), **options)
    )


def has_split(name: CorpusName, root: str | None, split: Split) -> bool:
    """Tell whether a split is to be expected: a folder of the user's own may have training files alone."""
    if name != "auto" or root is None:
        return True
    layout = _recognise(folder := Path(root).expanduser())
    return bool(_named(folder, split)) if layout == "named" else (layout, split) != ("unsplit", "test")


def local_files(name: CorpusName, root: str | None, split: Split) -> list[Path]:
    """Return the files of a split of the treebank in `root`, or none if it has no files of its own there."""
    folder = Path(root or "").expanduser()
    layout = _LAYOUTS.get(_recognise(folder) if name == "auto" else name) if root else None
    return layout(folder, split) if layout else []


def _matching(folder: Path, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], Path]]:
    return [(match, path) for path in visible_files(folder) if (match := pattern.fullmatch(path.name))]


def _once_each(files: list[Path]) -> list[Path]:
    """Refuse a folder with two copies of an article, such as the bracketed and the segmented one."""
    seen: dict[str, Path] = {}
    for path in files:
        if (first := seen.setdefault(path.name.lower().partition(".")[0], path)) != path:
            raise InputError(f"{first} and {path} are the same article; give the folder of one copy as the root")
    return files


def _craft(folder: Path, split: Split) -> list[Path]:
    # The project's own repository, or the compact layout of a download.
    whole = (folder / "articles" / "ids").is_dir()
    ids = folder / ("articles/ids" if whole else "ids") / f"craft-ids-{split}.txt"
    trees = folder / ("structural-annotation/treebank/penn" if whole else "penn")
    if not ids.is_file():
        return []
    return [trees / f"{line.strip()}.tree" for _, line in read_lines(ids, nameable=False) if line.strip()]


def _masc(folder: Path, split: Split) -> list[Path]:
    # The compact layout of a download, or else the project's own repository.
    rows = masc_documents(split)
    compact = [folder / "penn" / f"{row['document']}.mrg" for row in rows]
    whole = [folder / row["upstream"].partition("/")[2] for row in rows]
    # A few files with the same names do not make a folder MASC.
    return next((files for files in (compact, whole) if sum(map(Path.is_file, files)) > len(files) / 2), [])


def _ptb(folder: Path, split: Split) -> list[Path]:
    files = [path for match, path in _matching(folder, _PTB_FILE) if int(match[1]) in _PTB_SECTIONS[split]]
    return _once_each(files or sorted(folder.rglob(_PTB_JOINED[split])))


def _ctb(folder: Path, split: Split) -> list[Path]:
    files = [path for match, path in _matching(folder, _CTB_FILE) if int(match[1]) in _CTB_ARTICLES[split]]
    return _once_each([path for path in files if path.parent.name == "bracketed"] or files)


def _spmrl(folder: Path, split: Split) -> list[Path]:
    matches = _matching(folder, _SPMRL_FILE)
    if len(languages := sorted({match[2].capitalize() for match, _ in matches})) > 1:
        raise InputError(f"{folder} holds {', '.join(languages)}; give the folder of one language as the root")
    files = {match[1].lower(): path for match, path in matches}
    # Hebrew and Swedish have only the 5,000-sentence training set.
    found = files.get(split) or files.get(f"{split}5k")
    return [found] if found else []


def _named(folder: Path, split: Split) -> list[Path]:
    """Return the files and subfolders with the split's name in theirs, such as `train.txt` or `en-dev/`."""
    candidates = []
    for entry in sorted(folder.glob("[!.]*")):
        parts = re.split(r"[\W_\d]+", entry.name.lower())
        splits = [name for name, spellings in SPLIT_NAMES.items() if spellings.intersection(parts)]
        if split in splits and len(splits) > 1:
            raise InputError(f"{entry} is named for both {' and '.join(splits)}; give each split's files yourself")
        if split in splits:
            candidates += visible_files(entry) if entry.is_dir() else [entry]
    return candidates


_LAYOUTS: dict[str, Callable[[Path, Split], list[Path]]] = {
    "craft": _craft,
    "masc": _masc,
    "ptb": _ptb,
    "ctb": _ctb,
    "spmrl": _spmrl,
    "named": _named,
    "icon": _named,
}
_EXPECTED = {
    "craft": "CRAFT has ids/craft-ids-SPLIT.txt and penn/ID.tree",
    "icon": "ICON has train.txt, dev.txt and test.txt",
    "masc": "MASC has penn/DOCUMENT.mrg",
    "ptb": "the Penn Treebank has files such as wsj_2200.mrg (sections 02-21 train, 22 dev, 23 test)",
    "ctb": "the Chinese Treebank has files such as chtb_301.fid",
    "spmrl": "SPMRL has files such as dev.German.gold.ptb",
    "named": "expected a file or folder with the split's name in its own",
}


def _recognise(folder: Path) -> str:
    found = (name for name, layout in _LAYOUTS.items() if any(layout(folder, split) for split in get_args(Split)))
    return next(found, "unsplit")


def _held_out(trees: Iterator[Tree], folder: Path, split: Split) -> Iterator[Tree]:
    if split == "dev":
        logger.info("%s has no splits, so every tenth tree is held out as dev", folder)
        return islice(trees, _DEV_EVERY - 1, None, _DEV_EVERY)
    return (tree for number, tree in enumerate(trees, 1) if number % _DEV_EVERY)


def _usual_encoding(layout: str, path: Path) -> str | None:
    """CTB 5.1 is published in a GB encoding, and often converted to UTF-8 afterwards."""
    return "gb18030" if layout == "ctb" and any(line.problem for line in scan_lines(path)) else None
