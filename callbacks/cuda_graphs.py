"""Training from CUDA graphs."""

import logging

from pytorch_lightning import Callback, LightningModule, Trainer

from chartless.lightning_modules.base import ParserModule
from chartless.networks.replayed_loss import ReplayedLoss

logger = logging.getLogger(__name__)


class CudaGraphs(Callback):
    """Replays a transformer variant's steps as CUDA graphs, since its kernels take longer to launch than to run.

    A graph serves one combination of sentence lengths, so it pays on a grammar's data, whose batches have one length.
    """

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # In fp16 the loss must be scaled before it is differentiated.
        suits = pl_module.device.type == "cuda" and trainer.precision in ("32-true", "bf16-mixed")
        if suits and isinstance(pl_module, ParserModule) and pl_module.wiring is not None:
            pl_module.replayed_loss = ReplayedLoss(pl_module.network, pl_module.training_loss)
        else:
            logger.info("training without CUDA graphs, which need a transformer variant on a GPU in fp32 or bf16")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning is about to move the weights that the graphs read.
        if isinstance(pl_module, ParserModule):
            pl_module.replayed_loss = None
