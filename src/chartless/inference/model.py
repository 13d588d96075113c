"""A network with its vocabularies: the one path from words to trees, shared by validation and parsing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from tokenizers import Tokenizer

from chartless.decoding.decoders import Candidates, Decoder, decode, find_candidates
from chartless.encoding.batch import Batch, Collator
from chartless.encoding.subwords import Framing, SubwordTokenizer, WordTokenizer
from chartless.encoding.vocabulary import Vocabulary
from chartless.errors import InputError
from chartless.inference.formats import FORMAT_VERSION, format_header
from chartless.inference.word_models import RNNG_FAMILIES, SEQUENCE_FAMILIES, RNNGModel, SequenceModel
from chartless.networks.masked import MaskedNetwork
from chartless.networks.span_networks import FAMILIES, Features, SpanNetwork
from chartless.networks.transformer import MODEL_TYPE, TransformerEncoder
from chartless.networks.words import Encoder
from chartless.trees.tree import NO_TAG, Span, Tree


@dataclass
class SpanModel:
    """Everything that parsing needs. `decoder` is the model's own default."""

    network: SpanNetwork
    collator: Collator
    decoder: Decoder

    @torch.no_grad()
    def trees(self, batch: Batch, features: Features, decoder: Decoder | None = None) -> list[Tree]:
        """Decode the network's `features` for a batch into a tree for each sentence."""
        index, score, decoder = batch.index, partial(self.network.head, features.boundaries), decoder or self.decoder
        if not self.collator.vocabulary.normal_form:
            return self._assemble(batch, features, decode(find_candidates(score, index), index, decoder))
        # Imported here, so that treebank models start without numba.
        from chartless.decoding.binary import decode_binary, label_every_span

        return self._assemble(batch, features, decode_binary(label_every_span(score, index), index, decoder))

    @torch.no_grad()
    def raw_spans(self, batch: Batch, features: Features) -> list[tuple[Span, ...]]:
        """Return each sentence's `T - 1` most probable spans, which the paper scores without making them a tree."""
        from chartless.decoding.binary import best_spans, label_every_span

        labelled = label_every_span(partial(self.network.head, features.boundaries), batch.index)
        return [each.phrases for each in self._assemble(batch, features, best_spans(labelled, batch.index))]

    def _assemble(self, batch: Batch, features: Features, chosen: Candidates) -> list[Tree]:
        index, vocabulary = batch.index, self.collator.vocabulary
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
        vocabulary = self.collator.vocabulary
        return {
            **_describe_reader(self.network.family, self.network.encoder, self.collator.tokenizer),
            "decoder": self.decoder,
            "options": {name: asdict(options) for name, options in self.network.options.items()},
            "labels": list(vocabulary.labels),
            "tags": list(vocabulary.tags),
            "normal_form": vocabulary.normal_form,
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "SpanModel":
        """Build the described model, for the caller to fill with weights. The random state is left as it was."""
        check_format(description)
        family = FAMILIES[description["family"]]
        labels, tags = tuple(description["labels"]), tuple(description["tags"])
        vocabulary = Vocabulary(labels, tags, description.get("normal_form", False))
        options = {name: kind(**description["options"][name]) for name, kind in family.option_types.items()}
        with _building():
            network = family.build(_encoder(description, eager=family.differentiates_encoder), vocabulary, options)
        return cls(network, Collator(_tokenizer(description), vocabulary), description["decoder"])


@dataclass
class MaskedModel:
    """A pretrained transformer. It parses nothing until it is fine-tuned."""

    network: MaskedNetwork
    collator: Collator

    @classmethod
    def over(cls, encoder: TransformerEncoder, tokenizer: SubwordTokenizer) -> "MaskedModel":
        return cls(MaskedNetwork(encoder), Collator(tokenizer, Vocabulary(("",), ())))

    def describe(self) -> dict[str, Any]:
        return _describe_reader(self.network.family, self.network.encoder, self.collator.tokenizer)


Model = SpanModel | MaskedModel | RNNGModel | SequenceModel


def described_model(description: dict[str, Any]) -> Model:
    """Build a model of any family, for the caller to fill with weights."""
    check_format(description)
    if description["family"] in FAMILIES:
        return SpanModel.from_description(description)
    with _building():
        if description["family"] in RNNG_FAMILIES:
            return RNNGModel.from_description(description)
        if description["family"] in SEQUENCE_FAMILIES:
            return SequenceModel.from_description(description)
        encoder = TransformerEncoder.from_description(description["encoder"], eager=False)
        return MaskedModel.over(encoder, _tokenizer(description))


def _describe_reader(family: str, encoder: Encoder, tokenizer: SubwordTokenizer) -> dict[str, Any]:
    return {
        **format_header(family),
        "whole_words": isinstance(tokenizer, WordTokenizer),
        "framing": asdict(tokenizer.framing),
        "encoder": encoder.describe(),
        "tokenizer": tokenizer.backend.to_str(),
    }


def _tokenizer(description: dict[str, Any]) -> SubwordTokenizer:
    kind = WordTokenizer if description.get("whole_words") else SubwordTokenizer
    return kind(Tokenizer.from_str(description["tokenizer"]), Framing(**description["framing"]))


def _encoder(description: dict[str, Any], *, eager: bool) -> Encoder:
    if description["encoder"].get("model_type") == MODEL_TYPE:
        return TransformerEncoder.from_description(description["encoder"], eager=eager)
    # Imported here, so that the transformer variants start without the seconds that `transformers` takes.
    from chartless.networks.encoder import rebuild_encoder

    return rebuild_encoder(description["encoder"], eager=eager)


@contextmanager
def _building() -> Iterator[None]:
    # Weights made in inference mode could not be differentiated through, as gradient decoding needs.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        yield


def check_format(description: Any) -> None:
    """Refuse what this release cannot read."""
    version = description.get("format_version") if isinstance(description, dict) else None
    if not isinstance(version, int):
        raise InputError("it has no format_version, so chartless did not write it")
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format is version {version}, and this release reads up to {FORMAT_VERSION}; upgrade chartless"
        )
    known = (*FAMILIES, MaskedNetwork.family, *RNNG_FAMILIES, *SEQUENCE_FAMILIES)
    if description.get("family") not in known:
        raise InputError(f"its family is {description.get('family')!r}, and this release knows {', '.join(known)}")
