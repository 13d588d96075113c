"""The saved-model folder: JSON and safetensors, with no pickle and no code."""

import json
import re
import shutil
from pathlib import Path

import safetensors.torch
import torch

from chartless.errors import InputError, first_line
from chartless.files import RUN_MODEL, Source, replacing_folder, surviving_folder
from chartless.inference.model import Model, SpanModel, check_format, described_model

_MANIFEST, _ENCODER, _TOKENIZER, _WEIGHTS = "chartless.json", "encoder.json", "tokenizer.json", "model.safetensors"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def save_model(model: Model, folder: Path) -> None:
    """Write a model. A failure on the way leaves whatever `folder` held before."""
    manifest = model.describe()
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in model.network.state_dict().items()}
    with replacing_folder(folder) as new:
        (new / _TOKENIZER).write_text(manifest.pop("tokenizer"), encoding="utf-8")
        (new / _ENCODER).write_text(json.dumps(manifest.pop("encoder"), indent=1), encoding="utf-8")
        (new / _MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        safetensors.torch.save_file(weights, new / _WEIGHTS)
        # safetensors lets only the owner read its file.
        shutil.copymode(new / _MANIFEST, new / _WEIGHTS)


def load_model(source: Source) -> SpanModel:
    """Load a parser, as `load_any_model` does."""
    model = load_any_model(source)
    if not isinstance(model, SpanModel):
        raise InputError(f"{source} is a masked language model; make a parser of it with --model.encoder.pretrained")
    return model


def load_any_model(source: Source) -> Model:
    """Load a run, a model folder or a Hugging Face Hub id, in training mode like any new module."""
    folder = _locate(source)
    try:
        description = json.loads((folder / _MANIFEST).read_bytes())
        check_format(description)
        description["encoder"] = json.loads((folder / _ENCODER).read_bytes())
        description["tokenizer"] = (folder / _TOKENIZER).read_text(encoding="utf-8")
        model = described_model(description)
        with torch.inference_mode(False):
            model.network.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
    except InputError as error:
        raise InputError(f"cannot load the model in {folder}: {error}") from None
    except Exception as error:  # tokenizers raises bare Exceptions
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"cannot load the model in {folder}: it is damaged or incomplete ({cause})") from error
    return model


def _locate(source: Source) -> Path:
    path = Path(source).expanduser()
    for folder in (surviving_folder(path), surviving_folder(path / RUN_MODEL)):
        if (folder / _MANIFEST).is_file():
            return folder
    if path.exists():
        raise InputError(f"{path} is neither a model folder (with {_MANIFEST}) nor a run that has saved one")
    # In `runs/typo` the first part is a folder here, so no hub id is meant.
    if not isinstance(source, str) or not _HUB_ID.fullmatch(source) or path.parent.is_dir():
        raise InputError(f"{path}: no such run or model folder")
    return _download(source)


def _download(hub_id: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        # The manifest comes first, so that a foreign model's weights are never fetched.
        hf_hub_download(hub_id, _MANIFEST)
        return Path(snapshot_download(hub_id, allow_patterns=[_MANIFEST, _ENCODER, _TOKENIZER, _WEIGHTS]))
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"{hub_id} is neither a folder here nor a chartless model on the Hugging Face Hub ({first_line(error)})"
        ) from None
