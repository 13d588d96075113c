"""The list of the tables that `chartless reproduce` knows."""

from collections.abc import Sequence

from chartless.errors import InputError
from chartless.experiments.reproduce import (
    beyond_tables,
    pcfg_tables,
    rnng_tables,
    speed_tables,
    treebank_tables,
    variant_tables,
)
from chartless.experiments.reproduce.cells import ResultsTable, Scope
from chartless.experiments.reproduce.treebanks import OPEN

TABLES: dict[str, ResultsTable] = {
    "1": treebank_tables.TABLE_1,
    "2": speed_tables.TreebankSpeed(),
    "3": treebank_tables.TABLE_3,
    "4": pcfg_tables.Accuracy(),
    "5": speed_tables.GrammarSpeed("Table 5: speed against CKY at 400 rules", ["SL"]),
    "11": speed_tables.GrammarSpeed("Table 11: the speed of gradient decoding at 400 rules", ["SL", "SL + GD"]),
    "12": treebank_tables.TABLE_12,
    "13": pcfg_tables.Pretraining(),
    "parsers": treebank_tables.Comparison(),
    "variants": variant_tables.Variants(),
    "pcfg-trials": pcfg_tables.Trials(),
    "learned-charts": beyond_tables.LearnedCharts(),
    "rnng-parsing": rnng_tables.PARSING,
    "rnng-perplexity": rnng_tables.PERPLEXITY,
    "rnng-ablations": rnng_tables.ABLATIONS,
}


def find_table(name: str, scale: str, treebanks: Sequence[str] = ()) -> tuple[ResultsTable, Scope]:
    """Return a table, with the scale and the treebanks to run it on.

    Unless `treebanks` are given, they are those of the published table, or an open stand-in at the `cpu` scale.
    """
    table = TABLES.get(name.lower().removeprefix("table").lstrip("-_ "))
    if table is None:
        raise InputError(f"there is no table {name}; choose from {', '.join(TABLES)}")
    known = next((each for each in table.scales if each == scale), None)
    if known is None:
        raise InputError(f"{name} has no scale {scale}; choose from {', '.join(table.scales)}")
    if not table.treebanks:
        if treebanks:
            raise InputError(f"{name} is of random grammars, and takes no treebank")
        return table, Scope(known, ())
    allowed = list(dict.fromkeys([*table.treebanks, *OPEN]))
    if unknown := [each for each in treebanks if each not in allowed]:
        raise InputError(f"{name} has no treebank {unknown[0]}; choose from {', '.join(allowed)}")
    return table, Scope(known, treebanks or ([table.stand_in] if scale == "cpu" else table.treebanks))
