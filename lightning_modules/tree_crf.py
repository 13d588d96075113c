"""The tree CRF parser."""

from typing import cast

from torch import Tensor

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models.spans import Batch, Decoder, Features, HeadOptions
from chartless.models.spans.encoders.hugging_face import EncoderOptions
from chartless.models.spans.tree_crf import TreeCRFNetwork


class TreeCRF(ParserModule):
    """The parser of Zhang, Zhou and Li (2020): a CRF over unlabelled binary trees, and then a label for each bracket.

    It decodes from the brackets' marginals (minimum Bayes risk), and gives n-ary trees with a probability for each
    phrase. `TreeDistribution(*module(batch))` is its distribution over labelled binary trees.

    Args:
        encoder: The transformer.
        head: The bracket, label and tag heads. `head.width` is the hidden size of the first two.
        optimizer: The optimiser and its schedule.
        decoder: How the spans' probabilities become trees. If unset, `cky`.
    """

    network_type = TreeCRFNetwork
    default_decoder = "cky"

    def __init__(
        self,
        *,
        encoder: EncoderOptions = EncoderOptions(),
        head: HeadOptions = HeadOptions(),
        optimizer: OptimizerOptions = OptimizerOptions(),
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options={"head": head})

    def span_loss(self, batch: Batch, features: Features) -> Tensor:
        return cast(TreeCRFNetwork, self.network).negative_log_likelihood(batch, features)
