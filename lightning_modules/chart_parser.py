"""The chart parser, a baseline that decodes with CKY."""

from functools import partial

from torch import Tensor

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models.spans import Batch, Decoder, HeadOptions
from chartless.models.spans.decoding.margin import margin_losses
from chartless.models.spans.encoders.hugging_face import EncoderOptions
from chartless.models.spans.factored_attention import FactoredAttentionOptions
from chartless.models.spans.networks import ChartNetwork, Features


class ChartParser(ParserModule):
    """The chart parser of Kitaev et al. (2019): span scores trained by a margin loss, and decoded by CKY.

    Args:
        encoder: The transformer.
        head: The span and tag heads.
        factored_attention: Extra layers over the encoder; none by default.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `cky`.
    """

    network_type = ChartNetwork
    default_decoder = "cky"

    def __init__(
        self,
        *,
        encoder: EncoderOptions = EncoderOptions(),
        head: HeadOptions = HeadOptions(),
        factored_attention: FactoredAttentionOptions = FactoredAttentionOptions(),
        optimizer: OptimizerOptions = OptimizerOptions(),
        decoder: Decoder | None = None,
    ) -> None:
        network_options = {"head": head, "factored_attention": factored_attention}
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options=network_options)

    def span_loss(self, batch: Batch, features: Features) -> Tensor:
        score = partial(self.network.head, features.boundaries)
        return margin_losses(score, batch.index, batch.gold_labels(), batch.gold_numbers()).sum()
