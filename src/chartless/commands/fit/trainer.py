"""Building a command's Trainer: its devices, its precision, and the callbacks that write the run's folder."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning import callbacks as lightning
from pytorch_lightning.loggers import Logger

from chartless.callbacks import LastCheckpoint, ModelExport, TreeTables
from chartless.callbacks.metrics_file import MetricsFile
from chartless.callbacks.preemption import Preemption
from chartless.callbacks.run_files import RunFiles
from chartless.callbacks.stopping import ResumedStopping
from chartless.callbacks.wandb_reports import BestModelReports
from chartless.commands.fit.launchers import follow_launcher
from chartless.errors import InputError
from chartless.inference.hardware import choose_precision
from chartless.lightning_modules.base import ParserModule
from chartless.runs import Run


def fit_callbacks(settings: Any, module: ParserModule, run: Run, config: str) -> list[Callback]:
    """Return the callbacks of `fit`. `config` is the text of the run's `config.yaml`."""
    if (minutes := settings.checkpoint_minutes) is not None and not minutes >= 0:
        raise InputError(f"checkpoint_minutes must be 0 or more, not {minutes}")
    export = ModelExport(str(run.model))
    checkpoint = None if settings.trainer.enable_checkpointing is False else LastCheckpoint(str(run.checkpoint))
    artifacts = {"grammar": run.grammar, "model": run.model} if settings.wandb.artifacts else {}
    callbacks = [Preemption(checkpoint, minutes), export, RunFiles(run, config, export)]
    callbacks += [TreeTables(settings.wandb.trees), BestModelReports(export, artifacts), *filter(None, [checkpoint])]
    if settings.patience is not None and not _has(listed(settings.trainer.callbacks), lightning.EarlyStopping):
        options = {"mode": module.mode, "patience": settings.patience, "check_on_train_epoch_end": False}
        callbacks.append(lightning.EarlyStopping(module.monitor, strict=False, **options))
    return [*callbacks, ResumedStopping()]


def new_trainer(options: dict[str, Any], ours: Sequence[Callback], module: ParserModule, run: Run) -> Trainer:
    """Return the Trainer for the user's `options`, with our callbacks before theirs."""
    follow_launcher(options)
    if options["accelerator"] == "auto" and not torch.cuda.is_available() and isinstance(options["strategy"], str):
        # Lightning would take Apple's MPS, which has no float64 and no DDP.
        options["accelerator"] = "cpu"
    saves = _has(ours, LastCheckpoint)
    callbacks = [
        *ours,
        *(each for each in listed(options["callbacks"]) if saves or not _has([each], lightning.Checkpoint)),
    ]
    # Lightning would add its Timer last. `ModelExport` must run after it, to have the final step validated.
    if options["max_time"] is not None and not _has(callbacks, lightning.Timer):
        callbacks.insert(0, lightning.Timer(options.pop("max_time")))
    if options["enable_progress_bar"] is not False and not _has(callbacks, lightning.ProgressBar):
        callbacks.append(_ProgressBar(refresh_rate=1 if os.isatty(2) else 100))
    # A user who asks for 32-true wants exact fp32. If 32-true is merely the default, TF32 is good enough.
    module.allow_tf32 = None if options["precision"] else True
    options["precision"] = options["precision"] or _precision(options["accelerator"], module)
    options["default_root_dir"] = options["default_root_dir"] or str(run.folder)
    loggers = [each for each in listed(options["logger"]) if isinstance(each, Logger)]
    if _has(ours, RunFiles) and options["logger"] is not False:
        loggers.insert(0, MetricsFile(run))
    options.update(callbacks=callbacks, logger=loggers, enable_checkpointing=saves)
    trainer = Trainer(**options)
    if saves and trainer.world_size > 1 and not isinstance(options["val_check_interval"], int | float | None):
        raise InputError("the processes' clocks would disagree; give trainer.val_check_interval in batches")
    return trainer


def _precision(accelerator: Any, module: ParserModule) -> str:
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        return "32-true"
    device = torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")
    return "bf16-mixed" if choose_precision("auto", device, prefers_fp32=module.prefers_fp32) == "bf16" else "32-true"


class _ProgressBar(lightning.TQDMProgressBar):
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        # Standard output is for results. The command redirects it, but a spawned process does not inherit that.
        sys.stdout = sys.stderr


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _has(items: Sequence[Any], kind: type) -> bool:
    return any(isinstance(each, kind) for each in items)
