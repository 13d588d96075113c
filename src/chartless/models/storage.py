"""Saving and loading models. A saved model is a folder of JSON and safetensors, with no pickle and no code."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar, cast, overload

import safetensors.torch

from chartless.errors import InputError, first_line
from chartless.files import Source, copy_permissions, latest_file, replacing_files
from chartless.models.base import Ability, Description, Model
from chartless.models.cards import card_checksum, model_card, stored_card
from chartless.models.descriptions import check_rebuildable
from chartless.models.loading import filled_model, read_model
from chartless.models.locations import CARD, MANIFEST, MODEL_FILES, WEIGHTS
from chartless.models.weights import checksum, first_not_finite, weights_of

if TYPE_CHECKING:
    from chartless.models.rnng.model import RNNGModel
    from chartless.models.spans import SpanModel

logger = logging.getLogger(__name__)

AnyModel = TypeVar("AnyModel", bound=Model)

# What Windows leaves in a folder that looks empty. macOS and Git hide theirs behind a dot.
_SYSTEM_FILES = ("desktop.ini", "thumbs.db")


def save_model(model: Model, folder: Source, *, int8: bool = False) -> None:
    """Write a model to a folder that is new, empty or another model's, with `int8` in a quarter of the space.

    Files that a user has added are kept, and so is a card that they have edited. A failure leaves the earlier model.
    """
    path = Path(folder).expanduser().resolve()
    check_replaceable(path)
    check_rebuildable(model)
    manifest, weights = model.describe(), weights_of(model.network, int8=int8)
    if name := first_not_finite(weights):
        raise InputError(f"the model cannot be saved, because the weights {name} are not finite")
    files = {name: text.encode() for name, text in model.split_files(manifest).items()}
    files |= _card_file(model, manifest, path)
    try:
        with replacing_files(path) as new:
            safetensors.torch.save_file(weights, new / WEIGHTS)
            manifest["checksum"] = checksum(new / WEIGHTS)
            files[MANIFEST] = json.dumps(manifest, indent=1).encode()
            for name, content in files.items():
                (new / name).write_bytes(content)
            # safetensors lets only the owner read its file. And a private model's new files must be private too.
            for each in new.iterdir():
                copy_permissions((path if (path / MANIFEST).exists() else new) / MANIFEST, each)
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise OSError(f"cannot write the model {folder}: {cause}") from None
    for name in {*MODEL_FILES} - {*files, WEIGHTS}:
        (path / name).unlink(missing_ok=True)


def check_replaceable(folder: Path) -> None:
    """Refuse a folder that holds files but no model, since a `README.md` or `tokenizer.json` there is not ours."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model needs a folder")
    others = [path.name for path in folder.glob("[!.]*") if path.name.lower() not in _SYSTEM_FILES]
    if others and not latest_file(folder / MANIFEST).is_file():
        raise InputError(f"{folder} holds {min(others)} but no model; choose a new or an empty folder")


def _card_file(model: Model, manifest: Description, folder: Path) -> dict[str, bytes]:
    """Return the card to write, or nothing if the folder has an edited one. Its checksum goes into the manifest."""
    generated, (old, old_checksum) = model_card(model).encode(), stored_card(folder)
    card, manifest["card_checksum"] = model.provenance.card or generated, card_checksum(generated)
    if old is None or old == card or card_checksum(old) == old_checksum:
        return {CARD: card}
    if model.provenance.card or old_checksum != manifest["card_checksum"]:
        logger.warning(
            "%s is kept, since it may hold your own words. It was written for the earlier model, so check it, or "
            "delete it and save again to get the new model's card",
            folder / CARD,
        )
    return {}


def pack_model(model: Model) -> tuple[str, bytes]:
    """Return the description and the weights, for another process. They depend on nothing that the model has read."""
    check_rebuildable(model)
    return json.dumps(model.describe()), safetensors.torch.save(weights_of(model.network))


def unpack_model(description: str, weights: bytes, *, for_cpu_parsing: bool = False) -> Model:
    return filled_model(json.loads(description), safetensors.torch.load(weights), for_cpu_parsing)


def with_proposal(model: AnyModel, source: Source | None) -> AnyModel:
    """Give a generative RNNG the discriminative one in `source`, if any, to sample trees from. Returns the model."""
    if source is not None:
        model.require(Ability.GENERATE, "takes a proposal")
        cast("RNNGModel", model).propose_with(load_model(source, able_to=Ability.PROPOSE))
    return model


@overload
def load_model(source: Source, *, able_to: Literal[Ability.SCORE_SPANS]) -> "SpanModel": ...
@overload
def load_model(source: Source, *, able_to: Literal[Ability.DERIVE, Ability.PROPOSE]) -> "RNNGModel": ...
@overload
def load_model(source: Source, *, able_to: Ability | None = None, for_cpu_parsing: bool = False) -> Model: ...
def load_model(source: Source, *, able_to: Ability | None = None, for_cpu_parsing: bool = False) -> Model:
    """Load a model of any family. It comes in training mode, like any new torch module.

    Args:
        source: A shipped model's name, a run, a model folder, a checkpoint or a Hugging Face Hub id.
        able_to: What the caller needs the model to do. A model that cannot is refused with an `InputError`.
        for_cpu_parsing: The model will only parse on a CPU, which lets a BERT load faster.
    """
    model = read_model(source, for_cpu_parsing=for_cpu_parsing)
    if able_to is not None and not model.can(able_to):
        raise InputError(f"this needs {able_to.value}, and {source} is {model.network.summary}")
    return model
