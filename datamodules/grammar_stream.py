"""Training batches that each come from a new random grammar."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from chartless.datamodules.samples import FreshReader
from chartless.errors import InputError
from chartless.models.charts.lexicons import grammar_tokenizer
from chartless.models.spans.batch import Batch, Collator
from chartless.models.spans.vocabulary import Vocabulary
from chartless.pcfg.generation import GrammarRecipe, random_grammar
from chartless.pcfg.sampling import Sampler

# With few words, and few EM steps to fit the sentence lengths, a grammar takes only milliseconds to make.
_WORDS, _EM_STEPS, _TRIES = 200, (3, 30), 200


@dataclass(frozen=True, kw_only=True)
class GrammarStream:
    """The range of the random grammars that a grammar reader is trained on.

    Args:
        nonterminals: The fewest and the most nonterminals in a grammar.
        rules_per_symbol: The fewest and the most binary rules, for each nonterminal.
        max_length: The most words in a sentence.
    """

    nonterminals: tuple[int, int] = (6, 14)
    rules_per_symbol: tuple[int, int] = (3, 10)
    max_length: int = 14

    def __post_init__(self) -> None:
        (fewest, most), (sparsest, densest) = self.nonterminals, self.rules_per_symbol
        if not (3 <= fewest <= most <= _WORDS and 1 <= sparsest <= densest and self.max_length >= 2):
            raise InputError(
                f"train_grammars needs rising ranges, of 3 to {_WORDS} nonterminals and of at least 1 rule for each, "
                "and a max_length of at least 2"
            )


def stream_batch(stream: GrammarStream, batch_tokens: int, *key: int) -> Batch:
    """Make a grammar, and a batch of its sentences. The key seeds both."""
    random = np.random.default_rng(key)
    for _ in range(_TRIES):
        # A random grammar may have no rule for the start symbol, or no sentence of the wanted length. Try again.
        with suppress(InputError):
            return _draw(stream, batch_tokens, random, key)
    raise InputError("train_grammars gives no usable grammar; allow more rules for each symbol")


def _draw(stream: GrammarStream, batch_tokens: int, random: np.random.Generator, key: tuple[int, ...]) -> Batch:
    ranges = (stream.nonterminals, stream.rules_per_symbol, _EM_STEPS)
    symbols, density, steps = (int(random.integers(*bounds, endpoint=True)) for bounds in ranges)
    recipe = GrammarRecipe(
        nonterminals=symbols,
        terminals=_WORDS,
        binary_rules=symbols * min(density, (symbols - 1) ** 2),
        lexical_rules=_WORDS,
        em_steps=steps,
        lengths=range(stream.max_length),
    )
    grammar = random_grammar(recipe, int(random.integers(2**62)))
    collator = Collator(grammar_tokenizer(grammar), Vocabulary.from_symbols(grammar.symbols))
    length = int(random.integers(max(2, stream.max_length // 3), stream.max_length, endpoint=True))
    batch = FreshReader(grammar, Sampler(grammar, length, length), collator, batch_tokens)(*key)
    batch.grammar = grammar
    return batch
