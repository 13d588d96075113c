"""One source of trees: files, a known treebank or a Hugging Face dataset."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast, get_args

import datasets

from chartless.datamodules.tables import column_trees, open_dataset
from chartless.errors import InputError, check_choice
from chartless.trees.cleaning import Dialect
from chartless.trees.corpora import CorpusName, Split, has_split, local_files, read_split
from chartless.trees.paths import expand, read_paths
from chartless.trees.tree import Tree

# From Python, a split may also be trees or a loaded dataset. The command line's parser is shown only paths.
if TYPE_CHECKING:
    Trees: TypeAlias = str | Path | Iterable[str | Path] | Iterable[Tree] | datasets.Dataset | None
    HubDataset: TypeAlias = str | datasets.Dataset | Mapping[str, datasets.Dataset] | None
else:
    Trees, HubDataset = str | list[str] | None, str | None

# An epoch's list of sentences is held in memory, so a weight has a limit.
_MOST_WEIGHT = 1_000


@dataclass(frozen=True, kw_only=True)
class Treebank:
    """One of several treebanks in a run. Its source is `train`, `dataset`, or `name` and `root`.

    Args:
        name: A known treebank.
        root: The known treebank's folder. Without `name`, the layout is recognised from the files.
        train: The training trees: a file, folder or glob, or a list of them.
        dev: The dev trees, in the same forms. They replace the source's own dev split.
        test: The test trees, in the same forms. They replace the source's own test split.
        dataset: A Hugging Face dataset, by id or folder.
        dataset_config: The dataset's configuration, if it has several.
        column: The dataset's column of bracketed trees. If unset, `data.column`.
        dialect: The treebank conventions by which labels and words are cleaned. If unset, `data.dialect`.
        encoding: The files' encoding. If unset, `data.encoding`.
        weight: How many times an epoch holds each training tree, on average. With 0 the treebank is only scored.
        label: Its name in the logged metrics, as in `val_LABEL_f1`. If unset, it is made from the name or the path.
    """

    name: CorpusName | None = None
    root: str | None = None
    train: Trees = None
    dev: Trees = None
    test: Trees = None
    dataset: HubDataset = None
    dataset_config: str | None = None
    column: str | None = None
    dialect: Dialect | None = None
    encoding: str | None = None
    weight: float = 1.0
    label: str | None = None

    def __post_init__(self) -> None:
        check_choice("a treebank's name", self.name or "auto", CorpusName)
        check_choice("a treebank's dialect", self.dialect or "auto", Dialect)


def as_treebank(entry: Treebank | Mapping[str, Any] | str) -> Treebank:
    """Check one entry of `data.treebanks`. A string is a known name, a folder of splits, or training files."""
    if isinstance(entry, Mapping):
        if unknown := entry.keys() - {field.name for field in fields(Treebank)}:
            raise InputError(f"an entry of data.treebanks has the unknown key {min(unknown)!r}")
        entry = Treebank(**entry)
    elif not isinstance(entry, Treebank | str | os.PathLike):
        raise InputError("give trees in memory to data.treebanks as Treebank(train=trees, label=NAME)")
    elif not isinstance(entry, Treebank):
        text = str(entry)
        if text in get_args(CorpusName):
            entry = Treebank(name=cast(CorpusName, text))
        else:
            entry = Treebank(root=text) if Path(text).expanduser().is_dir() else Treebank(train=text)
    sources = sum(map(bool, (entry.train, entry.dataset, entry.name or entry.root)))
    if sources > 1 or not (sources or entry.dev or entry.test):
        raise InputError("each entry of data.treebanks needs exactly one source: name or root, train, or dataset")
    if not (math.isfinite(entry.weight) and 0 <= entry.weight <= _MOST_WEIGHT):
        raise InputError(f"a treebank's weight must be from 0 to {_MOST_WEIGHT:,}, not {entry.weight}")
    return entry


class TreebankReader:
    """Reads a treebank's splits. `column` and `reading`, the options of `read_paths`, yield to its own."""

    def __init__(self, treebank: Treebank, *, column: str, reading: Mapping[str, Any]) -> None:
        given: dict[Split, Any] = {"train": treebank.train, "dev": treebank.dev, "test": treebank.test}
        self.given = {split: _listed(source) for split, source in given.items() if source}
        self.paths = {split: each for split, each in self.given.items() if each and isinstance(each[0], str)}
        self.treebank, self.root, self.weight = treebank, treebank.root, treebank.weight
        self.dataset = None if treebank.train else treebank.dataset
        self.name: CorpusName | None = treebank.name or ("auto" if treebank.root else None)
        if treebank.train or treebank.dataset:
            self.name = None
        self._dataset_name = self.dataset if isinstance(self.dataset, str) else None
        own = {"dialect": treebank.dialect, "encoding": treebank.encoding}
        self._column = treebank.column or column
        self._reading: dict[str, Any] = {name: own.get(name) or default for name, default in reading.items()}
        self._has: dict[Split, bool] = {}

    @property
    def label(self) -> str:
        """The treebank's name in messages and metrics. For a file such as `a/train.txt`, it is the folder's, `a`."""
        if self.treebank.label or self.name not in (None, "auto"):
            return str(self.treebank.label or self.name)
        source = self._dataset_name or self.root or next(iter(self.paths.values()), ["/"])[0]
        names = (part.partition(".")[0] for part in reversed(Path(source).expanduser().absolute().parts))
        usable = (name for name in names if re.fullmatch(r"[^*?[/]+", name) and name not in get_args(Split))
        return re.sub(r"[^\w-]", "_", next(usable, "treebank"))

    def origin(self, split: Split) -> str:
        named = None if split in self.given else self._dataset_name or self.root or self.name
        return ", ".join(self.paths.get(split, ())) or str(named or "memory")

    def files(self, split: Split) -> set[Path]:
        """Return the real paths of those of a split's files that are on this machine."""
        found = local_files(self.name, self.root, split) if self.name and split not in self.given else []
        for pattern in self.paths.get(split, ()):
            with suppress(InputError):
                found += expand(pattern)
        return {path.resolve() for path in found}

    def has(self, split: Split) -> bool:
        if split in self.given:
            return True
        if self.dataset:
            return split in self._dataset_splits
        if split not in self._has:
            # Cache the answer: finding it may search a large folder, and every validation asks.
            self._has[split] = self.name is not None and has_split(self.name, self.root, split)
        return self._has[split]

    def read(self, split: Split, held_out: Collection[Path] = ()) -> Iterator[Tree]:
        """Stream a split's trees, but none from the files `held_out`."""
        if split in self.paths:
            return read_paths(self.paths[split], exclude=held_out, **self._reading)
        if isinstance(rows := self.given.get(split, self._dataset_splits.get(split)), list):
            return iter(rows)
        if rows is not None:
            cleaning = {key: value for key, value in self._reading.items() if key != "encoding"}
            return column_trees(rows, self._column, f"{self._dataset_name or 'the dataset'} ({split})", **cleaning)
        if self.name:
            return read_split(self.name, self.root, split, exclude=held_out, **self._reading)
        raise InputError(f"there is no {split} split; give --data.{split}, or a treebank with one as --data.name")

    @cached_property
    def _dataset_splits(self) -> dict[Split, datasets.Dataset]:
        return open_dataset(self.dataset, self.treebank.dataset_config) if self.dataset else {}


def _listed(source: Any) -> Any:
    """Return a dataset as it is, and anything else as a list of trees or of paths."""
    if isinstance(source, datasets.Dataset):
        return source
    items = [source] if isinstance(source, str | os.PathLike) else list(source)
    if all(isinstance(each, Tree) for each in items):
        return items
    if all(isinstance(each, str | os.PathLike) for each in items):
        return list(map(str, items))
    raise InputError("a split must be paths, a datasets.Dataset, or trees such as those of chartless.read_trees")
