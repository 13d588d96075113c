"""Going on from a checkpoint: which settings may change, and at which batch training continues."""

import json
from typing import Any

from chartless.errors import InputError
from chartless.lightning_modules.options import flattened, plain

# The keys that a module adds to a checkpoint, besides its model's description.
GIVEN_OPTIONS, TORCH_CLASSES, TOTALS = "chartless_overruled_options", "chartless_torch_classes", "chartless_totals"
# The arguments that take effect when they are changed on a resume. A change to any other is refused.
_ADJUSTABLE = {"optimizer", "teacher", "gold_weight", "search", "search_in_fit"}


def names(module: Any) -> str:
    """Return the module's `torch_classes` as text, in which a function stands as its name."""
    return json.dumps(module.torch_classes, default=lambda function: function.__qualname__, sort_keys=True)


def check_resumable(module: Any, checkpoint: dict[str, Any]) -> None:
    """Refuse settings that the checkpoint would silently override, and data that its model cannot learn."""
    if 0 <= module.trainer.max_steps < checkpoint["global_step"]:
        raise InputError(
            f"this fit would take no training step: the checkpoint is at step {checkpoint['global_step']}, and "
            f"trainer.max_steps is {module.trainer.max_steps}. Steps count on from the checkpoint's, so raise "
            "max_steps; or start a new optimiser from its weights, with --init or from_pretrained"
        )
    if names(module) != checkpoint.get(TORCH_CLASSES, "{}"):
        raise InputError("--optimizer and --lr_scheduler cannot be changed on a resume; start a new run with --init")
    # A scheduler of torch's keeps its rates in its state, so with one the optimiser's options are fixed too.
    adjustable = _ADJUSTABLE - {"optimizer"} if module.torch_classes else _ADJUSTABLE
    stored = {"optimizer.algorithm": "adamw"} | flattened(checkpoint["hyper_parameters"])
    # A fine-tuned run's config repeats the options that the saved model's shape replaced, which is no change.
    now, given = flattened(plain(module.hparams)), flattened(checkpoint.get(GIVEN_OPTIONS, {}))
    for name, value in stored.items():
        is_fixed = name.partition(".")[0] not in adjustable or name == "optimizer.algorithm"
        is_changed = name in now and now[name] != value and now[name] != given.get(name, value)
        if is_fixed and is_changed:
            raise InputError(f"model.{name} is {value} in the checkpoint, and cannot be changed")

    if module.needs_every_label and not (info := module.data_info).grammar:
        missing = module.model.missing_names(list(info.train_trees())).values()
        if unknown := sorted({name for names in missing for name in names}):
            raise InputError(
                f"the training trees have {len(unknown)} label(s) or tag(s) that the checkpoint cannot predict, "
                f"first {unknown[0]!r}"
            )


def rewind_to_next_batch(checkpoint: dict[str, Any]) -> tuple[int, int]:
    """Return the epoch and the batch that come next, and set the checkpoint's counters to the moment before it.

    Lightning's counters depend on the hook in which a checkpoint was saved. Left as they are, a run that `max_steps`
    ended would skip the rest of its epoch, and one saved after an epoch's last batch would miscount the epochs.
    """
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    epoch, done = epochs["total"]["started"] - 1, batches["current"]["processed"]
    if epoch < 0 or (batches["is_last_batch"] and done == batches["current"]["ready"]):
        epoch, done = epoch + 1, 0
    begun = epoch + (done > 0)
    for scope, count in {"current": done, "total": batches["total"]["processed"]}.items():
        epochs[scope] = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
        batches[scope] = dict.fromkeys(batches[scope], count)
    batches["is_last_batch"] = False
    return epoch, done
