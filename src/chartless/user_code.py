"""Importing the Python modules that a user names. A saved model never imports anything by itself."""

import importlib
import sys
import traceback
from collections.abc import Container, Sequence
from itertools import count
from pathlib import Path

from chartless.errors import InputError, first_line


def import_user_modules(names: Sequence[str]) -> None:
    """Import each module, which may then register its networks. Importing one twice does nothing.

    Args:
        names: Each is a dotted name, which is also looked for in the current folder, or the path of a `.py` file.

    Raises:
        InputError: A module is not found, or fails as it runs.
    """
    for name in map(str, [names] if isinstance(names, str) else names):
        if not name.endswith(".py"):
            _import(name, Path.cwd(), name)
        elif not (file := Path(name).expanduser().absolute()).is_file():
            raise InputError(f"cannot import {name}: no such file")
        elif (found := _import(file.stem, file.parent, name)) is None or not file.samefile(found):
            raise InputError(f"cannot import {name}: Python already has a module {file.stem!r}; rename the file")


def stored_name(kind: type, taken: Container[str]) -> str:
    """Return the name under which saved models record a user's class, such as `looped:LoopedEncoder`.

    A script's classes get the name that they will have once it is imported. A function may make many classes of one
    name, so those that are `taken` are numbered.
    """
    script = getattr(sys.modules.get(kind.__module__), "__file__", None) if "main__" in kind.__module__ else None
    name = f"{Path(script).stem if script else kind.__module__.rpartition('.')[2]}:{kind.__qualname__}"
    numbered = (name if number == 1 else f"{name}#{number}" for number in count(1))
    return next(each for each in numbered if each not in taken) if "<locals>" in name else name


def _import(module: str, folder: Path, given: str) -> str | None:
    """Import a module, looking in `folder` first, and return its file."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        return getattr(importlib.import_module(module), "__file__", None)
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
        raise InputError(f"cannot import {given}: {type(error).__name__}: {first_line(error)}{place}") from error
    finally:
        # Worker processes need the folder too. It goes last, so that its other files shadow no library.
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
