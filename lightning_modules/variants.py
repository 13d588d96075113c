"""The four transformers of Khalighinejad et al., Table 4. Their defaults are the paper's (Table 16)."""

from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models.spans import Decoder, HeadOptions, SharedEncoder, TransformerEncoder
from chartless.models.spans.encoders.transformer import CopyGateEncoder, TransformerOptions
from chartless.models.spans.networks import ClassifierNetwork, GradientNetwork, GradientOptions

_HEAD = HeadOptions(width=None)
_OPTIMIZER = OptimizerOptions(lr=1e-4, weight_decay=1e-3, schedule="constant", warmup_steps=4_000)


class Transformer(ParserModule):
    """A transformer trained from scratch to label every span. A variant is a subclass with another `encoder_type`.

    Args:
        encoder: The transformer.
        head: The span and tag heads.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `confident`.
    """

    network_type = ClassifierNetwork
    encoder_type = TransformerEncoder

    def __init__(
        self,
        *,
        encoder: TransformerOptions = TransformerOptions(),
        head: HeadOptions = _HEAD,
        optimizer: OptimizerOptions = _OPTIMIZER,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options={"head": head})


class SharedLayers(Transformer):
    """The paper's + SL: one layer runs at every depth, as in the Universal Transformer (Dehghani et al. 2018)."""

    encoder_type = SharedEncoder


class CopyGate(Transformer):
    """The paper's + SL + CG: a gate lets a word skip the shared layer (Neural Data Router, Csordás et al. 2021)."""

    encoder_type = CopyGateEncoder


class SharedGradientDecoding(ParserModule):
    """The paper's + SL + GD: shared layers, with spans labelled from the gradient of a learned sentence score.

    Args:
        encoder: The transformer.
        head: The span and tag heads.
        gradient: How gradients become word vectors.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `confident`.
    """

    network_type = GradientNetwork
    encoder_type = SharedEncoder
    # It trains in the same precision as the three that it is compared with.
    prefers_fp32 = False

    def __init__(
        self,
        *,
        encoder: TransformerOptions = TransformerOptions(),
        head: HeadOptions = _HEAD,
        gradient: GradientOptions = GradientOptions(),
        optimizer: OptimizerOptions = _OPTIMIZER,
        decoder: Decoder | None = None,
    ) -> None:
        network_options = {"head": head, "gradient": gradient}
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options=network_options)
