"""benchmarks/budgets.py, which draws the README's picture."""

import json
import runpy
import sys

import pytest
from matplotlib.figure import Figure

from support import REPOSITORY

SCRIPT = runpy.run_path(str(REPOSITORY / "benchmarks" / "budgets.py"))


def recorded(name):
    return json.loads((SCRIPT["RESULTS"] / f"{name}.json").read_bytes())


def test_each_point_is_a_records_operations_and_f1(monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    monkeypatch.setattr(sys, "argv", ["budgets.py"])
    SCRIPT["main"]()
    easy, _, hard, published = drawn[0].axes[0].lines
    for curve, rules in ((easy, 100), (hard, 800)):
        runs = [recorded(f"{name}-{rules}")["figures"] for name in ("budget-40k", "budget-150k", "transformer")]
        assert list(curve.get_xdata()) == [run["sentences"] * run["operations_per_sentence"] for run in runs]
        assert list(curve.get_ydata()) == [run["test_raw_f1"] for run in runs]
    assert published.get_ydata()[0] == 74.8


def test_table_4s_records_alone_get_a_message(tmp_path, monkeypatch, capsys):
    record = recorded("transformer-100")
    del record["figures"]["operations_per_sentence"]
    (tmp_path / "transformer-100.json").write_text(json.dumps(record))
    monkeypatch.setattr(sys, "argv", ["budgets.py", "--records", str(tmp_path), "--output", str(tmp_path / "a.png")])
    with pytest.raises(SystemExit):
        SCRIPT["main"]()
    assert "has no records of `chartless reproduce budgets`" in capsys.readouterr().err
