"""Recording a run's configuration."""

from pathlib import Path

import yaml
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_only


class ConfigWriter(Callback):
    """Writes the full configuration to a file and to the loggers, but not for a `fit` that fails before it starts."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = text, path

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write()
        for logger in trainer.loggers:
            logger.log_hyperparams(yaml.safe_load(self.text))

    @rank_zero_only
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A fit of no steps exports a model without ever starting to train.
        if not self.path.exists():
            self._write()

    def _write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text, encoding="utf-8")
