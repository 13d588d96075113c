"""Surprisals, sentence probabilities and samples from a language model."""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from statistics import fmean
from typing import Any, Literal, cast

import torch

from chartless.errors import InputError, check_choice
from chartless.files import Source
from chartless.inference.batches import Batcher, check_each
from chartless.inference.hardware import choose_device
from chartless.inference.regions import score_mappings
from chartless.inference.split_text import SplitSentence, SplitText, TextSplitter
from chartless.inference.threads import share
from chartless.kernels.compiled import compile_rnng
from chartless.models.base import Ability, Model
from chartless.models.rnng.model import Reading, RNNGModel, Search, SearchOptions, WordModel
from chartless.models.storage import load_model, with_proposal
from chartless.text.sentences import blocks_of
from chartless.trees.tree import Span, Tree

Sentences = Iterable[Sequence[str]]
Words = tuple[str, ...]
Precision = Literal["auto", "fp32"]

# A word costs a language model more than it costs a parser, so a stream's blocks are so many times as small.
_BLOCK_DIVISOR = 8
# A stream remembers so many sentences, because a table often repeats them for each participant.
_REMEMBERED = 20_000
# A thread is worth starting for so many words. The steps for one more word of its longest sentence cost about as much
# as `_STEP_COST` words do.
_LEAST_WORDS, _STEP_COST = 500, 26
# Sentences that have so many first words in common go to one thread.
_SHARED_WORDS = 3


