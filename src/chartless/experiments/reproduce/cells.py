"""The classes that describe a table of results, and the jobs that fill it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from chartless.experiments.reproduce.grids import Grid
    from chartless.experiments.reproduce.records import Records

Scale = Literal["cpu", "gpu", "paper"]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A training run, and how it is scored.

    Attributes:
        arguments: The arguments of `chartless fit`.
        minutes: The time budget. Without one, training ends when its config says so.
        tested: Whether to score it on the test split as well as on dev.
        starts_from: The cell that pretrains the encoder which this one fine-tunes.
        proposal: The discriminative RNNG that proposes trees when this generative one is scored.
        curve: Whether to record the dev F1 after each validation, and the operations that training takes.
        is_trial: It only chooses a setting for other cells, so it runs with seed 0 alone.
        run: The name of its run folder, if not its own name. Cells with the same `arguments` can so share a run.
    """

    name: str
    arguments: Sequence[str]
    treebank: str | None = None
    minutes: float | None = None
    tested: bool = False
    starts_from: "Cell | None" = None
    proposal: "Cell | None" = None
    curve: bool = False
    is_trial: bool = False
    run: str | None = None


@dataclass(frozen=True, kw_only=True)
class Race:
    """A speed comparison: some cells' models against their grammar's CKY, or on a treebank with each decoder.

    Attributes:
        models: The cells, by the names that their timings get in the record.
        batches: For a grammar, the batches of each size in a round. The default is the paper's 60,000 sentences.
        lengths: For a grammar, the sentence lengths to time separately.
    """

    name: str
    models: Mapping[str, Cell]
    treebank: str | None = None
    batches: int | None = None
    lengths: Sequence[int] = ()


Job = Cell | Race


class Scope(NamedTuple):
    """The scale at which a table is run, and the treebanks that it is run on."""

    scale: Scale
    treebanks: Sequence[str]


class ResultsTable:
    """A table that `chartless reproduce` can run and print.

    Attributes:
        note: Printed under the table: what a reader must know to compare our results with the published ones.
        treebanks: The treebanks of the published results. It is empty for a table about random grammars.
        stand_in: The open treebank that replaces them at the `cpu` scale.
    """

    title: str
    note: str
    scales: Sequence[Scale] = ("cpu", "gpu", "paper")
    treebanks: Sequence[str] = ()
    stand_in = "icon"

    def jobs(self, scope: Scope) -> Iterable[Job]:
        """Return the jobs that fill the table, the most important first."""
        raise NotImplementedError

    def later_jobs(self, scope: Scope, records: "Records") -> Iterable[Job]:
        """Return the jobs whose settings follow from the records so far. It is asked again after they have run."""
        return ()

    def draw(self, scope: Scope, records: "Records") -> None:
        """Save the table's plot, if it has one, beside the records."""

    def parts(self, scope: Scope, records: "Records") -> dict[str, "Grid"]:
        """Return the grids to print, by the names that a marker in a Markdown page can give as its PART."""
        raise NotImplementedError


def configs(*names: str) -> list[str]:
    return [argument for name in names for argument in ("--config", name)]
