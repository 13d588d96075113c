"""Building a model of any family from the description that a saved model or a checkpoint holds."""

from itertools import zip_longest
from typing import Any

import torch

from chartless.errors import InputError
from chartless.models.base import FAMILIES, FORMAT_VERSION, Description, Model
from chartless.models.provenance import Provenance


def described_model(description: Description, *, for_cpu_parsing: bool = False) -> Model:
    """Build a model for the caller to fill with weights. Torch's random state is left as it was.

    Args:
        for_cpu_parsing: The model will only parse on a CPU, which lets a BERT be built without `transformers`.
    """
    model_type = model_type_of(description)
    # Gradient decoding differentiates through the weights, so they must not be made in inference mode.
    # The caller's default device may be an accelerator, but a model starts on the CPU and is moved afterwards.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.device("cpu"):
        model = model_type.from_description(description, for_cpu_parsing=for_cpu_parsing)
    model.provenance = Provenance.from_description(description)
    return model


def check_rebuildable(model: Model) -> None:
    """Refuse a network with a user's own parts if loading would build other ones, and so give other trees."""
    kinds = list(map(type, model.network.modules()))
    if not all(kind.__module__.startswith(("chartless.", "torch.", "transformers.")) for kind in kinds):
        rebuilt = map(type, described_model(model.describe()).network.modules())
        if odd := next((pair for pair in zip_longest(kinds, rebuilt) if pair[0] is not pair[1]), None):
            raise InputError(
                f"this network has {odd[0]} where its saved model would be loaded with {odd[1]}. Build all its parts "
                "in the constructor of a subclass of SpanNetwork or TransformerEncoder"
            )


def model_type_of(description: Any) -> type[Model]:
    """Return the class that reads the description, or raise `InputError` if this release has none."""
    version = description.get("format_version") if isinstance(description, dict) else None
    if not isinstance(version, int):
        raise InputError("it has no format_version, so chartless did not write it")
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format is version {version}, and this release reads up to {FORMAT_VERSION}; upgrade chartless"
        )
    if (family := description.get("family")) not in list(FAMILIES):
        raise InputError(
            f"its family is {family!r}, and this release knows {', '.join(FAMILIES)}; if the network is your own, "
            "name the module that defines it with --import MODULE, or in Python with imports=[MODULE]"
        )
    return FAMILIES[family].model_type
