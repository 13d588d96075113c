"""Pretraining a transformer as a masked language model (Khalighinejad et al., appendix E)."""

import math
from typing import Any

import torch
from torch import Tensor
from torchmetrics import MeanMetric

from chartless.errors import InputError
from chartless.lightning_modules.base import Metrics, ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models import Model
from chartless.models.spans import Batch
from chartless.models.spans.encoders.transformer import TransformerOptions, built_in_encoder
from chartless.models.spans.masked import MaskedNetwork


class MaskedLanguageModel(ParserModule):
    """Pretrains a transformer to fill in hidden words. Give its run to a parser as `encoder.pretrained`.

    Args:
        encoder: The transformer.
        shared_layers: Run one layer many times, to start `SharedLayers` or `SharedGradientDecoding`. If unset,
            layers are shared only with `copy_gate`.
        copy_gate: Add the gate to the shared layer, to start `CopyGate`.
        mask_rate: The share of words to hide.
        optimizer: The optimiser and its schedule.
    """

    network_type = MaskedNetwork
    monitor, mode = "val_perplexity", "min"
    prefers_fp32 = False

    def __init__(
        self,
        *,
        encoder: TransformerOptions = TransformerOptions(),
        shared_layers: bool | None = None,
        copy_gate: bool = False,
        mask_rate: float = 0.15,
        optimizer: OptimizerOptions = OptimizerOptions(),
    ) -> None:
        if not 0 < mask_rate <= 1:
            raise InputError(f"mask_rate must be above 0 and at most 1, not {mask_rate}")
        layers = {"shared_layers": copy_gate if shared_layers is None else shared_layers, "copy_gate": copy_gate}
        # A subclass may name an encoder of its own.
        self.encoder_type = type(self).encoder_type or built_in_encoder(**layers)
        options = {**layers, "mask_rate": mask_rate}
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=None, network_options=options)
        self.mask_rate = mask_rate

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return type(model.network) is cls.network_type

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # The constructor does not check this, so that a stored run with these options still opens and resumes.
        if self.hparams["copy_gate"] and not self.hparams["shared_layers"] and self.trainer.ckpt_path is None:
            raise InputError(
                "no parser could start from this model: CopyGate shares its layers, so copy_gate needs shared_layers"
            )

    def forward(self, batch: Any) -> Tensor:
        """Return the transformer's vector for each word, `(words, width)`, with none hidden."""
        states: Tensor = self.model.network.encoder(self.collate(batch).to(self.device))
        return states

    def training_loss(self, batch: Batch) -> Tensor:
        chosen = torch.randperm(len(batch.word_positions), device=self.device)[: self.loss_weight(batch)]
        return self.word_losses(batch, chosen).mean()

    def loss_weight(self, batch: Batch) -> int:
        """Return how many words are hidden."""
        return math.ceil(self.mask_rate * len(batch.word_positions))

    def new_metrics(self) -> Metrics:
        return {"loss": MeanMetric()}

    def update_metrics(self, metrics: Metrics, batch: Batch) -> None:
        # Hash each word's place in the data, so that every validation hides the same words, on any number of ranks.
        # The multiplier is 2^32 divided by the golden ratio, which spreads the hashes evenly.
        numbers = torch.tensor(batch.numbers or range(len(batch.sentences)), device=self.device)[batch.index.sentence]
        draws = (numbers * 7_919 + batch.index.position) * 2_654_435_769 % 2**32
        losses = self.word_losses(batch, (draws < self.mask_rate * 2**32).nonzero().squeeze(-1))
        metrics["loss"].update(losses.sum() / max(1, len(losses)), len(losses))

    def compute_metrics(self, metrics: Metrics) -> dict[str, Any]:
        loss = metrics["loss"].compute()
        return {"perplexity": loss.exp(), "loss": loss}

    def word_losses(self, batch: Batch, chosen: Tensor) -> Tensor:
        """Hide the chosen words, which are numbered across the batch, and return the cross-entropy of each."""
        # The unknown word doubles as the mask: both stand for a word to be guessed from its context.
        losses: Tensor = self.network(batch, chosen, self.model.collator.tokenizer.framing.unknown)
        return losses
