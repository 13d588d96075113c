"""Reading test suites in SyntaxGym's JSON format (Gauthier et al. 2020)."""

import json
import logging
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chartless.errors import InputError
from chartless.experiments.syntaxgym_predictions import Formula
from chartless.files import STDIN, Source, is_own_output, source_name
from chartless.trees.paths import matching_paths, visible_files

logger = logging.getLogger(__name__)

# How the surprisals of a region's words become the region's.
METRICS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "mean": statistics.fmean,
    "median": statistics.median,
    "range": lambda values: max(values) - min(values),
    "max": max,
    "min": min,
}
_KINDS: dict[type, str] = {list: "a list", dict: "an object", str: "text"}


class Item(NamedTuple):
    """One sentence in each condition. A sentence is its regions' texts, by their numbers and in that order."""

    number: Any
    conditions: dict[str, dict[int, str]]


class Suite(NamedTuple):
    """Items, and the predictions that should hold of each. `place` names the file, for messages."""

    name: str
    place: str
    metric: str
    predictions: list[Formula]
    items: list[Item]


def read_suites(paths: Iterable[Source], encoding: str | None = None) -> list[Suite]:
    """Return the suites in files, folders and globs, or raise `InputError` with the file and the cause."""
    suites: dict[str, Suite] = {}
    for file in dict.fromkeys(file for path in paths for file in _files(os.fspath(path))):
        suite = _read_suite(file, encoding)
        if (first := suites.setdefault(suite.name, suite)) is not suite:
            raise InputError(f"{first.place} and {suite.place} are both named {suite.name!r}; change one's meta.name")
    if not suites:
        raise InputError("no suite was given")
    return list(suites.values())


def _files(pattern: str) -> list[str]:
    """Return the JSON files of a folder or glob, in name order. A file that is named itself is always taken."""
    if pattern == STDIN:
        return [pattern]
    matches = matching_paths(pattern)
    if matches == [Path(pattern).expanduser()] and not matches[0].is_dir():
        return [str(matches[0])]
    inside = (each for match in matches for each in (visible_files(match) if match.is_dir() else [match]))
    if files := [str(each) for each in inside if each.suffix.lower() == ".json" and not is_own_output(each)]:
        return files
    raise InputError(f"{pattern}: no .json file found")


def _read_suite(file: str, encoding: str | None) -> Suite:
    place = source_name(file)
    content = sys.stdin.buffer.read() if file == STDIN else Path(file).read_bytes()
    try:
        record = json.loads(content.decode(encoding) if encoding else content)
    except (ValueError, LookupError, RecursionError) as error:
        raise InputError(f"{place}: cannot read it as JSON: {error}") from None
    try:
        items = [_item(each, number) for number, each in enumerate(_field(record, "items", list), 1)]
        texts = _field(record, "predictions", list)
        if not items or not texts:
            raise InputError(f"the suite has no {'predictions' if items else 'items'}")
        predictions = [_prediction(each, number, items, place) for number, each in enumerate(texts, 1)]
        meta = _field(record, "meta", dict) if "meta" in record else {}
        return Suite(str(meta.get("name") or Path(file).stem), place, _metric(meta), predictions, items)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _field(record: Any, key: str, kind: type) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), kind):
        raise InputError(f"expected {_KINDS[kind]} under the key {key!r}, as in SyntaxGym's format")
    return record[key]


def _metric(meta: dict[str, Any]) -> str:
    metric = meta.get("metric") or "sum"
    # Older suites list the metrics to record, and their predictions use the sum.
    if metric == "all" or (isinstance(metric, list) and "sum" in metric):
        return "sum"
    metric = metric[0] if isinstance(metric, list) and len(metric) == 1 else metric
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"meta.metric must be one of {', '.join(METRICS)}, not {metric!r}")
    return metric


def _item(record: Any, position: int) -> Item:
    item = Item(record.get("item_number", position) if isinstance(record, dict) else position, {})
    try:
        for condition in _field(record, "conditions", list):
            name, regions = _field(condition, "condition_name", str), _field(condition, "regions", list)
            texts = [_field(region, "content", str) for region in regions]
            numbers = [str(region.get("region_number")) for region in regions]
            if not all(map(str.isdecimal, numbers)) or len(set(map(int, numbers))) < len(numbers):
                raise InputError(f"each region of {name!r} needs a region_number of its own")
            if name in item.conditions:
                raise InputError(f"two conditions are named {name!r}")
            item.conditions[name] = dict(sorted(zip(map(int, numbers), texts, strict=True)))
    except InputError as error:
        raise InputError(f"item {item.number}: {error}") from None
    return item


def _prediction(record: Any, number: int, items: Sequence[Item], place: str) -> Formula:
    try:
        formula = Formula(record if isinstance(record, str) else _field(record, "formula", str))
        for item in items:
            for condition, region in formula.references:
                if condition not in item.conditions:
                    raise InputError(f"item {item.number} has no condition {condition!r}")
                if region is not None and region not in item.conditions[condition]:
                    raise InputError(f"item {item.number} has no region {region} in the condition {condition!r}")
    except InputError as error:
        raise InputError(f"prediction {number}: {error}") from None
    if formula.is_ambiguous:
        logger.warning(
            "%s: prediction %d: a | b & c is read as a | [b & c], but SyntaxGym's own package reads it from left to "
            "right; add brackets",
            place,
            number,
        )
    return formula
