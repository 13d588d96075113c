"""Parsers of a grammar's sentences that fill a chart, either with learned rule weights or with the grammar's own."""

from typing import Any

import torch
from torch import Tensor

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models.charts.grammar_reader import GrammarReaderNetwork, ReaderOptions
from chartless.models.charts.learned_chart import LearnedChartNetwork, LearnedChartOptions
from chartless.models.charts.lexicons import GivenGrammar
from chartless.models.charts.tables import Derivations
from chartless.models.spans import Decoder
from chartless.models.spans.batch import Batch
from chartless.models.transfer import can_overlap

_CHART_OPTIMIZER = OptimizerOptions(lr=0.05, head_lr=0.01, betas=(0.9, 0.999), schedule="quadratic", warmup_steps=10)
_READER_OPTIMIZER = OptimizerOptions(lr=0.02, schedule="linear", warmup_steps=10)


class LearnedChart(ParserModule):
    """Learns a weight for every possible rule from CKY's parses. A span's probability is its marginal in the chart.

    Args:
        chart: Whether each span tries all its splits or a few.
        optimizer: The optimiser and its schedule. `lr` applies to the scores of the words, and `head_lr` to the rest.
        decoder: How scores become trees. If unset, `cky`, or `confident` if `chart.splits` is set.
    """

    network_type = LearnedChartNetwork

    def __init__(
        self,
        *,
        chart: LearnedChartOptions = LearnedChartOptions(),
        optimizer: OptimizerOptions = _CHART_OPTIMIZER,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(encoder=None, optimizer=optimizer, decoder=decoder, network_options={"chart": chart})

    def training_loss(self, batch: Batch) -> Tensor:
        return _chart_loss(self, batch)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Record which rules the gold trees use, on all ranks."""
        gold, used = Derivations.of(batch), torch.zeros_like(self.network.is_seen, dtype=torch.float32)
        # Assigning a Python number would copy it to the GPU and wait for the copy.
        used[gold.parent, gold.left, gold.right] = used.new_ones(())
        if self.trainer.world_size > 1:
            # Lightning's own `reduce` would run a barrier first.
            torch.distributed.all_reduce(used)
        self.network.is_seen |= used > 0


class GrammarReader(ParserModule):
    """A parser that takes a grammar as part of its input. Train it on random grammars, with `data.train_grammars`.

    Args:
        reader: The sizes of the vectors that the reader passes along the grammar's rules.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `confident`.
    """

    network_type = GrammarReaderNetwork
    reads_grammars = True

    def __init__(
        self,
        *,
        reader: ReaderOptions = ReaderOptions(),
        optimizer: OptimizerOptions = _READER_OPTIMIZER,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(encoder=None, optimizer=optimizer, decoder=decoder, network_options={"reader": reader})

    def training_loss(self, batch: Batch) -> Tensor:
        grammar = self.network.grammar
        if batch.grammar is not None:
            grammar = GivenGrammar.of(batch.grammar).to(self.device, non_blocking=can_overlap(self.device))
        return _chart_loss(self, batch, grammar)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.data_info.grammar:
            # The encoder now holds the data's grammar, which the checkpoint's own grammar must not overwrite.
            checkpoint["state_dict"] |= self.network.encoder.state_dict(prefix="network.encoder.")


def _chart_loss(module: ParserModule, batch: Batch, *given: GivenGrammar) -> Tensor:
    """Return the network's own loss, in fp32 and divided by the number of words."""
    with torch.autocast(module.device.type, enabled=False):
        # DDP needs a gradient for every weight, but a batch of single words uses no rule.
        unused = sum(weight.sum() for weight in module.parameters()) * 0
        loss: Tensor = module.network.loss(batch, *given) / len(batch.gold_tags) + unused
    return loss
