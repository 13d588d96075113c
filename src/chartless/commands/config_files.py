"""Reading config files as people save them."""

from pathlib import Path
from typing import Any

import yaml

from chartless.errors import InputError, first_line
from chartless.files import read_lines


def config_text(path: Path) -> str:
    """Return a config's text, which is UTF-8 unless it has a byte order mark. jsonargparse's errors name no file."""
    text = "".join(f"{line}\n" for _, line in read_lines(path, nameable=False))
    try:
        top = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{path}{f', line {mark.line + 1}' if mark else ''}: this is not YAML: {cause}") from None
    if not isinstance(top, yaml.MappingNode):
        raise InputError(f"{path} holds no settings; a config has sections such as model, data and trainer")
    return text


def config_settings(path: Path) -> Any:
    """Return what a config holds, or `None` for a pipe or a value that cannot be read. Those are left to the CLI."""
    try:
        return yaml.safe_load(config_text(path)) if path.is_file() else None
    except yaml.YAMLError:
        return None
