"""Sentences sampled from a PCFG and labelled by CKY (Khalighinejad et al., section 5.1)."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import datasets
import numpy as np
import pyarrow.compute

from chartless.datamodules.base import TreeDataModule
from chartless.datamodules.batching import Batches
from chartless.datamodules.grammar_stream import GrammarStream, stream_batch
from chartless.datamodules.samples import SPECIAL_TOKENS, FreshReader, cached_table
from chartless.errors import InputError
from chartless.files import Source
from chartless.models.handover import DataInfo
from chartless.pcfg.corpus import sample_corpus
from chartless.pcfg.generation import GrammarRecipe, random_grammar
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.sampling import Sampler
from chartless.trees.corpora import Split
from chartless.trees.parameters import NOTHING_IGNORED

logger = logging.getLogger(__name__)


class PCFGDataModule(TreeDataModule):
    """A grammar's sentences with their CKY parses. No sentence is in two splits. The defaults are the paper's.

    Args:
        grammar: A grammar file. Without one, the next five options make a random grammar as `grammar new` does.
        nonterminals: The random grammar's number of nonterminals, including the start symbol.
        terminals: The number of words that its lexical rules are drawn from.
        binary_rules: Its number of binary rules. More make the grammar more ambiguous.
        lexical_rules: Its number of rules that rewrite a symbol as a word.
        grammar_seed: The seed of the random grammar.
        seed: The seed of the sampled sentences.
        train_size: The number of training sentences. With `fresh`, roughly the number in an epoch.
        dev_size: The number of dev sentences. 0 turns validation off.
        test_size: The number of sentences in each test set.
        min_length: The fewest words in a sentence.
        max_length: The most words in a sentence.
        longer_tests: Upper length limits of further test sets. `[40, 60]` adds one set with `max_length + 1` to 40
            words, and one with 41 to 60.
        fresh: Train on an endless stream of new sentences. Set `num_workers` to label them while the model trains.
        train_grammars: For a grammar reader: train on a new random grammar in every batch, and use the main grammar
            only for evaluation.
        predict: A file for `predict`, with one tokenized sentence on each line. If unset, the test split is used.
        encoding: The encoding of the grammar and `predict` files, if it is not UTF-8 and they have no byte order mark.
        batch_tokens: The most padded tokens in a training batch, on each device. A sentence counts as its words
            plus two special tokens.
        eval_batch_tokens: That limit for the batches of evaluation and prediction.
        num_workers: The number of DataLoader worker processes. With 0, the main process makes the batches.
    """

    def __init__(
        self,
        *,
        grammar: str | None = None,
        nonterminals: int = GrammarRecipe.nonterminals,
        terminals: int = GrammarRecipe.terminals,
        binary_rules: int = GrammarRecipe.binary_rules,
        lexical_rules: int = GrammarRecipe.lexical_rules,
        grammar_seed: int = 0,
        seed: int = 0,
        train_size: int = 200_000,
        dev_size: int = 2_000,
        test_size: int = 2_000,
        min_length: int = 2,
        max_length: int = 30,
        longer_tests: Sequence[int] = (),
        fresh: bool = False,
        train_grammars: GrammarStream | None = None,
        predict: str | None = None,
        encoding: str | None = None,
        batch_tokens: int = 640,
        eval_batch_tokens: int = 2_048,
        num_workers: int = 0,
    ) -> None:
        super().__init__(
            predict=predict,
            encoding=encoding,
            batch_tokens=batch_tokens,
            eval_batch_tokens=eval_batch_tokens,
            num_workers=num_workers,
        )
        if min(train_size, test_size) < 1 or min(dev_size, seed, grammar_seed) < 0:
            raise InputError("train_size and test_size must be positive, and dev_size and the seeds 0 or more")
        self._longer = [(low + 1, high) for low, high in pairwise([max_length, *longer_tests])]
        if any(low > high for low, high in self._longer):
            raise InputError(f"longer_tests must rise from above max_length ({max_length}), not {list(longer_tests)}")
        self.grammar, self.grammar_seed, self.seed, self.fresh = grammar, grammar_seed, seed, fresh
        self.train_grammars = train_grammars
        self._recipe = partial(
            GrammarRecipe,
            nonterminals=nonterminals,
            terminals=terminals,
            binary_rules=binary_rules,
            lexical_rules=lexical_rules,
        )
        self.sizes: dict[Split, int] = {"train": train_size, "dev": dev_size, "test": test_size}
        self.lengths = (min_length, max_length)
        self.test_names = ["test", *(f"test_{low}-{high}" for low, high in self._longer)]
        self._tables: dict[tuple[Split, int, int], datasets.Dataset] = {}

    @cached_property
    def pcfg(self) -> Grammar:
        """The grammar. A model trained here takes its words and symbols as its vocabularies."""
        if self.grammar is None:
            return random_grammar(self._recipe(), self.grammar_seed)
        return read_grammar(self.grammar, self.encoding)

    def uses(self, path: Source) -> bool:
        """Tell whether a file holds the grammar that this datamodule samples from."""
        grammar = self.pcfg
        try:
            other = read_grammar(path, self.encoding)
        except InputError:
            return False
        # A random grammar's last digits can differ between machines and between releases.
        ours, theirs = ((each.rules, each.probabilities, *each.lexical) for each in (grammar, other))
        return (grammar.symbols, grammar.words) == (other.symbols, other.words) and all(
            a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-12) for a, b in zip(ours, theirs, strict=True)
        )

    def describe(self) -> DataInfo:
        # A grammar has no punctuation, so its trees are scored on every bracket.
        info = replace(super().describe(), grammar=self.pcfg, params=NOTHING_IGNORED, test_names=self.test_names)
        return replace(info, has_many_grammars=self.train_grammars is not None)

    def has(self, split: Split) -> bool:
        return self.sizes[split] > 0

    def table(self, split: Split) -> datasets.Dataset:
        return self._table(split, *self.lengths)

    def _load(self, stage: str) -> None:
        super()._load(stage)
        if stage == "test":
            self._parts("test")

    def _parts(self, split: Split) -> list[datasets.Dataset]:
        return [self._table(split, *each) for each in (self.lengths, *(self._longer if split == "test" else ()))]

    def _table(self, split: Split, shortest: int, longest: int) -> datasets.Dataset:
        if not self.has(split):
            raise InputError(f"there is no {split} split; set data.{split}_size")
        if (split, shortest, longest) not in self._tables:
            settings: dict[str, Any] = {"split": split, "count": self.sizes[split], "seed": self.seed}
            settings |= {"min_length": shortest, "max_length": longest}
            logger.info("%s: %s sentences of %d to %d words", split, f"{self.sizes[split]:,}", shortest, longest)
            table = cached_table(self.pcfg, settings, partial(sample_corpus, self.pcfg, **settings))
            self._tables[split, shortest, longest] = table
        return self._tables[split, shortest, longest]

    def _training_table(self) -> datasets.Dataset | None:
        if self.fresh and self.train_grammars is None:
            # Sample one sentence. This fails early if the grammar has none, and compiles the kernels for all workers.
            sample_corpus(self.pcfg, "train", 1, seed=0, min_length=self.lengths[0], max_length=self.lengths[1])
        return None if self.fresh or self.train_grammars else self.table("train")

    def _training_batches(self, seed: int) -> Batches:
        if (stream := self.train_grammars) is not None:
            count = -(-self.sizes["train"] * (stream.max_length * 2 // 3 + SPECIAL_TOKENS) // self.batch_tokens)
            return Batches(count, partial(stream_batch, stream, self.batch_tokens, self.seed, seed))
        if not self.fresh:
            return super()._training_batches(seed)
        reader = FreshReader(self.pcfg, Sampler(self.pcfg, *self.lengths), self.collator, self.batch_tokens)
        return Batches(reader.batches_for(self.sizes["train"]), partial(reader, self.seed, seed))

    def _sizes(self, table: datasets.Dataset) -> list[int]:
        lengths = pyarrow.compute.list_value_length(table.data["words"]).to_pylist()
        return [length and length + SPECIAL_TOKENS for length in lengths]
