"""The shipped LightningCLI configurations."""

from pathlib import Path

from chartless.errors import InputError

_FOLDER = Path(__file__).parent


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def find_config(name: str) -> Path:
    """Return the file of that path if there is one, or else the shipped configuration of that name."""
    for path in (Path(name), _FOLDER / f"{name.removesuffix('.yaml')}.yaml"):
        if path.exists() and not path.is_dir():
            return path
    raise InputError(f"{name}: no such file or shipped config; those are {', '.join(shipped_names())}")
