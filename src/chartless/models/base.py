"""The interface that every model offers, and the registry of the families of models.

`Model` has what every caller needs: saying what it can do, being built and saved, and parsing. The methods of the other
abilities are on the classes that have them, which `Ability` names. A caller asks with `can` or `require` first.
"""

from collections import UserDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

from chartless.errors import InputError
from chartless.models.provenance import Provenance
from chartless.text.raw_text import Tokenization
from chartless.text.words import check_sentence
from chartless.trees.tree import Tree

if TYPE_CHECKING:
    from chartless.pcfg.grammar import Grammar

# Everything about a model but its weights, in JSON values. Saved models and checkpoints both store one.
Description = dict[str, Any]

# Version 2 added the transformer variants, models of a grammar and masked language models.
# Version 3 added RNNGs and their baselines, and provenance.
# Version 4 added learned charts and grammar readers.
# Version 5 added the checksum, 8-bit weights, the selection of phrases and `head.capitals`.
# Version 6 added the tree CRF, and new options of RNNGs and language models.
# Version 7 names the class of the package's own transformer, which may be a user's.
FORMAT_VERSION = 7


class Ability(Enum):
    """Something that only some models can do. Each value names those models, for error messages.

    A model that has an ability must define its methods, which are documented on these classes:

    - `PARSE`: `Model.choose_decoder` and `parse`. `READ_GRAMMAR`: `Model.use_grammar`.
    - `SCORE_SPANS`: `SpanModel.check_exact_search` and `parse_exactly`. `SPAN_PROBABILITIES`: `SpanModel.span_chart`.
    - `PREFIX_PROBABILITIES`: `WordModel.read` and `knows`.
    - `GENERATE`: `RNNGModel.sample` and `propose_with`.
    """

    PARSE = "a parser"
    SCORE_SPANS = "a span parser"
    SPAN_PROBABILITIES = "a span parser with probabilities"
    READ_GRAMMAR = "a grammar reader"
    PREFIX_PROBABILITIES = "a generative RNNG, or an LSTM or Kneser-Ney language model"
    DERIVE = "an RNNG"
    GENERATE = "a generative RNNG"
    PROPOSE = "a discriminative RNNG"


class ScoredTree(NamedTuple):
    """A tree, with the `confidence` and `score` that its `Parse` will have."""

    tree: Tree
    confidence: float | None = None
    score: float | None = None


class Blueprint(NamedTuple):
    """All that a new model is built from, apart from the data. A LightningModule makes one from its arguments.

    Attributes:
        network_type: The network's class: one in `FAMILIES`, or a subclass. Any other is taken for a span network.
        options: The module's `network_options`.
        encoder: The encoder's options, if the network has an encoder to choose.
        encoder_type: The class of the package's own transformer, or `None` for a Hugging Face encoder.
        decoder: The default decoder of a span parser.
    """

    network_type: Any
    options: dict[str, Any]
    encoder: Any = None
    encoder_type: Any = None
    decoder: Any = None

    def build(self, trees: Sequence[Tree], grammar: "Grammar | None" = None) -> "Model":
        """Return an untrained model of the network's family. See `Model.from_data`."""
        return _nearest_family(self.network_type).model_type.from_data(self, trees, grammar)


