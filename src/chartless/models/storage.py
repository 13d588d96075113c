"""The saved-model folder: JSON and safetensors, with no pickle and no code."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import safetensors.torch
import torch

from chartless.errors import InputError, first_line
from chartless.files import Source, copy_permissions, latest_file, replacing_files
from chartless.models.base import Ability, Description, Model
from chartless.models.cards import card_checksum, model_card, stored_card
from chartless.models.descriptions import described_model, model_type_of
from chartless.models.locations import CARD, MANIFEST, MODEL_FILES, WEIGHTS, locate
from chartless.models.weights import checksum, first_not_finite, in_full_precision, weights_of

if TYPE_CHECKING:
    from chartless.models.rnng.model import RNNGModel
    from chartless.models.spans import SpanModel

logger = logging.getLogger(__name__)

AnyModel = TypeVar("AnyModel", bound=Model)

# Where a checkpoint holds its model's description, and the prefix of its network's weights.
CHECKPOINT_KEY, _NETWORK = "chartless", "network."
# What Windows leaves in a folder that looks empty. macOS and Git hide theirs behind a dot.
_SYSTEM_FILES = ("desktop.ini", "thumbs.db")


def save_model(model: Model, folder: Source, *, int8: bool = False) -> None:
    """Write a model to a folder that is new, empty or another model's, with `int8` in a quarter of the space.

    Files that a user has added are kept, and so is a card that they have edited. A failure leaves the earlier model.
    """
    path = Path(folder).expanduser().resolve()
    check_replaceable(path)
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
    return json.dumps(model.describe()), safetensors.torch.save(weights_of(model.network))


def unpack_model(description: str, weights: bytes, *, for_cpu_parsing: bool = False) -> Model:
    return _filled(json.loads(description), safetensors.torch.load(weights), for_cpu_parsing)


def with_proposal(model: AnyModel, source: Source | None) -> AnyModel:
    """Give a generative RNNG the discriminative one in `source`, if any, to sample trees from. Returns the model."""
    if source is not None:
        model.require(Ability.GENERATE, "takes a proposal")
        model.propose_with(load_model(source, able_to=Ability.PROPOSE))
    return model


@overload
def load_model(source: Source, *, able_to: Literal[Ability.SCORE_SPANS]) -> "SpanModel": ...
@overload
def load_model(source: Source, *, able_to: Literal[Ability.DERIVE]) -> "RNNGModel": ...
@overload
def load_model(source: Source, *, able_to: Ability | None = None, for_cpu_parsing: bool = False) -> Model: ...
def load_model(source: Source, *, able_to: Ability | None = None, for_cpu_parsing: bool = False) -> Model:
    """Load a model of any family. It comes in training mode, like any new torch module.

    Args:
        source: A shipped model's name, a run, a model folder, a checkpoint or a Hugging Face Hub id.
        able_to: What the caller needs the model to do. A model that cannot is refused with an `InputError`.
        for_cpu_parsing: The model will only parse on a CPU, which lets a BERT load faster.
    """
    model = _load(source, for_cpu_parsing)
    if able_to is not None and not model.can(able_to):
        raise InputError(f"this needs {able_to.value}, and {source} is {model.network.summary}")
    return model


def _load(source: Source, for_cpu_parsing: bool) -> Model:
    folder = locate(source)
    try:
        description, weights = _model_in_checkpoint(folder) if folder.is_file() else _read_folder(folder)
        if name := first_not_finite(weights):
            raise InputError(f"it is damaged (the weights {name} are not finite)")
        model = _filled(description, in_full_precision(weights), for_cpu_parsing)
        card, generated = stored_card(folder)
        if card and generated and card_checksum(card) != generated:
            model.provenance = replace(model.provenance, card=card)
        return model
    except InputError as error:
        raise InputError(f"cannot load the model in {folder}: {error}") from None
    except Exception as error:  # tokenizers raises bare Exceptions
        cause = f"{type(error).__name__}: {first_line(error)[:200]}"
        raise InputError(f"cannot load the model in {folder}: it is damaged or incomplete ({cause})") from error


def _read_folder(folder: Path) -> tuple[Description, dict[str, torch.Tensor]]:
    description = _read_part(folder, MANIFEST)
    model_type_of(description).join_files(description, partial(_read_part, folder))
    weights = _read(path := latest_file(folder / WEIGHTS), safetensors.torch.load_file)
    # Formats before version 5 have no checksum.
    if "checksum" in description and checksum(path) != description["checksum"]:
        raise InputError(f"it is damaged or incomplete ({WEIGHTS} does not match the checksum in {MANIFEST})")
    return description, weights


def read_checkpoint(path: Path, *, mmap: bool = False) -> dict[str, Any]:
    """Return all that a checkpoint holds, running no code. Refuse one whose model this release cannot build."""
    state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    model_type_of(state.get(CHECKPOINT_KEY))
    return state


def _model_in_checkpoint(path: Path) -> tuple[Description, dict[str, torch.Tensor]]:
    state = read_checkpoint(path, mmap=True)
    own = {name: tensor for name, tensor in state["state_dict"].items() if name.startswith(_NETWORK)}
    return state[CHECKPOINT_KEY], {name.removeprefix(_NETWORK): tensor for name, tensor in own.items()}


def _read(path: Path, reader: Callable[[Path], Any]) -> Any:
    try:
        return reader(path)
    except FileNotFoundError:
        problem = "is missing"
    except (ValueError, RecursionError, safetensors.SafetensorError) as error:
        with path.open("rb") as file:
            is_pointer = file.read(40).startswith(b"version https://git-lfs")
        problem = "is only a pointer; run git lfs pull" if is_pointer else f"cannot be read: {first_line(error)}"
    raise InputError(f"it is damaged or incomplete ({path.name} {problem})")


def _read_part(folder: Path, name: str, *, as_text: bool = False) -> Any:
    path = latest_file(folder / name)
    return _read(path, lambda path: path.read_text("utf-8") if as_text else json.loads(path.read_bytes()))


def _filled(description: Description, weights: dict[str, torch.Tensor], for_cpu_parsing: bool) -> Model:
    model = described_model(description, for_cpu_parsing=for_cpu_parsing)
    with torch.inference_mode(False):
        model.network.load_state_dict(weights)
    return model
