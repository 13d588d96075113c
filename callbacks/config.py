"""Recording a run's configuration."""

from pathlib import Path
from typing import Any, cast

import yaml
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_only

from chartless.pcfg.grammar_files import grammar_lines


class ConfigWriter(Callback):
    """Writes the full configuration to a file and to the loggers, but not for a `fit` that fails before it starts.

    Args:
        grammar_path: Where to keep the data's grammar, if it has one.
    """

    def __init__(self, text: str, path: Path, grammar_path: Path | None = None) -> None:
        self.text, self.path, self.grammar_path = text, path, grammar_path

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer)
        for logger in trainer.loggers:
            logger.log_hyperparams(yaml.safe_load(self.text))

    @rank_zero_only
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A fit of no steps exports a model without ever starting to train.
        if not self.path.exists():
            self._write(trainer)

    def _write(self, trainer: Trainer) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text, encoding="utf-8")
        data = cast(Any, trainer).datamodule
        grammar = getattr(data, "pcfg", None)
        if grammar is not None and self.grammar_path is not None and not self.grammar_path.exists():
            text = "\n".join(grammar_lines(grammar)) + "\n"
            # A byte order mark has it read as UTF-8 whatever `data.encoding` says.
            self.grammar_path.write_text(text, encoding="utf-8-sig" if getattr(data, "encoding", None) else "utf-8")
