"""Reading config files as people save them."""

from pathlib import Path
from typing import Any

import yaml

from chartless.files import read_lines


def config_text(path: Path) -> str:
    """Return a config's text, which is UTF-8 unless it has a byte order mark."""
    return "".join(f"{text}\n" for _, text in read_lines(path, nameable=False))


def config_settings(path: Path) -> Any:
    """Return what a config holds, or `None` if it is malformed or a pipe. Those are left to the CLI."""
    try:
        return yaml.safe_load(config_text(path)) if path.is_file() else None
    except yaml.YAMLError:
        return None
