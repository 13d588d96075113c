"""Where a module's model comes from: the training data, a saved model or a checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import torch
from pytorch_lightning import Callback, LightningModule

from chartless.distributed import failing_together
from chartless.errors import InputError, check_choice
from chartless.files import Source
from chartless.lightning_modules import data, resuming
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.lightning_modules.options import as_options, plain, set_dropout, with_shape_of
from chartless.lightning_modules.trainers import attached_trainer, is_fitting, refuse_sharding
from chartless.metrics.totals import Totals
from chartless.models import Ability, Blueprint, Model
from chartless.models.descriptions import check_rebuildable, described_model
from chartless.models.extension import extended
from chartless.models.handover import DataInfo
from chartless.models.loading import CHECKPOINT_KEY
from chartless.models.provenance import record_fine_tuning, record_provenance
from chartless.models.spans import Decoder, TransformerEncoder
from chartless.models.spans.encoders.hugging_face import EncoderOptions
from chartless.models.spans.encoders.transformer import TransformerOptions
from chartless.models.storage import load_model, save_model
from chartless.pcfg.grammar import Grammar
from chartless.private_apis import move_compilation
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)


class ModelModule(LightningModule):
    """A LightningModule whose network is built when `fit` starts, because its vocabularies come from the data.

    From then on, only a checkpoint or a saved model can replace the vocabularies. The arguments of every subclass's
    constructor are saved as hyperparameters.

    Args:
        encoder: The encoder's options, or `None` for a network that has none to choose.
        optimizer: The optimiser and its schedule, or `None` for a model that is not trained by gradient descent.
        decoder: How span scores become trees. If `None`, the model's own decoder, or `default_decoder` for a new one.
        network_options: The other arguments that shape the model.

    Attributes:
        network_type: The class of the network that this module trains.
        encoder_type: The class of the transformer that it trains from scratch, or `None` for a Hugging Face encoder.
        torch_classes: What `--optimizer` and `--lr_scheduler` named, each as a `class_path` and `init_args`.
        is_trained: Whether the weights were loaded or fitted, so that the next `fit` fine-tunes them.
    """

    network_type: ClassVar[Any]
    encoder_type: type[TransformerEncoder] | None = None
    default_decoder: ClassVar[Decoder] = "confident"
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
        options_type: type = self.encoder_type.options_type if self.encoder_type else EncoderOptions
        self.encoder_options: Any = encoder and as_options(options_type, encoder)
        self.optimizer_options: Any = optimizer and as_options(OptimizerOptions, optimizer)
        self.network_options, self.decoder = network_options, decoder
        # The model itself holds its decoder and its proposal, so those need not be stored.
        self.save_hyperparameters(ignore=["encoder", "optimizer", "network_options", "decoder", "proposal"])
        shared = {"encoder": self.encoder_options, "optimizer": self.optimizer_options}
        self.hparams.update(plain({**self.hparams, **{k: v for k, v in shared.items() if v}, **network_options}))
        self.torch_classes: dict[str, Any] = {}
        self.is_trained, self.totals, self._first_step = False, Totals(), 0
        self._model: Any = None
        self._given_options: dict[str, Any] = {}

    @property
    def hparams_initial(self) -> Any:
        """What the loggers get. It includes whatever a subclass has added to `hparams`, and the model's size."""
        return plain(self.hparams) | {"parameters": sum(weight.numel() for weight in self.parameters())}

    @property
    def lr(self) -> float:
        """The peak learning rate. Setting it, as `Tuner.lr_find` does, gives every weight that rate."""
        return float(self.optimizer_options.lr)

    @lr.setter
    def lr(self, value: float) -> None:
        self.optimizer_options = replace(self.optimizer_options, lr=value, head_lr=None)
        self.hparams["optimizer"] = asdict(self.optimizer_options)

    # The model

    @property
    def model(self) -> Any:
        """The network with its vocabularies, as a `chartless.models.Model`."""
        if self._model is None:
            raise InputError(
                f"this {type(self).__name__} has no trained model to use; fit it, give a checkpoint as ckpt_path, or "
                "load it with from_pretrained. For an untrained model, call its build(data) first"
            )
        return self._model

    @property
    def blueprint(self) -> Blueprint:
        """All that a new model is built from, apart from the data."""
        return Blueprint(
            self.network_type, self.network_options, self.encoder_options, self.encoder_type, self.default_decoder
        )

    @property
    def data_info(self) -> DataInfo:
        """What is known of the data that the trainer was given."""
        return data.trainer_data_info(attached_trainer(self))

    @property
    def prefers_fp32(self) -> bool:
        """Whether the command line trains it in fp32 by default, even where bf16 is fast."""
        return bool(self.network_type.prefers_fp32())

    @classmethod
    def accepts(cls, model: Model) -> bool:
        """Tell whether this module can train the model."""
        encoder = getattr(model.network, "encoder", None)
        encoder_type = type(encoder) if isinstance(encoder, TransformerEncoder) else None
        return type(model.network) is cls.network_type and encoder_type is cls.encoder_type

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

    def build(self, source: Any) -> Self:
        """Build an untrained model, unless there is a model already, and return the module.

        `fit` does this by itself. Call it to use the module without a Trainer.

        Args:
            source: A sequence of training trees, a grammar, or a datamodule, which then makes batches for this model.
        """
        if self._model is None:
            self._build(data.data_info(source))
        data.connect(source, self.model, attached_trainer(self))
        return self

    def _build(self, info: DataInfo) -> None:
        trees = [] if info.grammar else list(info.train_trees())
        if not trees and not info.grammar:
            raise InputError(
                "the training data has no trees to take labels from; give a datamodule, one of its loaders, or a "
                "loader whose dataset is a list of trees, or else call the module's build(trees) first"
            )
        model = self.new_grammar_model(info.grammar) if info.grammar else self.new_model(trees)
        self.adopt(record_provenance(model, trees, info.name))

    def new_model(self, trees: list[Tree]) -> Any:
        """Return an untrained model for the labels, tags and words of the training trees."""
        return self.blueprint.build(trees)

    def new_grammar_model(self, grammar: Grammar) -> Any:
        """Return an untrained model for a grammar's symbols and words."""
        return self.blueprint.build((), grammar)

    def extended_model(self, trees: list[Tree]) -> Any:
        """Return the model to fine-tune on these trees, with any labels and tags that it lacked."""
        return extended(self.model, trees) if self.needs_every_label else self.model

    def adopt(self, model: Any) -> None:
        """Use this model as it is, in place of one built from the data."""
        if not self.accepts(model):
            kind = f"the {model.family} family, with {type(getattr(model.network, 'encoder', model.network)).__name__}"
            raise InputError(f"{type(self).__name__} cannot use this model of {kind}")
        check_rebuildable(model)
        self._model = model
        self.network: Any = model.network
        if self.decoder and model.can(Ability.SCORE_SPANS):
            model.decoder = self.decoder
        if getattr(self.encoder_options, "freeze_embeddings", False):
            self.network.encoder.freeze_embeddings()
        if getattr(self.encoder_options, "int8_training", False):
            self.network.encoder.train_in_int8()

    def start_from(self, model: Model) -> None:
        """Adopt a trained model to fine-tune, and record its shape in the hyperparameters."""
        set_dropout(model, self.encoder_options)
        self.adopt(model)
        self.is_trained, self._given_options = True, self._given_options or plain(self.hparams)
        self.hparams.update(with_shape_of(model, self._given_options, type(self)))

    def collate(self, batch: Any) -> Any:
        """Return the model's batch for a list of trees, a list of lists of words, or a batch from any loader."""
        return data.collate(batch, self.model)

    # Lightning's hooks

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        # This is the earliest hook, so a strategy that cannot work is refused before any data is read.
        refuse_sharding(self.trainer.strategy)
        return []

    def configure_model(self) -> None:
        """Build the model, or else check it against the data and extend it for fine-tuning."""
        if attached_trainer(self) is None:
            return
        self._first_step = self.global_step
        # In this hook Lightning makes the accelerator the default device, which transformers refuses.
        with failing_together(self.trainer.world_size), torch.device("cpu"):
            info, fitting = self.data_info, is_fitting(self.trainer)
            if fitting and info.has_text and not self.learns_from_text:
                raise InputError("data.unlabelled is for distillation, and this model learns from trees alone")
            if fitting and info.has_many_grammars and not self.reads_grammars:
                raise InputError("data.train_grammars is for a GrammarReader, and this model learns one grammar")
            if fitting and self._model is None:
                self._build(info)
            elif fitting and self.is_trained and not info.grammar:
                trees = list(info.train_trees())
                self.adopt(record_fine_tuning(self.extended_model(trees), trees, info.name))
        if self._model is not None:
            self._connect()

    def _connect(self, start: tuple[int, int] = (0, 0)) -> None:
        """Join the model to the trainer's data. `start` is the epoch and the batch from which training goes on."""
        with failing_together(self.trainer.world_size):
            data.connect_trainer(self.trainer, self.model, start)
        # Lightning compiles whole steps, but these log, build trees and run custom kernels, which cannot be traced.
        options, differentiates = self.encoder_options, getattr(self.network, "differentiates_encoder", False)
        can_trace = options and not (differentiates or getattr(options, "int8_training", False))
        if move_compilation(self, self.network.encoder if can_trace else None) and not can_trace:
            logger.warning("torch.compile has no effect on this %s, which runs uncompiled", type(self).__name__)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {CHECKPOINT_KEY: self.model.describe(), "hyper_parameters": plain(self.hparams)}
        checkpoint |= {resuming.GIVEN_OPTIONS: self._given_options, resuming.TORCH_CLASSES: resuming.names(self)}
        checkpoint[resuming.TOTALS] = asdict(self.totals)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Rebuild the checkpoint's model, ready for its weights. In `fit`, also find where training goes on."""
        self._rebuild(checkpoint.get(CHECKPOINT_KEY, {}))
        self.is_trained = checkpoint.get("global_step") != 0
        if is_fitting(attached_trainer(self)):
            with failing_together(self.trainer.world_size):
                resuming.check_resumable(self, checkpoint)
            self._first_step, self.totals = checkpoint["global_step"], Totals.stored(checkpoint.get(resuming.TOTALS))
            self._connect(resuming.rewind_to_next_batch(checkpoint))
        elif attached_trainer(self) is not None:
            self._connect()

    def _rebuild(self, description: dict[str, Any]) -> None:
        if self._model is None or self._model.describe() != description:
            self.adopt(described_model(description))

    def on_fit_end(self) -> None:
        self.is_trained = True
        if self.global_step == self._first_step and self.trainer.is_global_zero:
            logger.warning(
                "this fit took no training step, so the weights are unchanged. It began at step %d and epoch %d; "
                "to train further, raise the trainer's max_steps (%d), max_epochs (%s) or other limit",
                *(self.global_step, self.current_epoch, self.trainer.max_steps, self.trainer.max_epochs),
            )

    # `ddp_spawn` returns only a state dict to the main process, whose module has no network yet. The model's
    # description therefore travels in the state dict's metadata.

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state, trainer = super().state_dict(*args, **kwargs), attached_trainer(self)
        if trainer is not None and trainer.state.finished and trainer.world_size > 1:
            getattr(state, "_metadata", {})[CHECKPOINT_KEY] = self.model.describe()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if description := getattr(state_dict, "_metadata", {}).get(CHECKPOINT_KEY):
            self._rebuild(description)
            self.is_trained = True
        return super().load_state_dict(state_dict, strict, assign)