class Model:
    """A network with its vocabularies. Training, validation and parsing all go through it, so they cannot disagree.

    Attributes:
        network: The torch module. Its `family` is its key in `FAMILIES`, and its `summary` says in a phrase what it is.
        collator: Makes the network's batches from lists of words, and from gold trees if there are any.
        provenance: What the model remembers of its training data.
    """

    network: Any
    collator: Any
    provenance: Provenance
    # How many padded tokens a batch holds on a CPU, unless the caller chooses.
    cpu_batch_tokens: ClassVar[int] = 1_024

    # What it is, and what it can do

    @property
    def family(self) -> str:
        """The model's key in `FAMILIES`."""
        return cast(str, self.network.family)

    @property
    def abilities(self) -> set[Ability]:
        """All that the model can do."""
        return set()

    def can(self, ability: Ability) -> bool:
        """Tell whether the model has the ability."""
        return ability in self.abilities

    def require(self, ability: Ability, task: str) -> None:
        """Raise `InputError` unless the model has the ability. `task` completes "only a span parser ..."."""
        if not self.can(ability):
            raise InputError(f"only {ability.value} {task}, and this is {self.network.summary}")

    @property
    def tokenization(self) -> Tokenization:
        """How the training data splits words. For a model saved without that record, its vocabularies tell."""
        return self.provenance.tokenization or self._guess_tokenization()

    def _guess_tokenization(self) -> Tokenization:
        return "ptb"

    # Saving and loading

    def describe(self) -> Description:
        """Return everything that `from_description` needs, which is all but the weights."""
        return {"format_version": FORMAT_VERSION, "family": self.family, **self.provenance.describe()}

    @classmethod
    def from_description(cls, description: Description, *, for_cpu_parsing: bool = False) -> Self:
        """Build the model with untrained weights. `for_cpu_parsing` promises that it will never be trained."""
        raise NotImplementedError

    @classmethod
    def split_files(cls, description: Description) -> dict[str, str]:
        """Take the bulky parts out of a description, and return them as the texts of files, by name."""
        raise NotImplementedError

    @classmethod
    def join_files(cls, description: Description, read: Callable[..., Any]) -> None:
        """Put back what `split_files` took out. `read(name)` gives a file's JSON, or with `as_text` its text."""
        raise NotImplementedError

    # Training

    @classmethod
    def from_data(cls, blueprint: Blueprint, trees: Sequence[Tree], grammar: "Grammar | None" = None) -> Self:
        """Build an untrained model. Its vocabularies come from the grammar if there is one, or else from the trees."""
        raise NotImplementedError

    def check_grammar(self, grammar: "Grammar") -> None:
        """Raise `InputError` unless the model was built for this grammar's words and symbols."""
        if unknown := self._unknown_words(grammar.words):
            raise InputError(f"the model is another grammar's: it lacks {len(unknown)} word(s), first {min(unknown)!r}")
        if not self._has_symbols({*grammar.symbols}):
            raise InputError("the model was not trained on this grammar: their symbols differ")

    def _unknown_words(self, words: Sequence[str]) -> set[str]:
        return set()

    def _has_symbols(self, symbols: set[str]) -> bool:
        return True

    def learn_conventions(self, trees: Sequence[Tree]) -> None:
        """Note any convention of the training trees that the model's own trees should keep."""

    def names_in(self, trees: Sequence[Tree]) -> dict[str, Sequence[str]]:
        """Return the `labels` and `tags` that the model needs to predict these trees, as `describe` would list them."""
        return {}

    def missing_names(self, trees: Sequence[Tree]) -> dict[str, list[str]]:
        """Return those of `names_in` that the model lacks, sorted."""
        known = self.describe()
        return {kind: sorted({*names} - {*known[kind]}) for kind, names in self.names_in(trees).items()}

    def rows_after_labels(self, weight: str) -> int:
        """Return how many rows the named weight has after those of the labels. New labels go before them."""
        return 0

    # Running

    def check(self, words: Sequence[str]) -> None:
        """Raise `InputError` if the sentence is not a list of words, or is beyond the model's limits."""
        check_sentence(words)

    def prefers_fp32(self) -> bool:
        """Tell whether the model runs in fp32 unless it is told otherwise."""
        return True

    def fix_for_parsing(self) -> None:
        """Drop whatever only training needs, to run faster."""

    def choose_decoder(self, decoder: str | None) -> str:
        """Return the named decoder if the model has it, or its default one. Needs `PARSE`."""
        raise NotImplementedError

    def parse(self, batch: Any, decoder: str, search: Any) -> list[ScoredTree]:
        """Return the tree of each sentence in a batch. `search` is an RNNG's `SearchOptions`. Needs `PARSE`."""
        raise NotImplementedError

    def use_grammar(self, grammar: "Grammar") -> None:
        """Parse by this grammar from now on. Needs `READ_GRAMMAR`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Family:
    """Where the classes of one family are. They are named as `module:Class`, and imported only when they are needed.

    Attributes:
        model: Its `Model`, in `chartless.models`.
        network: Its network, in `chartless.models`; or the class itself.
        modules: The LightningModules that train it, in `chartless.lightning_modules`.
    """

    model: str
    network: str | type
    modules: Sequence[str] = ()

    @property
    def model_type(self) -> type[Model]:
        """The family's `Model` class."""
        return cast(type[Model], resolve_name(f"chartless.models.{self.model}"))

    @property
    def network_type(self) -> Any:
        """The family's network class."""
        return resolve_name(f"chartless.models.{self.network}") if isinstance(self.network, str) else self.network

    @property
    def module_types(self) -> list[Any]:
        """The classes of the family's LightningModules. Asking for them imports Lightning."""
        return [resolve_name(f"chartless.lightning_modules.{path}") for path in self.modules]


