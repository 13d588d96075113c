"""LightningCLI, with a folder for each run and defaults that suit these models."""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, DefaultHelpFormatter
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from torch.optim import Optimizer

from chartless.callbacks.preemption import Preemption
from chartless.callbacks.wandb_runs import WandbOptions
from chartless.commands.fit.arguments import SOURCES, Arguments
from chartless.commands.fit.config_parser import ConfigParser, EvaluationHelp, cause_of, make_paths_absolute
from chartless.commands.fit.folder import checkpoint_to_resume
from chartless.commands.fit.loggers import plan_wandb
from chartless.commands.fit.trainer import fit_callbacks, new_trainer
from chartless.configs.reading import flat_settings
from chartless.datamodules import PCFGDataModule
from chartless.errors import InputError, first_line
from chartless.lightning_modules import ParserModule, SpanClassifier
from chartless.lightning_modules.trainers import refuse_sharding
from chartless.models import FAMILIES, Model
from chartless.models.descriptions import described_model
from chartless.models.loading import CHECKPOINT_KEY, read_checkpoint
from chartless.models.storage import load_model
from chartless.user_code import import_user_modules

logger = logging.getLogger(__name__)

_TRAINER_DEFAULTS = {
    # Gradient decoding differentiates in evaluation too, and the datamodules shard the data themselves.
    "inference_mode": False,
    "use_distributed_sampler": False,
    "devices": 1,
    "max_epochs": 100,
    "num_sanity_val_steps": 0,
    # `RunFiles` gives the loggers the whole configuration instead.
    "enable_autolog_hparams": False,
}
_DESCRIPTIONS = {
    "fit": "Train a model. RUN gets config.yaml, metrics.csv, checkpoints/ and the best model in model/.",
    "validate": "Score a run's best model on the dev split.",
    "test": "Score a run's best model on the test split.",
    "predict": "Print a run's trees for the test split, or for the sentences in --data.predict.",
}


