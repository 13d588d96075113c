"""The base class of all the LightningModules: the model, the training step, evaluation and checkpoints."""

import logging
import math
import random
from abc import ABCMeta, abstractmethod
from collections import Counter
from dataclasses import replace
from functools import wraps
from statistics import fmean
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import StochasticWeightAveraging
from torch import Tensor
from torchmetrics import MeanMetric

from chartless.distributed import SharedError, summed
from chartless.errors import InputError
from chartless.lightning_modules.model_module import ModelModule
from chartless.lightning_modules.optimization import Schedule, new_optimizer, observe_validation, tf32_products
from chartless.lightning_modules.trainers import callbacks_of, is_fitting, is_validating_in_fit, share_of_time_left
from chartless.metrics import SpanF1
from chartless.metrics.bonus_search import BONUSES, BonusSearch, best_bonus
from chartless.metrics.grammar_metrics import GrammarMetrics
from chartless.metrics.span_f1 import logged_scores
from chartless.models import Ability
from chartless.models.spans import UNSEEN, Batch, Features, scores_in_chunks
from chartless.private_apis import align_logged_step
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)

Metrics = dict[str, Any]

# Until a step's total weight is known, losses are divided by this guess at it, so that they cannot overflow fp16.
_GUESSED_WEIGHT = 1024
_REMEDY = "lower the learning rate, or clip gradients"


