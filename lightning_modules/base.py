"""What the span parsers share: building the model from the data, the steps, the metrics and checkpoints."""

from dataclasses import asdict, is_dataclass
from typing import Any, ClassVar, TypeVar, cast

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torchmetrics import MeanMetric

from chartless.decoding.decoders import Decoder, scores_in_chunks
from chartless.encoding.batch import Batch, Collator
from chartless.encoding.vocabulary import UNSEEN, Vocabulary
from chartless.errors import InputError
from chartless.inference.model import SpanModel
from chartless.lightning_modules.optimization import OptimizerOptions, Schedule, adamw
from chartless.metrics import SpanF1
from chartless.networks.encoder import EncoderOptions, new_encoder
from chartless.networks.span_networks import Features, SpanNetwork
from chartless.trees.tree import Tree

Options = TypeVar("Options")

CHECKPOINT_KEY = "chartless"
_LOGGED = ("f1", "precision", "recall", "exact_match", "average_crossing", "tagging_accuracy", "sentences")


class ParserModule(LightningModule):
    """Joins a span network, its loss and the metrics. A subclass names its network, and may replace `span_loss`.

    The network is built when training starts, since the labels come from the data. From then on a checkpoint or a
    saved model is the only source of the vocabularies.
    """

    network_type: ClassVar[type[SpanNetwork]]
    default_decoder: ClassVar[Decoder] = "confident"
    monitor: ClassVar[str] = "val_f1"

    def __init__(
        self,
        *,
        encoder: EncoderOptions,
        optimizer: OptimizerOptions,
        decoder: Decoder | None,
        network_options: dict[str, Any],
    ) -> None:
        super().__init__()
        self.encoder_options = _as_options(EncoderOptions, encoder)
        self.optimizer_options = _as_options(OptimizerOptions, optimizer)
        self.network_options: dict[str, Any] = {
            name: _as_options(kind, network_options[name]) for name, kind in self.network_type.option_types.items()
        }
        self.decoder = decoder
        # A checkpoint loads safely only if it holds plain values. It would also override a decoder given later.
        options = {"encoder": self.encoder_options, "optimizer": self.optimizer_options, **self.network_options}
        self._set_hparams({name: asdict(value) for name, value in options.items()})
        self._hparams_initial = dict(self.hparams)
        self._model: SpanModel | None = None
        self.mean_loss = MeanMetric()
        self.span_f1 = SpanF1()

    @property
    def model(self) -> SpanModel:
        """The network with its vocabularies."""
        if self._model is None:
            raise InputError("there is no trained model to use; give a run as --output, or a checkpoint as --ckpt_path")
        return self._model

    def adopt(self, model: SpanModel) -> None:
        """Use a loaded model in place of one built from the data."""
        if type(model.network) is not self.network_type:
            raise InputError(f"{type(self).__name__} cannot use a model of the {model.network.family} family")
        model.decoder = self.decoder or model.decoder
        if self.encoder_options.freeze_embeddings:
            model.network.encoder.freeze_embeddings()
        self._model = model
        self.network = model.network

    def setup(self, stage: str) -> None:
        if stage != TrainerFn.PREDICTING:
            self.span_f1 = SpanF1(getattr(self._data, "params", "collins"))

    def configure_model(self) -> None:
        if self._is_fitting and self._model is None:
            self.adopt(self.new_model(self._data.trees("train")))

    def on_fit_start(self) -> None:
        if any(isinstance(each, StochasticWeightAveraging) for each in cast(Any, self.trainer).callbacks):
            raise InputError("StochasticWeightAveraging would replace the schedule; use EMAWeightAveraging")

    def new_model(self, trees: list[Tree]) -> SpanModel:
        """Return an untrained model for the labels, tags and words of the training trees."""
        head = self.network_options["head"]
        vocabulary = Vocabulary.from_trees(trees, binarize=head.binarize, tags=head.tags)
        if len(vocabulary.labels) == 1:
            raise InputError("the training trees hold no phrases, so there is nothing to learn")
        words = (word for tree in trees for word in tree.words)
        encoder, tokenizer = new_encoder(self.encoder_options, words, eager=self.network_type.differentiates_encoder)
        network = self.network_type.build(encoder, vocabulary, self.network_options)
        return SpanModel(network, Collator(tokenizer, vocabulary), self.default_decoder)

    def span_loss(self, batch: Batch, features: Features) -> Tensor:
        """Return the cross-entropy of all the spans' labels, summed (Khalighinejad et al., section 3)."""
        gold = batch.gold_labels()
        chunks = scores_in_chunks(lambda spans: self.network.head(features.boundaries, spans), batch.index)
        return torch.stack([_cross_entropy(scores, gold[chunk]) for chunk, scores in chunks]).sum()

    def loss(self, batch: Batch, features: Features) -> Tensor:
        """Return the span loss plus the tagging loss, for each word."""
        loss = self.span_loss(batch, features)
        if features.tags is not None:
            loss = loss + _cross_entropy(features.tags, batch.gold_tags)
        return loss / len(batch.gold_tags)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.loss(batch, self.network(batch))
        if not loss.isfinite():
            raise InputError(
                f"the loss is {loss.item()} at step {self.global_step}; lower the learning rate, or clip gradients"
            )
        self.log("train_loss", loss, prog_bar=True, batch_size=len(batch.sentences))
        self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"], batch_size=len(batch.sentences))
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        features = self.network(batch)
        self.mean_loss.update(self.loss(batch, features), len(batch.gold_tags))
        self.span_f1.update(self.model.trees(batch, features), batch.trees)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Tree]:
        return self.model.trees(batch, self.network(batch))

    def validation_score(self) -> float:
        """Return `monitor` for the validation that is ending. Every process must call this, or none."""
        return float(self.span_f1.compute()["f1"])

    def on_validation_epoch_end(self) -> None:
        if is_validating_in_fit(self.trainer):
            cast(Schedule, self.lr_schedulers()).observe(self.validation_score())
        self._log_figures("val")

    def on_test_epoch_end(self) -> None:
        self._log_figures("test")

    def _log_figures(self, prefix: str) -> None:
        # The metrics have summed over all processes by now, so the logger must not average them again.
        figures = self.span_f1.compute()
        for name in _LOGGED:
            self.log(f"{prefix}_{name}", float(figures[name]), prog_bar=name == "f1")
        self.log(f"{prefix}_loss", self.mean_loss.compute())
        self.span_f1.reset()
        self.mean_loss.reset()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        # Lightning's mixed precision refuses to clip gradients for a fused optimiser.
        fused = self.trainer.precision == "32-true" and self.device.type in ("cpu", "cuda")
        optimizer = adamw(self.network, self.network.encoder, self.optimizer_options, fused=fused)
        linear = self.optimizer_options.schedule == "linear"
        schedule = Schedule(optimizer, self.optimizer_options, self.trainer.estimated_stepping_batches if linear else 0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = self.model.describe()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.adopt(SpanModel.from_description(checkpoint.get(CHECKPOINT_KEY, {})))
        if self._is_fitting:
            self._check_continuation(checkpoint["hyper_parameters"])

    def _check_continuation(self, stored: dict[str, Any]) -> None:
        """Refuse options and labels that the checkpoint's network would silently ignore."""
        for group in ("encoder", *self.network_options):
            for name, value in stored[group].items():
                if self.hparams[group][name] != value:
                    raise InputError(f"model.{group}.{name} is {value} in the checkpoint, and cannot be changed")
        known = self.model.collator.vocabulary
        needed = Vocabulary.from_trees(self._data.trees("train"), tags=bool(known.tags))
        if unknown := sorted({*needed.labels} - {*known.labels} | {*needed.tags} - {*known.tags}):
            raise InputError(
                f"the training trees have {len(unknown)} label(s) or tag(s) that the checkpoint cannot predict, "
                f"first {unknown[0]!r}"
            )

    @property
    def _data(self) -> Any:
        return cast(Any, self.trainer).datamodule

    @property
    def _is_fitting(self) -> bool:
        return self._trainer is not None and self._trainer.state.fn == TrainerFn.FITTING


def is_validating_in_fit(trainer: Trainer) -> bool:
    return trainer.state.fn == TrainerFn.FITTING and not trainer.sanity_checking


def _as_options(kind: type[Options], value: Any) -> Options:
    """Accept the options themselves, or the dictionary that a checkpoint holds."""
    return cast(Options, value) if is_dataclass(value) else kind(**value)


def _cross_entropy(scores: Tensor, gold: Tensor) -> Tensor:
    return F.cross_entropy(scores, gold, ignore_index=UNSEEN, reduction="sum")
