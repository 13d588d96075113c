"""What a model remembers about the data that it was trained on."""

import os
import re
from collections.abc import Sequence

from chartless.inference.formats import Provenance
from chartless.inference.model import Model, SpanModel
from chartless.inference.word_models import RNNGModel, SequenceModel
from chartless.trees.raw_text import Tokenization, recognise_tokenization
from chartless.trees.sentence_ends import find_abbreviations
from chartless.trees.tree import Tree

GRAMMAR = "grammar"


def record_provenance(model: Model, trees: Sequence[Tree], corpus: str | None) -> Model:
    """Return the new model, having noted how its training trees are tokenised and which known treebank they are.

    Args:
        trees: Empty if the data is sampled from a grammar.
    """
    if trees:
        sentences, corpus = [tree.words for tree in trees], None if corpus == "auto" else corpus
        style, abbreviations = recognise_tokenization(sentences), find_abbreviations(sentences)
        model.provenance = Provenance(style, abbreviations, corpus, len(trees), _encoder_id(model))
    else:
        model.provenance = Provenance("spaces", corpus=GRAMMAR, encoder=_encoder_id(model))
    return model


def tokenization_of(model: Model) -> Tokenization:
    """Return the style that the model was trained on. One saved without it is judged by its vocabularies."""
    if model.provenance.tokenization:
        return model.provenance.tokenization
    if isinstance(model, RNNGModel | SequenceModel):
        lexicon = model.collator.lexicon
        # The commonest words come first, and a hyphen is among them only where it is split off.
        return "spaces" if lexicon.closed else "hyphens" if "-" in lexicon.words[:50] else "ptb"
    if isinstance(model, SpanModel) and model.collator.vocabulary.normal_form:
        return "spaces"
    return "hyphens" if "HYPH" in model.collator.vocabulary.tags else "ptb"


def _encoder_id(model: Model) -> str | None:
    transformer = getattr(getattr(model.network, "encoder", None), "transformer", None)
    name = getattr(transformer, "name_or_path", "")
    # A folder's path would mean nothing to others, and may be private.
    return name if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not os.path.exists(name) else None
