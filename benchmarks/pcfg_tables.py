"""Tables 4 and 13 of Khalighinejad et al.: trains the cells that have no result yet, and prints the tables.

On a CPU, start it once for each core with OMP_NUM_THREADS=1; the processes share the cells out. To train an
interrupted cell again, delete its folder under --runs.
"""

import argparse
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from pcfg_cells import Cell
from pcfg_report import RESULTS, RULES, TRIAL_RATES, VARIANTS, figures, report

PRETRAINED = {"transformer": "unshared", "shared-layers": "shared", "gradient-decoding": "shared"}
# This rate wins its short trial, but over a whole cell the training loss climbs back to where it began.
UNSTABLE = {("gradient-decoding", "6e-3")}
TRIAL_MINUTES, PRETRAINING_MINUTES = 1, 4


class Tables:
    def __init__(self, options: argparse.Namespace) -> None:
        self.scale, self.grammars, self.runs = options.scale, options.grammars, options.runs / options.scale
        self.results, self.minutes, self.extra = options.results / options.scale, options.minutes, options.extra

    def figures(self, name: str) -> dict[str, float]:
        return figures(self.results, name)

    def cells(self) -> Iterator[Cell]:
        """Yield the cells in the order of their need. One whose inputs are missing is left out."""
        if self.scale == "cpu":
            for variant in VARIANTS:
                for rate in TRIAL_RATES:
                    arguments = [*self._setting(variant, 400), "--model.optimizer.lr", rate]
                    yield Cell(f"trial-{variant}-{rate}", TRIAL_MINUTES, arguments, tested=False)
            for layers in ("shared", "unshared"):
                arguments = [
                    *self._setting("pretraining", 800),
                    "--model.shared_layers",
                    str(layers == "shared").lower(),
                ]
                yield Cell(f"pretraining-{layers}", PRETRAINING_MINUTES, arguments, tested=False)
        for rules in reversed(RULES):
            for variant in reversed(VARIANTS):
                yield from self._tuned(f"{variant}-{rules}", variant, self._setting(variant, rules))
        if self.scale == "cpu":
            for variant, layers in PRETRAINED.items():
                if self.figures(f"pretraining-{layers}"):
                    start = ["--model.encoder.pretrained", str(self.runs / f"pretraining-{layers}")]
                    yield from self._tuned(f"pretrained-{variant}", variant, [*self._setting(variant, 800), *start])
            wide = [*self._setting("shared-layers", None), "--data.nonterminals", "40", "--data.binary_rules", "400"]
            yield from self._tuned("shared-layers-40-nonterminals", "shared-layers", wide)
            # The trials gave shared layers a higher rate than the plain transformer, so this tells the causes apart.
            slower = [*self._setting("shared-layers", 800), "--model.optimizer.lr", "2.5e-3"]
            yield Cell("shared-layers-800-at-2.5e-3", self.minutes, slower, tested=False)

    def _setting(self, variant: str, rules: int | None) -> list[str]:
        grammar = ["--data.grammar", str(self.grammars / f"rules{rules}.pcfg")] if rules else []
        return ["--config", f"pcfg-{variant}", "--config", f"scale-{self.scale}", *grammar, *self.extra]

    def _tuned(self, name: str, variant: str, arguments: list[str]) -> Iterator[Cell]:
        trials = {rate: self.figures(f"trial-{variant}-{rate}") for rate in TRIAL_RATES if self.scale == "cpu"}
        trials = {rate: found for rate, found in trials.items() if (variant, rate) not in UNSTABLE}
        if all(trials.values()):
            rate = ["--model.optimizer.lr", max(trials, key=lambda rate: trials[rate]["val_f1"])] if trials else []
            yield Cell(name, self.minutes, [*arguments, *rate, "--data.longer_tests", "[40, 60]"])

    def train_next(self, patterns: list[str]) -> bool:
        """Train one cell that no process has begun. Returns whether there was any."""
        for cell in self.cells():
            if not self.figures(cell.name) and any(fnmatch(cell.name, pattern) for pattern in patterns):
                try:
                    (self.runs / cell.name).mkdir(parents=True)
                except FileExistsError:
                    continue
                print(time.strftime("%X"), cell.name, flush=True)
                cell.train(self.runs, self.results / f"{cell.name}.json")
                return True
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scale", choices=("cpu", "gpu"), help="the scale- config to stack")
    parser.add_argument("grammars", type=Path, help="a folder with rules100.pcfg, rules400.pcfg and rules800.pcfg")
    parser.add_argument("--cells", nargs="*", default=["*"], metavar="PATTERN", help="default: all")
    parser.add_argument("--minutes", type=float, default=9, help="of training for each cell (default: %(default)s)")
    parser.add_argument("--runs", type=Path, default=Path("runs/pcfg"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--extra", nargs=argparse.REMAINDER, default=[], help="more arguments for every fit")
    options = parser.parse_args()
    tables = Tables(options)
    while tables.train_next(options.cells):
        pass
    print(report(tables.results))


if __name__ == "__main__":
    main()
