"""A network with its vocabularies: the one path from words to trees, shared by validation and parsing."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from chartless.decoding.decoders import Candidates, Decoder, ScoreSpans, decode, find_candidates
from chartless.encoding.batch import Batch, Collator
from chartless.encoding.spans import SpanIndex
from chartless.encoding.subwords import Framing, SubwordTokenizer, WordTokenizer
from chartless.encoding.vocabulary import Vocabulary
from chartless.errors import InputError
from chartless.inference.formats import FORMAT_VERSION, Provenance, format_header
from chartless.inference.word_models import RNNG_FAMILIES, SEQUENCE_FAMILIES, RNNGModel, SequenceModel
from chartless.networks.bert import BertShape, StoredBert
from chartless.networks.grammar_reader import GrammarReaderNetwork
from chartless.networks.heads import Boundaries
from chartless.networks.learned_chart import LearnedChartNetwork
from chartless.networks.lexicons import LEXICONS, GivenGrammar, grammar_tokenizer
from chartless.networks.masked import MaskedNetwork
from chartless.networks.span_networks import FAMILIES, Features, SpanNetwork
from chartless.networks.transformer import MODEL_TYPE, TransformerEncoder
from chartless.networks.words import Encoder
from chartless.pcfg.grammar import Grammar
from chartless.trees.tree import NO_TAG, Span, Tree

# A view, since users may add their own networks to `FAMILIES`.
_SPAN_FAMILIES = ChainMap(
    FAMILIES, {LearnedChartNetwork.family: LearnedChartNetwork, GrammarReaderNetwork.family: GrammarReaderNetwork}
)


@dataclass
class SpanModel:
    """Everything that parsing needs.

    Attributes:
        decoder: The model's own default.
        screen: Returns the spans that may be phrases, and how many phrases each sentence is expected to have.
    """

    network: SpanNetwork
    collator: Collator
    decoder: Decoder
    provenance: Provenance = field(default_factory=Provenance)
    screen: Callable[[Boundaries, SpanIndex], tuple[Tensor, Tensor]] | None = None

    @torch.no_grad()
    def trees(
        self,
        batch: Batch,
        features: Features,
        decoder: Decoder | None = None,
        score: ScoreSpans | None = None,
        among: Tensor | None = None,
    ) -> list[Tree]:
        """Decode the network's `features` for a batch into a tree for each sentence.

        Args:
            score: Stands in for the network's head, and is asked for each span once.
            among: The spans that `screen` found.
        """
        index, decoder = batch.index, decoder or self.decoder
        score = score or partial(self.network.head, features.boundaries)
        if not self.collator.vocabulary.normal_form:
            return self._assemble(batch, features, decode(find_candidates(score, index, among), index, decoder))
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
        return [
            Tree(words, tags, phrases[number], probabilities[number] if self.network.gives_probabilities else None)
            for number, (words, tags) in enumerate(zip(batch.sentences, self.tags(batch, features), strict=True))
        ]

    def tags(self, batch: Batch, features: Features) -> list[list[str]]:
        """Return each sentence's best tags."""
        if features.tags is None:
            return [[NO_TAG] * len(words) for words in batch.sentences]
        names = map(self.collator.vocabulary.tags.__getitem__, features.tags.argmax(-1).tolist())
        return [list(islice(names, len(words))) for words in batch.sentences]

    def use_grammar(self, grammar: Grammar) -> None:
        """Parse by another grammar from now on, if the model is one that reads a grammar."""
        if not isinstance(self.network, GrammarReaderNetwork):
            raise InputError(f"only a grammar reader takes a grammar, and this is a {self.network.family} model")
        with torch.inference_mode(False):
            self.network.encoder = GivenGrammar.of(grammar).to(self.network.grammar.rules.device)
        self.collator = Collator(grammar_tokenizer(grammar), Vocabulary.from_symbols(grammar.symbols))

    def describe(self) -> dict[str, Any]:
        """Return all but the weights, in plain values. Saved models and checkpoints both store this."""
        vocabulary = self.collator.vocabulary
        return {
            **_describe_reader(self),
            "decoder": self.decoder,
            "options": {name: asdict(options) for name, options in self.network.options.items()},
            "labels": list(vocabulary.labels),
            "tags": list(vocabulary.tags),
            "normal_form": vocabulary.normal_form,
        }

    @classmethod
    def from_description(cls, description: dict[str, Any], *, for_cpu_parsing: bool = False) -> "SpanModel":
        """Build the described model, for the caller to fill with weights. The random state is left as it was."""
        check_format(description)
        family = _SPAN_FAMILIES[description["family"]]
        labels, tags = tuple(description["labels"]), tuple(description["tags"])
        vocabulary = Vocabulary(labels, tags, description.get("normal_form", False))
        options = {name: kind(**description["options"][name]) for name, kind in family.option_types.items()}
        with _building():
            config, eager = description["encoder"], family.differentiates_encoder
            shape = BertShape.of(config) if for_cpu_parsing and not eager else None
            encoder = _encoder(description, eager=eager) if shape is None else StoredBert(config, shape)
            network = family.build(encoder, vocabulary, options)
        return cls(network, Collator(_tokenizer(description), vocabulary), description["decoder"])


