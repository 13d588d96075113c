"""Make, describe and sample from probabilistic context-free grammars (PCFGs)."""

import argparse
import logging
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from chartless.commands.options import add_encoding, at_least, print_figures
from chartless.errors import InputError
from chartless.files import check_not_input, write_text
from chartless.pcfg.generation import GrammarRecipe, random_grammar
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import grammar_lines, read_grammar
from chartless.pcfg.lengths import WSJ_LENGTHS, length_distribution
from chartless.pcfg.sampling import ENTROPY_SAMPLES, conditional_entropy, samples
from chartless.text.sentences import read_sentences

logger = logging.getLogger(__name__)

_SIZES = {
    "nonterminals": "number of nonterminals, including the start symbol",
    "terminals": "number of words to draw from",
    "binary_rules": "number of rules A -> B C; more make the grammar more ambiguous",
    "lexical_rules": "number of rules A -> word",
    "em_steps": "steps of EM that fit the rule probabilities to the sentence lengths",
}


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    actions = parser.add_subparsers(required=True, metavar="new|info|sample")

    def add_action(name: str, action: Callable[[argparse.Namespace], None]) -> Callable[..., object]:
        added = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        added.set_defaults(action=action)
        added.add_argument("--seed", type=at_least(0), default=0, help="random seed (default: %(default)s)")
        add_encoding(added)
        return added.add_argument

    def add_number(add: Callable[..., object], flag: str, default: int, text: str, kind: object = int) -> None:
        add(flag, type=kind, default=default, metavar="N", help=f"{text} (default: {default})")

    new, info, sample = add_action("new", _new), add_action("info", _info), add_action("sample", _sample)
    for size, text in _SIZES.items():
        add_number(new, f"--{size.replace('_', '-')}", getattr(GrammarRecipe, size), text)
    new("--lengths", metavar="FILE", help="imitate the lengths of these sentences, one per line (default: the WSJ's)")
    new("--entropy", type=float, metavar="NATS", help="try several seeds; keep the one nearest to this H(tree | words)")
    add_number(new, "--tries", 10, "how many seeds --entropy tries", at_least(1))
    new("--output", metavar="FILE", help="write the grammar to this file (default: standard output)")
    for add in (info, sample):
        add("grammar", metavar="GRAMMAR", help="a PCFG file in Chomsky normal form")
        add_number(add, "--min-length", 1, "use only sentences of at least N words")
        add_number(add, "--max-length", 30, "use only sentences of at most N words")
    text = f"sentences to estimate the entropy from (default: {ENTROPY_SAMPLES}, or fewer for a large grammar)"
    info("--samples", type=at_least(2), metavar="N", help=text)
    info("--json", action="store_true", help="print the figures as one JSON object")
    add_number(sample, "--count", 10, "how many sentences to print", at_least(0))
    sample(
        "--trees", action="store_true", help="print the sampled trees, which are not always the most probable parses"
    )
    options = parser.parse_args(arguments)
    options.action(options)
    return 0


def _new(options: argparse.Namespace) -> None:
    """Make a random PCFG whose sentences are about as long as those of a real corpus."""
    if options.output:
        check_not_input(options.output, [options.lengths])
    sizes = {size: getattr(options, size) for size in _SIZES}
    recipe = GrammarRecipe(**sizes, lengths=_count_lengths(options) if options.lengths else WSJ_LENGTHS)
    if options.entropy is None:
        seed, grammar = options.seed, random_grammar(recipe, options.seed)
    else:
        seed, grammar = _nearest_in_entropy(recipe, options)
    comment = " ".join(f"{name}={value}" for name, value in {**sizes, "seed": seed}.items())
    text = "\n".join(grammar_lines(grammar, f"{comment} lengths={'own' if options.lengths else 'wsj'}"))
    if options.output:
        write_text(Path(options.output), text + "\n", shared=True)
    else:
        print(text)


def _info(options: argparse.Namespace) -> None:
    """Print a PCFG's size, mean sentence length and ambiguity (the entropy of the tree given the words, in nats)."""
    grammar = read_grammar(options.grammar, options.encoding)
    lengths = {"min_length": options.min_length, "max_length": options.max_length}
    distribution, _ = length_distribution(grammar, options.min_length, options.max_length)
    entropy, error = conditional_entropy(grammar, count=options.samples, seed=options.seed, **lengths)
    figures = {
        "nonterminals": len(grammar.symbols),
        "terminals": len(grammar.words),
        "binary_rules": len(grammar.rules),
        "lexical_rules": len(grammar.lexical.words),
        "mean_length": round(float(distribution @ np.arange(len(distribution))), 4),
        "conditional_entropy": round(entropy, 4),
        "entropy_standard_error": round(error, 4),
    }
    print_figures(figures, as_json=options.json)


def _sample(options: argparse.Namespace) -> None:
    """Print random sentences of a PCFG, one per line."""
    grammar = read_grammar(options.grammar, options.encoding)
    drawn = samples(grammar, seed=options.seed, min_length=options.min_length, max_length=options.max_length)
    for tree, _ in islice(drawn, options.count):
        print(tree.brackets() if options.trees else " ".join(tree.words))


def _count_lengths(options: argparse.Namespace) -> list[int]:
    counts: Counter[int] = Counter()
    for number, words, error, _ in read_sentences(options.lengths, options.encoding):
        if error:
            raise InputError(f"{options.lengths}, line {number}: {error}")
        counts[len(words)] += 1
    return [counts[length] for length in range(1, max(counts, default=0) + 1)]


def _nearest_in_entropy(recipe: GrammarRecipe, options: argparse.Namespace) -> tuple[int, Grammar]:
    tried: list[tuple[float, int, Grammar]] = []
    for seed in range(options.seed, options.seed + options.tries):
        try:
            grammar = random_grammar(recipe, seed)
            entropy, _ = conditional_entropy(grammar, seed=0)
        except InputError as error:
            logger.warning("%s", error)
            continue
        logger.info("seed %d: entropy %.2f", seed, entropy)
        tried.append((abs(entropy - options.entropy), seed, grammar))
    if not tried:
        raise InputError("no seed gave a usable grammar")
    return min(tried, key=lambda each: each[0])[1:]
