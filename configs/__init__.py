"""The shipped LightningCLI configurations."""

from difflib import get_close_matches
from pathlib import Path

from chartless.configs.paper import cell_names, merged_file
from chartless.errors import InputError

_FOLDER = Path(__file__).parent
_PAPER = "paper/"


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def paper_names() -> list[str]:
    """Return the configs of the cells of Khalighinejad et al.'s tables."""
    return [_PAPER + name for name in cell_names()]


def find_config(name: str) -> Path:
    """Return the file of that path if there is one, or else the shipped configuration of that name."""
    stem = name.removesuffix(".yaml")
    is_cell = stem.startswith(_PAPER)
    for path in (Path(name), *(() if is_cell else (_FOLDER / f"{stem}.yaml",))):
        if path.exists() and not path.is_dir():
            return path
    if not is_cell:
        names = ", ".join(shipped_names())
        raise InputError(f"{name}: no such file or shipped config; those are {names}, and {_PAPER}CELL")
    if stem not in paper_names():
        likely = get_close_matches(stem, paper_names(), n=5, cutoff=0.75) or paper_names()
        raise InputError(f"{name}: no such file or cell of the paper; try {', '.join(likely)}")
    return merged_file(stem.removeprefix(_PAPER))
