"""How much a run has trained, and how fast."""

import math
from dataclasses import dataclass
from typing import Self


@dataclass
class Totals:
    """The sentences and words that all ranks have trained on, and the time that this took, without validation."""

    sentences: float = 0
    words: float = 0
    seconds: float = 0

    @classmethod
    def stored(cls, values: dict[str, float] | None) -> Self:
        """Return a checkpoint's totals. If it has none, they are unknown, and are not logged from then on."""
        return cls(**values) if values else cls(math.nan, math.nan, math.nan)

    def add(self, sentences: float, words: float, seconds: float) -> None:
        self.sentences += sentences
        self.words += words
        self.seconds += seconds

    def metrics(self) -> dict[str, float]:
        if not self.seconds > 0:
            return {}
        rates = {"sentences_per_second": self.sentences / self.seconds, "words_per_second": self.words / self.seconds}
        return {"train_sentences": float(self.sentences), "train_seconds": self.seconds, **rates}
