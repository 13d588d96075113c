"""LightningCLI, with a folder for each run and defaults that suit these models."""

import json
import os
import re
from pathlib import Path
from typing import Any, TextIO

import torch
from jsonargparse import ArgumentError
from pytorch_lightning import Callback, LightningDataModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ProgressBar, Timer, TQDMProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from chartless import lightning_modules as modules
from chartless.callbacks import LastCheckpoint, ModelExport, PredictionWriter
from chartless.callbacks.config import ConfigWriter
from chartless.callbacks.loggers import MetricsFile, WandbOptions, wandb_logger
from chartless.commands.runs import Run, new_run_folder
from chartless.commands.sources import flags_of, gives_source, keep_last_source, make_paths_absolute
from chartless.commands.summary import conclude
from chartless.datamodules import PCFGDataModule, TreebankDataModule
from chartless.errors import InputError, first_line
from chartless.inference.hardware import choose_precision
from chartless.inference.model import Model, described_model
from chartless.inference.storage import load_any_model
from chartless.lightning_modules.training import CHECKPOINT_KEY, TrainingModule

_TRAINER_DEFAULTS = {
    # Gradient decoding differentiates in evaluation too, and the datamodules shard the data themselves.
    "inference_mode": False,
    "use_distributed_sampler": False,
    "devices": 1,
    "max_epochs": 100,
    "num_sanity_val_steps": 0,
}
_MODULES: tuple[type[TrainingModule[Any]], ...] = (
    *(modules.SpanClassifier, modules.GradientDecoding, modules.ChartParser, modules.MaskedLanguageModel),
    *(modules.Transformer, modules.SharedLayers, modules.CopyGate, modules.SharedGradientDecoding),
    *(modules.DiscriminativeRNNG, modules.GenerativeRNNG, modules.LSTMLanguageModel, modules.KneserNey),
)
_DESCRIPTIONS = {
    "fit": "Train a model. RUN gets config.yaml, metrics.csv, checkpoints/ and the best model in model/.",
    "validate": "Score a run's best model on the dev split.",
    "test": "Score a run's best model on the test split.",
    "predict": "Print a run's trees for the test split, or for the sentences in --data.predict.",
}


