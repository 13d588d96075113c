"""Save a run's model, a checkpoint or any other model as a self-contained folder, ready to share."""

import argparse
import logging
from pathlib import Path

from chartless.commands.options import add_model
from chartless.errors import InputError

logger = logging.getLogger(__name__)


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_model(parser)
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, help="where to save it: a new folder, or a model to replace"
    )
    parser.add_argument("--int8", action="store_true", help="store the weights in 8 bits, about a quarter of the size")
    options = parser.parse_args(arguments)
    from chartless.models.locations import MODEL_FILES, locate
    from chartless.models.storage import load_model, save_model

    folder = options.folder.expanduser().resolve()
    if locate(options.model).resolve() == folder:
        raise InputError(f"{options.folder} is the model itself; choose another folder")
    save_model(load_model(options.model), options.folder, int8=options.int8)
    size = sum(file.stat().st_size for file in folder.iterdir() if file.name in MODEL_FILES)
    logger.info("%s holds the model, in %.1f MB", options.folder, size / 1e6)
    return 0
