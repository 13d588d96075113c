"""The one base class of all the LightningModules."""

from abc import ABCMeta, abstractmethod
from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torchmetrics import MeanMetric

from chartless.errors import InputError, check_choice
from chartless.files import Source
from chartless.lightning_modules import connection, holding, training
from chartless.lightning_modules.evaluation import Evaluation, SpanEvaluation
from chartless.lightning_modules.optimization import OptimizerOptions, new_optimizer, schedule_of
from chartless.lightning_modules.options import as_options, plain
from chartless.lightning_modules.trainers import attached_trainer, is_fitting, is_validating_in_fit, refuse_sharding
from chartless.metrics import SpanF1
from chartless.models import Ability, Blueprint, Model
from chartless.models.extension import extended
from chartless.models.handover import DataInfo
from chartless.models.spans import UNSEEN, Batch, Decoder, Features, scores_in_chunks
from chartless.models.spans.encoders.hugging_face import EncoderOptions
from chartless.models.spans.encoders.transformer import TransformerOptions, Wiring
from chartless.models.storage import load_model, save_model
from chartless.pcfg.grammar import Grammar
from chartless.trees.tree import Tree


class ParserModule(LightningModule, metaclass=ABCMeta):
    """Joins a model, a loss and metrics. Every module of the package is a direct subclass.

    The defaults train a span parser, so a new one only names its `network_type`, and may replace `span_loss`. Other
    kinds of model replace `training_loss`, `forward` and `evaluation_type`. The network is built when `fit` starts,
    because its vocabularies come from the data. From then on, only a checkpoint or a saved model can replace them.

    Args:
        encoder: The encoder's options, or `None` for a network that has none to choose.
        optimizer: AdamW and its schedule, or `None` for a model that is not trained by gradient descent.
        decoder: How span scores become trees. If `None`, the model's own decoder, or `default_decoder` for a new one.
        network_options: The other arguments that shape the model. Checkpoints store them.

    Attributes:
        network_type: The class of the network that this module trains.
        wiring: How the package's own transformer connects its layers. If `None`, the encoder is a Hugging Face one.
        monitor: The logged figure that chooses the best model. `mode` says whether its `max` or its `min` is best.
        allow_tf32: Whether training steps may multiply fp32 matrices in TF32 on a CUDA GPU. If `None`, they may
            unless the trainer's precision is `32-true`. Evaluation never uses TF32.
    """

    # Abstract, also because jsonargparse would hand a concrete base class's arguments to any `--model` as `None`.
    network_type: ClassVar[Any] = abstractmethod(lambda: None)
    wiring: Wiring | None = None
    default_decoder: ClassVar[Decoder] = "confident"
    evaluation_type: ClassVar[type[Evaluation]] = SpanEvaluation
    monitor: ClassVar[str] = "val_f1"
    mode: ClassVar[Literal["min", "max"]] = "max"
    # Whether the module can use `data.unlabelled`, and whether it can use `data.train_grammars`.
    learns_from_text: ClassVar[bool] = False
    reads_grammars: ClassVar[bool] = False
    # Whether the model must be able to predict every label of the training trees.
    needs_every_label: ClassVar[bool] = True

    def __init__(
        self,
        *,
        encoder: EncoderOptions | TransformerOptions | None,
        optimizer: OptimizerOptions | None,
        decoder: Decoder | None,
        network_options: dict[str, Any],
    ) -> None:
        super().__init__()
        if decoder is not None:
            check_choice("decoder", decoder, Decoder)
        if kinds := getattr(self.network_type, "option_types", None):
            network_options = {name: as_options(kind, network_options[name]) for name, kind in kinds.items()}
        encoder_type: type = TransformerOptions if self.wiring else EncoderOptions
        self.encoder_options: Any = None if encoder is None else as_options(encoder_type, encoder)
        self.optimizer_options: Any = None if optimizer is None else as_options(OptimizerOptions, optimizer)
        self.network_options, self.decoder = network_options, decoder
        # The decoder is not stored, because a checkpoint would then override one that the user gives later.
        shared = {"encoder": self.encoder_options, "optimizer": self.optimizer_options}
        self.hparams.update(plain({name: value for name, value in shared.items() if value} | network_options))
        self.allow_tf32: bool | None = None
        self.mean_loss, self.span_f1, self.evaluation = MeanMetric(), SpanF1(), self.evaluation_type()
        self.holder, self.train_loop = holding.ModelHolder(), training.TrainLoop()

    # The model

    @property
    def model(self) -> Any:
        """The network with its vocabularies, as a `chartless.models.Model`."""
        if self.holder.model is None:
            raise InputError(
                f"this {type(self).__name__} has no trained model to use; fit it, give a checkpoint as ckpt_path, or "
                "load it with from_pretrained. For an untrained model, call its build(data) first"
            )
        return self.holder.model

    @property
    def blueprint(self) -> Blueprint:
        """All that a new model is built from, apart from the data."""
        return Blueprint(
            self.network_type, self.network_options, self.encoder_options, self.wiring, self.default_decoder
        )

    @property
    def data_info(self) -> DataInfo:
        """What is known of the data that the trainer was given."""
        return connection.trainer_data_info(attached_trainer(self))

    @property
    def differentiates_encoder(self) -> bool:
        """Whether the network predicts from its encoder's gradients."""
        return getattr(self.network_type, "differentiates_encoder", False)

    @property
    def prefers_fp32(self) -> bool:
        """Whether the command line trains it in fp32 by default, even where bf16 is fast."""
        return bool(self.network_type.prefers_fp32())

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """Tell whether this module can train the model."""
        wiring = getattr(getattr(model.network, "encoder", None), "wiring", None)
        return type(model.network) is cls.network_type and wiring == cls.wiring

    @classmethod
    def from_pretrained(cls, source: Source, **options: Any) -> Self:
        """Return a module with a saved model's weights and shape, in training mode. `fit` starts a new optimiser.

        Args:
            source: A shipped model's name, a model folder, a run, a checkpoint or a Hugging Face Hub id.
            **options: Arguments of the constructor, such as `optimizer`. One that would change the network's shape
                is ignored, with a warning.
        """
        module = cls(**options)
        module.start_from(load_model(source))
        return module

    def save_pretrained(self, folder: Source) -> None:
        """Write the model to a new folder, or over another model. Under DDP only rank 0 writes."""
        if self.global_rank == 0:
            save_model(self.model, folder)

    def build(self, data: Any) -> Self:
        """Build an untrained model for the data, unless there is a model already, and return the module.

        `fit` does this by itself. Call it to use the module without a Trainer.

        Args:
            data: A datamodule or one of its loaders, which then makes batches for this model; or a sequence of
                training trees, a grammar or a `DataInfo`.
        """
        if self.holder.model is None:
            self.adopt(holding.untrained_model(self, connection.data_info(data)))
        connection.serve(data, self.model, attached_trainer(self))
        return self

    def new_model(self, trees: list[Tree]) -> Any:
        """Return an untrained model for the labels, tags and words of the training trees."""
        return self.blueprint.build(trees)

    def new_grammar_model(self, grammar: Grammar) -> Any:
        """Return an untrained model for a grammar's symbols and words."""
        return self.blueprint.build((), grammar)

    def extended_model(self, trees: list[Tree]) -> Any:
        """Return the model to fine-tune on these trees, with any labels and tags that it lacked.

        When `fit` starts from a trained model, every rank calls this before DDP and the optimiser see the weights.
        """
        return extended(self.model, trees) if self.needs_every_label else self.model

    def adopt(self, model: Any) -> None:
        """Use this model as it is, in place of one built from the data."""
        if not self.accepts(model):
            raise InputError(f"{type(self).__name__} cannot use this model of the {model.family} family")
        self.holder.model = model
        self.network: Any = model.network
        if self.decoder and model.can(Ability.SCORE_SPANS):
            model.decoder = self.decoder
        if getattr(self.encoder_options, "freeze_embeddings", False):
            self.network.encoder.freeze_embeddings()
        if getattr(self.encoder_options, "int8_training", False):
            self.network.encoder.train_in_int8()

    def start_from(self, model: Model) -> None:
        """Adopt a trained model to fine-tune, so that `fit` will add the labels and tags that it lacks."""
        self.holder.start_from(self, model)

    def collate(self, batch: Any) -> Any:
        """Return the model's batch for a list of trees, a list of lists of words, or a batch from any loader."""
        return connection.collate(batch, self.model)

    def forward(self, batch: Any) -> Any:
        """Return the differentiable `SpanScores` of every span and label, for anything that `collate` takes.

        Its `scores` are indexed `[sentence, start, end, label]` by fenceposts, and label 0 means "not a phrase".
        """
        return self.model.network.dense_scores(self.collate(batch).to(self.device))

    # The loss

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

    def validation_score(self) -> float:
        """Return `monitor` for the current dev set, negated if `mode` is `min`. Every rank must call this."""
        return self.evaluation.score(self)

    # Lightning's hooks, in the order in which it calls them

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        # This is the earliest hook, so a strategy that cannot work is refused before any data is read.
        refuse_sharding(self.trainer.strategy)
        return []

    def setup(self, stage: str) -> None:
        self.evaluation.setup(self, stage)

    def configure_model(self) -> None:
        self.train_loop = training.TrainLoop(self.global_step)
        if attached_trainer(self) is not None:
            self.holder.prepare(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.holder.restore(self, checkpoint)
        if is_fitting(attached_trainer(self)):
            self.train_loop.resume(self, checkpoint)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        self.holder.receive(self, state_dict)
        return super().load_state_dict(state_dict, strict, assign)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return new_optimizer(self, self.network, self.optimizer_options) if self.optimizer_options else None

    def on_fit_start(self) -> None:
        self.train_loop.start(self)

    # Lightning warns whenever a module that overrides this hook meets a datamodule. `wraps` hides the override.
    @wraps(LightningModule.on_before_batch_transfer)
    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.collate(batch)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        return self.train_loop.step(self, batch, batch_idx)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with training.tf32_products(self):
            super().backward(loss, *args, **kwargs)

    def on_validation_epoch_start(self) -> None:
        if is_fitting(self.trainer):
            training.check_finite(self)
        self.evaluation.start(self)

    def on_validation_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluation.enter_set(self, dataloader_idx)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluation.update(self, batch)

    def on_validation_epoch_end(self) -> None:
        if is_validating_in_fit(self.trainer) and (schedule := schedule_of(self)):
            schedule.observe(self.evaluation.mean_score(self))
        self.evaluation.log(self, "val", self.data_info.dev_names)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        training.check_finite(self)
        self.holder.store(checkpoint)

    def on_train_end(self) -> None:
        training.check_finite(self)

    def on_fit_end(self) -> None:
        self.holder.is_trained = True
        self.train_loop.finish(self)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.holder.send(self, super().state_dict(*args, **kwargs))

    def on_test_epoch_start(self) -> None:
        self.evaluation.start(self)

    def on_test_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluation.enter_set(self, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self.evaluation.log(self, "test", self.data_info.test_names)

    def predict_step(self, batch: Any, batch_idx: int) -> list[Tree]:
        if not self.model.can(Ability.PARSE):
            raise InputError(f"this model predicts no trees: it is {self.network.summary}")
        trees: list[Tree] = self.model.trees(batch, self.network(batch))
        return trees


def _cross_entropy(scores: Tensor, gold: Tensor) -> Tensor:
    return F.cross_entropy(scores, gold, ignore_index=UNSEEN, reduction="sum")
