"""Early stopping that holds when a run is resumed."""

import logging
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping

logger = logging.getLogger(__name__)


class Patience(EarlyStopping):
    """`EarlyStopping` that stays stopped when the run is resumed, unless the user gives a larger patience.

    Lightning's own class would train on, and would replace a new patience by the checkpoint's.
    """

    def __init__(self, monitor: str, mode: str, patience: int) -> None:
        super().__init__(monitor, mode=mode, patience=patience, strict=False, check_on_train_epoch_end=False)

    @property
    def state_key(self) -> str:
        """The base class's key, because stored checkpoints have the state under it."""
        return super().state_key.replace(type(self).__qualname__, EarlyStopping.__qualname__, 1)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.wait_count >= max(1, self.patience):
            logger.info("this run stopped early; give a --patience above %d to train it further", self.wait_count)
            trainer.should_stop = True
