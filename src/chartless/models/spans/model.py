"""The model of a span parser. Validation and parsing both get their trees from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from chartless.errors import InputError, check_choice
from chartless.models.base import FAMILIES, Ability, Blueprint, Description, ScoredTree
from chartless.models.provenance import Provenance
from chartless.models.spans.batch import Batch, Collator
from chartless.models.spans.decoding.constraints import Constraints, make_rules
from chartless.models.spans.decoding.decoders import (
    Candidates,
    DecodeOptions,
    Decoder,
    ScoreSpans,
    decode,
    find_candidates,
    with_roots,
)
from chartless.models.spans.decoding.k_best import MAX_K, MAX_K_BEST_WORDS, has_tree
from chartless.models.spans.encoded_batch import EncodedBatch, best_tags, confidence
from chartless.models.spans.encoder_model import EncoderModel
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.networks import Features, SpanNetwork
from chartless.models.spans.vocabulary import Vocabulary
from chartless.pcfg.grammar import Grammar
from chartless.text.raw_text import Tokenization
from chartless.trees.tree import Span, Tree, has_one_root

# If at least this share of the training trees have a single root, the model gives every tree one.
_NEARLY_ALWAYS = 0.95
# This is `Span._make`, without a call into Python for every phrase.
_new_span = partial(tuple.__new__, Span)


@dataclass
class SpanModel(EncoderModel):
    """A span network, with its vocabularies and its way of choosing spans.

    Attributes:
        decoder: The decoder to use when the caller names none.
        fast_decoder: In a compiled model, stands in for `trees`. It also returns how many phrases each sentence is
            expected to have.
        selection: Which spans may become phrases. For a treebank's model, training chooses it on the dev set.
    """

    network: SpanNetwork
    collator: Collator
    decoder: Decoder
    provenance: Provenance = field(default_factory=Provenance)
    fast_decoder: "Callable[[SpanModel, Batch, Features, Decoder], tuple[list[Tree], list[float]]] | None" = None
    selection: DecodeOptions = field(default_factory=DecodeOptions)

    @property
    def abilities(self) -> set[Ability]:
        probabilities = {Ability.SPAN_PROBABILITIES} if self.network.gives_probabilities else set()
        return {Ability.PARSE, Ability.SCORE_SPANS, *probabilities}

    def _guess_tokenization(self) -> Tokenization:
        vocabulary = self.collator.vocabulary
        return "spaces" if vocabulary.normal_form else "hyphens" if "HYPH" in vocabulary.tags else "ptb"

    def describe(self) -> Description:
        vocabulary = self.collator.vocabulary
        return super().describe() | {
            "decoder": self.decoder,
            "selection": asdict(self.selection),
            "options": {name: asdict(options) for name, options in self.network.options.items()},
            "labels": list(vocabulary.labels),
            "tags": list(vocabulary.tags),
            "normal_form": vocabulary.normal_form,
        }

    @classmethod
    def from_description(cls, description: Description, *, for_cpu_parsing: bool = False) -> Self:
        network_type: type[SpanNetwork] = FAMILIES[description["family"]].network_type
        labels, tags = tuple(description["labels"]), tuple(description["tags"])
        vocabulary = Vocabulary(labels, tags, description.get("normal_form", False))
        options = {name: kind(**description["options"][name]) for name, kind in network_type.option_types.items()}
        plain = for_cpu_parsing and network_type.needs_only_word_vectors
        encoder = cls.described_encoder(description["encoder"], eager=network_type.differentiates_encoder, plain=plain)
        collator = Collator(cls.described_tokenizer(description), vocabulary)
        selection = DecodeOptions(**description.get("selection", {}))
        return cls(
            network_type.build(encoder, vocabulary, options), collator, description["decoder"], selection=selection
        )

    @classmethod
    def from_data(cls, blueprint: Blueprint, trees: Sequence[Tree], grammar: Grammar | None = None) -> Self:
        head = blueprint.options["head"]
        if grammar is not None:
            if not head.tags:
                raise InputError("a grammar's trees need their preterminals, so head.tags cannot be false")
            return cls.from_vocabulary(blueprint, Vocabulary.from_symbols(grammar.symbols), grammar.words)
        vocabulary = Vocabulary.from_trees(trees, binarize=head.binarize, tags=head.tags)
        if len(vocabulary.labels) == 1:
            raise InputError("the training trees hold no phrases, so there is nothing to learn")
        return cls.from_vocabulary(blueprint, vocabulary, (word for tree in trees for word in tree.words))

    @classmethod
    def from_vocabulary(cls, blueprint: Blueprint, vocabulary: Vocabulary, words: Iterable[str]) -> Self:
        """Build an untrained model with these labels and tags. `words` is the training text, for a new tokenizer."""
        encoder, tokenizer = cls.new_encoder(blueprint, words, closed=vocabulary.normal_form)
        network = blueprint.network_type.build(encoder, vocabulary, blueprint.options)
        return cls(network, Collator(tokenizer, vocabulary), blueprint.decoder)

    def _has_symbols(self, symbols: set[str]) -> bool:
        return self.collator.vocabulary.normal_form and {*self.collator.vocabulary.tags} == symbols

    def learn_conventions(self, trees: Sequence[Tree]) -> None:
        if not self.collator.vocabulary.normal_form:
            rooted = sum(map(has_one_root, trees))
            self.selection = replace(self.selection, single_root=rooted >= _NEARLY_ALWAYS * len(trees))

    def names_in(self, trees: Sequence[Tree]) -> dict[str, Sequence[str]]:
        needed = Vocabulary.from_trees(trees, tags=bool(self.collator.vocabulary.tags))
        return {"labels": needed.labels, "tags": needed.tags}

    def check(self, words: Sequence[str]) -> None:
        super().check(words)
        self.network.check_length(len(words))
        self.collator.tokenizer.check(words)

    def prefers_fp32(self) -> bool:
        return self.network.prefers_fp32()

    def fix_for_parsing(self) -> None:
        self.network.fix_for_parsing()

    def choose_decoder(self, decoder: str | None) -> str:
        check_choice("decoder", decoder := decoder or self.decoder, Decoder)
        return decoder

    def parse(self, batch: Batch, decoder: str, search: Any = None) -> list[ScoredTree]:
        return self._best(EncodedBatch(self.network, self.collator.vocabulary, batch), cast(Decoder, decoder))

    def _best(self, encoded: EncodedBatch, decoder: Decoder) -> list[ScoredTree]:
        batch, features = encoded.batch, encoded.features
        if self.fast_decoder is None:
            score, counts = encoded.counting(partial(self.network.head, features.boundaries), batch.index)
            trees, expected = self.trees(batch, features, decoder, score), counts.tolist()
        else:
            trees, expected = self.fast_decoder(self, batch, features, decoder)
        return [ScoredTree(tree, confidence(tree, count)) for tree, count in zip(trees, expected, strict=True)]

    def check_exact_search(self, words: Sequence[str], constraints: Constraints | None, k: int | None) -> None:
        """Raise `InputError` if `parse_exactly` cannot serve this sentence."""
        if k is not None and not (isinstance(k, int) and 1 <= k <= MAX_K):
            raise InputError(f"the number of best trees must be from 1 to {MAX_K:,}, not {k!r}")
        if k is not None and k > 1 and len(words) > MAX_K_BEST_WORDS:
            raise InputError(
                f"the sentence has {len(words):,} words, and the limit for k best trees is {MAX_K_BEST_WORDS}"
            )
        if constraints is not None:
            vocabulary = self.collator.vocabulary
            rules = make_rules(constraints, len(words), vocabulary)
            # A treebank's model always has a tree, since it can leave out every span that is not required.
            if vocabulary.normal_form and rules.allowed and not has_tree(len(words), vocabulary, rules):
                raise InputError("a model of a grammar gives only full binary trees, and none obeys the constraints")

    def parse_exactly(
        self, batch: Batch, decoder: str, constraints: Sequence[Constraints | None], k: int | None
    ) -> list[list[ScoredTree]]:
        """Return each sentence's `k` best trees that obey its constraints.

        Without `k`, a sentence that has no constraints gets the decoder's tree.
        """
        encoded = EncodedBatch(self.network, self.collator.vocabulary, batch)
        plain = [] if k or all(constraints) else self._best(encoded, cast(Decoder, decoder))
        return [
            encoded.k_best(row, k or 1, own, self.selection) if k or own else [plain[row]]
            for row, own in enumerate(constraints)
        ]

    def span_chart(self, batch: Batch, decoder: str) -> tuple[ScoredTree, NDArray[np.float32], NDArray[np.object_]]:
        """Return one sentence's tree, and each span's probability and best label."""
        encoded = EncodedBatch(self.network, self.collator.vocabulary, batch)
        (best,), (probabilities, labels) = self._best(encoded, cast(Decoder, decoder)), encoded.chart(0)
        return best, probabilities.numpy(), np.array(self.collator.vocabulary.labels, dtype=object)[labels.numpy()]

    @torch.no_grad()
    def trees(
        self,
        batch: Batch,
        features: Features,
        decoder: Decoder | None = None,
        score: ScoreSpans | None = None,
    ) -> list[Tree]:
        """Decode the network's `features` for a batch into a tree for each sentence.

        Args:
            score: Stands in for the network's head, and is asked for each span once.
        """
        return self._assemble(batch, *self.choose(batch, features, decoder or self.decoder, score))

    def choose(
        self,
        batch: Batch,
        features: Features,
        decoder: Decoder,
        score: ScoreSpans | None = None,
    ) -> tuple[Features, Candidates]:
        """Return the features whose tags the trees get, and the trees' spans in bracket order. See `trees`."""
        index, score = batch.index, score or partial(self.network.head, features.boundaries)
        if not self.collator.vocabulary.normal_form:
            return features, decode(self._candidates(features, index, score), index, decoder)
        # Imported here, so that treebank models start without numba.
        from chartless.models.spans.decoding.binary import decode_binary, label_every_span

        return features, decode_binary(label_every_span(score, index), index, decoder)

    @torch.no_grad()
    def trees_by_bonus(self, batch: Batch, features: Features, bonuses: Sequence[float]) -> list[list[Tree]]:
        """Return the trees that each bonus would give in place of the model's own. The spans are scored only once."""
        index, most = batch.index, max(bonuses)
        generous = replace(self, selection=replace(self.selection, bonus=most))
        found = generous._candidates(features, index)
        lowered = (found._replace(margin=found.margin - (most - bonus)) for bonus in bonuses)
        chosen = (decode(each.select(each.margin > 0), index, self.decoder) for each in lowered)
        return [self._assemble(batch, features, each) for each in chosen]

    def _candidates(self, features: Features, index: SpanIndex, score: ScoreSpans | None = None) -> Candidates:
        head = partial(self.network.head, features.boundaries)
        found = find_candidates(score or head, index, self.selection.bonus)
        return with_roots(found, head, index, self.collator.vocabulary) if self.selection.single_root else found

    @torch.no_grad()
    def raw_spans(self, batch: Batch, features: Features) -> list[tuple[Span, ...]]:
        """Return each sentence's `T - 1` most probable spans, which the paper scores without making them a tree."""
        from chartless.models.spans.decoding.binary import best_spans, label_every_span

        labelled = label_every_span(partial(self.network.head, features.boundaries), batch.index)
        return [each.phrases for each in self._assemble(batch, features, best_spans(labelled, batch.index))]

    def _assemble(self, batch: Batch, features: Features, chosen: Candidates) -> list[Tree]:
        index = batch.index
        columns = (*index.locate(index.spans.select(chosen.number)), chosen.label, chosen.log_probability.exp())
        return self.build_trees(batch, features, zip(*(column.tolist() for column in columns), strict=True))

    def build_trees(
        self, batch: Batch, features: Features, spans: Iterable[tuple[int, int, int, int, float]]
    ) -> list[Tree]:
        """Return the trees of the spans `(sentence, start, end, label, probability)`, which come in bracket order."""
        chains = self.collator.vocabulary.chains
        phrases: list[list[Span]] = [[] for _ in batch.sentences]
        probabilities: list[list[float]] = [[] for _ in batch.sentences]
        for sentence, start, end, label, probability in spans:
            for name in chains[label]:
                phrases[sentence].append(_new_span((start, end, name)))
                probabilities[sentence].append(probability)
        tags, is_probable = best_tags(batch, features, self.collator.vocabulary), self.network.gives_probabilities
        return [
            Tree(words, tags[number], phrases[number], probabilities[number] if is_probable else None)
            for number, words in enumerate(batch.sentences)
        ]
