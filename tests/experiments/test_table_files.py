"""An experiment's file gives the cells that it describes, or a message that names its mistake."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless.experiments.comparison import Result
from chartless.experiments.reproduce.cells import Cell, Search
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.tables import Table


def table_of(folder, text, encoding="utf-8"):
    (folder / "mine.yaml").write_text(text, encoding=encoding)
    return Table(str(folder / "mine.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_column_overrides_a_row_and_a_row_the_file(tmp_path, encoding):
    text = """
configs: pcfg-quick
settings: {trainer: {max_steps: 5, max_epochs: 1}, model.optimizer.lr: 1e-3}
rows:
  Off:
  1.10: {model: {class_path: CopyGate, init_args: {encoder: {layers: 2}}}, trainer.max_steps: 6, configs: [ddp]}
columns:
  ../長い: {trainer.max_steps: 7, data.longer_tests: [40], data.grammar: null}
  plain: {}
"""
    cells = table_of(tmp_path, text, encoding).cells
    assert [cell.name for cell in cells.values()] == ["off-長い", "1.10-長い", "off-plain", "1.10-plain"]
    assert [cell.flags["trainer.max_steps"] for cell in cells.values()] == ["7", "7", "5", "6"]
    assert " ".join(cells["1.10", "../長い"].arguments) == (
        "--config pcfg-quick --config ddp --model CopyGate --trainer.max_steps 7 --trainer.max_epochs 1 "
        "--data.longer_tests [40] --data.grammar null --model.optimizer.lr 1e-3 --model.encoder.layers 2"
    )


@pytest.mark.parametrize("value", ["null", "true", "0.005", "1e-3", "bert", "[40, null]"])
def test_a_search_gives_fit_a_value_as_a_setting_does(tmp_path, value):
    cells = table_of(tmp_path, f"rows:\n  Set: {{a: {value}}}\n  Searched: {{search: {{a: [{value}]}}}}").cells
    (trial,) = cells["Searched", ""].trials()
    assert trial.arguments == cells["Set", ""].arguments == ["--a", value]


def test_a_cells_records_depend_on_what_it_trains_and_on_nothing_else(tmp_path):
    def stored(row, rest="", config="a: 1", trees="(A a)"):
        (tmp_path / "c.yaml").write_text(config)
        (tmp_path / "t.trees").write_text(trees)
        top = f"configs: [{tmp_path / 'c.yaml'}]\nsettings: {{data.train: {tmp_path / 't.trees'}}}\n"
        return table_of(tmp_path, f"{top}rows:\n  A: {row}\n{rest}").cells["A", ""].stored

    first = stored("{a: 1, b: 2}")
    assert stored("{b: 2, a: 1}", "  B: {}\nmetrics: [test_f1]\nseeds: 3\n# A comment") == first
    others = stored("{a: 1, b: 3}"), stored("{a: 1, b: 2}", config="a: 2"), stored("{a: 1, b: 2}", trees="(B b)")
    assert len({first, *others}) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("model: {class_path: Transformer}", "has no rows"),
        ("rows:\n  A: {\n", "line 3"),
        ("rows:\n  A: {}\n  A: {model: CopyGate}", "line 3: each key must be text, and be given once"),
        ("rows: {A: {}}\ncolums: {B: {}}", "line 2: unknown key colums"),
        ("rows: [A, B]", "line 1: rows must be a mapping"),
        ("rows:\n  A: CopyGate", "line 2: A must be a mapping"),
        ("rows: {A: {}}\nseeds: [1, 2]", "line 2: seeds must be a whole number"),
        ("rows: {A: {}}\nconfigs: [absent]", "absent: no such file"),
        ("rows: {A: {seed_everything: 1}}", "use --seeds"),
        ("rows: {A: {needs: {init: B}}, B: {needs: {init: A}}}", "line 1: A must be a row"),
        ("rows: {A: {}}\nsearch: {a: [1], b: [2]}", "line 2: a search needs one flag"),
        ("rows: {A: {}}\nsearch: {a: [1], metric: test_f1}", "must start with val_"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(cli, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(text)
    result = cli("reproduce", "mine.yaml")
    assert (result.status, result.out, len(list(tmp_path.iterdir()))) == (2, "", 1)
    assert message in result.err


@given(st.permutations(range(6)), st.none() | st.integers(0, 5), st.sampled_from(["val_f1", "val_loss"]))
def test_a_search_ends_at_the_best_value_that_it_tried_with_no_untried_neighbour(scores, start, metric):
    cell, tried = Cell(name="a", search=Search("rate", list("012345"), metric, start)), []
    with TemporaryDirectory() as folder:
        records = Records(Path(folder))
        while waiting := cell.searched(records)[0]:
            for trial in waiting:
                tried.append(place := int(trial.flags["rate"]))
                score = scores[place] if metric == "val_f1" else -scores[place]
                figures = Result({metric: score if scores[place] else float("nan")})
                records.path(trial.stored, 0).write_text(json.dumps(figures._asdict()))
        best = int(cell.searched(records)[1].flags["rate"])
    assert len(set(tried)) == len(tried) >= (6 if start is None else 2)
    assert scores[best] == max(scores[place] for place in tried) == max(scores[max(0, best - 1) : best + 2])
