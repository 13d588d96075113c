"""Completing a command line before jsonargparse reads it: config names, the run's own config, and the data's source."""

import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from chartless.configs import find_config
from chartless.configs.reading import config_text, flat_settings
from chartless.errors import InputError
from chartless.runs import Run

# These undo a run's training settings, which must not limit how much is evaluated, or on which devices.
_EVALUATION_DEFAULTS = (
    *(f"--trainer.limit_{stage}_batches=null" for stage in ("val", "test", "predict")),
    *("--trainer.accelerator=auto", "--trainer.strategy=auto", "--trainer.devices=1", "--trainer.num_nodes=1"),
    *("--trainer.overfit_batches=0", "--ckpt_path=null"),
)
_TREEBANK = {
    f"data.{key}" for key in ("train", "dev", "test", "name", "root", "dataset", "dataset_config", "treebanks")
}
_GENERATOR = {f"data.{key}" for key in ("nonterminals", "terminals", "binary_rules", "lexical_rules", "grammar_seed")}
SOURCES = _TREEBANK | _GENERATOR | {"data.grammar"}
_CLASSES = ("TreebankDataModule", "PCFGDataModule")


class Arguments:
    """A command's arguments. This needs no torch, so that a mistyped config name is reported at once.

    Attributes:
        run: The folder named by `--output`, or else a new one.
        stored: The settings in that run's config, if the command goes on from them.
        given: The settings that the user's own configs and flags give. `flags` has those of the flags alone.
    """

    def __init__(self, command: str, arguments: list[str]) -> None:
        words = _joined(arguments)
        self.command, self._words = command, [word for word in words if not word.startswith("--import=")]
        self.imports = [word.partition("=")[2] for word in words if word.startswith("--import=")]
        configs = [word for word in self._words if word.startswith("--config=")]
        self.flags = _settings_of([word for word in self._words if word not in configs])
        self._layers = [*(_config_settings(Path(word.partition("=")[2])) for word in configs), self.flags]
        self.given = {key: value for layer in self._layers for key, value in layer.items()}
        self.output, self.resume = self.given.get("output"), self.given.get("resume") in ("", True)
        sweep, point = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
        if command == "fit" and self.output is None and sweep and point:
            # A sweep gives a requeued run the same id, so that run finds its folder again and goes on.
            self.output = "runs/" + re.sub(r"[^\w-]", "-", f"sweep-{sweep}-{point}")
            self.resume = Run(self.output).record.is_file()
        # A sweep may start several runs in one second. Only rank 0 writes, so other ranks may choose other names.
        self.run = Run(self.output or f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
        goes_on = self.output is not None and (self.resume or command != "fit")
        self.stored = _config_settings(self.run.config) if goes_on and self.run.config.is_file() else {}
        if goes_on and not self.stored and not configs and not self.flags.get("ckpt_path"):
            raise InputError(f"{self.run.folder} is not a run: it has no {self.run.config.name}")

    def setting(self, key: str) -> Any:
        """Return what the user gave for a key, or else what the run's config has."""
        return self.given.get(key, self.stored.get(key))

    def completed(self, default_module: str) -> list[str]:
        """Return the arguments for jsonargparse."""
        wanted = self._data_class()
        # Give the default classes as flags. As parser defaults, their options would carry over to another class.
        first = [f"--model={default_module}", f"--data={wanted or _CLASSES[0]}"]
        if self.stored:
            first += [f"--config={self.run.config}", *(() if self.command == "fit" else _EVALUATION_DEFAULTS)]
        named = (layer.get("data.class_path", wanted) for layer in (self.stored, *self._layers))
        if wanted is None or all(str(name).endswith(wanted) for name in named):
            return [*first, *self._words]
        # A config names the other class, so the data's flags must come after it, and after their own class.
        data = [word for word in self._words if word.startswith("--data.")]
        return [*first, *(word for word in self._words if word not in data), f"--data={wanted}", *data]

    def _data_class(self) -> str | None:
        """Return the class that suits the data's flags, so that a treebank can replace a config's grammar."""
        named = str(self.setting("data.class_path") or _CLASSES[0]).rpartition(".")[2]
        # Any other class is the user's own, which may well take these flags.
        if "data.class_path" in self.flags or named not in _CLASSES:
            return None
        keys = {key for key in SOURCES if self.flags.get(key) is not None}
        kinds = [min(keys & kind) for kind in (_TREEBANK, _GENERATOR, {"data.grammar"}) if keys & kind]
        if len(kinds) > 1:
            raise InputError(f"--{kinds[0]} and --{kinds[1]} belong to different sources; give one source")
        return "TreebankDataModule" if keys & _TREEBANK else "PCFGDataModule" if keys else named

    def replaced_sources(self) -> set[str]:
        """Return the data's keys that a later source has replaced. jsonargparse merges key by key, and mixes them."""
        live: set[str] = set()
        seen: set[str] = set()
        for layer in (self.stored, *self._layers):
            keys = {key for key in SOURCES if layer.get(key) is not None}
            if keys - {"data.dev", "data.test", "data.root", "data.dataset_config"}:
                live = set()
            elif "data.root" in keys:
                # A root alone is another copy of the named treebank.
                live &= {"data.name"}
            live, seen = live | keys, seen | keys
        # One config may name two sources. Keep only the one that is used, so that the run's config is not misleading.
        if "data.train" in live:
            live -= {"data.dataset", "data.dataset_config", "data.name", "data.root"}
        elif "data.dataset" in live:
            live -= {"data.name", "data.root"}
        # The options of a random grammar can stay, since a grammar file takes precedence over them.
        return seen - live - _GENERATOR


def _joined(arguments: list[str]) -> list[str]:
    """Return each option as one word, `--flag=value`, with paths in place of the names of shipped configs."""
    words: list[str] = []
    for word in arguments:
        is_value = words and "=" not in words[-1] and words[-1] != "--resume" and not re.match(r"--\w|-[ch](=|$)", word)
        words.append(f"{words.pop()}={word}" if is_value else word)
    for number, (flag, joined, value) in enumerate(word.partition("=") for word in words):
        if flag in ("-c", "--config") and joined:
            words[number] = f"--config={find_config(value)}"
        elif value == "null" and (nested := re.fullmatch(r"(--model\.\w+)\.(\w+)", flag.replace(".init_args", ""))):
            # In a nested option, jsonargparse would turn null into the string "None".
            words[number] = f'{nested[1]}={{"{nested[2]}": null}}'
    return words


def _settings_of(words: list[str]) -> dict[str, Any]:
    pairs = (word.removeprefix("--").partition("=") for word in words)
    return _with_sections({flag: None if value == "null" else value for flag, _, value in pairs}, Path())


def _config_settings(path: Path) -> dict[str, Any]:
    """Return a config's settings, or nothing for a pipe, which only jsonargparse may read."""
    with suppress(yaml.YAMLError):
        return _with_sections(yaml.safe_load(config_text(path)), path.parent) if path.is_file() else {}
    return {}


def _with_sections(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Flatten settings, in which the model and the data may be a class, a file in `folder`, or YAML in a string."""
    flat = {key.rstrip("+"): value for key, value in flat_settings(settings).items()}
    for name in ("model", "data"):
        if isinstance(value := flat.pop(name, None), str):
            with suppress(yaml.YAMLError):
                section = yaml.safe_load(config_text(folder / value) if os.path.isfile(folder / value) else value)
                flat = flat_settings(section if isinstance(section, dict) else {"class_path": value}, name) | flat
    return flat
