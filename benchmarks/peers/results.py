"""One row of the comparison, and the table of them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from reports import Grid
from timed_parser import Work


@dataclass
class Row:
    """One parser at one piece of work.

    Attributes:
        sentences: In one pass.
        trials: The seconds of a pass at each batch size tried, or why it failed. They count towards no median.
        batch_tokens: The fastest of those sizes. SuPar counts words, and the others subwords.
        seconds: Of the pass in each round.
    """

    work: Work
    encoder: str
    parser: str
    precision: str
    sentences: int
    trials: dict[int, float | str] = field(default_factory=dict)
    batch_tokens: int | None = None
    seconds: list[float] = field(default_factory=list)
    phrases_per_word: float | None = None
    error: str | None = None

    @property
    def rate(self) -> float | None:
        """The median of sentences a second."""
        return self.sentences / statistics.median(self.seconds) if self.seconds and not self.error else None

    def ratios(self, rows: Sequence["Row"]) -> dict[str, float]:
        """Return for chartless how many times faster it is than each peer at the same work."""
        if self.parser != "chartless" or not self.rate:
            return {}
        peers = [row for row in rows if (row.work, row.encoder) == (self.work, self.encoder)]
        return {row.parser: self.rate / row.rate for row in peers if row.parser != self.parser and row.rate}


def table(rows: Sequence[Row], peers: Sequence[str]) -> Grid:
    lines = []
    for row in rows:
        ratios = row.ratios(rows)
        cells = [f"{row.work.capitalize()}, {row.encoder.rpartition('/')[2]}, {row.parser}", row.precision]
        cells += [f"{row.batch_tokens:,}" if row.batch_tokens else "", _rate(row)]
        lines.append(cells + [f"{ratios[peer]:.2f}" if peer in ratios else "" for peer in peers])
    figures = ["Precision", "Batch tokens", "Sentences/s", *(f"Times {peer}" for peer in peers)]
    return Grid(["Work, encoder, parser", *figures], lines)


def _rate(row: Row) -> str:
    if row.rate is None:
        return "failed"
    return f"{row.rate:,.1f} ({row.sentences / max(row.seconds):,.1f}-{row.sentences / min(row.seconds):,.1f})"
