"""The jsonargparse parser of the training commands."""

import os
import re
from argparse import Action
from contextlib import chdir
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from jsonargparse import ArgumentError, DefaultHelpFormatter, get_loader, set_loader
from pytorch_lightning import Callback, LightningDataModule, LightningModule
from pytorch_lightning.cli import LightningArgumentParser
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from chartless.configs.reading import config_text, tidied
from chartless.models.locations import is_shipped
from chartless.trees.corpora import CorpusName
from chartless.trees.parameters import STANDARD

_MODE = "chartless"
_FOR_TRAINING = re.compile(
    r"(resume|init|patience|checkpoint_minutes|optimizer|lr_scheduler|wandb.artifacts)\b"
    r"|trainer\.(?!accelerator|strategy|devices|num_nodes|precision|logger|callbacks|limit_(val|test|predict)|enable_prog)"
)
_MODEL_KEYS = (
    "init",
    "ckpt_path",
    *(f"model.init_args.{key}" for key in ("encoder.pretrained", "proposal", "teacher")),
)


class ConfigParser(LightningArgumentParser):
    """Refuses an abbreviated flag and a repeated key, and skips an empty section, in every file that it reads."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        set_loader(_MODE, lambda text: get_loader("yaml")(tidied(text)), (yaml.YAMLError,))
        kwargs.update(parser_mode=_MODE, allow_abbrev=False, exit_on_error=False)
        super().__init__(*args, **kwargs)

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        # jsonargparse would read the file in the locale's encoding, and its errors would not name the file.
        text = _migrated(config_text(file := Path(path)))
        # A config may name other files, relative to its own folder.
        with chdir(file.parent if file.is_file() else "."):
            return self.parse_string(text, file.name, *args, **kwargs)


class EvaluationHelp(DefaultHelpFormatter):
    """Hides the options of training, which the other commands accept only because a run's config has them."""

    def add_argument(self, action: Action) -> None:
        if not _FOR_TRAINING.match(action.dest):
            super().add_argument(action)


def _migrated(text: str) -> str:
    """Replace the `Budget` callback, which the stored runs of release 0.1's tables name, by `trainer.max_time`."""
    if not re.search(r"class_path: chartless\.[\w.]*reproduce\.budget\.", text):
        return text
    trainer = (config := yaml.safe_load(text))["trainer"]
    for budget in [each for each in trainer["callbacks"] if "reproduce.budget." in each["class_path"]]:
        trainer["callbacks"].remove(budget)
        if minutes := budget["init_args"].get("minutes"):
            trainer["max_time"] = {"seconds": int(timedelta(minutes=minutes).total_seconds())}
    return str(yaml.safe_dump(config))


def cause_of(error: ArgumentError, known: list[str]) -> str:
    """Return one sentence for jsonargparse's error. For an unknown option, name it and the nearest of the `known`."""
    text = str(error)
    unknown = re.search(
        r"(?:[Gg]roup '([\w.]+)' )?does not accept option '([^']+)'|Option '([^']+)' is not accepted"
        r"|[Uu]nrecognized arguments: -*([^\s=]+)",
        text,
    )
    if name := re.search(r"Expected a dot import path string: (\w+)", text):
        near = get_close_matches(
            name[1], _class_names(LightningModule, LightningDataModule, Callback, Optimizer, LRScheduler)
        )
        return f"there is no class {name[1]}. " + (f"Did you mean {near[0]}?" if near else "Give it as MODULE.CLASS.")
    if unknown is None:
        lines = dict.fromkeys(line.strip(" -") for line in text.splitlines())
        telling = [line for line in lines if not re.search("NoneType|^Given value type|^Errors|Union|a path", line)]
        return " ".join(telling)[:400]
    key = ".".join(filter(None, unknown.groups())).replace("init_args.", "")
    owner = re.search(r"class_path '[\w.]*?(\w+)'", text)
    # The message may give only the end of the key, so compare the same number of parts.
    ends = {".".join(name.split(".")[-1 - key.count(".") :]): name for name in reversed(known)}
    near = [ends[end] for end in (*(e for e in ends if e.startswith(key)), *get_close_matches(key, ends, 1, 0.7))]
    advice = f"Did you mean {near[0]}?" if near else "If a config for another model sets it, leave that out."
    return f"{f'{owner[1]} has' if owner else 'there is'} no option {key}. {advice}"


def _class_names(*bases: type) -> list[str]:
    return [name for base in bases for name in (base.__name__, *_class_names(*base.__subclasses__()))]


def make_paths_absolute(settings: Any) -> None:
    """Make the settings' paths absolute, in place, so that the run's config works from any folder."""
    for key in _MODEL_KEYS:
        if isinstance(source := settings.get(key), str) and os.path.exists(source) and not is_shipped(source):
            settings[key] = _absolute(source)
    data = settings.data.init_args
    if entries := data.get("treebanks"):
        data.treebanks = [each if each in get_args(CorpusName) else _absolute(each) for each in entries]
    _absolute(data)


def _absolute(value: Any) -> Any:
    """Return a path or a list of paths as absolute ones. In a group of data options, change each path in place."""
    if isinstance(value, str):
        return value if value == "-" else os.path.abspath(os.path.expanduser(value))
    if isinstance(value, list):
        return list(map(_absolute, value))
    for key in ("train", "dev", "test", "root", "unlabelled", "predict", "grammar", "params", "dataset"):
        path = value.get(key)
        if path and (key not in ("params", "dataset") or (path not in STANDARD and os.path.exists(path))):
            value[key] = _absolute(path)
    return value
