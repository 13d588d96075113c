"""The spaCy component `chartless`. spaCy imports this module for every pipeline, so it must not import torch."""

import logging
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

import srsly
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import minibatch

from chartless.errors import InputError
from chartless.integrations.spacy_extensions import add_extensions, forget
from chartless.integrations.spacy_storage import store_trees
from chartless.models.locations import CARD, DEFAULT_PARSER, MODEL_FILES
from chartless.text.passages import TextSentence

if TYPE_CHECKING:
    from chartless.inference.parser import Parser

logger = logging.getLogger(__name__)


class ConstituencyComponent:
    """Parses a document's sentences, over spaCy's own tokens. Sentence starts that it lacks are set first."""

    def __init__(self, model: str, **options: Any) -> None:
        from chartless.inference.hardware import guard_forks

        guard_forks()
        self._source, self._options = model, options
        self._parser: Parser | None = None

    @property
    def parser(self) -> "Parser":
        """The parser, which is loaded on first use.

        A saved pipeline is built with the original model's name, which may not exist here, and then loads its own copy.
        """
        self._parser = self._parser or self._load(self._source)
        return self._parser

    def __call__(self, doc: Doc) -> Doc:
        (doc,) = self.pipe([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """Parse the sentences of `batch_size` documents together."""
        for batch in minibatch(docs, batch_size):
            sentences = [[self._words(sentence) for sentence in self._sentences(doc)] for doc in batch]
            found = iter(self.parser.parse(words for own in sentences for words in own))
            for doc, own in zip(batch, sentences, strict=True):
                store_trees(doc, [next(found) for _ in own])
                forget(doc)
                yield doc

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        self.parser.save_pretrained(path)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "ConstituencyComponent":
        self._parser = self._load(Path(path))
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        """Return the files of the saved model, by name, in MessagePack."""
        with TemporaryDirectory() as folder:
            self.to_disk(folder)
            return cast(bytes, srsly.msgpack_dumps({file.name: file.read_bytes() for file in Path(folder).iterdir()}))

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "ConstituencyComponent":
        files = srsly.msgpack_loads(data)
        with TemporaryDirectory() as folder:
            for name in files.keys() & {*MODEL_FILES, CARD}:
                Path(folder, name).write_bytes(files[name])
            return self.from_disk(folder)

    def _load(self, source: str | Path) -> "Parser":
        from chartless.inference.parser import Parser

        return Parser.from_pretrained(source, **self._options)

    def _sentences(self, doc: Doc) -> Iterable[Span]:
        """Return the sentences, having decided for each token that no earlier component has whether it starts one."""
        undecided = [token for token in doc if token.i == 0 or token.is_sent_start is None]
        if not doc.has_annotation("DEP") and not doc.has_annotation("SENT_START", require_complete=True):
            places = [token.idx for token in doc]
            found = self.parser.split_text(doc.text, tokenization="spaces")
            starts = {0, *(bisect_left(places, words.offsets[0][0]) for words in found[1:])}
            for token in undecided:
                token.is_sent_start = token.i in starts
        return cast(Iterable[Span], doc.sents)

    def _words(self, sentence: Span) -> list[str]:
        offsets = [(token.idx, token.idx + len(token)) for token in sentence if not token.is_space]
        text = sentence.text
        words = TextSentence(text, sentence.start_char, offsets, self.parser.tokenization)
        try:
            self.parser.check(words)
        except InputError as error:
            logger.warning("the sentence that starts %r gets no tree: %s", text[:40], error)
            return []
        return words


@Language.factory(
    "chartless",
    default_config={
        "model": DEFAULT_PARSER,
        "decoder": None,
        "device": "auto",
        "precision": "auto",
        "batch_tokens": None,
    },
    assigns=["doc.spans", "token.is_sent_start", "token.tag"],
)
def make_component(
    nlp: Language, name: str, model: str, decoder: str | None, device: str, precision: str, batch_tokens: int | None
) -> ConstituencyComponent:
    """The arguments after `name` are those of `Parser.from_pretrained`."""
    add_extensions()
    options = {"decoder": decoder, "device": device, "precision": precision, "batch_tokens": batch_tokens}
    return ConstituencyComponent(model, **options)
