"""A like-for-like comparison of the four transformers of Khalighinejad et al., on a problem that a CPU can finish."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from chartless.experiments.reproduce.cells import Cell, ResultsTable, Scope, configs
from chartless.experiments.reproduce.grids import NOT_RUN, Grid, figure
from chartless.experiments.reproduce.records import Records
from chartless.files import replacing_file

PLOT = "variants.png"
# The binary rules of the grammar of each entropy.
GRAMMARS = {"high": 200, "low": 30}
# The learning rates that a search may try. Each is twice the one before.
RATES = (0.000625, 0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08)
# The passes over the training sentences in `scale-small`.
PASSES = 40


class Variant(NamedTuple):
    """A model of the comparison, with the learning rate that its search begins at."""

    title: str
    config: str
    first_rate: float
    flags: tuple[str, ...] = ()


VARIANTS = {
    "transformer": Variant("Transformer", "pcfg-transformer", 0.005),
    # Four layers of half the width have as many weights as one shared layer.
    "narrow": Variant("Transformer, half width", "pcfg-transformer", 0.01, ("--model.encoder.width", "24")),
    "shared-layers": Variant("+ SL", "pcfg-shared-layers", 0.01),
    "copy-gate": Variant("+ SL + CG", "pcfg-copy-gate", 0.01),
    "gradient-decoding": Variant("+ SL + GD", "pcfg-gradient-decoding", 0.005),
}


def rates_to_try(scores: Mapping[float, float], first: float) -> list[float]:
    """Return the untried rates among the best so far and its two neighbours. When there are none, the best has won."""
    place = RATES.index(max(scores, key=scores.__getitem__, default=first))
    return [rate for rate in RATES[max(0, place - 1) : place + 2] if rate not in scores]


class Search(NamedTuple):
    """The search for one variant's learning rate on one grammar, and the cells that then use that rate."""

    variant: str
    entropy: str

    @property
    def name(self) -> str:
        return f"small-{self.variant}-{self.entropy}"

    def trial(self, rate: float) -> Cell:
        variant = VARIANTS[self.variant]
        arguments = [*configs(variant.config, "scale-small"), *variant.flags]
        arguments += ["--data.binary_rules", str(GRAMMARS[self.entropy]), "--model.optimizer.lr", str(rate)]
        return Cell(name=f"{self.name}-at-{rate}", arguments=arguments, curve=True, is_trial=True)

    def scores(self, records: Records) -> dict[float, float]:
        """Return the dev F1 of each rate that has been tried."""
        return {rate: found[0] for rate in RATES if (found := records.values(self.trial(rate).name, "val_raw_f1"))}

    def next_trials(self, scores: Mapping[float, float]) -> list[Cell]:
        return [self.trial(rate) for rate in rates_to_try(scores, VARIANTS[self.variant].first_rate)]

    def chosen_rate(self, records: Records) -> float | None:
        """Return the winning rate, or `None` while the search goes on."""
        scores = self.scores(records)
        return None if self.next_trials(scores) else max(scores, key=scores.__getitem__)

    def reported(self, rate: float) -> Cell:
        """Return the cell that is scored on test data. With seed 0 it is the winning trial's run."""
        trial = self.trial(rate)
        return replace(trial, name=self.name, run=trial.name, tested=True, is_trial=False)

    def doubled(self, rate: float) -> Cell:
        """Return a run of twice the length, which shows how far from convergence the reported ones stop."""
        trial = self.trial(rate)
        longer = ("--trainer.max_epochs", str(2 * PASSES))
        return replace(trial, name=f"{self.name}-doubled", arguments=[*trial.arguments, *longer])


_SEARCHES = [Search(variant, entropy) for entropy in GRAMMARS for variant in reversed(VARIANTS)]


class Variants(ResultsTable):
    title = "The variants of Table 4 on a small problem, with the same sentences and a tuned rate for each"
    note = "F1 is that of the T - 1 best spans. The paper has no such table."
    scales = ("cpu",)
    seeds = 3

    def jobs(self, scope: Scope) -> Iterator[Cell]:
        for search in _SEARCHES:
            yield from search.next_trials({})

    def later_jobs(self, scope: Scope, records: Records) -> Iterator[Cell]:
        first = {cell.name for cell in self.jobs(scope)}
        for search in _SEARCHES:
            if (rate := search.chosen_rate(records)) is None:
                yield from (cell for cell in search.next_trials(search.scores(records)) if cell.name not in first)
            else:
                yield search.reported(rate)
                if search.entropy == "high":
                    yield search.doubled(rate)

    def parts(self, scope: Scope, records: Records) -> dict[str, Grid]:
        return {"accuracy": _accuracy(records), "rates": _rates(records)}

    def draw(self, scope: Scope, records: Records) -> None:
        from matplotlib.figure import Figure

        plot = Figure(figsize=(9.5, 6.5), layout="constrained")
        panels = plot.subplots(len(GRAMMARS), 2, sharey="row", sharex="col")
        for (by_sentences, by_operations), entropy in zip(panels, GRAMMARS, strict=True):
            for number, (name, variant) in enumerate(VARIANTS.items()):
                cell = Search(name, entropy).name
                if not (curve := records.curve(cell)):
                    continue
                cost = fmean(records.values(cell, "operations_per_sentence"))
                lowest, mean, highest = (list(map(each, curve.values())) for each in (min, fmean, max))
                for panel, scale in ((by_sentences, 1e-3), (by_operations, cost * 1e-12)):
                    x = [sentences * scale for sentences in curve]
                    panel.plot(x, mean, "os^Dv"[number] + "-", color=f"C{number}", markersize=4, label=variant.title)
                    panel.fill_between(x, lowest, highest, color=f"C{number}", alpha=0.2, linewidth=0)
                    panel.grid(visible=True, alpha=0.3)
            by_sentences.set_ylabel(f"Dev F1 at {entropy} entropy")
        panels[-1, 0].set_xlabel("Thousands of sentences trained on")
        panels[-1, 1].set_xlabel("Trillions of operations in training")
        if panels[0, 0].lines:
            panels[0, 0].legend(frameon=False)
        with replacing_file(records.folder / PLOT) as file:
            plot.savefig(file, format="png", dpi=110)


def _accuracy(records: Records) -> Grid:
    rows = []
    for name, variant in VARIANTS.items():
        cells = [Search(name, entropy).name for entropy in GRAMMARS]
        scores = (figure(records, cell, key) for key in ("test_raw_f1", "test_delta_lp") for cell in cells)
        rows.append([variant.title, figure(records, cells[0], "parameters", ",.0f"), *scores])
    measures = (f"{measure}, {entropy} entropy" for measure in ("F1", "Δlp") for entropy in GRAMMARS)
    return Grid(["Variant", "Parameters", *measures], rows)


def _rates(records: Records) -> Grid:
    searches = [Search(name, entropy) for entropy in GRAMMARS for name in VARIANTS]
    tried = sorted({rate for search in searches for rate in search.scores(records)})
    rows = []
    for search in searches:
        scores = search.scores(records)
        cells = (f"{scores[rate]:.1f}" if rate in scores else "-" for rate in tried)
        chosen = str(search.chosen_rate(records) or NOT_RUN)
        rows.append([f"{VARIANTS[search.variant].title}, {search.entropy} entropy", *cells, chosen])
    return Grid(["Dev F1 at the rate", *map(str, tried), "Chosen"], rows)
