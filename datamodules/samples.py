"""Sentences sampled from a grammar, either as a table that is cached on disk or drawn anew for every batch."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

import datasets
import numpy as np
import pyarrow as pa

from chartless.datamodules.tables import TREE_FEATURES, rows_to_trees
from chartless.errors import first_line
from chartless.files import cache_folder, replacing_file
from chartless.models.handover import RawBatch
from chartless.models.spans.batch import Batch, Collator
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.corpus import CORPUS_VERSION, SampledTrees, draw_sentences, label_sentences
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import grammar_lines
from chartless.pcfg.sampling import Sampler

logger = logging.getLogger(__name__)

# The tokens that an encoder puts before and after a sentence.
SPECIAL_TOKENS = 2


def corpus_table(corpus: SampledTrees, grammar: Grammar) -> pa.Table:
    """Return the columns of `tree_table`, without making a Python object for any word."""
    word_offsets = np.concatenate([[0], corpus.lengths.cumsum()])
    phrase_offsets = word_offsets - np.arange(len(word_offsets))
    starts, ends, labels = np.ascontiguousarray(corpus.phrases.T, np.int32)
    words, symbols = pa.array(grammar.words), pa.array(grammar.symbols)
    columns = [
        pa.ListArray.from_arrays(word_offsets, each) for each in (words.take(corpus.words), symbols.take(corpus.tags))
    ]
    columns += [pa.ListArray.from_arrays(phrase_offsets, each) for each in (starts, ends, symbols.take(labels))]
    return pa.Table.from_arrays(columns, schema=TREE_FEATURES.arrow_schema)


def cached_table(
    grammar: Grammar, settings: Mapping[str, object], make: Callable[[], SampledTrees]
) -> datasets.Dataset:
    """Return a memory-mapped corpus, made only if the cache has none for the grammar's content and these settings."""
    key = json.dumps([CORPUS_VERSION, settings, *list(grammar_lines(grammar))[1:]], sort_keys=True)
    path = cache_folder() / "pcfg" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.arrow"
    with suppress(OSError, ValueError, pa.ArrowException):
        # Check the length, because a file that was cut between two Arrow record batches still opens.
        if len(cached := datasets.Dataset.from_file(str(path))) == settings["count"]:
            return cached
    logger.info("they are not in the cache, so they are sampled and parsed")
    table = corpus_table(make(), grammar)
    try:
        with replacing_file(path, shared=True) as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
    except OSError as error:
        logger.warning("cannot cache the corpus in %s: %s", path.parent, first_line(error))
        return datasets.Dataset(table, fingerprint=path.stem)
    return datasets.Dataset.from_file(str(path))


class FreshReader:
    """Samples and labels a batch of equally long sentences for each key, which seeds the batch."""

    def __init__(self, grammar: Grammar, sampler: Sampler, collator: Collator, batch_tokens: int) -> None:
        self.grammar, self.sampler, self.collator = grammar, sampler, collator
        self._counts = np.maximum(1, batch_tokens // (np.arange(len(sampler.distribution)) + SPECIAL_TOKENS))
        # A batch holds fewer long sentences than short ones, so draw it more often to keep the length distribution.
        self._batch_rates = sampler.distribution / self._counts

    def batches_for(self, sentences: int) -> int:
        return int(np.ceil(sentences * self._batch_rates.sum()))

    def __call__(self, *key: int) -> Batch:
        random = np.random.default_rng(key)
        sentences: list[np.ndarray] = []
        while not sentences:
            length = int(random.choice(len(self._counts), p=self._batch_rates / self._batch_rates.sum()))
            sentences = draw_sentences(self.sampler, random, "train", self._counts[length], length)
        rows = corpus_table(label_sentences(self._exact_parser, sentences), self.grammar).to_pydict()
        batch = self.collator(rows["words"], rows_to_trees(rows))
        # Drop the trees: training needs only the tensors, and unpickling trees from a worker would stall the GPU.
        if not isinstance(batch, RawBatch):
            batch.trees = ()
        return batch

    @cached_property
    def _exact_parser(self) -> ExactParser:
        return ExactParser(self.grammar, threads=1)
