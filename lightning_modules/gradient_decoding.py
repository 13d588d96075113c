"""The CKY-free parser that reads its trees from gradients."""

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models.spans import Decoder, HeadOptions
from chartless.models.spans.encoders.hugging_face import EncoderOptions
from chartless.models.spans.networks import GradientNetwork, GradientOptions


class GradientDecoding(ParserModule):
    """Labels every span from the gradient of a learned sentence score (Khalighinejad et al., eq. 2).

    Args:
        encoder: The transformer.
        head: The span and tag heads.
        gradient: How gradients become word vectors.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `confident`.
    """

    network_type = GradientNetwork

    def __init__(
        self,
        *,
        encoder: EncoderOptions = EncoderOptions(),
        head: HeadOptions = HeadOptions(),
        gradient: GradientOptions = GradientOptions(),
        optimizer: OptimizerOptions = OptimizerOptions(),
        decoder: Decoder | None = None,
    ) -> None:
        network_options = {"head": head, "gradient": gradient}
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options=network_options)
