"""Parsing from Python."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, cast

import torch

from chartless.errors import InputError, check_choice
from chartless.files import Source
from chartless.inference.batches import Batcher, check_each
from chartless.inference.hardware import Precision, choose_device, choose_precision
from chartless.inference.parses import Parse
from chartless.inference.span_charts import SpanChart
from chartless.inference.texts import parse_texts
from chartless.kernels.compiled import compile_model, is_compilable, why_no_int8
from chartless.models.base import Ability, Model, ScoredTree
from chartless.models.locations import DEFAULT_PARSER
from chartless.models.rnng.model import Search, SearchOptions
from chartless.models.spans import SpanModel
from chartless.models.spans.decoding.constraints import Constraints
from chartless.models.spans.decoding.decoders import Decoder
from chartless.models.storage import (
    load_model,
    pack_model,
    save_model,
    unpack_model,
    with_proposal,
)
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import read_grammar
from chartless.text.notices import Notices
from chartless.text.passages import Lines, SentenceSplitter, TextSentence
from chartless.text.raw_text import Tokenization
from chartless.trees.tree import Tree
from chartless.user_code import import_user_modules

logger = logging.getLogger(__name__)

AnyDecoder = Decoder | Search


class TrainedModule(Protocol):
    """One of our LightningModules. It is not named here, because parsing must not import Lightning."""

    @property
    def model(self) -> Any: ...


class Parser:
    """A trained constituency parser. It can be pickled, and survives a fork.

    Load one with `from_pretrained`, or pass a trained LightningModule, as in `Parser(module)`. The parser takes a copy
    of the module's weights, so neither affects the other afterwards.

    Its methods raise `InputError`, before any work is done, if a sentence is not a list of words or is too long, or if
    the model cannot do what is asked.

    Attributes:
        device: The torch device that it runs on.
        precision: `fp32`, `bf16` or `int8`.
        decoder: For a span parser `greedy`, `confident` or `cky`, for a discriminative RNNG `greedy`, and for a
            generative one `particles`, `beam` or `importance`.
        tokenization: How its training data splits words: `ptb`, `hyphens` or `spaces`.
    """

    def __init__(
        self,
        model: Model | TrainedModule,
        *,
        decoder: AnyDecoder | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        batch_tokens: int | None = None,
        search: SearchOptions | None = None,
    ) -> None:
        self.device = choose_device(device)
        if not isinstance(model, Model):
            if not isinstance(trained := getattr(model, "model", None), Model):
                raise InputError("Parser takes a trained module; to load a saved model, use Parser.from_pretrained")
            model = _unpacked(pack_model(trained), self.device)
        model.require(Ability.PARSE, "gives trees")
        self.decoder = model.choose_decoder(decoder)
        if search is not None:
            model.require(Ability.GENERATE, "has a beam or samples to set")
            self.decoder = search.decoder_for(model, decoder)
            if unused := search.unused_by(self.decoder):
                raise InputError(unused)
        check_choice("precision", precision, Precision)
        if precision == "int8" and (lack := why_no_int8(model, self.device)):
            raise InputError(f"the precision int8 needs {lack}")
        has_kernels = is_compilable(model, self.device)
        self.precision = choose_precision(
            precision, self.device, prefers_fp32=model.prefers_fp32(), has_int8=has_kernels
        )
        self.tokenization: Tokenization = model.tokenization
        self._model, self._search, self._batch_tokens = model, search or SearchOptions(), batch_tokens
        self._imports: Sequence[str] = ()
        self._prepare()

    def _prepare(self) -> None:
        """Build the batcher and the compiled kernels. They depend on the process and its CPU, so are not pickled."""
        model, self._compiled = self._model, None
        self._batcher = Batcher(model, self.device, self._batch_tokens)
        self.notices = Notices(expects_english=model.provenance.language == "en")
        if self.precision != "bf16" and is_compilable(model, self.device):
            self._compiled = compile_model(model, int8=self.precision == "int8")
        if self._compiled is None and self.precision == "int8":
            logger.warning("the int8 kernels cannot run here, so the precision is fp32; they need an x86 CPU with AVX2")
            self.precision = "fp32"

    @classmethod
    def from_pretrained(
        cls,
        source: Source = DEFAULT_PARSER,
        *,
        decoder: AnyDecoder | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        batch_tokens: int | None = None,
        proposal: Source | None = None,
        search: SearchOptions | None = None,
        grammar: Source | Grammar | None = None,
        imports: Sequence[str] = (),
    ) -> "Parser":
        """Load a parser.

        Args:
            source: A shipped model's name, a run, a model folder, a checkpoint, or a Hugging Face Hub id with any
                `@revision`. Only the Hub needs a network.
            decoder: How a tree is chosen from the model's scores. If unset, it is the decoder that the model was
                validated with, or `importance` if there is a proposal.
            device: A torch device; `auto` takes a CUDA GPU if there is one.
            precision: `auto` is the fastest that is safe for the model: int8, bf16 or fp32.
            batch_tokens: The most padded subwords in a batch. If unset, a size that suits the device.
            proposal: For a generative RNNG, the discriminative one whose sampled trees it ranks.
            search: For a generative RNNG, the beam or the number of samples.
            grammar: For a grammar reader, the file of the grammar to parse by, in place of the one it was saved with.
            imports: For a network of your own, the modules or `.py` files that define it. They are imported first.
        """
        import_user_modules(imports)
        model = load_model(source, able_to=Ability.PARSE, for_cpu_parsing=choose_device(device).type == "cpu")
        with_proposal(model, proposal).fix_for_parsing()
        if grammar is not None:
            model.require(Ability.READ_GRAMMAR, "takes a grammar")
            model.use_grammar(grammar if isinstance(grammar, Grammar) else read_grammar(grammar))
        own = cls(model, decoder=decoder, device=device, precision=precision, batch_tokens=batch_tokens, search=search)
        own._imports = imports
        return own

    def parse(
        self, sentences: Iterable[Sequence[str]], *, constraints: Iterable[Constraints | None] | None = None
    ) -> list[Parse]:
        """Return a tree for each list of words, in order. An empty list gives a tree with no words.

        Args:
            sentences: Lists of words. Pass many to one call, so that they are batched.
            constraints: A `Constraints` or `None` for each sentence. Exact search finds the best tree that obeys them.
        """
        return [trees[0] for trees in self._run(sentences, constraints, None)]

    def parse_k_best(
        self, sentences: Iterable[Sequence[str]], k: int, *, constraints: Iterable[Constraints | None] | None = None
    ) -> list[list[Parse]]:
        """Return each sentence's `k` best trees, or all that it has, best first. The search is exact."""
        self.check([], k=k)
        return self._run(sentences, constraints, k)

    def parse_text(
        self, text: str, *, tokenization: Tokenization | None = None, lines: Lines = "wrapped"
    ) -> list[Parse]:
        """Return a tree, with character offsets, for each sentence of running text. See `split_text`."""
        return self.parse(self.split_text(text, tokenization=tokenization, lines=lines))

    def parse_texts(
        self, texts: Iterable[str | None], *, tokenization: Tokenization | None = None, lines: Lines = "wrapped"
    ) -> Iterator[list[Parse]]:
        """Yield for each text the list of trees that `parse_text` would return, but batch sentences across texts.

        The texts are read as the results are asked for, so memory does not grow with their number. An empty text or a
        missing value (`None`, NaN or `pandas.NA`) gives an empty list. A sentence that is too long for the model is
        left out of its list, with a warning.

        Args:
            texts: Any iterable of strings, such as a list, a generator, a pandas Series or a dataset's column.
            tokenization: As in `split_text`.
            lines: As in `split_text`.
        """
        return parse_texts(texts, self.splitter(tokenization, lines), self.check, self.parse)

    def split_text(
        self, text: str, *, tokenization: Tokenization | None = None, lines: Lines = "wrapped"
    ) -> list[TextSentence]:
        """Return the sentences of running text as lists of words, which remember their offsets when they are parsed.

        Args:
            text: Running text.
            tokenization: How words are split. If unset, as in the training data.
            lines: `wrapped` lines run on until a blank one. Otherwise they are `paragraphs`, or single `sentences`.
        """
        if not isinstance(text, str):
            raise InputError(f"the text must be one string, not {type(text).__name__}")
        return list(self.splitter(tokenization, lines).split(text))

    def splitter(self, tokenization: Tokenization | None, lines: Lines) -> SentenceSplitter:
        """Return the splitter that `split_text` uses. It can also be fed a text line by line."""
        check_choice("tokenization", tokenization := tokenization or self.tokenization, Tokenization)
        check_choice("lines", lines, Lines)
        return SentenceSplitter(tokenization, lines, self._model.provenance.abbreviations, self.notices)

    def span_chart(self, words: Sequence[str]) -> SpanChart:
        """Return the probability of every span of one sentence, which can be drawn as a heat map."""
        self._model.require(Ability.SPAN_PROBABILITIES, "gives span probabilities")
        self.check(words)
        if not len(words):
            raise InputError("a sentence with no words has no spans")
        with self._computing():
            ((_, batch),) = self._batcher.batches([_as_trained(words)])
            best, probabilities, labels = self._span_model.span_chart(batch, self.decoder)
        return SpanChart(Parse(best.tree, words, best.confidence), probabilities, labels)

    def check(self, words: Sequence[str], constraints: Constraints | None = None, *, k: int | None = None) -> None:
        """Raise the `InputError` that `parse`, or with `k` `parse_k_best`, would for this sentence, if any."""
        self._model.check(words)
        if k is not None or constraints is not None:
            self._model.require(Ability.SCORE_SPANS, "takes constraints" if k is None else "gives k best trees")
            self._span_model.check_exact_search(words, constraints, k)

    def save_pretrained(self, folder: Source, *, int8: bool = False) -> None:
        """Write the model, with its card, as a new folder or over another model.

        Args:
            int8: Store the weights in 8 bits, a quarter of the size. It still loads on any device.
        """
        save_model(self._model, folder, int8=int8)

    def __getstate__(self) -> dict[str, Any]:
        # Leave the caches out, so that the fingerprint in `datasets.map` does not depend on what has been parsed.
        return self.__dict__ | {"_model": pack_model(self._model), "_batcher": None, "_compiled": None, "notices": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import_user_modules(state["_imports"])
        self.__dict__ |= state | {"_model": _unpacked(state["_model"], state["device"])}
        self._prepare()

    def _run(
        self, sentences: Iterable[Sequence[str]], constraints: Iterable[Constraints | None] | None, k: int | None
    ) -> list[list[Parse]]:
        if isinstance(sentences, str):
            raise InputError("give lists of words here, or give running text to parse_text")
        if isinstance(constraints, Constraints):
            raise InputError("constraints must be a list, with a Constraints or None for each sentence")
        sentences = list(sentences)
        wishes = [None] * len(sentences) if constraints is None else list(constraints)
        if len(wishes) != len(sentences):
            raise InputError(f"there are {len(sentences)} sentence(s), but constraints for {len(wishes)}")
        check_each(partial(self.check, k=k), sentences, wishes)
        found = [[ScoredTree(Tree((), (), ()))]] * len(sentences)

        @torch.no_grad()
        def run(numbers: list[int], batch: Any) -> None:
            for number, own in zip(numbers, self._decode(batch, [wishes[n] for n in numbers], k), strict=True):
                found[number] = own

        with self._computing():
            if self._compiled is not None:
                self._batcher.in_threads(run, list(map(_as_trained, sentences)))
            else:
                for numbers, batch in self._batcher.batches(list(map(_as_trained, sentences))):
                    run(numbers, batch)
        return [
            [Parse(tree, words, confidence, score) for tree, confidence, score in own]
            for words, own in zip(sentences, found, strict=True)
        ]

    def _decode(self, batch: Any, wishes: list[Constraints | None], k: int | None) -> list[list[ScoredTree]]:
        if k or any(wishes):
            return self._span_model.parse_exactly(batch, self.decoder, wishes, k)
        return [[each] for each in (self._compiled or self._model).parse(batch, self.decoder, self._search)]

    @property
    def _span_model(self) -> SpanModel:
        """The model, for callers that have required one of a span parser's abilities."""
        return self._compiled or cast(SpanModel, self._model)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        # Inside no_grad rather than inference mode, autocast converts each weight once and not for every batch.
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            yield


def _unpacked(packed: tuple[str, bytes], device: torch.device) -> Model:
    model = unpack_model(*packed, for_cpu_parsing=device.type == "cpu")
    model.fix_for_parsing()
    return model


def _as_trained(words: Sequence[str]) -> Sequence[str]:
    return words.as_trained() if isinstance(words, TextSentence) else words