@dataclass
class MaskedModel:
    """A pretrained transformer. It parses nothing until it is fine-tuned."""

    network: MaskedNetwork
    collator: Collator
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def over(cls, encoder: TransformerEncoder, tokenizer: SubwordTokenizer) -> "MaskedModel":
        return cls(MaskedNetwork(encoder), Collator(tokenizer, Vocabulary(("",), ())))

    def describe(self) -> dict[str, Any]:
        return _describe_reader(self)


Model = SpanModel | MaskedModel | RNNGModel | SequenceModel


def described_model(description: dict[str, Any], *, for_cpu_parsing: bool = False) -> Model:
    """Build a model of any family, for the caller to fill with weights. One for parsing alone is quicker to build."""
    check_format(description)
    model = _of_family(description, for_cpu_parsing)
    model.provenance = Provenance.from_description(description)
    return model


def _of_family(description: dict[str, Any], for_cpu_parsing: bool) -> Model:
    if description["family"] in _SPAN_FAMILIES:
        return SpanModel.from_description(description, for_cpu_parsing=for_cpu_parsing)
    with _building():
        if description["family"] in RNNG_FAMILIES:
            return RNNGModel.from_description(description)
        if description["family"] in SEQUENCE_FAMILIES:
            return SequenceModel.from_description(description)
        encoder = TransformerEncoder.from_description(description["encoder"], eager=False)
        return MaskedModel.over(encoder, _tokenizer(description))


def _describe_reader(model: SpanModel | MaskedModel) -> dict[str, Any]:
    tokenizer = model.collator.tokenizer
    return {
        **format_header(model.network.family, model.provenance),
        "whole_words": isinstance(tokenizer, WordTokenizer),
        "framing": asdict(tokenizer.framing),
        "encoder": model.network.encoder.describe(),
        "tokenizer": tokenizer.backend.to_str(),
    }


def _tokenizer(description: dict[str, Any]) -> SubwordTokenizer:
    kind = WordTokenizer if description.get("whole_words") else SubwordTokenizer
    return kind(Tokenizer.from_str(description["tokenizer"]), Framing(**description["framing"]))


def _encoder(description: dict[str, Any], *, eager: bool) -> Encoder:
    if (kind := description["encoder"].get("model_type")) in LEXICONS:
        return LEXICONS[kind](**{key: size for key, size in description["encoder"].items() if key != "model_type"})
    if kind == MODEL_TYPE:
        return TransformerEncoder.from_description(description["encoder"], eager=eager)
    # Imported here, so that the transformer variants start without the seconds that `transformers` takes.
    from chartless.inference.stored_encoders import stored_encoder

    return stored_encoder(description["encoder"], eager=eager)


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
    known = (*_SPAN_FAMILIES, MaskedNetwork.family, *RNNG_FAMILIES, *SEQUENCE_FAMILIES)
    if description.get("family") not in known:
        raise InputError(f"its family is {description.get('family')!r}, and this release knows {', '.join(known)}")
