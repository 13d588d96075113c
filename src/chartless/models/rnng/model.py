"""RNNGs and language models with their vocabularies: the one path to trees and probabilities, for every caller."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from chartless.errors import InputError
from chartless.limits import MAX_SUBWORDS
from chartless.models.base import Ability, Blueprint, Description, Model, ScoredTree
from chartless.models.locations import LEXICONS
from chartless.models.provenance import Provenance
from chartless.models.rnng.batch import ActionSet, WordBatch, WordCollator
from chartless.models.rnng.kneser_ney import KneserNeyNetwork, NGramOptions
from chartless.models.rnng.lexicon import AnyLexicon, Lexicon, lexicon_from_description, new_lexicon
from chartless.models.rnng.lstm import LSTMNetwork, LSTMOptions
from chartless.models.rnng.network import RNNG, GenerativeOptions, RNNGOptions
from chartless.models.rnng.search.beam import BeamSearch
from chartless.models.rnng.search.generation import generate
from chartless.models.rnng.search.importance import greedy_derivations, sample_derivations, weigh
from chartless.models.rnng.search.options import Search as Search
from chartless.models.rnng.search.options import SearchOptions as SearchOptions
from chartless.models.rnng.search.particles import ParticleSearch
from chartless.models.rnng.subwords import SubwordLexicon
from chartless.text.raw_text import Tokenization
from chartless.trees.tree import Tree

if TYPE_CHECKING:
    from chartless.pcfg.grammar import Grammar

_SAMPLES_AT_ONCE = 256
# Sentences are searched together until they have so many derivations, which bounds memory.
_CPU_DERIVATIONS, _ACCELERATOR_DERIVATIONS = 4_000, 25_600
# A word-by-word search starts a sentence whenever another ends, so it takes so many times as many sentences.
_WAVES = 8


class Reading(NamedTuple):
    """What a model makes of one sentence. What it does not find is `None`.

    Attributes:
        log_prob: `log p(words)`, the end included. An RNNG's is a lower bound by beam, or else an estimate.
        word_log_probs: Each word's, given the words before it.
        effective_samples: Of importance sampling.
    """

    tree: Tree | None = None
    log_prob: float | None = None
    word_log_probs: list[float] | None = None
    effective_samples: float | None = None


class WordModel(Model):
    """A model that reads words one at a time, and numbers them by a lexicon."""

    collator: WordCollator
    # Recurrent models take many small steps, whose overhead a larger batch shares.
    cpu_batch_tokens = 4_096

    def read(self, batch: WordBatch, search: SearchOptions, decoder: str | None = None) -> list[Reading]:
        """Return the probability of each sentence in a batch, and of its words."""
        raise NotImplementedError

    def knows(self, word: str) -> bool:
        """Tell whether the word has a probability of its own, and not only its class."""
        return self.collator.lexicon.knows(word)

    def _unknown_words(self, words: Sequence[str]) -> set[str]:
        return {word for word in words if not self.knows(word)}

    def check(self, words: Sequence[str]) -> None:
        super().check(words)
        # A character has at most four bytes, so most sentences need not be spelt to be checked.
        if 4 * sum(map(len, words)) + len(words) > MAX_SUBWORDS:
            counts = accumulate(len(self.collator.lexicon.encode([word])) for word in words)
            if any(count > MAX_SUBWORDS for count in counts):
                raise InputError(f"the sentence's {len(words):,} words make more than {MAX_SUBWORDS:,} subwords")

    def _guess_tokenization(self) -> Tokenization:
        lexicon = self.collator.lexicon
        # The commonest words come first, and a hyphen is among them only where it is split off.
        return "spaces" if lexicon.closed else "hyphens" if "-" in lexicon.words[:50] else "ptb"

    def describe(self) -> Description:
        fields = asdict(self.collator.lexicon)
        words = {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
        return super().describe() | {"options": asdict(self.network.options), "lexicon": words}

    @classmethod
    def split_files(cls, description: Description) -> dict[str, str]:
        return {LEXICONS: json.dumps([each.pop("lexicon") for each in _and_proposal(description)])}

    @classmethod
    def join_files(cls, description: Description, read: Callable[..., Any]) -> None:
        for each, lexicon in zip(_and_proposal(description), read(LEXICONS), strict=True):
            each["lexicon"] = lexicon


@dataclass
class RNNGModel(WordModel):
    """An RNNG. A generative one may have a `proposal`, the discriminative one that it samples trees from."""

    network: RNNG
    collator: WordCollator
    proposal: "RNNGModel | None" = None
    provenance: Provenance = field(default_factory=Provenance)
    # A search takes some steps for each word of a batch's longest sentence, and spends little on padding.
    cpu_batch_tokens = 65_536

    @classmethod
    def new(cls, lexicon: AnyLexicon, labels: Sequence[str], options: RNNGOptions) -> Self:
        network = RNNG(len(lexicon), len(labels), options)
        actions = ActionSet(tuple(labels), options.max_open, network.max_words, network.order)
        return cls(network, WordCollator(lexicon, actions))

    @classmethod
    def from_data(cls, blueprint: Blueprint, trees: Sequence[Tree], grammar: "Grammar | None" = None) -> Self:
        labels = grammar.symbols if grammar else {phrase.label for tree in trees for phrase in tree.phrases}
        if not labels:
            raise InputError("the training trees hold no phrases, so there is nothing to learn")
        shape = blueprint.options["network"]
        lexicon = new_lexicon(trees, grammar, blueprint.options["min_count"], getattr(shape, "subwords", None))
        model = cls.new(lexicon, sorted(labels), shape)
        model.check_derivable(trees)
        if not model.network.generative and isinstance(lexicon, Lexicon):
            # In training, a word that occurs only once is sometimes read as its unknown-word class.
            counts = Counter(index for tree in trees for index in lexicon.encode(tree.words))
            once = [index for index, count in counts.items() if count == 1 and lexicon.knows(lexicon.words[index])]
            classes = [lexicon.class_id(lexicon.words[index]) for index in once]
            model.network.stand_ins[once] = torch.tensor(classes).long()
        return model

    def check_derivable(self, trees: Iterable[Tree]) -> None:
        """Raise `InputError` for the first training tree that the model's actions cannot build."""
        for tree in trees:
            if obstacle := self.actions.obstacle(tree):
                raise InputError(f"the training tree that begins {' '.join(tree.words[:6])!r} {obstacle}")

    def _has_symbols(self, symbols: set[str]) -> bool:
        return {*self.actions.labels} == symbols

    @property
    def actions(self) -> ActionSet:
        assert self.collator.actions is not None
        return self.collator.actions

    @property
    def abilities(self) -> set[Ability]:
        own = {Ability.GENERATE, Ability.PREFIX_PROBABILITIES} if self.network.generative else {Ability.PROPOSE}
        return {Ability.PARSE, Ability.DERIVE, *own}

    def names_in(self, trees: Sequence[Tree]) -> dict[str, Sequence[str]]:
        return {"labels": tuple({phrase.label for tree in trees for phrase in tree.phrases})}

    def rows_after_labels(self, weight: str) -> int:
        # These two tables end with a row for the start of a derivation.
        return int(weight.endswith(("label_embeddings.weight", "action_embeddings.weight")))

    def choose_decoder(self, decoder: str | None) -> str:
        """Return the named search if the model can run it, or its default one."""
        choices = (
            ["importance"] * bool(self.proposal) + ["particles", "beam"] if self.network.generative else ["greedy"]
        )
        if decoder == "importance" and choices[0] == "particles":
            raise InputError("importance sampling needs a discriminative RNNG as the proposal")
        if decoder not in (None, *choices):
            raise InputError(f"this RNNG has no decoder {decoder!r}; choose from {', '.join(choices)}")
        return decoder or choices[0]

    def propose_with(self, proposal: "RNNGModel") -> None:
        """Take a proposal, which from now on moves and is saved with the network."""
        if differing := set(self.actions.labels) ^ set(proposal.actions.labels):
            raise InputError(f"the proposal must be trained on the same labels; only one has {min(differing)!r}")
        if proposal.actions.max_open != self.actions.max_open:
            raise InputError(f"the proposal's max_open is {proposal.actions.max_open}, not {self.actions.max_open}")
        self.proposal = proposal
        self.network.proposal = proposal.network.requires_grad_(False).train(self.network.training)

    def check(self, words: Sequence[str]) -> None:
        super().check(words)
        if len(words) > self.actions.max_words:
            raise InputError(
                f"the sentence has {len(words):,} words, and the model's max_words is {self.actions.max_words}"
            )

    @torch.no_grad()
    def read(self, batch: WordBatch, search: SearchOptions, decoder: str | None = None) -> list[Reading]:
        """Search for each sentence's tree."""
        self.check(max(batch.sentences, key=len))
        decoder = search.decoder_for(self, decoder)
        if decoder == "greedy":
            return list(map(Reading, self._trees(greedy_derivations(self.network, batch), batch)))
        width = max(
            size for name, size in search.of(decoder, self.network.order).items() if name not in ("seed", "flatten")
        )
        size = max(1, (_CPU_DERIVATIONS if batch.words.is_cpu else _ACCELERATOR_DERIVATIONS) // width)
        run: Callable[[WordBatch, SearchOptions], Iterator[Reading]] = self._by_samples
        if decoder != "importance":
            run, size = partial(self._word_by_word, decoder=decoder, at_once=size), _WAVES * size
        parts = (batch.sentences[start : start + size] for start in range(0, len(batch.sentences), size))
        return [each for part in parts for each in run(self.collator(part).to(batch.words.device), search)]

    def parse(self, batch: WordBatch, decoder: str, search: SearchOptions) -> list[ScoredTree]:
        return [ScoredTree(cast(Tree, each.tree)) for each in self.read(batch, search, decoder)]

    def sample(self, count: int, *, seed: int, max_words: int) -> Iterator[Tree]:
        """Stream random sentences with their trees."""
        random, lexicon = np.random.default_rng(seed), self.collator.lexicon
        ends_word = lexicon.ends_word if isinstance(lexicon, SubwordLexicon) else None
        for done in range(0, count, _SAMPLES_AT_ONCE):
            with torch.no_grad():
                drawn = generate(self.network, min(_SAMPLES_AT_ONCE, count - done), random, max_words, ends_word)
            for derivation, words, _ in drawn:
                yield self.actions.decode(derivation, lexicon.decode(words))

    def describe(self) -> dict[str, Any]:
        own = {"labels": list(self.actions.labels), "proposal": self.proposal and self.proposal.describe()}
        return super().describe() | own

    @classmethod
    def from_description(cls, description: Description, *, for_cpu_parsing: bool = False) -> Self:
        kind = GenerativeOptions if description["family"] == "generative-rnng" else RNNGOptions
        options = kind(**description["options"])
        model = cls.new(lexicon_from_description(description["lexicon"]), description["labels"], options)
        if description["proposal"]:
            model.propose_with(cls.from_description(description["proposal"]))
        return model

    def _word_by_word(self, batch: WordBatch, search: SearchOptions, decoder: str, at_once: int) -> Iterator[Reading]:
        kind = BeamSearch if decoder == "beam" else ParticleSearch
        found = kind(self.network, batch, **search.of(decoder, self.network.order)).run(at_once)
        # Neither rounding nor the particles' noise may make a nearly certain word's surprisal negative.
        steps = np.diff(found.prefixes, prepend=0).clip(max=0)
        return map(Reading, self._trees(found.derivations, batch), found.log_probs.tolist(), _unpadded(steps, batch))

    def _by_samples(self, batch: WordBatch, search: SearchOptions) -> Iterator[Reading]:
        assert self.proposal is not None
        own = self.proposal.collator(batch.sentences).to(batch.words.device)
        draws = sample_derivations(self.proposal.network, own, **search.of("importance"))
        found = weigh(self.network, batch, draws, partial(self.actions.translate, source=self.proposal.actions))
        figures = zip(found.log_probs.tolist(), found.effective_samples.tolist(), strict=True)
        for tree, (log_prob, effective) in zip(self._trees(found.derivations, batch), figures, strict=True):
            yield Reading(tree, log_prob, effective_samples=effective)

    def _trees(self, derivations: list[list[int]], batch: WordBatch) -> Iterator[Tree]:
        return map(self.actions.decode, derivations, batch.sentences)


@dataclass
class SequenceModel(WordModel):
    """A language model that knows nothing of trees."""

    network: LSTMNetwork | KneserNeyNetwork
    collator: WordCollator
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def from_data(cls, blueprint: Blueprint, trees: Sequence[Tree], grammar: "Grammar | None" = None) -> Self:
        options, counts = blueprint.options, blueprint.network_type is KneserNeyNetwork
        shape = NGramOptions(order=options["order"], subwords=options["subwords"]) if counts else options["network"]
        lexicon = new_lexicon(trees, grammar, options["min_count"], shape.subwords)
        if not counts:
            return cls(blueprint.network_type(len(lexicon), shape), WordCollator(lexicon))
        sentences = [lexicon.encode(tree.words) for tree in trees]
        return cls(KneserNeyNetwork.count(sentences, len(lexicon), shape), WordCollator(lexicon))

    @property
    def abilities(self) -> set[Ability]:
        return {Ability.PREFIX_PROBABILITIES}

    @torch.no_grad()
    def read(self, batch: WordBatch, search: SearchOptions, decoder: str | None = None) -> list[Reading]:
        """Return exact probabilities, for which no search is needed."""
        log_probs = self.network(batch)
        figures = zip(log_probs.sum(1).tolist(), _unpadded(log_probs, batch), strict=True)
        return [Reading(None, *each) for each in figures]

    def describe(self) -> dict[str, Any]:
        own = {"sizes": self.network.sizes} if isinstance(self.network, KneserNeyNetwork) else {}
        return super().describe() | own

    @classmethod
    def from_description(cls, description: Description, *, for_cpu_parsing: bool = False) -> Self:
        lexicon, options = lexicon_from_description(description["lexicon"]), description["options"]
        if description["family"] == LSTMNetwork.family:
            return cls(LSTMNetwork(len(lexicon), LSTMOptions(**options)), WordCollator(lexicon))
        return cls(KneserNeyNetwork(len(lexicon), NGramOptions(**options), description["sizes"]), WordCollator(lexicon))


def _and_proposal(description: Description) -> list[Description]:
    return [description, description["proposal"]] if description.get("proposal") else [description]


def _unpadded(table: Tensor | NDArray[np.float64], batch: WordBatch) -> list[list[float]]:
    return [row[: len(words)] for row, words in zip(table.tolist(), batch.sentences, strict=True)]
