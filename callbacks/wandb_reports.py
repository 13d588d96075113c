"""Callbacks that send Weights & Biases more than the metrics: pictures of trees, the best scores and artifacts."""

import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import WandbLogger

from chartless.callbacks.export import ModelExport, validated_weights
from chartless.callbacks.wandb_runs import attempt, guarded, wandb_logger_of
from chartless.lightning_modules.trainers import is_fitting, is_validating_in_fit
from chartless.models import Ability
from chartless.trees.drawing import as_svg
from chartless.trees.evalb import count_brackets
from chartless.trees.parameters import load_parameters

# A longer sentence's tree is too wide for a table's cell.
_SAMPLE_WORDS = 20


class TreeTables(Callback):
    """Logs a table of gold and predicted trees to the trainer's `WandbLogger`, with each sentence's F1.

    `fit` shows every new best model on the same dev sentences, as `trees/dev`. `test` logs `trees/test`.

    Args:
        count: The number of sentences.
    """

    def __init__(self, count: int = 8) -> None:
        self.count, self._best = count, -math.inf

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        score = pl_module.dev_score() if is_validating_in_fit(trainer) else None
        if is_fitting(trainer) and (score is None or score < self._best):
            return
        self._best = self._best if score is None else score
        with validated_weights(trainer):
            self.draw(wandb_logger_of(trainer), pl_module, "dev", max(0, trainer.global_step - 1))

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.draw(wandb_logger_of(trainer), pl_module, "test", max(0, trainer.global_step - 1))

    def draw(self, wandb_logger: WandbLogger | None, module: Any, split: str, step: int) -> None:
        """Log the table for the `dev` or `test` split of the module's data."""
        if wandb_logger is not None and module.model.can(Ability.PARSE):
            columns = ["number", "sentence", "f1", "gold", "predicted", "gold brackets", "predicted brackets"]
            with guarded(name := f"trees/{split}"):
                if rows := self._rows(module, split):
                    attempt(name, partial(wandb_logger.log_table, name, columns, rows, step=step))

    def _rows(self, module: Any, split: str) -> list[list[Any]]:
        import wandb

        data = module.data_info
        trees = list(data.dev_trees() if split == "dev" else data.test_trees())
        if not (numbers := sample_numbers([len(tree.words) for tree in trees], self.count)):
            return []
        batch = module.collate([trees[number].words for number in numbers]).to(module.device)
        devices = [module.device] if module.device.type == "cuda" else []
        with torch.random.fork_rng(devices), module.trainer.precision_plugin.forward_context():
            pairs = zip([trees[number] for number in numbers], module.predict_step(batch, 0), strict=True)
        return [
            [number + 1, " ".join(pair[0].words), count_brackets(*pair, load_parameters(data.params)).summary()["f1"]]
            + [wandb.Html(as_svg(tree), inject=False, data_is_not_path=True) for tree in pair]
            + list(map(str, pair))
            for number, pair in zip(numbers, pairs, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = state_dict["best"]


def sample_numbers(lengths: Sequence[int], count: int) -> list[int]:
    """Choose sentences that are short enough to draw, spread evenly over a split."""
    short = [number for number, length in enumerate(lengths) if length <= _SAMPLE_WORDS]
    count = min(count, len(short))
    return [short[place * len(short) // count] for place in range(count)]


class BestModelReports(Callback):
    """Logs the saved model's dev scores under `best/`, so that a sweep ranks runs by their best and not their last.

    Args:
        export: The callback that saves the model. It must come before this one.
        artifacts: The files and folders, by kind, to log as artifacts when `fit` ends, if they exist.
    """

    def __init__(self, export: ModelExport, artifacts: dict[str, Path]) -> None:
        self.export, self.artifacts = export, artifacts

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if wandb_logger := wandb_logger_of(trainer):
            with guarded("the metrics"):
                for name, mode in ((pl_module.monitor, pl_module.mode), ("val_loss", "min")):
                    wandb_logger.experiment.define_metric(name, "trainer/global_step", summary=f"{mode},last")

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if (wandb_logger := wandb_logger_of(trainer)) and is_validating_in_fit(trainer) and self.export.scores:
            best = {f"best/{name}": value for name, value in (self.export.scores | self.export.position).items()}
            with guarded("the metrics"):
                wandb_logger.log_metrics(best, step=max(0, trainer.global_step - 1))
                wandb_logger.experiment.summary.update(best)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        metadata = {"family": pl_module.model.family, **self.export.position, **self.export.scores}
        for kind, path in self.artifacts.items():
            if (wandb_logger := wandb_logger_of(trainer)) and path.exists():
                attempt(f"the {kind}", partial(_log_artifact, wandb_logger.experiment, kind, path, metadata))


def _log_artifact(run: Any, kind: str, path: Path, metadata: dict[str, Any]) -> None:
    import wandb

    artifact = wandb.Artifact(re.sub(r"[^A-Za-z0-9_.-]", "-", f"{kind}-{run.id}"), kind, metadata=metadata)
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        artifact.add_file(str(file), skip_cache=True)
    run.log_artifact(artifact)
