"""Prints the Markdown tables of docs/results-pcfg.md from the cells that pcfg_tables.py has trained."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
VARIANTS = {
    "transformer": "Transformer",
    "shared-layers": "+ SL",
    "copy-gate": "+ SL + CG",
    "gradient-decoding": "+ SL + GD",
}
RULES = (100, 400, 800)
TRIAL_RATES = ("1e-3", "2.5e-3", "6e-3")

# Khalighinejad et al.: F1 and Δlp for each number of rules (Table 4), F1 after pretraining (13), and hours (10).
_TABLE_4 = {
    "transformer": ((98.31, 0.04), (87.86, 0.29), (74.80, 0.45)),
    "shared-layers": ((98.61, 0.03), (89.89, 0.19), (79.91, 0.29)),
    "copy-gate": ((98.97, 0.02), (89.43, 0.21), (78.64, 0.31)),
    "gradient-decoding": ((99.06, 0.01), (91.07, 0.17), (81.78, 0.28)),
}
_TABLE_13 = {"transformer": 78.14, "shared-layers": 78.88, "gradient-decoding": 80.64}
_TABLE_10 = {"transformer": 11, "shared-layers": 7, "copy-gate": 6, "gradient-decoding": 15}


def figures(folder: Path, cell: str) -> dict[str, float]:
    """Return a cell's figures, or nothing if it has not been trained."""
    path = folder / f"{cell}.json"
    return dict(json.loads(path.read_bytes())["figures"]) if path.exists() else {}


def report(folder: Path) -> str:
    def show(cell: str, key: str, form: str = ".2f") -> str:
        return format(figures(folder, cell)[key], form) if figures(folder, cell) else "-"

    def beside_paper(variant: str, key: str, column: int) -> list[str]:
        published = zip(RULES, _TABLE_4[variant], strict=True)
        return [f"{show(f'{variant}-{rules}', key)} ({paper[column]:.2f})" for rules, paper in published]

    table_4 = _table(
        ["Variant", *(f"{figure}, {rules} rules" for figure in ("F1", "Δlp") for rules in RULES)],
        (
            [name, *beside_paper(v, "test_raw_f1", 0), *beside_paper(v, "test_delta_lp", 1)]
            for v, name in VARIANTS.items()
        ),
    )
    keys = ("f1", "exact_match", "valid_trees", "f1_width_2", "f1_width_6-10", "31-40_f1", "41-60_f1")
    details = _table(
        ["Rules, variant", "Repaired F1", "Exact", "Valid", "Width 2", "Width 6-10", "31-40 words", "41-60 words"],
        (
            [f"{rules}, {name}", *(show(f"{variant}-{rules}", f"test_{key}", ".1f") for key in keys)]
            for rules in RULES
            for variant, name in VARIANTS.items()
            if figures(folder, f"{variant}-{rules}")
        ),
    )
    costs = {"parameters": ",", "minutes": ".1f", "steps": ",", "sentences": ","}
    training = _table(
        ["Variant", *(f"Trial at {rate}" for rate in TRIAL_RATES), *map(str.capitalize, costs), "The paper's hours"],
        (
            [
                name,
                *(show(f"trial-{variant}-{rate}", "val_f1") for rate in TRIAL_RATES),
                *(show(f"{variant}-800", key, form) for key, form in costs.items()),
                str(_TABLE_10[variant]),
            ]
            for variant, name in VARIANTS.items()
        ),
    )
    table_13 = _table(
        ["Variant", "From scratch", "Pretrained"],
        (
            [VARIANTS[v], beside_paper(v, "test_raw_f1", 0)[-1], f"{show(f'pretrained-{v}', 'test_raw_f1')} ({paper})"]
            for v, paper in _TABLE_13.items()
        ),
    )
    return "\n\n".join([table_4, details, training, table_13])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


if __name__ == "__main__":
    print(report(RESULTS / "cpu"))
