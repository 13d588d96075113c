"""Reading a model of any family from a folder or a checkpoint, without running any code that it names."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from chartless.errors import InputError, first_line
from chartless.files import Source, latest_file
from chartless.models.base import Description, Model
from chartless.models.cards import card_checksum, stored_card
from chartless.models.descriptions import described_model, model_type_of
from chartless.models.locations import MANIFEST, WEIGHTS, locate
from chartless.models.weights import checksum, first_not_finite, in_full_precision

# Where a checkpoint holds its model's description, and the prefix of its network's weights.
CHECKPOINT_KEY, _NETWORK = "chartless", "network."


def read_model(source: Source, *, for_cpu_parsing: bool = False) -> Model:
    """Return the model in any source that `locate` finds, or raise `InputError` with what is wrong."""
    folder = locate(source)
    try:
        description, weights = _model_in_checkpoint(folder) if folder.is_file() else _read_folder(folder)
        if name := first_not_finite(weights):
            raise InputError(f"it is damaged (the weights {name} are not finite)")
        model = filled_model(description, in_full_precision(weights), for_cpu_parsing)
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


def filled_model(description: Description, weights: dict[str, torch.Tensor], for_cpu_parsing: bool) -> Model:
    """Build the described model, with these weights."""
    model = described_model(description, for_cpu_parsing=for_cpu_parsing)
    with torch.inference_mode(False):
        model.network.load_state_dict(weights)
    return model