class LanguageModel:
    """A generative RNNG, an LSTM or an n-gram model. Load one with `from_pretrained`.

    A sentence is a list of words, such as `"The horse didn't fall.".split()`. A word with punctuation or a clitic
    attached is split as the model's treebank would split it, and its probability is that of all its parts. Curly and
    straight quotes are alike. With `tokenized=True`, a method takes every word exactly as it is given.

    A list that holds several sentences is scored sentence by sentence. `<eos>` or `</s>` stands for a sentence's end,
    and `<s>` for its start.

    A model with subwords gives every word its own probability. In any other, a word outside the vocabulary gets the
    probability of its whole class, which is too high.

    Methods raise `InputError`, before any work, if a sentence is not a list of words or is too long.

    Attributes:
        decoder: The search by which an RNNG scores sentences, or `None` for a model that needs no search.
        open_vocabulary: Whether words outside the vocabulary have their own probability.
        precision: `int8` or `fp32`.
    """

    def __init__(
        self,
        model: Model,
        *,
        decoder: Search | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        search: SearchOptions | None = None,
    ) -> None:
        model.require(Ability.PREFIX_PROBABILITIES, "gives sentences a probability")
        check_choice("precision", precision, Precision)
        if search or decoder:
            model.require(Ability.GENERATE, "has a beam or samples to set")
        search = search or SearchOptions()
        self.decoder = search.decoder_for(model, decoder) if model.can(Ability.PARSE) else None
        # A proposal reads later words, so surprisals never come from importance sampling.
        self._incremental_decoder = search.incremental if self.decoder == "importance" else self.decoder
        if self.decoder and (unused := search.unused_by(self.decoder, str(self._incremental_decoder))):
            raise InputError(unused)
        self.device, self.tokenization = choose_device(device), model.tokenization
        self.open_vocabulary: bool = model.collator.lexicon.open
        self._model, self._search = cast(WordModel, model), search
        self._splitter = TextSplitter(self._model)
        self._batcher, self._wanted_precision = Batcher(model, self.device), precision
        self._compile()

    def _compile(self) -> None:
        wants_int8 = self.decoder and self._wanted_precision == "auto"
        self._compiled = compile_rnng(cast(RNNGModel, self._model), self.device) if wants_int8 else None
        self.precision = "int8" if self._compiled else "fp32"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the kernels, which belong to this process and its CPU."""
        return self.__dict__ | {"_compiled": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._compile()

    @classmethod
    def from_pretrained(
        cls,
        source: Source = "english-rnng",
        *,
        decoder: Search | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        proposal: Source | None = None,
        search: SearchOptions | None = None,
    ) -> "LanguageModel":
        """Load a language model.

        Args:
            source: A shipped model's name, a run, a model folder, a checkpoint or a Hugging Face Hub id.
            decoder: An RNNG's search. Surprisals never use `importance`, because a proposal reads later words.
            device: A torch device. `auto` takes a CUDA GPU if there is one.
            precision: With `auto`, an RNNG multiplies in int8 on an x86 CPU, which is several times as fast.
            proposal: A discriminative RNNG, for importance sampling.
            search: The sizes of an RNNG's search.
        """
        model = with_proposal(load_model(source, able_to=Ability.PREFIX_PROBABILITIES), proposal)
        return cls(model, decoder=decoder, device=device, precision=precision, search=search)

    def split(self, words: Sequence[str], *, tokenized: bool = False) -> list[list[str]]:
        """Return the parts that each word of a sentence is scored as, such as `["did", "n't"]` for `didn't`."""
        return list(self.prepare(words, tokenized=tokenized).parts)

    def check(self, words: Sequence[str], *, tokenized: bool = False) -> None:
        """Raise the `InputError` that scoring this sentence would raise, if any."""
        self.prepare(words, tokenized=tokenized)

    def knows(self, word: str) -> bool:
        """Tell whether the word, or each of its parts, is in the vocabulary."""
        return self.known([word])[0]

    def known(self, words: Sequence[str], *, tokenized: bool = False) -> list[bool]:
        """Tell for each word of a sentence whether all of its parts are in the vocabulary."""
        return list(self.prepare(words, tokenized=tokenized).known)

    def surprisals(self, sentences: Sentences, *, tokenized: bool = False) -> list[list[float]]:
        """Return each word's surprisal in bits, `-log2 p(word | the words before it)`. It depends on no later word."""
        texts = self._prepare_each(sentences, tokenized)
        return list(map(word_surprisals, texts, self._read(texts, self._incremental_decoder, {})))

    def surprisal_table(
        self, rows: Iterable[Mapping[str, Any]], column: str, *, group_by: Sequence[str] = (), tokenized: bool = False
    ) -> list[dict[str, Any]]:
        """Return copies of a table's rows with the columns `surprisal` and `known` added.

        A row's surprisal is the sum over its words, in bits, and is 0 for a row with no text. If the table already has
        a column of either name, the new ones are `surprisal_2` and `known_2`.

        Args:
            rows: A dict for each row, as from `csv.DictReader` or pandas' `to_dict("records")`.
            column: The column that holds the text: a sentence, a region of one, or a word.
            group_by: The columns that identify a sentence or a text, such as `["item", "condition"]`. Rows that agree
                in all of them are joined, in the table's order, into one text. By default each row stands alone.
            tokenized: Split the text only at spaces.
        """
        return score_mappings(self, rows, column, [group_by] if isinstance(group_by, str) else group_by, tokenized)

    def score(self, sentences: Sentences, *, tokenized: bool = False) -> list[Reading]:
        """Return each sentence's `log_prob` (natural log, with the sentence's end), and an RNNG's best `tree`.

        The tree's leaves are the words' parts. An empty sentence has neither. The decoder `importance` also gives
        `effective_samples`.
        """
        texts = self._prepare_each(sentences, tokenized)
        return list(map(_by_word, texts, self._read(texts, self.decoder, {})))

    def perplexity(self, sentences: Sentences, *, tokenized: bool = False) -> float:
        """Return `exp(-log p(sentences) / n)`, where `n` counts the words after splitting and each sentence's end.

        `fell.` and `fell .` both count as two words, so typed and tokenized text have the same perplexity.
        """
        texts = self._prepare_each(sentences, tokenized)
        if not (count := sum(len(text.words) + text.sentence_count for text in texts)):
            raise InputError("there is no sentence to score")
        return math.exp(-sum(each.log_prob or 0 for each in self._read(texts, self.decoder, {})) / count)

    def sample(self, count: int, *, seed: int = 0, max_words: int = 200) -> Iterator[Tree]:
        """Stream random sentences with their trees from an RNNG. A sentence is ended when it reaches `max_words`."""
        self._model.require(Ability.GENERATE, "samples sentences with their trees")
        if min(count, seed, max_words - 1) < 0:
            raise InputError("the count and the seed must be 0 or more, and max_words positive")
        return cast(RNNGModel, self._model).sample(count, seed=seed, max_words=max_words)

    def prepare(self, words: Sequence[str], *, tokenized: bool = False) -> SplitText:
        """Split a list of words into sentences and parts, for `stream`."""
        return self._splitter.split(words, tokenized=tokenized)

    def stream(
        self, texts: Iterable[SplitText], *, incremental: bool = False, interactive: bool = False
    ) -> Iterator[Reading]:
        """Yield what `score` gives for each text as soon as it is ready, with a `word_log_probs` for every part.

        Args:
            texts: From `prepare`. They are taken a block at a time, so there may be any number.
            incremental: Search word by word, as `surprisals` does, even if the model has a proposal.
            interactive: Answer each text before taking the next.
        """
        weight, readings = max(1, _BLOCK_DIVISOR // torch.get_num_threads()), dict[Words, Reading]()
        blocks = blocks_of(texts, lambda text: weight * (1 + len(text.parts)), starts_small=True)
        for block in ([text] for text in texts) if interactive else blocks:
            if len(readings) > _REMEMBERED:
                readings.clear()
            yield from self._read(block, self._incremental_decoder if incremental else self.decoder, readings)

    def _prepare_each(self, sentences: Sentences, tokenized: bool) -> list[SplitText]:
        return check_each(partial(self.prepare, tokenized=tokenized), sentences)

    def _read(self, texts: Sequence[SplitText], decoder: str | None, readings: dict[Words, Reading]) -> list[Reading]:
        """Return each text's reading. The sentences that are not yet among `readings` are scored once, and added."""
        new = {each.words for text in texts for each in text.sentences if each.words not in readings}
        read = partial((self._compiled or self._model).read, search=self._search, decoder=decoder)

        def score(part: list[Words]) -> None:
            readings.update(zip(part, self._batcher.map(read, part, Reading()), strict=True))

        # A search takes many small steps, so each thread has sentences of its own. Other models need no such help.
        parts = _divided(new, torch.get_num_threads() if decoder and self.device.type == "cpu" else 1)
        share(score, iter(parts), len(parts))
        return [_joined(text.sentences, [readings[each.words] for each in text.sentences]) for text in texts]


def _divided(sentences: Iterable[Words], threads: int) -> list[list[Words]]:
    """Divide sentences into parts of about equal cost, at most one for each thread.

    A search's steps follow its longest sentence, so the long ones go together. So do those that begin alike, whose
    common words are searched only once.
    """
    by_length = sorted(sentences, key=lambda words: (len(words), words))
    longest = {words[:_SHARED_WORDS]: len(words) for words in by_length}
    ordered = sorted(by_length, key=lambda words: (longest[words[:_SHARED_WORDS]], words))
    # Each part's cost is its words, and the overhead of its steps. The last part has by far the most of those.
    ends = list(accumulate(map(len, ordered), initial=0))
    threads = max(1, min(threads, ends[-1] // _LEAST_WORDS))
    total = ends[-1] + _STEP_COST * max(longest.values(), default=0)
    cuts = [0, *(bisect(ends, total * number / threads) - 1 for number in range(1, threads)), len(ordered)]
    return [ordered[start:end] for start, end in pairwise(cuts) if start < end]


def word_surprisals(text: SplitText, reading: Reading) -> list[float]:
    """Return the surprisal in bits of each typed word, from the reading that `LanguageModel.stream` gave."""
    return [abs(each) / math.log(2) for each in _by_word(text, reading).word_log_probs or ()]


def _by_word(text: SplitText, reading: Reading) -> Reading:
    """Give every typed word the sum of its parts' log-probabilities."""
    if reading.word_log_probs is None:
        return reading
    log_probs = iter(reading.word_log_probs)
    return reading._replace(word_log_probs=[sum(islice(log_probs, len(each))) for each in text.parts])


def _joined(sentences: Sequence[SplitSentence], readings: Sequence[Reading]) -> Reading:
    """Return one reading of consecutive sentences. An end token gets the probability that its sentence ends there."""
    log_probs: list[float] = []
    for sentence, reading in zip(sentences, readings, strict=True):
        own = reading.word_log_probs or []
        end = min(0.0, (reading.log_prob or 0.0) - sum(own))
        log_probs += [*[0.0] * sentence.is_opened, *own, *[end] * sentence.is_closed]
    if not (scored := [each for each in readings if each.log_prob is not None]):
        return Reading(word_log_probs=log_probs or None)
    sizes = [each.effective_samples for each in scored if each.effective_samples]
    tree = scored[0].tree and _side_by_side([cast(Tree, each.tree) for each in scored])
    log_prob = sum(cast(float, each.log_prob) for each in scored)
    return Reading(tree, log_prob, None, fmean(sizes)) if sizes else Reading(tree, log_prob, log_probs)


def _side_by_side(trees: Sequence[Tree]) -> Tree:
    """Return a tree that has all these trees' phrases under one `TOP`."""
    words, phrases = list[str](), list[Span]()
    for tree in trees:
        phrases += [Span(start + len(words), end + len(words), label) for start, end, label in tree.phrases]
        words += tree.words
    return Tree(words, list(chain(*(tree.tags for tree in trees))), phrases)
