"""Finding the model that a user names: a folder, a run, a checkpoint, a shipped model or one on the Hub."""

import re
from pathlib import Path
from typing import Any

from chartless.errors import InputError, first_line
from chartless.files import RUN_MODEL, Source, latest_file

MANIFEST, ENCODER, TOKENIZER, LEXICONS = "chartless.json", "encoder.json", "tokenizer.json", "lexicons.json"
WEIGHTS, CARD = "model.safetensors", "README.md"
# The files that loading may read.
MODEL_FILES = (MANIFEST, ENCODER, TOKENIZER, LEXICONS, WEIGHTS)
DEFAULT_PARSER = "english"

_SHIPPED = Path(__file__).parents[1] / "shipped"
_SIGNS_OF_A_MODEL = (*MODEL_FILES, RUN_MODEL, "config.yaml", "config.json")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?")


def shipped_models() -> list[str]:
    return sorted(manifest.parent.name for manifest in _SHIPPED.glob(f"*/{MANIFEST}"))


def is_shipped(source: Source) -> bool:
    """Tell whether the name means a shipped model. A local folder of that name wins only if it holds a model."""
    return source in shipped_models() and not any(Path(source, name).exists() for name in _SIGNS_OF_A_MODEL)


def locate(source: Source) -> Path:
    """Return a model's folder or a checkpoint's file. The user's own model wins over a shipped one of the same name."""
    path = Path(source).expanduser()
    # Release 0.1.0 left a model under the name `.NAME.old` if it was killed while it replaced the folder.
    for folder in (path, path / RUN_MODEL, path.parent / f".{path.name}.old", path / f".{RUN_MODEL}.old"):
        if latest_file(folder / MANIFEST).is_file():
            return folder
    if is_shipped(source):
        return _SHIPPED / str(source)
    if path.is_file() and _is_torch_file(path):
        return path
    if path.exists():
        hint = ""
        if path.is_file():
            hint = "; give the folder, not a file"
        elif (path / "config.json").is_file():
            hint = "; it seems to be another library's model"
        raise InputError(f"{path} is neither a model folder (with {MANIFEST}) nor a run that has saved one{hint}")
    # A mistyped path such as `runs/typo` looks like a Hub id. If its first part is a local folder, it is not one.
    if not isinstance(source, str) or not (match := _HUB_ID.fullmatch(source)) or Path(match[1]).parent.is_dir():
        raise InputError(f"{path}: no such run or model folder. {_list_shipped()}")
    return _download(match[1], match[2])


def _is_torch_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".ckpt" or file.read(4) == b"PK\x03\x04"


def _list_shipped() -> str:
    return f"The shipped models are: {', '.join(shipped_models())}"


def _download(hub_id: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    which: dict[str, Any] = {"revision": revision} if revision else {}
    try:
        # The manifest comes first, so that a foreign model's weights are never fetched.
        hf_hub_download(hub_id, MANIFEST, **which)
        return Path(snapshot_download(hub_id, allow_patterns=list(MODEL_FILES), **which))
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"{hub_id} is neither a folder here nor a chartless model on the Hugging Face Hub ({first_line(error)}). "
            f"{_list_shipped()}"
        ) from None
