"""Which data source wins when configs and flags are stacked."""

import os
from pathlib import Path
from typing import Any

import yaml

from chartless.trees.parameters import STANDARD

_SOURCE_KEYS = frozenset({"train", "dev", "test", "name", "root", "dataset", "dataset_config"})
_PATH_KEYS = ("train", "dev", "test", "root", "predict")


def flags_of(arguments: list[str]) -> set[str]:
    return {argument.partition("=")[0].replace(".init_args", "") for argument in arguments}


def keep_last_source(data: Any, arguments: list[str]) -> None:
    """Unset the sources that a later config, or the command line, replaced. Merged key by key, they would mix.

    Args:
        data: The datamodule's merged arguments, changed in place.
        arguments: The command line, with each config as `--config=PATH`.
    """
    layers = [_keys_set_by(Path(each.partition("=")[2])) for each in arguments if each.startswith("--config=")]
    layers.append({flag.removeprefix("--data.") for flag in flags_of(arguments)} & _SOURCE_KEYS)
    live: set[str] = set(_SOURCE_KEYS)
    for keys in layers:
        if keys & {"train", "name", "dataset"}:
            live = keys
        elif "root" in keys:
            # A root alone is another copy of the named treebank.
            live = keys | (live & {"name"})
        else:
            live = live | keys
    for key in _SOURCE_KEYS - live:
        if key in data:
            data[key] = None


def make_paths_absolute(data: Any) -> None:
    """Let a run's config hold from any working folder."""
    for key in _PATH_KEYS:
        if value := data.get(key):
            data[key] = _absolute(value) if isinstance(value, str) else list(map(_absolute, value))
    for key in ("params", "dataset"):
        if (value := data.get(key)) and value not in STANDARD and os.path.exists(value):
            data[key] = _absolute(value)


def _keys_set_by(config: Path) -> set[str]:
    settings = yaml.safe_load(config.read_bytes()) if config.is_file() else None
    data = settings.get("data") if isinstance(settings, dict) else None
    if not isinstance(data, dict):
        # A pipe cannot be read twice, and a nested file is not followed: whatever they set stands.
        return set() if config.is_file() and data is None else set(_SOURCE_KEYS)
    return {key for key, value in (data.get("init_args") or data).items() if value is not None} & _SOURCE_KEYS


def _absolute(path: str) -> str:
    return path if path == "-" else os.path.abspath(os.path.expanduser(path))
