"""What a model remembers about the data that it was trained on."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, get_args

from chartless.text.raw_text import Tokenization, recognise_tokenization
from chartless.text.sentence_ends import find_abbreviations
from chartless.trees.tree import Tree

_ENGLISH = ("craft", "masc", "english-text", "english-law-and-dialogue", "ptb")
_LANGUAGES = dict.fromkeys(_ENGLISH, "en") | {"icon": "id", "ctb": "zh"}
GRAMMAR, UNKNOWN_CORPUS = "grammar", "unknown"
# The stored tokenization of a model that does not know its own.
_UNKNOWN_TOKENIZATION = "pretokenized"
_KINDS = {"corpus": str, "trees": int, "encoder": str}


@dataclass(frozen=True)
class Provenance:
    """What a model remembers of its training. What is not known is `None`.

    Attributes:
        tokenization: How the training data splits words.
        abbreviations: The training words that keep a final period, in lower case and without that period.
        corpus: The name of a known treebank, or `grammar` for sampled sentences. Several names are joined by `+`.
        trees: How many training trees there were.
        encoder: The Hugging Face Hub id of the encoder that training started from.
        card: The saved model's card, if a user has edited it. It goes with copies of the model, until it is retrained.
    """

    tokenization: Tokenization | None = None
    abbreviations: tuple[str, ...] = ()
    corpus: str | None = None
    trees: int | None = None
    encoder: str | None = None
    card: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def language(self) -> str | None:
        """The code of the language, such as `en`, if all the training data is known to be in one."""
        languages = {_LANGUAGES.get(name) for name in (self.corpus or "").split("+")}
        return languages.pop() if len(languages) == 1 else None

    def describe(self) -> dict[str, Any]:
        """Return its part of a model's description."""
        training = {name: getattr(self, name) for name in _KINDS} | {"abbreviations": list(self.abbreviations)}
        return {"tokenization": self.tokenization or _UNKNOWN_TOKENIZATION, "training": training}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Provenance":
        style, training = description.get("tokenization"), description.get("training") or {}
        known = {name: training[name] for name, kind in _KINDS.items() if isinstance(training.get(name), kind)}
        abbreviations = tuple(map(str, training.get("abbreviations", ())))
        return cls(style if style in get_args(Tokenization) else None, abbreviations, **known)


class _Trainable(Protocol):
    """What these functions need of a `Model`."""

    network: Any
    provenance: Provenance

    @property
    def tokenization(self) -> Tokenization: ...
    def learn_conventions(self, trees: Sequence[Tree]) -> None: ...


AnyModel = TypeVar("AnyModel", bound=_Trainable)


def record_provenance(model: AnyModel, trees: Sequence[Tree], corpus: str | None) -> AnyModel:
    """Note in a new model how its training trees are written and which treebank they are from, and return it.

    Args:
        trees: The training trees, or none if the data is sampled from a grammar.
    """
    if trees:
        sentences, corpus = [tree.words for tree in trees], None if corpus == "auto" else corpus
        style, abbreviations = recognise_tokenization(sentences), find_abbreviations(sentences)
        model.provenance = Provenance(style, abbreviations, corpus, len(trees), _encoder_id(model))
        model.learn_conventions(trees)
    else:
        model.provenance = Provenance("spaces", corpus=GRAMMAR, encoder=_encoder_id(model))
    return model


def record_fine_tuning(model: AnyModel, trees: Sequence[Tree], corpus: str | None) -> AnyModel:
    """Add new training trees to a trained model's record, and return it. The earlier data keeps its credit."""
    if not trees:
        return model
    old, old_style = model.provenance, model.tokenization
    new = record_provenance(model, trees, corpus).provenance
    # Trees with no hyphen at all say nothing about how hyphens are split.
    shows_style = any("-" in word.strip("-") or word == "-" for tree in trees for word in tree.words)
    corpora = dict.fromkeys(name for each in (old, new) for name in (each.corpus or UNKNOWN_CORPUS).split("+"))
    model.provenance = Provenance(
        tokenization=new.tokenization if shows_style else old_style,
        abbreviations=tuple(sorted({*old.abbreviations, *new.abbreviations})),
        corpus="+".join(corpora),
        encoder=old.encoder,
    )
    return model


def _encoder_id(model: _Trainable) -> str | None:
    transformer = getattr(getattr(model.network, "encoder", None), "transformer", None)
    name = getattr(transformer, "name_or_path", "")
    # A local folder's path would mean nothing to others, and may be private.
    return name if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not os.path.exists(name) else None
