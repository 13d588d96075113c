"""A trained grammar reader on grammars that it never saw, beside two baselines that lack the true binary rules."""

import argparse
from pathlib import Path

import numpy as np
from cky_samples import cky_trees, f1_of
from reports import Grid, publish

from chartless import Parser, Span, Tree
from chartless.configs.paper import grammar_file
from chartless.models.base import Ability
from chartless.models.storage import load_model
from chartless.pcfg.generation import GrammarRecipe, random_grammar
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import read_grammar


def read(run: str, grammar: Grammar, gold: list[Tree]) -> float:
    model = load_model(run, able_to=Ability.SCORE_SPANS)
    model.use_grammar(grammar)
    return f1_of(Parser(model).parse([tree.words for tree in gold]), gold)


def with_wrong_children(grammar: Grammar) -> Grammar:
    """Return the grammar with the right-hand sides of its binary rules shuffled."""
    children = np.random.default_rng(0).permutation(grammar.rules[:, 1:])
    rules = np.column_stack([grammar.rules[:, 0], children])
    return Grammar(grammar.symbols, grammar.words, rules, grammar.probabilities, grammar.lexical)


def without_rules(grammar: Grammar, gold: list[Tree]) -> float:
    """Score purely left- or right-branching trees with one label, choosing the direction and label that do best."""

    def chain(tree: Tree, label: str, leftwards: bool) -> Tree:
        length = len(tree.words)
        inner = [(0, at) if leftwards else (length - at, length) for at in range(length - 1, 1, -1)]
        return Tree(tree.words, tree.tags, [tree.phrases[0], *(Span(*span, label) for span in inner)])

    choices = [(label, leftwards) for label in grammar.symbols for leftwards in (False, True)]
    return max(f1_of((chain(tree, *choice) for tree in gold), gold) for choice in choices)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", help="a run of the config pcfg-grammar-reader")
    arguments.add_argument("--sentences", type=int, default=500, help="test sentences per grammar (default: 500)")
    arguments.add_argument("--output", type=Path, help="also save the results in this JSON file")
    options = arguments.parse_args()
    grammars = {f"Yardstick, {rules} rules": read_grammar(grammar_file(rules)) for rules in (100, 400, 800)}
    grammars |= {f"100 rules, seed {n}": random_grammar(GrammarRecipe(binary_rules=100), n) for n in (101, 103, 104)}
    rows = []
    for name, grammar in grammars.items():
        gold = cky_trees(grammar, "test", options.sentences)
        longer = cky_trees(grammar, "test", max(1, options.sentences // 5), 41, 60)
        scores = [read(options.run, grammar, gold), read(options.run, grammar, longer)]
        scores += [read(options.run, with_wrong_children(grammar), gold), without_rules(grammar, gold)]
        rows.append([name, *(f"{score:.2f}" for score in scores)])
    header = ["Grammar", "F1", "41-60 words", "Given shuffled rules", "Best chain, no rules"]
    publish(options.output, {"unseen": Grid(header, rows)})


if __name__ == "__main__":
    main()
