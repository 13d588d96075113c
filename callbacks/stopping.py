"""Early stopping that holds when a run is resumed."""

import logging
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping

logger = logging.getLogger(__name__)


class Patience(EarlyStopping):
    """Lightning's would train on after it had stopped, and put the checkpoint's patience in place of a new one."""

    @property
    def state_key(self) -> str:
        """That of the base class, under which earlier checkpoints have the state."""
        return super().state_key.replace(type(self).__qualname__, EarlyStopping.__qualname__, 1)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.wait_count >= max(1, self.patience):
            logger.info("this run stopped early; give a --patience above %d to train it further", self.wait_count)
            trainer.should_stop = True
