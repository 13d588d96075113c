"""Trees as rows of a `datasets.Dataset`, and rows as batches."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets

from chartless.errors import InputError, first_line
from chartless.trees.cleaning import Dialect
from chartless.trees.corpora import SPLIT_NAMES, Split
from chartless.trees.reading import numbered_trees
from chartless.trees.tree import Span, Tree

logger = logging.getLogger(__name__)

# Arrow has no mixed tuples, so a tree's phrases are three parallel columns.
_COLUMNS = {"words": "string", "tags": "string", "starts": "int32", "ends": "int32", "labels": "string"}
TREE_FEATURES = datasets.Features({name: datasets.List(datasets.Value(kind)) for name, kind in _COLUMNS.items()})


def tree_table(trees: Iterable[Tree]) -> datasets.Dataset:
    """Return an in-memory dataset with a row for each tree. It writes no cache, so it is never stale."""
    columns: dict[str, list[Sequence[Any]]] = {name: [] for name in _COLUMNS}
    for tree in trees:
        phrases = zip(*tree.phrases, strict=True) if tree.phrases else ((), (), ())
        for column, values in zip(columns.values(), (tree.words, tree.tags, *phrases), strict=True):
            column.append(values)
    return datasets.Dataset.from_dict(columns, features=TREE_FEATURES)


def sentence_table(sentences: Iterable[list[str]]) -> datasets.Dataset:
    features = datasets.Features({"words": datasets.List(datasets.Value("string"))})
    return datasets.Dataset.from_dict({"words": list(sentences)}, features=features)


def rows_to_trees(rows: dict[str, list[Any]]) -> list[Tree]:
    return [
        Tree(words, tags, map(Span, starts, ends, labels))
        for words, tags, starts, ends, labels in zip(*(rows[name] for name in _COLUMNS), strict=True)
    ]


def read_batch(table: datasets.Dataset, collator: Any, order: Callable[..., list[int]], epoch: int, number: int) -> Any:
    """Return the batch of the rows that `order` gives for an epoch and a batch's number."""
    rows = table[numbers := order(epoch, number)]
    batch = collator(rows["words"], rows_to_trees(rows) if "labels" in rows else ())
    batch.numbers = numbers
    return batch


def open_dataset(source: Any, config: str | None) -> dict[Split, datasets.Dataset]:
    """Return the splits of a Hugging Face dataset: a loaded one, a hub id, or a folder of data or of `save_to_disk`."""
    try:
        if isinstance(source, datasets.Dataset | Mapping):
            loaded = source
        elif Path(source, "dataset_dict.json").is_file() or Path(source, "state.json").is_file():
            loaded = datasets.load_from_disk(source)
        else:
            loaded = datasets.load_dataset(str(source), config)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"cannot load the dataset {source!r}: {first_line(error)}") from None
    if isinstance(loaded, datasets.Dataset):
        return {"train": loaded}
    return {split: loaded[key] for split, keys in SPLIT_NAMES.items() for key in loaded if key in keys}


def column_trees(
    rows: datasets.Dataset, column: str, name: str, *, dialect: Dialect, skip_bad: bool, keep_function_tags: bool
) -> Iterator[Tree]:
    """Stream the cleaned trees of a column of bracketed text. Messages call a row, counted from 1, a line."""
    if column not in rows.column_names and {*_COLUMNS} <= {*rows.column_names}:
        return iter(rows_to_trees(rows[:]))
    if column not in rows.column_names:
        raise InputError(f"{name} has no column {column!r}; set data.column to one of {', '.join(rows.column_names)}")

    def lines() -> Iterator[tuple[int, str]]:
        for number, text in enumerate(rows[column], 1):
            if isinstance(text, str) and "(" in text and text.count("(") == text.count(")"):
                yield number, text
                continue
            problem = f"{name}, line {number}: expected a whole bracketed tree, not {str(text)[:60]!r}"
            if not skip_bad:
                raise InputError(problem)
            logger.warning("%s; skipped the row", problem)

    found = numbered_trees(lines(), name, dialect, skip_bad=skip_bad, keep_function_tags=keep_function_tags)
    return (tree for _, tree in found)
