"""The saved-model folder: JSON and safetensors, with no pickle and no code."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch

from chartless.errors import InputError, first_line
from chartless.files import RUN_MODEL, Source, replacing_folder, surviving_folder
from chartless.inference.cards import model_card
from chartless.inference.descriptions import check_format, described_model
from chartless.inference.model import MaskedModel, Model, SpanModel
from chartless.inference.word_models import RNNG_FAMILIES, SEQUENCE_FAMILIES, RNNGModel, SequenceModel

AnyModel = TypeVar("AnyModel", bound=Model)

_MANIFEST, _ENCODER, _TOKENIZER, _WEIGHTS = "chartless.json", "encoder.json", "tokenizer.json", "model.safetensors"
_LEXICONS, _CARD = "lexicons.json", "README.md"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?")


def save_model(model: Model, folder: Path) -> None:
    """Write a model. A failure on the way leaves whatever `folder` held before."""
    manifest = model.describe()
    with replacing_folder(folder) as new:
        if "lexicon" in manifest:
            lexicons = [each.pop("lexicon") for each in _and_proposal(manifest)]
            (new / _LEXICONS).write_text(json.dumps(lexicons), encoding="utf-8")
        else:
            (new / _TOKENIZER).write_text(manifest.pop("tokenizer"), encoding="utf-8")
            (new / _ENCODER).write_text(json.dumps(manifest.pop("encoder"), indent=1), encoding="utf-8")
        (new / _MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        (new / _CARD).write_text(model_card(model), encoding="utf-8")
        safetensors.torch.save_file(_weights(model), new / _WEIGHTS)
        # safetensors lets only the owner read its file.
        shutil.copymode(new / _MANIFEST, new / _WEIGHTS)


def check_replaceable(folder: Path) -> None:
    """Refuse a place that holds anything but a model's own files, since saving there would delete it."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model needs a folder")
    names = {path.name for path in folder.glob("*")}
    own = {_MANIFEST, _ENCODER, _TOKENIZER, _LEXICONS, _WEIGHTS, _CARD} if _MANIFEST in names else set()
    if others := names - own:
        raise InputError(f"{folder} holds {min(others)}, which saving a model would delete; choose a new folder")


def pack_model(model: Model) -> tuple[str, bytes]:
    """Return the description and the weights, for another process. They depend on nothing that the model has read."""
    return json.dumps(model.describe()), safetensors.torch.save(_weights(model))


def unpack_model(description: str, weights: bytes, *, for_cpu_parsing: bool = False) -> Model:
    return _filled(json.loads(description), safetensors.torch.load(weights), for_cpu_parsing)


def load_parser(source: Source, *, for_cpu_parsing: bool = False) -> SpanModel | RNNGModel:
    """Load a parser, as `load_any_model` does."""
    model = load_any_model(source, for_cpu_parsing=for_cpu_parsing)
    if isinstance(model, MaskedModel):
        raise InputError(f"{source} is a masked language model; make a parser of it with --model.encoder.pretrained")
    if isinstance(model, SequenceModel):
        raise InputError(f"{source} is a language model, which gives no trees; try chartless surprisal")
    return model


def load_model(source: Source) -> SpanModel:
    """Load a span parser."""
    if not isinstance(model := load_parser(source), SpanModel):
        raise InputError(f"{source} is an RNNG, and this needs a span parser")
    return model


def load_language_model(source: Source) -> RNNGModel | SequenceModel:
    """Load a model that gives sentences probabilities."""
    model = load_any_model(source)
    if isinstance(model, SequenceModel) or (isinstance(model, RNNGModel) and model.network.generative):
        return model
    raise InputError(
        f"{source} is a {model.network.family} model, which gives sentences no probability; "
        "this needs a generative RNNG, or an LSTM or Kneser-Ney language model"
    )


def with_proposal(model: AnyModel, source: Source | None) -> AnyModel:
    """Return the model, having given it the discriminative RNNG in `source`, if any, to sample trees from."""
    if source is None:
        return model
    if not isinstance(model, RNNGModel) or not model.network.generative:
        raise InputError(f"only a generative RNNG takes a proposal, and this is a {model.network.family} model")
    if not isinstance(proposal := load_any_model(source), RNNGModel) or proposal.network.generative:
        raise InputError(f"a proposal is a discriminative RNNG, and {source} is a {proposal.network.family} model")
    model.propose_with(proposal)
    return model


def load_any_model(source: Source, *, for_cpu_parsing: bool = False) -> Model:
    """Load a run, a model folder or a Hugging Face Hub id, in training mode like any new module."""
    folder = _locate(source)
    try:
        description = _read(folder / _MANIFEST, _json)
        check_format(description)
        if description["family"] in (*RNNG_FAMILIES, *SEQUENCE_FAMILIES):
            for each, lexicon in zip(_and_proposal(description), _read(folder / _LEXICONS, _json), strict=True):
                each["lexicon"] = lexicon
        else:
            description["encoder"] = _read(folder / _ENCODER, _json)
            description["tokenizer"] = _read(folder / _TOKENIZER, lambda path: path.read_text(encoding="utf-8"))
        return _filled(description, _read(folder / _WEIGHTS, safetensors.torch.load_file), for_cpu_parsing)
    except InputError as error:
        raise InputError(f"cannot load the model in {folder}: {error}") from None
    except Exception as error:  # tokenizers raises bare Exceptions
        cause = f"{type(error).__name__}: {first_line(error)[:200]}"
        raise InputError(f"cannot load the model in {folder}: it is damaged or incomplete ({cause})") from error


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


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _weights(model: Model) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in model.network.state_dict().items()}


def _filled(description: dict[str, Any], weights: dict[str, torch.Tensor], for_cpu_parsing: bool) -> Model:
    model = described_model(description, for_cpu_parsing=for_cpu_parsing)
    with torch.inference_mode(False):
        model.network.load_state_dict(weights)
    return model


def _and_proposal(description: dict[str, Any]) -> list[dict[str, Any]]:
    return [description, description["proposal"]] if description.get("proposal") else [description]


def _locate(source: Source) -> Path:
    path = Path(source).expanduser()
    for folder in (surviving_folder(path), surviving_folder(path / RUN_MODEL)):
        if (folder / _MANIFEST).is_file():
            return folder
    if path.exists():
        hint = ""
        if path.is_file():
            hint = "; give the folder, not a file"
        elif (path / "config.json").is_file():
            hint = "; it seems to be another library's model"
        raise InputError(f"{path} is neither a model folder (with {_MANIFEST}) nor a run that has saved one{hint}")
    # In `runs/typo` the first part is a folder here, so no hub id is meant.
    if not isinstance(source, str) or not (match := _HUB_ID.fullmatch(source)) or Path(match[1]).parent.is_dir():
        raise InputError(f"{path}: no such run or model folder")
    return _download(match[1], match[2])


def _download(hub_id: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    which: dict[str, Any] = {"revision": revision} if revision else {}
    files = [_MANIFEST, _ENCODER, _TOKENIZER, _LEXICONS, _WEIGHTS]
    try:
        # The manifest comes first, so that a foreign model's weights are never fetched.
        hf_hub_download(hub_id, _MANIFEST, **which)
        return Path(snapshot_download(hub_id, allow_patterns=files, **which))
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"{hub_id} is neither a folder here nor a chartless model on the Hugging Face Hub ({first_line(error)})"
        ) from None
