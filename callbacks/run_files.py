"""The files that describe a run: `run.json`, `config.yaml` and `grammar.pcfg`."""

from typing import Any

import yaml
from pytorch_lightning import Callback, Trainer

from chartless.callbacks.export import ModelExport
from chartless.callbacks.metrics_file import MetricsFile
from chartless.distributed import failing_together
from chartless.errors import InputError
from chartless.files import write_text
from chartless.pcfg.grammar_files import grammar_lines
from chartless.runs import Run, RunRecord, keep_earlier


class RunFiles(Callback):
    """Writes a run's files once training has really started, and keeps `run.json` up to date.

    Args:
        config: The full configuration, as YAML. If `config.yaml` holds other text, a copy of that is kept.
        export: The callback that saves the run's model. It must come before this one.

    Attributes:
        refusal: Why rank 0 could not claim the folder. It is raised on all ranks, which would otherwise wait for it.
    """

    def __init__(self, run: Run, config: str, export: ModelExport) -> None:
        self.run, self.config, self.export = run, config, export
        self.record, self.refusal = RunRecord(), ""

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        with failing_together(trainer.world_size):
            if self.refusal:
                raise InputError(self.refusal)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._write(trainer, finished=False, with_config=True)
        # Record the precision and the number of processes that are really in use.
        resolved = {"processes": trainer.world_size, "precision": trainer.precision}
        for each in trainer.loggers:
            each.log_hyperparams(yaml.safe_load(self.config) | resolved | {"parameters": self.record.parameters})

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._write(trainer, finished=False, with_config=False)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        # A fit of no steps never starts to train. With a lower limit than the run's config has, it finishes nothing.
        is_new = not self.run.config.exists()
        is_recorded = is_new or not trainer.is_global_zero or self.run.config.read_bytes() == self.config.encode()
        self._write(trainer, finished=is_recorded or self.record.finished, with_config=is_new)

    def _write(self, trainer: Trainer, *, finished: bool | None, with_config: bool) -> None:
        self.record.model, self.record.finished = self.export.position or self.record.model, finished
        self.record.parameters = sum(weight.numel() for weight in trainer.lightning_module.parameters())
        with failing_together(trainer.world_size):
            if trainer.is_global_zero:
                # The record comes first, because it marks the other files as the run's own.
                self.run.write_record(self.record)
                if with_config:
                    self._write_config(trainer, trainer.lightning_module)

    def _write_config(self, trainer: Trainer, module: Any) -> None:
        for each in trainer.loggers:
            if isinstance(each, MetricsFile):
                each.forget_from(trainer.global_step)
        if (grammar := module.data_info.grammar) and not self.run.grammar.exists():
            # A byte order mark makes the reader take the file as UTF-8, whatever `data.encoding` says.
            encoding = "utf-8-sig" if getattr(module.trainer.datamodule, "encoding", None) else "utf-8"
            write_text(self.run.grammar, "\n".join(grammar_lines(grammar)) + "\n", encoding)
        if self.run.config.exists() and self.run.config.read_bytes() != self.config.encode():
            keep_earlier(self.run.config)
        write_text(self.run.config, self.config)
