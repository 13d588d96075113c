"""What RNNGs and language models share. Both count a sentence's end as one more word."""

from typing import Any, ClassVar, Literal

from torch import Tensor

from chartless.errors import InputError
from chartless.lightning_modules.base import Metrics, ParserModule
from chartless.lightning_modules.optimization import AdamOptions
from chartless.lightning_modules.trainers import attached_trainer
from chartless.metrics import Perplexity
from chartless.models.rnng.batch import WordBatch


class WordModule(ParserModule):
    """The base of the modules whose network gives log-probabilities. The logged `loss` is the log of the perplexity."""

    monitor = "val_perplexity"
    mode: ClassVar[Literal["min", "max"]] = "min"
    prefers_fp32 = True

    def __init__(self, *, min_count: int, optimizer: AdamOptions | None, **shape: Any) -> None:
        if min_count < 1:
            raise InputError(f"min_count must be positive, not {min_count}")
        options = {**shape, "min_count": min_count}
        super().__init__(encoder=None, optimizer=optimizer, decoder=None, network_options=options)

    def setup(self, stage: str) -> None:
        if self.trainer.precision in ("bf16-true", "16-true"):
            raise InputError(f"{self.trainer.precision} is too coarse for sums of log-probabilities; use bf16-mixed")
        super().setup(stage)

    def forward(self, batch: Any) -> Any:
        """Return the log-probability of each word and then of the sentence's end, `(sentences, longest + 1)`."""
        return self.model.network(self.collate(batch).to(self.device))

    def training_loss(self, batch: WordBatch) -> Tensor:
        loss: Tensor = -self.network(batch).sum() / self.loss_weight(batch)
        if (trainer := attached_trainer(self)) is not None and trainer.world_size > 1:
            # DDP needs a gradient for every weight, but a batch may have no phrase, or no word of some frequency band.
            loss = loss + 0 * sum(each.flatten()[0] for each in self.parameters() if each.requires_grad)
        return loss

    def loss_weight(self, batch: WordBatch) -> int:
        """Return the number of words and sentence ends."""
        return sum(map(len, batch.sentences)) + len(batch.sentences)

    def new_metrics(self) -> Metrics:
        return {"perplexity": Perplexity()}

    def update_metrics(self, metrics: Metrics, batch: WordBatch) -> None:
        metrics["perplexity"].update(self.network(batch).sum(1), batch.lengths)

    def compute_metrics(self, metrics: Metrics) -> dict[str, Any]:
        perplexity = metrics["perplexity"].compute()
        return {"perplexity": perplexity, "loss": perplexity.log()}
