"""How much a run has trained, and how fast."""

import math
import time
from dataclasses import dataclass
from typing import Self


@dataclass
class Totals:
    """The sentences and words that all ranks have trained on, and the time that this took, without validation."""

    sentences: float = 0
    words: float = 0
    seconds: float = 0

    def __post_init__(self) -> None:
        self.restart_clock()

    @classmethod
    def stored(cls, values: dict[str, float] | None) -> Self:
        """Return a checkpoint's totals. If it has none, they are unknown, and are not logged from then on."""
        return cls(**values) if values else cls(math.nan, math.nan, math.nan)

    def restart_clock(self) -> None:
        """Leave out the time since the last step, such as a validation's."""
        self._clock = time.monotonic()

    def add(self, sentences: float, words: float) -> None:
        self.sentences += sentences
        self.words += words
        self.seconds += time.monotonic() - self._clock
        self.restart_clock()

    def metrics(self) -> dict[str, float]:
        if not self.seconds > 0:
            return {}
        rates = {"sentences_per_second": self.sentences / self.seconds, "words_per_second": self.words / self.seconds}
        return {"train_sentences": float(self.sentences), "train_seconds": self.seconds, **rates}
