"""A network with its vocabularies: the one path from words to trees, shared by validation and parsing."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from tokenizers import Tokenizer

from chartless.decoding.decoders import Decoder, decode, find_candidates
from chartless.encoding.batch import Batch, Collator
from chartless.encoding.subwords import Framing, SubwordTokenizer
from chartless.encoding.vocabulary import Vocabulary
from chartless.errors import InputError
from chartless.networks.encoder import rebuild_encoder
from chartless.networks.span_networks import FAMILIES, Features, SpanNetwork
from chartless.trees.tree import NO_TAG, Span, Tree

FORMAT_VERSION = 1


@dataclass
class SpanModel:
    """Everything that parsing needs. `decoder` is the model's own default."""

    network: SpanNetwork
    collator: Collator
    decoder: Decoder

    @torch.no_grad()
    def trees(self, batch: Batch, features: Features, decoder: Decoder | None = None) -> list[Tree]:
        """Decode the network's `features` for a batch into a tree for each sentence."""
        index, vocabulary = batch.index, self.collator.vocabulary
        candidates = find_candidates(partial(self.network.head, features.boundaries), index)
        chosen = decode(candidates, index, decoder or self.decoder)
        columns = (*index.locate(index.spans.select(chosen.number)), chosen.label, chosen.log_probability.exp())
        phrases: list[list[Span]] = [[] for _ in batch.sentences]
        probabilities: list[list[float]] = [[] for _ in batch.sentences]
        for sentence, start, end, label, probability in zip(*(column.tolist() for column in columns), strict=True):
            for name in vocabulary.chains[label]:
                phrases[sentence].append(Span(start, end, name))
                probabilities[sentence].append(probability)
        if features.tags is None:
            tags = [NO_TAG] * len(index.sentence)
        else:
            tags = [vocabulary.tags[tag] for tag in features.tags.argmax(-1).tolist()]
        return [
            Tree(
                words,
                tags[offset : offset + len(words)],
                phrases[number],
                probabilities[number] if self.network.gives_probabilities else None,
            )
            for number, (words, offset) in enumerate(zip(batch.sentences, index.sentence_starts.tolist(), strict=True))
        ]

    def describe(self) -> dict[str, Any]:
        """Return all but the weights, in plain values. Saved models and checkpoints both store this."""
        tokenizer, vocabulary = self.collator.tokenizer, self.collator.vocabulary
        return {
            "format_version": FORMAT_VERSION,
            "family": self.network.family,
            "tokenization": "pretokenized",
            "decoder": self.decoder,
            "options": {name: asdict(options) for name, options in self.network.options.items()},
            "labels": list(vocabulary.labels),
            "tags": list(vocabulary.tags),
            "framing": asdict(tokenizer.framing),
            "encoder": self.network.encoder.describe(),
            "tokenizer": tokenizer.backend.to_str(),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "SpanModel":
        """Build the described model, for the caller to fill with weights. The random state is left as it was."""
        check_format(description)
        family = FAMILIES[description["family"]]
        vocabulary = Vocabulary(tuple(description["labels"]), tuple(description["tags"]))
        tokenizer = SubwordTokenizer(Tokenizer.from_str(description["tokenizer"]), Framing(**description["framing"]))
        options = {name: kind(**description["options"][name]) for name, kind in family.option_types.items()}
        # Weights made in inference mode could not be differentiated through, as gradient decoding needs.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            encoder = rebuild_encoder(description["encoder"], eager=family.differentiates_encoder)
            network = family.build(encoder, vocabulary, options)
        return cls(network, Collator(tokenizer, vocabulary), description["decoder"])


def check_format(description: Any) -> None:
    """Refuse what this release cannot read."""
    version = description.get("format_version") if isinstance(description, dict) else None
    if not isinstance(version, int):
        raise InputError("it has no format_version, so chartless did not write it")
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format is version {version}, and this release reads up to {FORMAT_VERSION}; upgrade chartless"
        )
    if description.get("family") not in FAMILIES:
        raise InputError(f"its family is {description.get('family')!r}, and this release knows {', '.join(FAMILIES)}")
