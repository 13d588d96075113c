"""Where a module's model comes from: the training data, a saved model, a checkpoint or a spawned process."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from chartless import private_apis
from chartless.errors import InputError
from chartless.lightning_modules.options import check_unchanged, set_dropout, with_shape_of
from chartless.lightning_modules.trainers import attached_trainer, is_fitting
from chartless.models import Ability, Model
from chartless.models.descriptions import described_model
from chartless.models.handover import DataInfo
from chartless.models.loading import CHECKPOINT_KEY
from chartless.models.provenance import record_fine_tuning, record_provenance
from chartless.processes import failing_together

if TYPE_CHECKING:
    from chartless.lightning_modules.base import ParserModule

logger = logging.getLogger(__name__)

_OVERRULED_KEY = "chartless_overruled_options"


class ModelHolder:
    """Holds a module's model, and remembers how the module came by it.

    Attributes:
        model: `None` until a model has been built or loaded.
        is_trained: Whether the weights were loaded or fitted, so that the next `fit` fine-tunes them.
    """

    def __init__(self) -> None:
        self.model: Any = None
        self.is_trained = False
        # The constructor's options, as they were before a saved model's shape replaced some of them.
        self._overruled: dict[str, Any] | None = None

    def start_from(self, module: "ParserModule", model: Model) -> None:
        """Give the module a trained model, and record that model's shape in its hyperparameters."""
        set_dropout(model, module.encoder_options)
        module.adopt(model)
        self.is_trained, self._overruled = True, self._overruled or dict(module.hparams)
        module.hparams.update(with_shape_of(model, self._overruled, type(module)))

    def prepare(self, module: "ParserModule") -> None:
        """As a trainer starts, build the model, or else check it against the data and extend it for fine-tuning."""
        fitting = is_fitting(module.trainer)
        # In `configure_model`, Lightning makes the accelerator the default device, which transformers refuses.
        with failing_together(module.trainer.world_size), torch.device("cpu"):
            data = module.data_info
            if fitting and data.has_text and not module.learns_from_text:
                raise InputError("data.unlabelled is for distillation, and this model learns from trees alone")
            if fitting and data.has_many_grammars and not module.reads_grammars:
                raise InputError("data.train_grammars is for a GrammarReader, and this model learns one grammar")
            if self.model is not None:
                self._meet_grammar(data)
                if fitting and self.is_trained and not data.grammar:
                    trees = list(data.train_trees())
                    module.adopt(record_fine_tuning(module.extended_model(trees), trees, data.name))
            elif fitting:
                module.adopt(untrained_model(module, data))
        self._connect(module)

    def store(self, checkpoint: dict[str, Any]) -> None:
        """Add the model's description to a checkpoint."""
        checkpoint[CHECKPOINT_KEY] = self.model.describe()
        if self._overruled is not None:
            checkpoint[_OVERRULED_KEY] = self._overruled

    def restore(self, module: "ParserModule", checkpoint: dict[str, Any]) -> None:
        """Rebuild a checkpoint's model, ready for its weights. Refuse options or data that it cannot resume with."""
        fitting = is_fitting(attached_trainer(module))
        with failing_together(module.trainer.world_size if fitting else 1):
            self._rebuild(module, checkpoint.get(CHECKPOINT_KEY, {}))
            self._meet_grammar(data := module.data_info)
            if fitting:
                check_unchanged(module.hparams, checkpoint["hyper_parameters"], checkpoint.get(_OVERRULED_KEY, {}))
            if fitting and module.needs_every_label and not data.grammar:
                missing = self.model.missing_names(list(data.train_trees())).values()
                if unknown := sorted({name for names in missing for name in names}):
                    raise InputError(
                        f"the training trees have {len(unknown)} label(s) or tag(s) that the checkpoint cannot "
                        f"predict, first {unknown[0]!r}"
                    )
        self._connect(module)

    def send(self, module: "ParserModule", state: Any) -> Any:
        """Add the model's description to the state dict that `ddp_spawn` returns to the main process, and return it.

        Nothing else travels back, and the module in the main process has no network to load the weights into yet.
        """
        trainer = attached_trainer(module)
        is_returning = trainer is not None and trainer.state.finished and private_apis.spawns_processes(trainer)
        if is_returning and self.model is not None:
            private_apis.state_metadata(state)[CHECKPOINT_KEY] = self.model.describe()
        return state

    def receive(self, module: "ParserModule", state: Mapping[str, Any]) -> None:
        """Prepare to load a state dict, by rebuilding the model that `send` described in it, if any."""
        if description := private_apis.state_metadata(state).get(CHECKPOINT_KEY):
            self._rebuild(module, description)
        self.is_trained = True

    def _rebuild(self, module: "ParserModule", description: dict[str, Any]) -> None:
        if self.model is None or self.model.describe() != description:
            module.adopt(described_model(description))

    def _meet_grammar(self, data: DataInfo) -> None:
        """Give the data's grammar to a model that reads grammars. Any other model must have been trained on it."""
        if data.grammar and self.model.can(Ability.READ_GRAMMAR):
            self.model.use_grammar(data.grammar)
        elif data.grammar:
            self.model.check_grammar(data.grammar)

    def _connect(self, module: "ParserModule") -> None:
        """Tell the trainer's data how to batch for the model, and apply any `torch.compile` to the encoder alone."""
        if (trainer := attached_trainer(module)) is None or self.model is None:
            return
        for data in private_apis.given_data(trainer):
            module.build(data)
        # Lightning compiles whole steps, but these log, build trees and run custom kernels, which cannot be traced.
        options = module.encoder_options
        can_trace = options and not (module.differentiates_encoder or getattr(options, "int8_training", False))
        if private_apis.move_compilation(module, module.network.encoder if can_trace else None) and not can_trace:
            logger.warning("torch.compile has no effect on this %s, which runs uncompiled", type(module).__name__)


def untrained_model(module: "ParserModule", data: DataInfo) -> Model:
    """Return the module's new model for the data's grammar, or else for its training trees."""
    trees = [] if data.grammar else list(data.train_trees())
    if not trees and not data.grammar:
        raise InputError(
            "the training data has no trees to take labels from; give a datamodule, one of its loaders, or a "
            "loader whose dataset is a list of trees, or else call the module's build(trees) first"
        )
    with torch.device("cpu"):
        model: Model = module.new_grammar_model(data.grammar) if data.grammar else module.new_model(trees)
    return record_provenance(model, trees, data.name)
