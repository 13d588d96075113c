"""How often a language model prefers the acceptable sentence of a minimal pair."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, cast

from chartless.errors import InputError
from chartless.experiments.pair_files import Pair
from chartless.inference.language_model import LanguageModel
from chartless.inference.split_text import SplitText
from chartless.text.words import split_words

# A smaller difference is a tie. Two sentences that the model cannot tell apart may still differ by rounding.
_TIE = 1e-4


class Verdict(NamedTuple):
    """The natural log-probabilities that were compared, and whether either sentence has a word that the model lacks."""

    good: float
    bad: float
    unknown: bool


def judge(
    model: LanguageModel, pairs: Sequence[Pair], target: str | None = None, *, tokenized: bool = False
) -> Iterator[Verdict]:
    """Score both sentences whole or, given a `target`, only its last occurrence in each, after the words before it.

    All the pairs are checked before the first is scored.
    """

    def prepare(text: str) -> SplitText:
        return model.prepare(split_words(text) if tokenized else text.split(), tokenized=tokenized)

    wanted, texts = list(chain(*prepare(target or "").parts)), list[SplitText]()
    if target is not None and not wanted:
        raise InputError("the target is empty")
    for pair in pairs:
        for sentence in (pair.good, pair.bad):
            try:
                texts.append(prepare(sentence))
                if not texts[-1].words or (wanted and not _target_end(texts[-1], wanted)):
                    raise InputError(f"a sentence {f'lacks the word {target!r}' if wanted else 'has no words'}")
            except InputError as error:
                raise InputError(f"{pair.place}: {error}") from None

    def scores() -> Iterator[tuple[float, bool]]:
        for text, reading in zip(texts, model.stream(texts, incremental=bool(wanted)), strict=True):
            end = _target_end(text, wanted)
            own = (reading.word_log_probs or [])[end - len(wanted) : end]
            # Words after the target do not affect its probability, so they may be unknown.
            starts = accumulate(map(len, text.parts), initial=0)
            known = all(known for known, start in zip(text.known, starts, strict=False) if start < end)
            yield sum(own) if wanted else cast(float, reading.log_prob), known

    both = [scores()] * 2
    return (Verdict(good[0], bad[0], not (good[1] and bad[1])) for good, bad in zip(*both, strict=True))


def credit(verdict: Verdict) -> float:
    """Return 1 if the good sentence is the more probable, 0 if the bad one is, and a half for a tie."""
    return 0.5 if abs(verdict.good - verdict.bad) <= _TIE else float(verdict.good > verdict.bad)


def summarise(verdicts: Sequence[Verdict]) -> dict[str, float]:
    """Return the accuracy in percent, and the mean lead of the good sentence in nats."""
    credits = list(map(credit, verdicts))
    return {
        "pairs": len(verdicts),
        "accuracy": round(100 * sum(credits) / len(verdicts), 2),
        "mean_lead": round(sum(each.good - each.bad for each in verdicts) / len(verdicts), 3),
        "ties": credits.count(0.5),
        "with_unknown_words": sum(each.unknown for each in verdicts),
    }


def _target_end(text: SplitText, target: list[str]) -> int:
    """Return after how many parts the target's last occurrence ends: all if it is empty, and 0 if it is absent."""
    parts = list(chain(*text.parts))
    return next((end for end in range(len(parts), 0, -1) if parts[max(0, end - len(target)) : end] == target), 0)
