"""Reading YAML configs, with errors that name the file and the line, and without silently losing a setting."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from chartless.errors import InputError, first_line
from chartless.files import read_lines

_SECTIONS = ("model", "data", "trainer", "wandb", "init_args", "dict_kwargs")
# The options of the modules that are groups of options themselves.
_GROUPS = ("encoder", "head", "optimizer", "network", "gradient", "factored_attention", "chart", "reader", "search")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def config_text(path: Path) -> str:
    """Return a config's text, having checked that it is YAML. jsonargparse's own errors would not name the file."""
    text = "".join(f"{line}\n" for _, line in read_lines(path, nameable=False))
    try:
        if not _is_mapping(text):
            raise InputError(f"{path} holds no settings; a config has sections such as model, data and trainer")
        return tidied(text)
    except yaml.MarkedYAMLError as error:
        if "another document" in str(error):
            raise InputError(f"{path} has a second YAML document after ---; give each as its own --config") from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: this is not YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}, {first_line(error)}") from None


# PyYAML is slow, and one command reads each config several times.
@lru_cache
def _is_mapping(text: str) -> bool:
    return isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode)


@lru_cache
def tidied(text: str) -> str:
    """Return YAML without the sections that have no keys, as when all are commented out. YAML reads those as null.

    Raises:
        yaml.YAMLError: The text is not YAML, or repeats a key, of which a YAML reader would keep only the last.
    """
    top = yaml.compose(text, yaml.SafeLoader) if ":" in text else None
    return str(yaml.serialize(top, allow_unicode=True)) if top and _tidy(top, "", {}, ()) else text


def _tidy(node: yaml.Node, prefix: str, lines: dict[str, int], parents: Collection[yaml.Node]) -> bool:
    """Drop the node's empty sections in place, and return whether there were any. `lines` holds the keys so far."""
    if not isinstance(node, yaml.CollectionNode) or node in parents:
        return False
    if isinstance(node, yaml.SequenceNode):
        return sum(_tidy(each, f"{prefix}{n}.", lines, [*parents, node]) for n, each in enumerate(node.value, 1)) > 0
    changed = False
    for key, value in list(node.value):
        line = key.start_mark.line + 1
        # A mapping may override what it merges in with `<<`, so those keys are counted apart.
        parts = (prefix + (f"<<{line}" if key.tag == _MERGE else str(key.value))).split(".")
        if (name := ".".join(parts)) in lines:
            raise yaml.YAMLError(f"line {line}: {name} is already given on line {lines[name]}; give it only once")
        # Record the key's sections too: a later `trainer:` would silently replace an earlier `trainer.max_steps`.
        for length in range(1, len(parts) + 1):
            lines.setdefault(".".join(parts[:length]), line)
        shrunk = _tidy(value, f"{name}.", lines, [*parents, node])
        is_blank = value.tag == _NULL and (parts[-1] in _SECTIONS or (parts[-1] in _GROUPS and value.value == ""))
        if is_blank or (shrunk and not value.value):
            node.value.remove((key, value))
        changed |= shrunk or is_blank
    return changed


def flat_settings(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Return nested settings under the names of their flags, such as `model.encoder.layers`."""
    if not isinstance(settings, dict):
        return {prefix: settings}
    named = (
        (".".join(filter(None, [prefix, str(key)])).replace(".init_args", ""), each) for key, each in settings.items()
    )
    return {name: value for key, each in named for name, value in flat_settings(each, key).items()}
