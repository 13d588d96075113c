"""The three private names of Lightning that chartless uses. A test checks that no other file has any."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import nn


def given_data(trainer: Trainer) -> list[Any]:
    """Return the datamodule or loaders that the trainer was called with. For `fit`, training data and then dev data.

    The public properties, such as `train_dataloader`, are set only after the network has been built from this data.
    """
    loops: dict[str | None, list[Any]] = {
        "fit": [trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop],
        "validate": [trainer.validate_loop],
        "test": [trainer.test_loop],
        "predict": [trainer.predict_loop],
    }
    return [loop._data_source.instance for loop in loops.get(trainer.state.fn and trainer.state.fn.value, [])]


def align_logged_step(trainer: Trainer) -> None:
    """Make the loggers' step equal `global_step`. After a resume, Lightning's own count of it can be off by one."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step


def move_compilation(module: LightningModule, part: nn.Module | None) -> bool:
    """Undo `torch.compile(module)` and compile only `part`, if any. Tell whether the module had been compiled."""
    if (context := module._compiler_ctx) is None:
        return False
    for name in ("forward", "training_step", "validation_step", "test_step", "predict_step"):
        setattr(module, name, context[f"original_{name}"])
    if part is not None:
        # torch's `Module.compile` does the same, but could not be given the options that the user chose.
        part._compiled_call_impl = context["dynamo_ctx"](part._call_impl)
    return True
