"""The span classifier, which parses without CKY."""

from typing import Any, ClassVar

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models.spans import Decoder, HeadOptions
from chartless.models.spans.encoders.hugging_face import EncoderOptions
from chartless.models.spans.networks import ClassifierNetwork


class SpanClassifier(ParserModule):
    """Labels every span independently (Khalighinejad et al., eq. 1).

    Args:
        encoder: The transformer.
        head: The span and tag heads.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `confident`, or `cky` for the tree CRF.
    """

    network_type: ClassVar[Any] = ClassifierNetwork

    def __init__(
        self,
        *,
        encoder: EncoderOptions = EncoderOptions(),
        head: HeadOptions = HeadOptions(),
        optimizer: OptimizerOptions = OptimizerOptions(),
        decoder: Decoder | None = None,
    ) -> None:
        network_options = {"head": head}
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options=network_options)