class ParserModule(ModelModule, metaclass=ABCMeta):
    """Joins a model, a loss and metrics.

    The defaults train a span parser, so a new one only names its `network_type`, and may replace `span_loss`. Another
    kind of model replaces `forward`, `training_loss` and the three methods for metrics.

    Attributes:
        monitor: The logged metric that chooses the best model. `mode` says whether its `max` or its `min` is best.
        allow_tf32: Whether training steps may multiply fp32 matrices in TF32 on a CUDA GPU. If `None`, they may
            unless the trainer's precision is `32-true`. Evaluation never uses TF32.
    """

    # Abstract, also because jsonargparse would hand a concrete base class's arguments to any `--model` as `None`.
    network_type: ClassVar[Any] = abstractmethod(lambda: None)
    monitor: ClassVar[str] = "val_f1"
    mode: ClassVar[Literal["min", "max"]] = "max"
    allow_tf32: bool | None = None

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        # This rank's sums over the batches of one optimiser step, and the metrics of each loader in an evaluation.
        self._step: Any = Counter()
        self._metrics: dict[int, Metrics] = {}

    # The loss

    def forward(self, batch: Any) -> Any:
        """Return the differentiable `SpanScores` of every span and label, for anything that `collate` takes.

        Its `scores` are indexed `[sentence, start, end, label]` by fenceposts, and label 0 means "not a phrase".
        """
        return self.model.network.dense_scores(self.collate(batch).to(self.device))

    def span_loss(self, batch: Batch, features: Features) -> Tensor:
        """Return the cross-entropy of all the spans' labels, summed (Khalighinejad et al., section 3)."""
        gold = batch.gold_labels()
        chunks = scores_in_chunks(lambda spans: self.network.head(features.boundaries, spans), batch.index)
        return torch.stack([_cross_entropy(scores, gold[chunk]) for chunk, scores in chunks]).sum()

    def loss(self, batch: Batch, features: Features) -> Tensor:
        """Return the span loss plus the tagging loss, divided by the number of words."""
        loss = self.span_loss(batch, features)
        if features.tags is not None:
            loss = loss + _cross_entropy(features.tags, batch.gold_tags)
        return loss / len(batch.gold_tags)

    def training_loss(self, batch: Any) -> Tensor:
        """Return the batch's loss, as a mean of `loss_weight(batch)` terms."""
        return self.loss(batch, self.network(batch))

    def loss_weight(self, batch: Any) -> int:
        """Return the batch's weight when one optimiser step averages several, under DDP or gradient accumulation."""
        return sum(map(len, batch.sentences))

    # Training

    def configure_optimizers(self) -> Any:
        return new_optimizer(self) if self.optimizer_options else None

    def on_fit_start(self) -> None:
        if callbacks_of(self.trainer, StochasticWeightAveraging):
            raise InputError("StochasticWeightAveraging would replace the schedule; use EMAWeightAveraging")
        if self.global_rank:
            # Give each rank its own seed, so that ranks do not share dropout masks.
            torch.manual_seed(random.Random(f"{torch.initial_seed()} {self.global_rank}").getrandbits(63))

    def on_train_start(self) -> None:
        self._step.clear()
        self.totals.restart_clock()

    # Lightning warns whenever a module that overrides this hook meets a datamodule. `wraps` hides the override.
    @wraps(LightningModule.on_before_batch_transfer)
    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.collate(batch)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        """Return the loss, weighted so that DDP and gradient accumulation give the gradients of one large batch."""
        align_logged_step(self.trainer)
        with tf32_products(self):
            loss = self.training_loss(batch)
        weight, words = self.loss_weight(batch), sum(map(len, batch.sentences))
        self._step.update(
            loss=loss.detach().float() * weight, weight=weight, sentences=len(batch.sentences), words=words
        )

        accumulated = self.trainer.accumulate_grad_batches
        if (batch_idx + 1) % accumulated and not self.trainer.is_last_batch:
            return loss * (weight / _GUESSED_WEIGHT)
        # The step's weight is now known. DDP will average over the ranks, and Lightning over the batches, so undo both.
        divisor = self._sum_up_step() / (self.trainer.world_size * accumulated)
        if batch_idx % accumulated:
            for gradient in self._gradients():
                gradient *= _GUESSED_WEIGHT / divisor
        return loss * (weight / divisor)

    def _sum_up_step(self) -> float:
        """Sum the optimiser step's batches over all ranks, check and log its loss, and return its total weight."""
        # All ranks follow rank 0's clock, so that they keep the same learning rate.
        clock = {"time_left": share_of_time_left(self.trainer) if self.trainer.is_global_zero else 0}
        step, self._step = summed({**self._step, **clock}, self.trainer.world_size), Counter()
        if not math.isfinite(loss := step["loss"] / step["weight"]):
            raise SharedError(f"the loss is {loss} at step {self.global_step}; {_REMEDY}")
        if isinstance(schedule := self.lr_schedulers(), Schedule):
            schedule.time_left = step["time_left"]
        self.totals.add(step["sentences"], step["words"])
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        for name, value in {"train_loss": loss, "lr": rate, **self.totals.metrics()}.items():
            # Log CPU tensors: Lightning would copy a plain number to the GPU, and then wait to read it back.
            self.log(name, torch.tensor(float(value)), prog_bar=name == "train_loss", batch_size=1)
        return step["weight"]

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with tf32_products(self):
            super().backward(loss, *args, **kwargs)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Log the gradient's norm, and clip by that same norm, so that it is computed only once."""
        if gradients := self._gradients():
            self.log("grad_norm", norm := torch.nn.utils.get_total_norm(gradients), batch_size=1)
            if gradient_clip_val and gradient_clip_algorithm != "value" and self.trainer.precision != "16-mixed":
                torch.nn.utils.clip_grads_with_norm_(self.parameters(), gradient_clip_val, norm)
            else:
                self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def _gradients(self) -> list[Tensor]:
        weights = (weight for group in self.trainer.optimizers[0].param_groups for weight in group["params"])
        return [weight.grad for weight in weights if weight.grad is not None]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._check_weights()
        super().on_save_checkpoint(checkpoint)

    def on_train_end(self) -> None:
        self._check_weights()

    def _check_weights(self) -> None:
        """Refuse NaN or infinite weights before they replace good saved ones. Even a finite loss can cause them."""
        if (finite := [each.isfinite().all() for each in self.parameters()]) and not torch.stack(finite).all():
            raise SharedError(f"the weights are not finite after {self.global_step} step(s); {_REMEDY}")

    # Metrics. Each dev or test set gets its own, anew for every validation.

    def new_metrics(self) -> Metrics:
        """Return the torchmetrics for one dev or test set, by name."""
        data = self.data_info
        if data.grammar:
            return {"loss": MeanMetric(), "brackets": SpanF1(data.params), "grammar": GrammarMetrics(data.grammar)}
        tunes = is_validating_in_fit(self.trainer) and not self.model.collator.vocabulary.normal_form
        return {"loss": MeanMetric(), "brackets": BonusSearch(data.params) if tunes else SpanF1(data.params)}

    def update_metrics(self, metrics: Metrics, batch: Any) -> None:
        """Add a batch to its set's metrics."""
        features = self.network(batch)
        metrics["loss"].update(self.loss(batch, features), len(batch.gold_tags))
        if isinstance(metrics["brackets"], BonusSearch):
            metrics["brackets"].update(self.model.trees_by_bonus(batch, features, BONUSES), batch.trees)
            return
        trees = self.model.trees(batch, features)
        metrics["brackets"].update(trees, batch.trees)
        if "grammar" in metrics:
            metrics["grammar"].update(trees, self.model.raw_spans(batch, features), batch.trees)

    def compute_metrics(self, metrics: Metrics) -> dict[str, Any]:
        """Return one set's scores over all ranks. They are logged with the prefix `val_` or `test_`."""
        brackets = metrics["brackets"].compute()
        if isinstance(metrics["brackets"], BonusSearch):
            # The first dev set chooses the bonus that the model gives to phrases, and every set is scored with that.
            if metrics is self._metrics[min(self._metrics)]:
                self.model.selection = replace(self.model.selection, bonus=best_bonus(brackets))
            brackets = brackets[self.model.selection.bonus]
        scores = logged_scores(brackets) | {"loss": metrics["loss"].compute()}
        return scores | metrics["grammar"].compute() if "grammar" in metrics else scores

    # Validation, testing and prediction

    def on_validation_epoch_start(self) -> None:
        if is_fitting(self.trainer):
            self._check_weights()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch_idx == 0:
            self._metrics[dataloader_idx] = {name: each.to(self.device) for name, each in self.new_metrics().items()}
        self.update_metrics(self._metrics[dataloader_idx], batch)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val", self.data_info.dev_names, len(self.trainer.num_val_batches))
        if is_validating_in_fit(self.trainer):
            self.log_dict(self.totals.metrics(), sync_dist=True, reduce_fx="max")
            if (score := self.dev_score()) is not None:
                observe_validation(self, score)

    def on_validation_end(self) -> None:
        self.totals.restart_clock()

    def dev_score(self) -> float | None:
        """Return the latest value of `monitor`, negated if lower is better, or `None` if it has not been logged."""
        value = self.trainer.callback_metrics.get(self.monitor)
        return None if value is None else float(value if self.mode == "max" else -value)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        ParserModule.validation_step(self, batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test", self.data_info.test_names, len(self.trainer.num_test_batches))

    def _log_metrics(self, prefix: str, names: list[str], loaders: int) -> None:
        """Log each set's scores under its name, and their means under `prefix` unless a set has that name."""
        if len(names) != loaders:
            names = [f"{prefix}_{number}" for number in range(loaders)] if loaders > 1 else [prefix]
        sets = {names[number]: self.compute_metrics(metrics) for number, metrics in self._metrics.items()}
        self._metrics = {}
        keys = [key for key in next(iter(sets.values()), ()) if all(key in each for each in sets.values())]
        means = {key: (sum if key == "sentences" else fmean)(each[key] for each in sets.values()) for key in keys}
        for name, scores in ({prefix: means} | sets).items():
            for key, value in scores.items():
                # The metrics have already summed over the ranks, so the maximum is each rank's own value.
                shown = f"val_{key}" == self.monitor
                self.log(f"{name}_{key}", float(value), prog_bar=shown, sync_dist=True, reduce_fx="max")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[Tree]:
        if not self.model.can(Ability.PARSE):
            raise InputError(f"this model predicts no trees: it is {self.network.summary}")
        trees: list[Tree] = self.model.trees(batch, self.network(batch))
        return trees


def _cross_entropy(scores: Tensor, gold: Tensor) -> Tensor:
    return F.cross_entropy(scores, gold, ignore_index=UNSEEN, reduction="sum")
