"""The table of our learned charts on the three shipped grammars, beside the best results of Khalighinejad et al."""

from collections.abc import Iterator

from chartless.configs.paper import grammar_file
from chartless.experiments.reproduce.cells import Cell, ResultsTable, Scope, configs
from chartless.experiments.reproduce.grids import Grid, beside, figure, training_time
from chartless.experiments.reproduce.records import Records

_PUBLISHED = {100: "99.06", 400: "91.07", 800: "81.78"}
# Each model's title, its grammars by number of rules, and a limit in CPU minutes. Training normally ends before that.
_MODELS = {
    "chart": ("Learned chart", (100, 400, 800), 30),
    "splits": ("Learned splits", (400, 800), 20),
}
_LONGER = {("chart", 400): ("--trainer.max_steps", "12000")}


def chart_arguments(model: str, rules: int) -> list[str]:
    return [*configs(f"pcfg-learned-{model}"), "--data.grammar", str(grammar_file(rules))]


class LearnedCharts(ResultsTable):
    title = "Beyond the paper: learned charts, with every split or with a few"
    note = "The first F1 is that of the T - 1 best spans, as published. The others are of the decoded trees."
    scales = ("cpu",)

    def jobs(self, scope: Scope) -> Iterator[Cell]:
        for model, (_, grammars, minutes) in _MODELS.items():
            for rules in grammars:
                arguments = [*chart_arguments(model, rules), *_LONGER.get((model, rules), ())]
                yield Cell(name=f"learned-{model}-{rules}", arguments=arguments, minutes=minutes, tested=True)

    def parts(self, scope: Scope, records: Records) -> dict[str, Grid]:
        rows = []
        for model, (title, grammars, _) in _MODELS.items():
            for rules in grammars:
                cell = f"learned-{model}-{rules}"
                row = [f"{title}, {rules} rules", beside(figure(records, cell, "test_raw_f1"), _PUBLISHED[rules])]
                row += [figure(records, cell, f"test_{key}") for key in ("f1", "31-40_f1", "41-60_f1")]
                row += [figure(records, cell, "test_delta_lp", "z.3f")]
                row += [figure(records, cell, key, ",.0f") for key in ("parameters", "sentences")]
                rows.append([*row, training_time(records, cell)])
        figures = ["Best spans", "Trees", "31-40 words", "41-60 words", "Δlp", "Parameters", "Sentences", "Training"]
        return {"accuracy": Grid(["Model, grammar", *figures], rows)}
