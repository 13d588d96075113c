"""The settings of the cells of Khalighinejad et al., and the three yardstick grammars.

Each YAML file here has `parts` and `cells`. Either is a stack, in which later entries override earlier ones. An entry
is a mapping of `fit`'s flags to their values, or the name of a part, a cell or a config of the folder above.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from chartless.files import temporary_folder, write_text

_FOLDER = Path(__file__).parent


def cell_names() -> list[str]:
    return list(_stacks("cells"))


def grammar_file(rules: int) -> Path:
    """Return the yardstick grammar of 100, 400 or 800 binary rules."""
    return _FOLDER / f"rules{rules}.pcfg"


def merged_file(cell: str) -> Path:
    """Return a temporary file that holds a cell's stack as one LightningCLI config."""
    settings: dict[str, Any] = {}
    for path, value in _settings(cell):
        section = settings
        for key in path[:-1]:
            section = section.setdefault(key, {})
        section[path[-1]] = value
    write_text(file := temporary_folder() / f"{cell}.yaml", yaml.safe_dump(settings, sort_keys=False))
    return file


@cache
def _stacks(kind: str) -> dict[str, list[Any]]:
    files = (yaml.safe_load(path.read_bytes()) for path in sorted(_FOLDER.glob("*.yaml")))
    return {name: stack for file in files for name, stack in file[kind].items()}


def _settings(name: str) -> Iterator[tuple[list[str], Any]]:
    """Yield each key that a stack sets, as its path in a config, with its value."""
    stack = _stacks("parts").get(name) or _stacks("cells").get(name)
    if stack is None:
        yield from _leaves([], yaml.safe_load((_FOLDER.parent / f"{name}.yaml").read_bytes()))
    for entry in stack or ():
        if isinstance(entry, str):
            yield from _settings(entry)
            continue
        for flag, value in entry.items():
            first, *rest = flag.split(".")
            inner = ["init_args" if rest else "class_path"] if first in ("model", "data") else []
            yield [first, *inner, *rest], str(_FOLDER / value) if flag == "data.grammar" else value


def _leaves(path: list[str], value: Any) -> Iterator[tuple[list[str], Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves([*path, key], inner)
    else:
        yield path, value
