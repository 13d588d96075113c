"""Questions about the Trainer that a module was given: its stage, callbacks, strategy and time limit."""

import re
from typing import TypeVar

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.trainer.states import TrainerFn

from chartless.errors import InputError

Kind = TypeVar("Kind", bound=Callback)


def attached_trainer(module: LightningModule) -> Trainer | None:
    """Return the module's trainer, or `None` if the module is used without one."""
    try:
        return module.trainer
    except RuntimeError:
        return None


def is_fitting(trainer: Trainer | None) -> bool:
    """Tell whether the trainer is inside `fit`, which includes its validations."""
    return trainer is not None and trainer.state.fn == TrainerFn.FITTING


def is_validating_in_fit(trainer: Trainer) -> bool:
    """In a validation hook, tell whether `fit` is validating. Its sanity check and `validate` do not count."""
    return is_fitting(trainer) and not trainer.sanity_checking


def is_ending(trainer: Trainer) -> bool:
    """After a training batch, tell whether it was the last of this `fit`."""
    ends_last_epoch = trainer.max_epochs == trainer.current_epoch + 1 and trainer.is_last_batch
    return trainer.should_stop or ends_last_epoch or trainer.global_step == trainer.max_steps


def callbacks_of(trainer: Trainer, kind: type[Kind]) -> list[Kind]:
    """Return the trainer's callbacks of a class, in the order in which they run."""
    return [each for each in trainer.callbacks if isinstance(each, kind)]  # type: ignore[attr-defined]


def refuse_sharding(strategy: object) -> None:
    """Raise `InputError` for a strategy, or the name of one, that splits the weights among processes."""
    names = strategy if isinstance(strategy, str) else str(type(strategy).__mro__)
    if found := re.search("fsdp|deepspeed|modelparallel", names, re.IGNORECASE):
        raise InputError(
            f"{found[0]} is not supported: with sharded weights, weight decay would be lost and saving would hang. "
            "Use DDP (strategy ddp)"
        )


def time_limit(trainer: Trainer) -> Timer | None:
    """Return the Timer that enforces `trainer.max_time`, if there is such a limit."""
    return next((each for each in callbacks_of(trainer, Timer) if each.time_remaining() is not None), None)


def share_of_time_left(trainer: Trainer) -> float:
    """Return the fraction of `trainer.max_time` that remains, or 1 if there is no limit."""
    if (timer := time_limit(trainer)) is None:
        return 1.0
    remaining = timer.time_remaining() or 0.0
    return remaining / (timer.time_elapsed() + remaining or 1)