class ChartlessCLI(LightningCLI):
    """Runs one command as it is made, as LightningCLI does. `results` is where figures and trees are printed."""

    model: TrainingModule[Any]

    def __init__(self, arguments: list[str], results: TextIO) -> None:
        self.arguments = arguments
        self.results = results
        self.status = 0
        super().__init__(
            TrainingModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": "chartless",
                "exit_on_error": False,
                arguments[0]: {"description": _DESCRIPTIONS[arguments[0]], "exit_on_error": False},
            },
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=arguments,
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        # Building the other three commands' parsers would only cost time.
        command = self.arguments[0]
        return {command: LightningCLI.subcommands()[command] | {"verbose", "return_predictions", "weights_only"}}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--output", type=str | None, metavar="RUN", help="The run's folder. If unset, a new one in runs/."
        )
        if self.arguments[0] == "fit":
            parser.add_argument("--resume", action="store_true", help="Go on from RUN's last checkpoint.")
        parser.add_argument(
            "--patience", type=int | None, default=15, help="Stop after this many validations with no better dev score."
        )
        parser.add_argument("--wandb", type=WandbOptions, default=WandbOptions())

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self._parse(modules.SpanClassifier)

    def _parse(self, default_module: type) -> None:
        # As flags, since a parser's default class would hand its own default options on to any class that replaced it.
        classes = (f"--model={_class_path(default_module)}", f"--data={_class_path(TreebankDataModule)}")
        try:
            self.config = self.parser.parse_args([self.arguments[0], *classes, *self.arguments[1:]])
        except ArgumentError as error:
            raise InputError(f"{_cause(error)}\nSee chartless {self.arguments[0]} --help.") from None
        self.settings = self.config[self.arguments[0]]

    def _parse_ckpt_path(self) -> None:
        """Replace LightningCLI's step, which lets a checkpoint override the command line and name a class to import."""
        self.run = Run(Path(self.settings.output or new_run_folder()))
        checkpoint = self.settings.ckpt_path
        if self.settings.get("resume"):
            if not self.run.checkpoint.is_file():
                raise InputError(f"there is nothing to resume: {self.run.checkpoint} does not exist")
            checkpoint = str(self.run.checkpoint)
        self.loaded: Model | None = None
        if checkpoint:
            self.loaded = _checkpoint_model(checkpoint)
        elif self.arguments[0] != "fit":
            if not self.settings.output:
                raise InputError("give a run as --output, or a checkpoint as --ckpt_path")
            self.loaded = load_any_model(self.run.folder)
        if self.loaded is not None and not flags_of(self.arguments) & {"--model", "--model.class_path", "--config"}:
            self._parse(next(each for each in _MODULES if each.accepts(self.loaded)))
        self.settings.ckpt_path = checkpoint
        if self.arguments[0] == "fit" and not self.settings.resume and self.run.has_results():
            raise InputError(f"{self.run.folder} already holds a run; go on with --resume, or choose another --output")

    def before_instantiate_classes(self) -> None:
        keep_last_source(self.settings.data.init_args, self.arguments)
        make_paths_absolute(self.settings)
        # An existing run goes on with its own copy of the grammar, whatever became of the original.
        data, starts = self.settings.data.init_args, self.subcommand == "fit" and not self.settings.resume
        is_own = "grammar" in data and not starts and not gives_source(self.arguments, besides=self.run.config)
        if is_own and self.run.grammar.is_file():
            data.grammar = str(self.run.grammar.absolute())
        # Likewise with its copy of the proposal.
        if getattr(self.loaded, "proposal", None) and "--model.proposal" not in flags_of(self.arguments):
            self.settings.model.init_args.proposal = None
        if self.settings.trainer.overfit_batches:
            raise InputError(
                "trainer.overfit_batches is not supported; give the same few trees as --data.train and --data.dev"
            )

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, ArgumentError) as error:
            raise InputError(str(error)) from None
        if self.loaded is not None:
            self.model.adopt(self.loaded)
        if self.subcommand == "fit" and isinstance(self.datamodule, PCFGDataModule):
            self._check_grammar(self.datamodule)

    def _check_grammar(self, data: PCFGDataModule) -> None:
        """A file of that name may be the user's own, so it is never replaced."""
        if self.run.grammar.exists() and not data.uses(self.run.grammar):
            raise InputError(f"{self.run.grammar} is not the data's grammar; choose another --output")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        config = dict(self._get(self.config_init, "trainer"))
        own = config["callbacks"] or []
        own = own if isinstance(own, list) else [own]
        # A fast_dev_run leaves nothing behind, so that the real run can follow it into the same folder.
        self.keeps_run = self.subcommand == "fit" and not config["fast_dev_run"]
        checkpointing = self.keeps_run and config["enable_checkpointing"] is not False
        # Ours come first, so that the export sees the weights that were validated even if a callback swaps them.
        callbacks = [
            each for each in (*self._callbacks(own), *own) if checkpointing or not isinstance(each, Checkpoint)
        ]
        # Lightning would add the clock last, too late for the export to have the last step validated.
        if config["max_time"] is not None and not any(isinstance(each, Timer) for each in own):
            callbacks.insert(0, Timer(config.pop("max_time")))
        if config["enable_progress_bar"] is not False and not any(isinstance(each, ProgressBar) for each in callbacks):
            callbacks.append(TQDMProgressBar(refresh_rate=1 if os.isatty(2) else 100))
        config.update(
            callbacks=callbacks,
            logger=self._loggers(config["logger"]),
            precision=config["precision"] or self._precision(config["accelerator"]),
            default_root_dir=config["default_root_dir"] or str(self.run.folder),
            enable_checkpointing=checkpointing,
        )
        return Trainer(**config)

    def _callbacks(self, own: list[Callback]) -> list[Callback]:
        if self.subcommand == "predict":
            return [PredictionWriter(self.results)]
        if not self.keeps_run:
            return []
        self.export = ModelExport(str(self.run.model))
        saved = self.settings.clone()
        for key in ("output", "resume", "ckpt_path"):
            saved.pop(key)
        callbacks = [
            ConfigWriter(self._parser("fit").dump(saved, skip_none=False), self.run.config, self.run.grammar),
            self.export,
            LastCheckpoint(str(self.run.checkpoint)),
        ]
        if self.settings.patience is not None and not any(isinstance(each, EarlyStopping) for each in own):
            stopping = EarlyStopping(
                self.model.monitor,
                mode=self.model.mode,
                patience=self.settings.patience,
                strict=False,
                check_on_train_epoch_end=False,
            )
            callbacks.append(stopping)
        return callbacks

    def _loggers(self, own: Any) -> list[Logger]:
        """Return the run's loggers, and after them any that the user configured."""
        if own is False or self.subcommand == "predict" or not (self.subcommand == "fit" or self.settings.output):
            return []
        loggers: list[Logger] = [MetricsFile(self.run.metrics)]
        loggers += [own] if isinstance(own, Logger) else own if isinstance(own, list) else []
        if not any(isinstance(each, WandbLogger) for each in loggers):
            tracker = wandb_logger(self._get(self.config_init, "wandb"), self.run.folder, str(self.subcommand))
            loggers += [tracker] if tracker else []
        return loggers

    def _precision(self, accelerator: Any) -> str:
        on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
        if not on_gpu and accelerator not in ("auto", "cpu"):
            return "32-true"
        device = torch.device("cuda" if on_gpu else "cpu")
        chosen = choose_precision("auto", device, prefers_fp32=self.model.prefers_fp32)
        return "bf16-mixed" if chosen == "bf16" else "32-true"

    def _run_subcommand(self, subcommand: str) -> None:
        failed = True
        try:
            super()._run_subcommand(subcommand)
            failed = False
        finally:
            # Otherwise the next run in this process would write into the same W&B run.
            if any(isinstance(each, WandbLogger) for each in self.trainer.loggers):
                import wandb

                wandb.finish(exit_code=int(failed))

    def fit(self, **arguments: Any) -> None:
        if self.keeps_run and not self.settings.resume and self.trainer.is_global_zero:
            # Rows of an earlier attempt that failed before it saved anything.
            self.run.metrics.unlink(missing_ok=True)
        self.trainer.fit(**arguments, weights_only=True)
        if self.keeps_run and self.trainer.is_global_zero:
            conclude(self.run, self.trainer, self.export, self.results)

    def validate(self, **arguments: Any) -> None:
        self._report(self.trainer.validate(**arguments, verbose=False, weights_only=True))

    def test(self, **arguments: Any) -> None:
        self._report(self.trainer.test(**arguments, verbose=False, weights_only=True))

    def predict(self, **arguments: Any) -> None:
        sentences = self.datamodule.sentences["words"]
        if any(sentences):
            self.trainer.predict(**arguments, return_predictions=False, weights_only=True)
        elif self.trainer.is_global_zero:
            self.results.write("\n" * len(sentences))
        self.status = 1 if self.datamodule.unparsable_lines else 0

    @rank_zero_only
    def _report(self, figures: Any) -> None:
        # With several test sets, Lightning repeats all the figures for each.
        rounded = {name: round(value, 4 if "delta_lp" in name else 2) for row in figures for name, value in row.items()}
        print(json.dumps(rounded), file=self.results)


def _cause(error: ArgumentError) -> str:
    """Pick an option that a class does not take out of jsonargparse's list of all that it tried."""
    if found := re.search(r"class_path '[\w.]*?(\w+)':\s+Group '(\w+)' does not accept option '(\w+)'", str(error)):
        return f"{found[1]} has no option {found[2]}.{found[3]}. If a config for another model sets it, leave that out."
    return str(error)


def _class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _checkpoint_model(path: str) -> Model:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return described_model(checkpoint.get(CHECKPOINT_KEY, {}))
    except Exception as error:  # torch.load fails in many ways on a damaged file
        raise InputError(f"cannot load the checkpoint {path}: {first_line(error)}") from None
