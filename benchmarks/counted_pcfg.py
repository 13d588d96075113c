"""The plain baseline for a learned chart: a PCFG counted from CKY's parses of training sentences, and parsed by CKY."""

import argparse
from pathlib import Path

import numpy as np
from cky_samples import cky_trees, f1_of
from reports import Grid, publish

from chartless.configs.paper import grammar_file
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.corpus import SampledTrees, sample_corpus
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import read_grammar

# Every word gets this count under every symbol, so that one which training lacked can be parsed.
_SMOOTHING = 1e-3


def counted_grammar(corpus: SampledTrees, symbols: tuple[str, ...], words: tuple[str, ...]) -> Grammar:
    binary, lexicon = np.zeros((len(symbols),) * 3), np.full((len(words), len(symbols)), _SMOOTHING)
    np.add.at(lexicon, (corpus.words, corpus.tags), 1)
    start, end, parent = corpus.phrases.T
    first_word = np.repeat(corpus.lengths.cumsum() - corpus.lengths, corpus.lengths - 1)
    # In bracket order, a left child of n words fills the n - 1 places after its parent, and the right child follows.
    left_is_phrase = (np.roll(start, -1) == start) & (np.roll(first_word, -1) == first_word)
    middle = np.where(left_is_phrase, np.roll(end, -1), start + 1)
    left = np.where(left_is_phrase, np.roll(parent, -1), corpus.tags[first_word + start])
    later = parent.take(np.arange(len(parent)) + middle - start, mode="clip")
    np.add.at(binary, (parent, left, np.where(end - middle > 1, later, corpus.tags[first_word + middle])), 1)
    totals = binary.sum((1, 2)) + lexicon.sum(0)
    rules = np.argwhere(binary)
    return Grammar(symbols, words, rules, binary[binary > 0] / totals[rules[:, 0]], lexicon / totals)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "--trees", type=int, default=200_000, help="training trees to count rules in (default: 200000)"
    )
    arguments.add_argument("--output", type=Path, help="also save the results in this JSON file")
    options = arguments.parse_args()
    rows = []
    for rules in (100, 400, 800):
        grammar = read_grammar(grammar_file(rules))
        corpus = sample_corpus(grammar, "train", options.trees, seed=0, min_length=2, max_length=30)
        counted = counted_grammar(corpus, grammar.symbols, grammar.words)
        assert {*map(tuple, counted.rules)} <= {*map(tuple, grammar.rules)}
        row = [f"Counted PCFG, {rules} rules"]
        for lengths in ((2, 30), (31, 40), (41, 60)):
            gold = cky_trees(grammar, "test", 2_000, *lengths)
            parses = ExactParser(counted).parse([tree.words for tree in gold])
            row.append(f"{f1_of((parse.tree for parse in parses), gold):.2f}")
        rows.append([*row, f"{options.trees:,}"])
    publish(
        options.output, {"counted": Grid(["Model, grammar", "F1", "31-40 words", "41-60 words", "Sentences"], rows)}
    )


if __name__ == "__main__":
    main()
