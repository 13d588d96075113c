"""Report which child of each kind of phrase an RNNG treats as its head, in a treebank's trees.

The head is the child that gets the most attention when the phrase is composed, so the RNNG must have been trained with
--model.network.composition gated.
"""

import argparse
import json
import logging
from pathlib import Path

from chartless.commands.options import add_model, add_treebank_format
from chartless.errors import InputError
from chartless.files import STDIN, check_not_input
from chartless.trees.paths import read_paths

logger = logging.getLogger(__name__)


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_model(parser)
    parser.add_argument("paths", metavar="PATH", nargs="*", help="files, folders or globs; default: standard input")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="also draw a heat map: .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print every share as one JSON object")
    add_treebank_format(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.picture:
        options.picture = options.picture if options.picture.suffix else Path(f"{options.picture}.png")
        check_not_input(options.picture, options.paths or [STDIN])
    reading = {
        "dialect": options.dialect,
        "encoding": options.encoding,
        "keep_function_tags": options.keep_function_tags,
    }
    trees = list(read_paths(options.paths or [STDIN], **reading))
    from chartless.experiments.headedness import as_text, draw, headedness
    from chartless.models.base import Ability
    from chartless.models.storage import load_model

    model = load_model(options.model, able_to=Ability.DERIVE)
    obstacles = list(map(model.actions.obstacle, trees))
    if left_out := [each for each in obstacles if each]:
        logger.warning("left out %d tree(s) that the model cannot derive; the first %s", len(left_out), left_out[0])
    heads = headedness(model, [tree for tree, obstacle in zip(trees, obstacles, strict=True) if not obstacle])
    if not heads:
        raise InputError("the trees have no phrase of two or more children")
    print(json.dumps({label: each.summary() for label, each in heads.items()}) if options.json else as_text(heads))
    if options.picture:
        draw(heads, options.picture)
    return 0
