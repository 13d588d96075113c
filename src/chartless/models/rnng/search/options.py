"""The searches that a generative RNNG can run, and their sizes."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

from chartless.errors import InputError
from chartless.trees.transitions import Order

if TYPE_CHECKING:
    from chartless.models.base import Model

Search = Literal["particles", "beam", "importance"]

# A top-down model must guess a phrase's label long before a word confirms it, so it needs far more particles.
_PARTICLES = {"in-order": 20, "top-down": 400}
_BEAM_DEFAULTS = {"beam": 100, "word_beam": 10, "fast_track": 1}
_OPTIONS_OF = {
    "particles": ("particles", "seed"),
    "beam": tuple(_BEAM_DEFAULTS),
    "importance": ("samples", "flatten", "seed"),
}


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The sizes of a generative RNNG's searches.

    Unless a decoder is named, a model with a proposal uses `importance` sampling. One without uses `particles`, or
    `beam` if one of the beam's three options is set. Surprisals always come from one of those last two.

    Args:
        particles: The most derivations that survive each action and each word of particle search. If unset, 20 for an
            in-order model and 400 for a top-down one.
        beam: How many actions survive each step of beam search. If unset, 100.
        word_beam: How many derivations survive each word of beam search. If unset, 10.
        fast_track: How many ways to generate the word survive a step of beam search regardless. If unset, 1.
        samples: How many trees importance sampling draws from the proposal for each sentence.
        flatten: The proposal's logits are multiplied by this. Below 1, the samples vary more.
        seed: Chooses the particles, or the samples.
    """

    particles: int | None = None
    beam: int | None = None
    word_beam: int | None = None
    fast_track: int | None = None
    samples: int = 100
    flatten: float = 0.8
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("particles", "beam", "word_beam", "fast_track", "samples"):
            if not 0 < self._value(name) <= 100_000:
                raise InputError(f"{name} must be from 1 to 100,000, not {getattr(self, name)}")
        if not 0 < self.flatten <= 100 or not 0 <= self.seed < 2**63:
            raise InputError("flatten must be above 0 and at most 100, and the seed 0 or more and below 2**63")

    @property
    def incremental(self) -> Search:
        """The word-by-word search that these options ask for."""
        return "beam" if self.beam or self.word_beam or self.fast_track else "particles"

    def of(self, decoder: str, order: Order = "in-order") -> dict[str, Any]:
        """Return the options that the decoder uses, by name, for a model of that order."""
        return {name: self._value(name, order) for name in _OPTIONS_OF[decoder]}

    def decoder_for(self, model: "Model", decoder: str | None) -> str:
        """Return the named decoder if the model has it, or else the one that it uses with these options."""
        chosen = model.choose_decoder(decoder)
        return self.incremental if decoder is None and chosen == "particles" else chosen

    def unused_by(self, decoder: str, *others: str) -> str | None:
        """Return a message if an option has been changed that none of these decoders uses."""
        if not (unused := self._changed().difference(*(_OPTIONS_OF.get(each, ()) for each in (decoder, *others)))):
            return None
        owner = next(search for search, names in _OPTIONS_OF.items() if min(unused) in names)
        remedy = "importance sampling needs a proposal" if owner == "importance" else f"choose the decoder {owner}"
        return f"{min(unused)} has no effect on the decoder {decoder}; {remedy}"

    def _value(self, name: str, order: Order = "in-order") -> Any:
        defaults = _BEAM_DEFAULTS | {"particles": _PARTICLES[order]}
        return defaults[name] if (value := getattr(self, name)) is None else value

    def _changed(self) -> set[str]:
        return {each.name for each in fields(self) if self._value(each.name) != SearchOptions()._value(each.name)}