_SPANS, _CHARTS = "spans.model:SpanModel", "charts.model:ChartModel"
_RNNG, _SEQUENCE = "rnng.model:RNNGModel", "rnng.model:SequenceModel"


class _Registry(UserDict[str, Family]):
    def __setitem__(self, name: str, entry: Family | type) -> None:
        if isinstance(entry, type) and name in self and isinstance(self[name].network, str):
            raise InputError(f"the family {name!r} is chartless's own; give {entry.__name__} a family of another name")
        super().__setitem__(name, entry if isinstance(entry, Family) else Family(_nearest_family(entry).model, entry))


def _nearest_family(network_type: type) -> Family:
    """Return the family of a network's class or of its nearest parent. Any other class is taken for a span network."""
    families = {each.network_type: each for each in FAMILIES.values()}
    return next((families[base] for base in network_type.__mro__ if base in families), FAMILIES["span"])


_VARIANTS = ["variants:Transformer", "variants:SharedLayers", "variants:CopyGate"]
FAMILIES = _Registry(
    {
        "span": Family(
            _SPANS,
            "spans.networks:ClassifierNetwork",
            ["span_classifier:SpanClassifier", *_VARIANTS, "distillation:DistilledClassifier"],
        ),
        "gradient": Family(
            _SPANS,
            "spans.networks:GradientNetwork",
            ["gradient_decoding:GradientDecoding", "variants:SharedGradientDecoding"],
        ),
        "chart": Family(_SPANS, "spans.networks:ChartNetwork", ["chart_parser:ChartParser"]),
        "tree-crf": Family(_SPANS, "spans.tree_crf:TreeCRFNetwork", ["tree_crf:TreeCRF"]),
        "masked": Family("spans.masked:MaskedModel", "spans.masked:MaskedNetwork", ["pretraining:MaskedLanguageModel"]),
        "learned-chart": Family(_CHARTS, "charts.learned_chart:LearnedChartNetwork", ["learned_charts:LearnedChart"]),
        "grammar-reader": Family(
            _CHARTS, "charts.grammar_reader:GrammarReaderNetwork", ["learned_charts:GrammarReader"]
        ),
        "discriminative-rnng": Family(_RNNG, "rnng.network:RNNG", ["rnng:DiscriminativeRNNG"]),
        "generative-rnng": Family(_RNNG, "rnng.network:RNNG", ["rnng:GenerativeRNNG"]),
        "lstm": Family(_SEQUENCE, "rnng.lstm:LSTMNetwork", ["language_models:LSTMLanguageModel"]),
        "kneser-ney": Family(_SEQUENCE, "rnng.kneser_ney:KneserNeyNetwork", ["language_models:KneserNey"]),
    }
)
"""Every family, by the name that saved models store. A subclass of `SpanNetwork` is added as it is defined."""
