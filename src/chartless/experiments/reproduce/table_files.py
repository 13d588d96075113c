"""Reading an experiment's YAML file, with errors that name the line."""

from pathlib import Path
from typing import Any

import yaml

from chartless.errors import InputError, first_line
from chartless.files import read_lines

# The keys that the file, a row, a column and a scale may all have, with the types of their values.
_KEYS: dict[str, Any] = {"configs": list, "metrics": dict, "name": str, "cell": str, "shown": bool}
_KEYS |= dict.fromkeys(("settings", "search", "published", "needs", "scoring_needs", "scales"), dict)
_FILE_KEYS = _KEYS | {"title": str, "note": str, "seeds": int, "treebanks": list}
_FILE_KEYS |= dict.fromkeys(("rows", "columns", "timed"), dict)
_TYPE_NAMES = {list: "a list", dict: "a mapping", str: "text", int: "a whole number", bool: "true or false"}


class _Key(str):
    """A mapping's key as it was typed, so that a row called `Off` or `1.10` keeps its title."""

    place: str


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        own = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if not isinstance(key.value, str) or key.value in own[:number]:
                raise yaml.MarkedYAMLError(
                    problem="each key must be text, and be given once", problem_mark=key.start_mark
                )
        self.flatten_mapping(node)
        mapping = {}
        for key, value in node.value:
            typed = _Key(key.value)
            typed.place = f"{self.name}, line {key.start_mark.line + 1}"
            mapping[typed] = self.construct_object(value, deep=True)
        return mapping


def read_table_file(path: Path) -> dict[str, Any]:
    """Return the file's checked contents. The flags of each row, column and scale are gathered in its `settings`."""
    try:
        loader = _Loader("".join(f"{line}\n" for _, line in read_lines(path, nameable=False)))
        loader.name = str(path)
        contents = loader.get_single_data()
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {cause}") from None
    if not isinstance(contents, dict) or not contents.get("rows"):
        raise InputError(f"{path} is not an experiment: it has no rows")
    for key in contents:
        if key not in _FILE_KEYS:
            raise InputError(f"{key.place}: unknown key {key}; choose from {', '.join(sorted(_FILE_KEYS))}")
    return _checked(contents, _FILE_KEYS)


def _checked(section: dict[_Key, Any], keys: dict[str, Any]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for key, value in section.items():
        if key in keys and value is not None:
            checked[key] = _typed(key, value, keys[key])
    for name in checked.keys() & {"rows", "columns", "scales"}:
        inner, parts = _FILE_KEYS if name == "scales" else _KEYS, checked[name]
        checked[name] = {title: _checked(_typed(title, part or {}, dict), inner) for title, part in parts.items()}
    flags = {key: value for key, value in section.items() if key not in keys}
    return checked | {"settings": checked.get("settings", {}) | flags}


def _typed(key: _Key, value: Any, kind: type) -> Any:
    if isinstance(value, str) and (kind is list or key == "metrics"):
        value = [value]
    if isinstance(value, list) and key == "metrics":
        value = {str(name): str(name) for name in value}
    if kind is str and isinstance(value, int | float):
        value = str(value)
    if not isinstance(value, kind):
        raise InputError(f"{key.place}: {key} must be {_TYPE_NAMES[kind]}, not {value!r}")
    return value
