"""A like-for-like comparison of the four transformers of Khalighinejad et al., on a problem that a CPU can finish."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from chartless.experiments.reproduce.cells import Cell, ResultsTable, Scope, configs
from chartless.experiments.reproduce.curves import draw_curves
from chartless.experiments.reproduce.grids import NOT_RUN, Grid, figure, training_time
from chartless.experiments.reproduce.records import Records

PLOT = "variants.png"
# The learning rates that a search may try. Each is twice the one before.
RATES = (0.000625, 0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08)
_FIRST_RATE = 0.01
# The passes over the training sentences in `scale-small`.
PASSES = 40


class Variant(NamedTuple):
    """A model to compare."""

    title: str
    config: str
    flags: tuple[str, ...] = ()


VARIANTS = {
    "transformer": Variant("Transformer", "pcfg-transformer"),
    # Four layers of half the width have as many weights as one shared layer.
    "narrow": Variant("Transformer, half width", "pcfg-transformer", ("--model.encoder.width", "24")),
    "shared-layers": Variant("+ SL", "pcfg-shared-layers"),
    "copy-gate": Variant("+ SL + CG", "pcfg-copy-gate"),
    "gradient-decoding": Variant("+ SL + GD", "pcfg-gradient-decoding"),
}


class Comparison(NamedTuple):
    """A grammar and a length of training, which all the variants are given."""

    title: str
    binary_rules: int
    passes: int = PASSES


COMPARISONS = {
    "low": Comparison(f"Low entropy, {PASSES} passes", 30),
    "high": Comparison(f"High entropy, {PASSES} passes", 200),
    # Twice the training shows whether stopping early has decided the outcome.
    "high-doubled": Comparison(f"High entropy, {2 * PASSES} passes", 200, 2 * PASSES),
}


def _with_neighbours(rate: float) -> tuple[float, ...]:
    place = RATES.index(rate)
    return RATES[max(0, place - 1) : place + 2]


def _best(scores: Mapping[float, float]) -> float:
    return max(scores, key=scores.__getitem__)


class Search(NamedTuple):
    """The search for one variant's learning rate in one comparison, and the cell that then uses that rate."""

    variant: str
    comparison: str

    @property
    def name(self) -> str:
        return f"small-{self.variant}-{self.comparison}"

    def trial(self, rate: float) -> Cell:
        variant, comparison = VARIANTS[self.variant], COMPARISONS[self.comparison]
        arguments = [*configs(variant.config, "scale-small"), *variant.flags]
        arguments += ["--data.binary_rules", str(comparison.binary_rules), "--model.optimizer.lr", str(rate)]
        if comparison.passes != PASSES:
            arguments += ["--trainer.max_epochs", str(comparison.passes)]
        return Cell(name=f"{self.name}-at-{rate}", arguments=arguments, curve=True, is_trial=True)

    def scores(self, records: Records) -> dict[float, float]:
        """Return the dev F1 of each rate that has been tried."""
        return {rate: found[0] for rate in RATES if (found := records.values(self.trial(rate).name, "val_raw_f1"))}

    def first_trials(self) -> list[Cell]:
        return [self.trial(rate) for rate in _with_neighbours(_FIRST_RATE)]

    def further_trials(self, records: Records) -> list[Cell]:
        """Return the trials that the first ones call for. There are none until all of those have a record."""
        if not all(records.figures(cell.name) for cell in self.first_trials()):
            return []
        scores = self.scores(records)
        return [self.trial(rate) for rate in _with_neighbours(_best(scores)) if rate not in scores]

    def chosen_rate(self, records: Records) -> float | None:
        """Return the rate that has beaten both its neighbours, or `None` while the search goes on."""
        waiting = [*self.first_trials(), *self.further_trials(records)]
        return _best(self.scores(records)) if all(records.figures(cell.name) for cell in waiting) else None

    def reported(self, rate: float) -> Cell:
        """Return the cell that is scored on test data. With seed 0 it is the winning trial's run."""
        trial = self.trial(rate)
        return replace(trial, name=self.name, run=trial.name, tested=True, is_trial=False)


_SEARCHES = [Search(variant, comparison) for comparison in COMPARISONS for variant in VARIANTS]


class Variants(ResultsTable):
    title = "The variants of Table 4 on a small problem, with the same sentences and a tuned rate for each"
    note = "F1 is that of the T - 1 best spans. The paper has no such table."
    scales = ("cpu",)

    def jobs(self, scope: Scope) -> Iterator[Cell]:
        for search in _SEARCHES:
            yield from search.first_trials()

    def later_jobs(self, scope: Scope, records: Records) -> Iterator[Cell]:
        for search in _SEARCHES:
            # A further trial is still one of the table's cells after it has run.
            yield from map(search.trial, sorted(search.scores(records).keys() - _with_neighbours(_FIRST_RATE)))
            if (rate := search.chosen_rate(records)) is None:
                yield from search.further_trials(records)
            else:
                yield search.reported(rate)

    def parts(self, scope: Scope, records: Records) -> dict[str, Grid]:
        return {
            "accuracy": _compared(records, "Test F1", "test_raw_f1", ".2f"),
            "delta-lp": _compared(records, "Test Δlp", "test_delta_lp", "z.3f"),
            "loss": _compared(records, "Dev loss", "val_loss", ".2f"),
            "costs": _costs(records),
            "rates": _rates(records),
        }

    def draw(self, scope: Scope, records: Records) -> None:
        cells = {
            comparison.title: {variant.title: Search(name, key).name for name, variant in VARIANTS.items()}
            for key, comparison in COMPARISONS.items()
        }
        draw_curves(records, cells, records.folder / PLOT)


def _compared(records: Records, title: str, key: str, form: str) -> Grid:
    rows = [
        [variant.title, *(figure(records, Search(name, each).name, key, form) for each in COMPARISONS)]
        for name, variant in VARIANTS.items()
    ]
    return Grid([title, *(comparison.title for comparison in COMPARISONS.values())], rows)


def _costs(records: Records) -> Grid:
    rows = []
    for name, variant in VARIANTS.items():
        cell = Search(name, "high").name
        for first in records.figures(cell)[:1]:
            counts = (f"{first['parameters']:,}", f"{first['operations_per_sentence'] / 1e6:.1f} million")
            rows.append([variant.title, *counts, training_time(records, cell)])
    return Grid(["At high entropy", "Parameters", "Operations to train on a sentence", f"{PASSES} passes"], rows)


def _rates(records: Records) -> Grid:
    tried = sorted({rate for search in _SEARCHES for rate in search.scores(records)})
    rows = []
    for search in _SEARCHES:
        scores = search.scores(records)
        cells = (f"{scores[rate]:.1f}" if rate in scores else "-" for rate in tried)
        chosen = str(search.chosen_rate(records) or NOT_RUN)
        rows.append([f"{COMPARISONS[search.comparison].title}: {VARIANTS[search.variant].title}", *cells, chosen])
    return Grid(["Dev F1 at the rate", *map(str, tried), "Chosen"], rows)
