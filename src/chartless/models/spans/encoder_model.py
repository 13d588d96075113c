"""What span parsers and masked language models share: an encoder and its tokenizer, and how the two are stored."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from tokenizers import Tokenizer

from chartless.errors import InputError
from chartless.models.base import Blueprint, Description, Model
from chartless.models.loading import read_model
from chartless.models.locations import ENCODER, TOKENIZER
from chartless.models.spans.batch import Collator
from chartless.models.spans.encoders.base import Encoder
from chartless.models.spans.encoders.bert import BertShape
from chartless.models.spans.encoders.stored_bert import StoredBert
from chartless.models.spans.encoders.transformer import MODEL_TYPE, TransformerEncoder
from chartless.models.spans.subwords import Framing, SubwordTokenizer, WordTokenizer

# The options that a pretrained transformer's weights depend on.
_SHAPE = ("layers", "width", "heads", "positions", "attention", "window")


class EncoderModel(Model):
    """A model whose network reads subwords with an `encoder`."""

    collator: Collator

    @classmethod
    def new_encoder(cls, blueprint: Blueprint, words: Iterable[str], *, closed: bool) -> tuple[Any, SubwordTokenizer]:
        """Return the encoder that training starts from, and its tokenizer.

        Args:
            words: The training text, from which an encoder that is not pretrained takes its vocabulary.
            closed: No other word will ever occur, as with a grammar.
        """
        options, eager = blueprint.encoder, getattr(blueprint.network_type, "differentiates_encoder", False)
        if blueprint.encoder_type is None:
            from chartless.models.spans.encoders.hugging_face import new_encoder

            return new_encoder(options, words, eager=eager, closed=closed)
        if options.pretrained is not None:
            return _pretrained_transformer(blueprint, words)
        tokenizer = (WordTokenizer if closed else SubwordTokenizer).from_words(words, options.window)
        return blueprint.encoder_type(tokenizer.backend.get_vocab_size(), options), tokenizer

    def _unknown_words(self, words: Sequence[str]) -> set[str]:
        tokenizer = self.collator.tokenizer
        return {*words} - tokenizer.ids.keys() if isinstance(tokenizer, WordTokenizer) else set()

    def describe(self) -> Description:
        tokenizer = self.collator.tokenizer
        return super().describe() | {
            "whole_words": isinstance(tokenizer, WordTokenizer),
            "framing": asdict(tokenizer.framing),
            "encoder": self.network.encoder.describe(),
            "tokenizer": tokenizer.backend.to_str(),
        }

    @classmethod
    def split_files(cls, description: Description) -> dict[str, str]:
        return {TOKENIZER: description.pop("tokenizer"), ENCODER: json.dumps(description.pop("encoder"), indent=1)}

    @classmethod
    def join_files(cls, description: Description, read: Callable[..., Any]) -> None:
        description.update(encoder=read(ENCODER), tokenizer=read(TOKENIZER, as_text=True))

    @classmethod
    def described_tokenizer(cls, description: Description) -> SubwordTokenizer:
        """Build the tokenizer that a description holds."""
        kind = WordTokenizer if description.get("whole_words") else SubwordTokenizer
        return kind(Tokenizer.from_str(description["tokenizer"]), Framing(**description["framing"]))

    @classmethod
    def described_encoder(cls, config: dict[str, Any], *, eager: bool = False, plain: bool = False) -> Encoder:
        """Build an encoder from its stored configuration.

        Args:
            eager: Use attention that can be differentiated twice.
            plain: It will only give word vectors on a CPU, so a BERT can do without `transformers`.
        """
        if config.get("model_type") == MODEL_TYPE:
            return TransformerEncoder.from_description(config)
        if plain and (shape := BertShape.of(config)):
            return StoredBert(config, shape)
        # Importing `transformers` takes seconds, so only the encoders that need it pay for that.
        from chartless.models.spans.encoders.hugging_face import rebuild_encoder

        return rebuild_encoder(config, eager=eager)


def _pretrained_transformer(blueprint: Blueprint, words: Iterable[str]) -> tuple[Any, SubwordTokenizer]:
    """Return a copy of the transformer in `encoder.pretrained`, which must have the blueprint's shape."""
    options, name = blueprint.encoder, blueprint.encoder.pretrained
    if not isinstance(model := read_model(name), EncoderModel):
        raise InputError(f"{name} is of the {model.family} family, which has no transformer")
    if not isinstance(source := model.network.encoder, TransformerEncoder):
        raise InputError(f"{name} has a Hugging Face encoder, which this variant cannot start from")
    kind = blueprint.encoder_type
    wanted = asdict(options) | {"shared_layers": kind.shared_layers, "the layer": kind.layer_type.__name__}
    found = asdict(source.options) | {"shared_layers": source.shared_layers, "the layer": source.layer_type.__name__}
    for key in (*_SHAPE, "shared_layers", "the layer"):
        if wanted[key] != found[key]:
            raise InputError(f"{name} has {key} {found[key]}, but this model has {wanted[key]}")
    if unknown := model._unknown_words(list(words)):
        raise InputError(
            f"{name} was trained on another grammar: it lacks {len(unknown)} word(s), first {min(unknown)!r}"
        )
    encoder = kind(source.embeddings.num_embeddings, options)
    # A user's variant may have further weights, which start from scratch.
    encoder.load_state_dict(source.state_dict(), strict=False)
    return encoder, model.collator.tokenizer
