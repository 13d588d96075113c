"""Only `private_apis.py` may use a private name of Lightning or wandb."""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import pytest
from pytorch_lightning import LightningDataModule, LightningModule, callbacks, cli, loggers
from pytorch_lightning.plugins.io import TorchCheckpointIO

import chartless

PACKAGE = Path(chartless.__file__).parent
# These have no underscore, but their classes do.
LOOPS = {"fit_loop", "validate_loop", "test_loop", "predict_loop"}
# Public names of the standard library: those of named tuples, and `os._exit`.
STANDARD = {"_replace", "_asdict", "_fields", "_exit"}


@cache
def lightnings_private_names():
    """Return the private methods and attributes of the classes that the package subclasses."""
    kinds = [LightningModule, LightningDataModule, cli.LightningCLI, cli.LightningArgumentParser]
    kinds += [loggers.WandbLogger, callbacks.EarlyStopping, callbacks.Timer, callbacks.TQDMProgressBar]
    bases = {base for kind in (*kinds, TorchCheckpointIO) for base in kind.__mro__ if "lightning" in base.__module__}
    files = {Path(inspect.getfile(base)) for base in bases}
    return {name for file in files for name in re.findall(r"(?:self\.|    def )(_[a-z]\w*)", file.read_text("utf-8"))}


def private_uses(source):
    """Yield the private imports, the private attributes of other objects, and Lightning's private names on `self`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import() | ast.ImportFrom():
                paths = (f"{getattr(node, 'module', '')}.{each.name}".lstrip(".") for each in node.names)
                yield from filter(re.compile(r"(pytorch_lightning|lightning_fabric|wandb)\b.*\.(_|sdk\b)").match, paths)
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name) | ast.FunctionDef(name=name):
                if name in lightnings_private_names():
                    yield name
            case ast.Attribute(attr=name) | ast.Call(args=[_, ast.Constant(value=str(name)), *_], func=ast.Name()):
                is_inherited = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "super()"
                if is_inherited and name not in lightnings_private_names():
                    continue
                if name in LOOPS or name == "sdk" or (re.fullmatch(r"_[a-z]\w*", name) and name not in STANDARD):
                    yield name


@pytest.mark.parametrize(
    "line",
    [
        "from pytorch_lightning.strategies.launchers import _Launcher",
        "from wandb.sdk import wandb_setup",
        "import wandb.sdk.lib",
        "trainer._checkpoint_connector",
        "trainer.fit_loop.epoch_loop",
        "getattr(timer, '_interval')",
        "self._trainer",
        "super()._parser(None)",
        "def _run_subcommand(self): ...",
    ],
)
def test_each_kind_of_private_use_is_found(line):
    assert list(private_uses(line))


def test_no_other_file_uses_a_private_name():
    training = [PACKAGE / name for name in ("callbacks", "datamodules", "lightning_modules", "commands/fit")]
    found = {}
    for path in {path for folder in (PACKAGE, *training) for path in folder.rglob("*.py")}:
        source = path.read_text("utf-8")
        if path.parent in training or re.search(r"(import|from) (pytorch_lightning|lightning_fabric|wandb)", source):
            found[path.name] = found.get(path.name, []) + list(private_uses(source))
    torchs_own = {"_compiled_call_impl", "_call_impl"}
    assert {*found.pop("private_apis.py")} - LOOPS - torchs_own == {
        "_data_source",
        "_batches_that_stepped",
        "_compiler_ctx",
    }
    # This is torch's name for the plain values in a state dict.
    assert {*found.pop("model_module.py")} == {"_metadata"}
    assert not {name: uses for name, uses in found.items() if uses}