class ChartlessCLI(LightningCLI):
    """Builds a command's module, datamodule and Trainer.

    Attributes:
        checkpoint: The checkpoint to start from, if any.
        position: The step and epoch of the model that a command evaluates.
        config_text: The settings as YAML, for the run's `config.yaml`.
        logs: Whether this process writes to the run's loggers.
    """

    model: ParserModule

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.command, self.run = arguments, arguments.command, arguments.run
        super().__init__(
            ParserModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": f"chartless {self.command}",
                "usage": "%(prog)s [OPTIONS]",
                "description": _DESCRIPTIONS[self.command],
                "formatter_class": DefaultHelpFormatter if self.command == "fit" else EvaluationHelp,
            },
            parser_class=ConfigParser,
            # Lightning would build the optimiser before the network exists.
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for flag, kind, default, text in (
            ("--output", str, None, "The run's folder. If unset, `fit` makes a new one in runs/."),
            ("--ckpt_path", str, None, "A checkpoint to use, in place of the run's own model or last checkpoint."),
            (
                "--import",
                str,
                None,
                "A Python module or file that defines a saved model's classes. It may be repeated.",
            ),
            ("--init", str, None, "Fine-tune this saved model: start from its weights, with a new optimiser."),
            ("--patience", int, 15, "Stop after this many validations with no better dev score."),
            ("--checkpoint_minutes", float, 30.0, "The longest time between two checkpoints."),
        ):
            parser.add_argument(flag, type=kind | None, default=default, help=text)
        parser.add_argument("--resume", action="store_true", help="Resume from the last checkpoint, if there is one.")
        parser.add_argument("--wandb", type=WandbOptions, default=WandbOptions())
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args()

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Find the weights to start from, whose module is the default `--model`, and then parse."""
        arguments, given = self.arguments, self.arguments.given
        # A user's classes may be in the current folder, and their model's must be known before its weights are read.
        sys.path += {os.getcwd()} - {*sys.path}
        module = str(arguments.setting("model.class_path")).rpartition(".")[0]
        import_user_modules([*arguments.imports, *filter(None, [module])])
        if arguments.resume and not arguments.output:
            raise InputError("there is nothing to resume; name the run as --output")
        self.checkpoint: str | None = given.get("ckpt_path")
        if self.command == "fit" and arguments.resume:
            self.checkpoint = checkpoint_to_resume(self.run, arguments.setting("ckpt_path"))
        self.init = arguments.setting("init") if self.command == "fit" and not self.checkpoint else None
        self._order_seed: int | None = None
        self.loaded, self.position = self._load()
        modules = FAMILIES[self.loaded.family].module_types if self.loaded else ()
        default = next((each for each in modules if self.loaded and each.accepts(self.loaded)), SpanClassifier)
        words = arguments.completed(f"{default.__module__}.{default.__name__}")
        try:
            self.config = parser.parse_args(words)
        except ArgumentError as error:
            raise InputError(f"{cause_of(error, self._known_keys(words))}\nSee {parser.prog} --help.") from None
        if self.command != "fit" and self.loaded is None:
            raise InputError("give a run as --output, or a checkpoint as --ckpt_path")
        if self.command == "fit" and self.config.init and given.get("ckpt_path") and "init" in arguments.flags:
            raise InputError("--init starts a new optimiser and --ckpt_path goes on with an old one; give one of them")

    def _load(self) -> tuple[Model | None, dict[str, int]]:
        """Return the model to start from, if any, and the step and epoch that it is from."""
        if self.checkpoint:
            try:
                state = read_checkpoint(Path(self.checkpoint), mmap=True)
                self._order_seed = state.get("TreebankDataModule", state.get("PCFGDataModule", {})).get("seed")
                position = {"step": max(0, state.get("global_step", 0) - 1), "epoch": state.get("epoch", 0)}
                return described_model(state[CHECKPOINT_KEY]), position
            except Exception as error:  # torch.load fails in many ways on a damaged file
                raise InputError(f"cannot load the checkpoint {self.checkpoint}: {first_line(error)}") from None
        if self.command == "fit" or not self.arguments.output:
            return load_model(self.init) if self.init else None, {}
        return load_model(self.run.folder), self.run.read_record().model

    def _known_keys(self, words: list[str]) -> list[str]:
        """Return the names of all the options of the classes that the arguments name."""
        classes = [
            f"--{key}={name}" for key in ("model", "data") if (name := self.arguments.setting(f"{key}.class_path"))
        ]
        # The failed parse leaves its request behind, and this one would answer it with the defaults.
        vars(self.parser).pop("print_config", None)
        with suppress(ArgumentError):
            defaults = self.parser.parse_args([*words[:2], *classes, *(w for w in words if w.startswith("--data="))])
            return list(flat_settings(yaml.safe_load(self.parser.dump(defaults, skip_unset=False))))
        return []

    def before_instantiate_classes(self) -> None:
        """Settle the settings, and note them for `config.yaml`. Only then put in the run's own copies of files."""
        config, arguments = self.config, self.arguments
        data, model = config.data.init_args, config.model.init_args
        for key in (key.removeprefix("data.") for key in arguments.replaced_sources()):
            if key in data:
                data[key] = None
        if self.command == "fit":
            self._keep_start()
        make_paths_absolute(config)
        refuse_sharding(getattr(config.trainer.strategy, "class_path", config.trainer.strategy))
        recorded = config.clone()
        for key in ("output", "resume", "import"):
            recorded.pop(key, None)
        self.config_text = self.parser.dump(recorded, skip_unset=False, skip_validation=True)

        if "grammar" in data and arguments.stored and self.run.grammar.is_file() and not SOURCES & {*arguments.given}:
            data.grammar = str(self.run.grammar.absolute())
        if getattr(self.loaded, "proposal", None) and not self.init and "model.proposal" not in arguments.flags:
            model.proposal = None
        self.wandb = plan_wandb(config, self.run)

    def _keep_start(self) -> None:
        """Record what the run really started from, and refuse a new seed, which a resume could not apply."""
        config, stored = self.config, self.arguments.stored
        if self.checkpoint != str(self.run.checkpoint) or not stored:
            config.init = self.init
        else:
            for key in ("init", "ckpt_path"):
                given, config[key] = config[key], stored.get(key)
                if given and config[key] not in (given, os.path.abspath(os.path.expanduser(given))):
                    logger.warning("%s has its own checkpoint, so --%s %s has no effect", self.run.folder, key, given)
        # `true` asks for a random seed, which by now has been drawn.
        if self._order_seed is not None and self.arguments.setting("seed_everything") in (True, "true"):
            config.seed_everything = self._order_seed
        if config.seed_everything is not False and self._order_seed not in (None, config.seed_everything):
            raise InputError(f"seed_everything is {self._order_seed} in this run, whose checkpoint cannot take another")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, ArgumentError) as error:
            raise InputError(str(error)) from None
        own = {key: self.config[key].as_dict() for key in ("optimizer", "lr_scheduler") if self.config.get(key)}
        self.model.torch_classes = own
        if self.loaded is not None:
            (self.model.start_from if self.init else self.model.adopt)(self.loaded)
        is_other = isinstance(self.datamodule, PCFGDataModule) and self.run.grammar.exists()
        if self.command == "fit" and is_other and not self.datamodule.uses(self.run.grammar):
            raise InputError(f"{self.run.grammar} is not the data's grammar; choose another --output")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init
        # A fast_dev_run leaves nothing behind, so that the real run can follow it into the same folder.
        keeps_run = self.command == "fit" and not settings.trainer.fast_dev_run
        ours = fit_callbacks(settings, self.model, self.run, self.config_text) if keeps_run else [Preemption()]
        trainer = new_trainer(dict(settings.trainer), ours, self.model, self.run)
        self.logs = settings.trainer.logger is not False and trainer.is_global_zero
        return trainer
