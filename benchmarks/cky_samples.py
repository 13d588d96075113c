"""The sentences that `PCFGDataModule` evaluates on, and the F1 of a parser on them."""

from collections.abc import Iterable

from chartless import Tree
from chartless.datamodules.samples import corpus_table
from chartless.datamodules.tables import rows_to_trees
from chartless.pcfg.corpus import sample_corpus
from chartless.pcfg.grammar import Grammar
from chartless.trees.corpora import Split


def cky_trees(grammar: Grammar, split: Split, count: int, shortest: int = 2, longest: int = 30) -> list[Tree]:
    corpus = sample_corpus(grammar, split, count, seed=0, min_length=shortest, max_length=longest)
    return rows_to_trees(corpus_table(corpus, grammar).to_pydict())


def f1_of(trees: Iterable[Tree | None], gold: list[Tree]) -> float:
    """Return the F1 of full binary trees, for which precision and recall are the same."""
    right = sum(len({*tree.phrases} & {*own.phrases}) for tree, own in zip(trees, gold, strict=True) if tree)
    return 100 * right / sum(len(own.phrases) for own in gold)
