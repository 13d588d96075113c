"""What `fit`, `validate`, `test` and `predict` do around the Trainer's own methods. Each returns an exit status."""

import json
import logging
import signal
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import yaml
from pytorch_lightning.loggers import WandbLogger

from chartless.callbacks import CKYBenchmark, PredictionWriter, TreeTables
from chartless.callbacks.metrics_file import MetricsFile
from chartless.callbacks.run_files import RunFiles
from chartless.commands.fit.arguments import SOURCES
from chartless.commands.fit.folder import claimed, is_run
from chartless.commands.fit.lightning_cli import ChartlessCLI
from chartless.commands.fit.loggers import wandb_loggers
from chartless.commands.fit.summary import conclude
from chartless.configs.reading import flat_settings
from chartless.distributed import SharedError
from chartless.errors import InputError
from chartless.experiments.speed.report import PLOT, TABLE
from chartless.lightning_modules.trainers import callbacks_of

logger = logging.getLogger(__name__)

# The settings that can change a model's scores, and those among them that cannot.
_AFFECT_SCORES = ("data.", "model.", "trainer.precision", "trainer.fast_dev_run")
_NEUTRAL = ("model.optimizer", "data.num_workers", "data.batch_tokens", "data.eval_batch_tokens", "data.longer_tests")


def fit(cli: ChartlessCLI, results: TextIO) -> int:
    trainer, run = cli.trainer, cli.run
    # Only rank 0 writes the run, and a fast_dev_run writes nothing.
    files = next(iter(callbacks_of(trainer, RunFiles)), None) if trainer.is_global_zero else None
    if files is None:
        _call(cli)
        return 0
    reports = [Path(trainer.default_root_dir, name) for name in (TABLE, PLOT) if callbacks_of(trainer, CKYBenchmark)]
    with ExitStack() as stack:
        try:
            stack.enter_context(claimed(run, resume=cli.arguments.resume, reports=reports))
            if cli.arguments.resume:
                files.record = run.read_record()
                if run.checkpoint.is_file() and cli.checkpoint != str(run.checkpoint):
                    raise InputError(f"another training wrote to {run.folder} before this one had the lock; try again")
            if cli.logs:
                trainer.loggers[1:1] = stack.enter_context(wandb_loggers(run, cli.wandb, files.record.wandb))
        except InputError as error:
            if trainer.world_size == 1:
                raise
            files.refusal = str(error)
        _call(cli)
        conclude(run, trainer, files.export, results)
    return 0


def score(cli: ChartlessCLI, results: TextIO) -> int:
    """Run `validate` or `test`, print the scores, and add them to the run at the step that its model is from."""
    run, own_loggers, cli.trainer.loggers = cli.run, cli.trainer.loggers, []
    # With several sets, Lightning repeats all the scores for each.
    scores = {name: value for row in _call(cli, verbose=False) for name, value in row.items()}
    if cli.trainer.is_global_zero:
        rounded = {name: round(value, 4 if "delta_lp" in name else 2) for name, value in scores.items()}
        print(json.dumps(rounded), file=results)
    if cli.logs and cli.arguments.output and not is_run(run):
        logger.warning("%s is not a run, so the scores are not added to it", run.folder)
    elif cli.logs and cli.arguments.output:
        changes = _changes(cli, step := cli.position.get("step", 0))
        row = {name + changes: value for name, value in scores.items()} | {"epoch": cli.position.get("epoch", 0)}
        # Two processes must not write to one W&B run, so the scores of a run that is still training go to a new one.
        earlier = record.wandb if (record := run.read_record()).finished is not False else {}
        MetricsFile(run).log_metrics(row, step)
        with wandb_loggers(run, cli.wandb, earlier) as loggers:
            for each in (*loggers, *own_loggers):
                each.log_metrics(row, step)
                if isinstance(each, WandbLogger) and not changes:
                    split = "test" if cli.command == "test" else "dev"
                    TreeTables(cli.config.wandb.trees).draw(each, cli.model.eval(), split, step)
                each.finalize("success")
    return 0


def _changes(cli: ChartlessCLI, step: int) -> str:
    """Return what sets a command's scores apart from the run's own, such as `[data.dev=other.trees]`, or nothing."""
    now, stored = flat_settings(yaml.safe_load(cli.config_text)), cli.arguments.stored
    prefix, split, other = ("val", "dev", "test") if cli.command == "validate" else ("test", "test", "dev")
    affecting = (*_AFFECT_SCORES, f"trainer.limit_{prefix}_batches")
    keys = (key for key in stored if key.startswith(affecting) and not key.startswith((*_NEUTRAL, f"data.{other}")))
    changed = {key: now[key] for key in keys if now.get(key) not in (stored[key], None)}
    changed |= {"ckpt_path": cli.config.ckpt_path} if cli.config.ckpt_path else {}
    # If the run had no such split, the first one that its model is scored on counts as its own.
    if [*changed] == [f"data.{split}"] and not any(
        stored.get(key) for key in SOURCES - {"data.train", f"data.{other}"}
    ):
        scored_steps = [row.get("step") for row in cli.run.read_metrics() if f"{prefix}_loss" in row]
        changed = changed if str(step) in scored_steps else {}
    return f"[{','.join(f'{key}={value}' for key, value in changed.items())}]" if changed else ""


def predict(cli: ChartlessCLI, results: TextIO) -> int:
    cli.datamodule.trainer = cli.trainer
    cli.model.build(cli.datamodule)
    # Read the input now, so that this process knows of faulty lines even if only spawned processes predict.
    _ = cli.datamodule.sentences
    # Spawned processes cannot share `results`, so the trees go through a file.
    with TemporaryDirectory() as folder:
        cli.trainer.callbacks.append(PredictionWriter(path := Path(folder, "trees")))  # type: ignore[attr-defined]
        _call(cli, return_predictions=False)
        if cli.trainer.is_global_zero:
            results.write(path.read_bytes().decode())
    return int(cli.trainer.is_global_zero and cli.datamodule.unparsable_lines > 0)


def _call(cli: ChartlessCLI, **options: Any) -> Any:
    method = getattr(cli.trainer, cli.command)
    try:
        return method(cli.model, datamodule=cli.datamodule, ckpt_path=cli.checkpoint, weights_only=True, **options)
    except Exception as error:
        # The other ranks may be waiting for this one, and on GPUs would not notice that it has failed.
        if not isinstance(error, SharedError) and (launcher := cli.trainer.strategy.launcher) is not None:
            launcher.kill(getattr(signal, "SIGKILL", signal.SIGTERM))
        raise
