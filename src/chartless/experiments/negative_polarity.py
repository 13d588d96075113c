"""Minimal pairs, made from templates, for *anybody*: it is acceptable only in the scope of a negation."""

from collections.abc import Iterator
from itertools import product

from chartless.experiments.pair_files import Pair

NAME = "anybody"

# A subject, and the verb of its relative clause in the past and bare.
_SUBJECTS = (
    ("lecture", "gave", "give"),
    ("report", "wrote", "write"),
    ("result", "found", "find"),
    ("method", "used", "use"),
    ("model", "described", "describe"),
    ("study", "performed", "perform"),
    ("change", "made", "make"),
    ("figure", "showed", "show"),
    ("test", "developed", "develop"),
    ("product", "tested", "test"),
)
_PEOPLE = ("I", "we", "they")
_PREDICATES = (
    ("appealed to", "appeal to"),
    ("affected", "affect"),
    ("helped", "help"),
    ("reached", "reach"),
    ("occurred to", "occur to"),
)


def anybody_pairs() -> Iterator[Pair]:
    """Yield 150 pairs in each of three groups.

    In `no-negation` the bad sentence has no *not*. In `embedded-negation` its *not* is inside a relative clause, where
    it licenses nothing. In `both-embedded` both sentences have that *not*, and the good one has another in its main
    clause. The three pairs that share their other words have the same id.
    """
    for item, ((noun, past, bare), person, (did, do)) in enumerate(product(_SUBJECTS, _PEOPLE, _PREDICATES), 1):
        plain, negated = f"The {noun} that {person} {past}", f"The {noun} that {person} did not {bare}"
        licensed, unlicensed = f"did not {do} anybody .", f"{did} anybody ."
        yield Pair(f"{plain} {licensed}", f"{plain} {unlicensed}", "no-negation", NAME, item)
        yield Pair(f"{plain} {licensed}", f"{negated} {unlicensed}", "embedded-negation", NAME, item)
        yield Pair(f"{negated} {licensed}", f"{negated} {unlicensed}", "both-embedded", NAME, item)
