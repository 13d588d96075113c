"""`summarize` groups runs by their settings, and averages the metrics of their saved models."""

import csv
import json
import math
import statistics

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from chartless import summarize_runs
from chartless.experiments.comparison import Group, Result, Spread, comparison_table
from chartless.runs import Run
from support import RELEASE

TABLE = "step,val_f1,test_f1,train_sentences,train_seconds\n9,1.0,,100,30\n19,{0},,200,60\n29,2.0,,300,90\n19,,{0},,\n"


def made_run(folder, seed, best, *, lr=0.1, table=TABLE, finished=True, trainer=(), patience=None, **data):
    """With `finished=None`, the run is of version 1."""
    folder.mkdir()
    config = {
        "seed_everything": seed,
        "wandb": {"name": folder.name},
        "trainer": dict(trainer),
        "patience": patience,
        "model": {"class_path": "SpanClassifier", "init_args": {"optimizer": {"lr": lr}}},
        "data": {"init_args": {"seed": seed, "grammar_seed": 0, "num_workers": seed} | data},
    }
    record = {"format_version": 1, "model": {"step": 19, "epoch": 1}, "wandb": {}}
    if finished is not None:
        config |= {"optimizer": None, "imports": []}
        record |= {"format_version": 2, "finished": finished, "parameters": 1234}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "metrics.csv").write_text(table.format(best))
    return folder


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=6))
def test_the_spread_is_the_sample_standard_deviation(values):
    mean = sum(values) / len(values)
    deviation = math.sqrt(sum((each - mean) ** 2 for each in values) / (len(values) - 1))
    assert Spread.of(values) == pytest.approx((mean, deviation, len(values)), abs=1e-9)


def test_a_run_that_diverged_is_not_an_error():
    assert f"{Spread.of([1.0, math.inf]):.1f}" == "inf ± nan"


def test_runs_are_grouped_by_all_but_their_seeds_and_logging(cli, tmp_path):
    runs = [made_run(tmp_path / "a", 0, 80), made_run(tmp_path / "b", 1, 70, lr=0.2), made_run(tmp_path / "c", 2, 84)]
    runs.append(made_run(tmp_path / "d", 3, 60, grammar_seed=1))
    first, second, third = summarize_runs([*runs, runs[0] / ".." / "a"])
    assert [path.name for path in first.runs] == ["a", "c"]
    assert first.metrics == dict.fromkeys(("val_f1", "test_f1"), (82, pytest.approx(math.sqrt(8)), 2))
    assert (second.settings, second.metrics["val_f1"]) == (
        {"data.grammar_seed": 0, "model.optimizer.lr": 0.2},
        (70, None, 1),
    )
    assert third.settings["data.grammar_seed"] == 1
    result = cli("summarize", *runs[:3], "--metrics", "val_*")
    assert result.out.splitlines() == [
        "Model                         val_f1  Parameters  Sentences  Training  Seeds",
        "model.optimizer.lr=0.1  82.00 ± 2.83       1,234        300   1.5 min      2",
        "model.optimizer.lr=0.2         70.00       1,234        300   1.5 min      1",
    ]


def test_an_unfinished_run_is_named_and_left_out(cli, tmp_path):
    whole, half = made_run(tmp_path / "a", 0, 80), made_run(tmp_path / "b", 1, 20, finished=False)
    result = cli("summarize", whole, half, "--format", "csv")
    (row,) = csv.DictReader(result.out.splitlines())
    assert (row["val_f1"], row["Seeds"], f"{half} is unfinished" in result.err) == ("80", "1", True)
    assert cli("summarize", half).status == 2


@pytest.mark.parametrize(
    ("trainer", "patience", "more", "counts"),
    [
        ({"max_steps": 30, "max_epochs": -1}, 15, "", True),
        ({"max_steps": 60, "max_epochs": -1}, 15, "", False),
        ({"max_steps": -1, "max_epochs": 3}, None, "", True),
        ({"max_steps": -1, "max_epochs": 4}, None, "", False),
        ({"max_steps": -1, "max_epochs": 4}, None, "34,3,\n", False),
        ({"max_steps": 60, "max_epochs": -1}, 1, "", True),
        ({"max_steps": 60, "max_time": "00:00:01:00"}, 15, "", True),
        ({"max_steps": 60, "max_time": "00:00:01:00"}, 15, "34,3,\n", False),
    ],
)
def test_a_run_of_version_1_is_finished_if_it_reached_a_limit(tmp_path, trainer, patience, more, counts):
    table = f"step,epoch,val_f1\n9,0,1\n19,1,3\n29,2,2\n{more}"
    run = made_run(tmp_path / "a", 0, 0, table=table, finished=None, trainer=trainer, patience=patience)
    assert len(summarize_runs([run])) == counts


def test_every_run_of_the_release_is_summarized():
    runs = sorted((RELEASE / "runs").iterdir())
    groups = summarize_runs(runs)
    assert sorted(run for group in groups for run in group.runs) == runs


def test_a_score_on_other_data_is_kept_apart(cli, tmp_path, caplog):
    other = "val_f1[data.dev=other.trees]"
    new = made_run(tmp_path / "a", 0, 0, table=f"step,val_f1,{other}\n19,99,\n19,,1\n19,,48\n19,2,\n")
    old = made_run(tmp_path / "b", 1, 0, table="step,val_f1\n19,97\n19,47\n", finished=None)
    (group,) = summarize_runs([new, old])
    assert (group.metrics["val_f1"].mean, group.metrics[other]) == (98, (48, None, 1))
    assert f"{old} was scored again" in caplog.text
    assert "48.00, n=1" in cli("summarize", new, old, "--metrics", other).out


@pytest.mark.parametrize("grammar", [None, "g.pcfg"])
def test_runs_are_grouped_by_their_grammars_contents(tmp_path, grammar):
    # Resuming in version 1 named the run's own copy. The last run's file had been edited.
    named = {"resumed": "/moved/grammar.pcfg", "whole": grammar, "edited": "g.pcfg"}
    for seed, (name, path) in enumerate(named.items()):
        Run(made_run(tmp_path / name, seed, 50, grammar=path)).grammar.write_text(str(name == "edited"))
    groups = summarize_runs(tmp_path / name for name in named)
    assert [[run.name for run in group.runs] for group in groups] == [["resumed", "whole"], ["edited"]]


@pytest.mark.parametrize(("against", "x"), [("sentences", [100, 200, 300]), ("time", [0.5, 1, 1.5])])
def test_the_plot_has_the_seeds_mean_and_range(cli, tmp_path, monkeypatch, against, x):
    panels = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: panels.extend(figure.axes))
    runs = made_run(tmp_path / "a", 0, 80), made_run(tmp_path / "b", 1, 60)
    assert cli("summarize", *runs, "--plot", tmp_path / "curves.png", "--against", against).status == 0
    ((line,), (band,)) = panels[0].lines, panels[0].collections
    assert (list(line.get_xdata()), list(line.get_ydata())) == (x, [1, 70, 2])
    assert {y for at, y in band.get_paths()[0].vertices if at == x[1]} == {60, 80}


@given(st.text(st.characters(exclude_categories=["C"]), min_size=1))
def test_a_title_stays_text_in_every_format(title):
    def table(form):
        return comparison_table([Group(title, "", [Result({"val_f1": 1.5})])], {"val_f1": "F1"}, form)

    assert list(csv.reader([*table("csv").split("\n")]))[1] == [title, "1.5", "", "1"]
    assert table("markdown").split("\n")[2].replace("\\\\", "").replace("\\|", "").count("|") == 4
    row = table("latex").split("\n")[4].replace("\\&", "").replace("\\%", "")
    assert (row.count("&"), "%" in row) == (2, False)


def test_latex_is_a_whole_tabular():
    groups = [Group("a_b & [c]", "5%", [Result({"val_f1": score}) for score in (1, 3)], {"val_f1": "9"})]
    assert comparison_table(groups, {"val_f1": "val_f1"}, "latex").splitlines()[::2] == [
        r"\begin{tabular}{llrr}",
        r"Model & Setting & val\_f1 & Seeds \\",
        r"a\_b \& {[}c] & 5\% & 2.00 $\pm$ 1.41 (9) & 2 \\",
        r"\end{tabular}",
    ]


def test_a_table_that_a_spreadsheet_saved_gives_the_same(tmp_path):
    saved = "My run\n\nStep;val_f1\n9;1,0\n19;80,5\n;\nmean;40,75\n"
    (group,) = summarize_runs([made_run(tmp_path / "a", 0, 0, table=saved)])
    assert group.metrics == {"val_f1": (80.5, None, 1)}


def test_doubtful_runs_are_named(cli, tmp_path):
    runs = made_run(tmp_path / "a", 0, 80), made_run(tmp_path / "b", 0, 0, table="step,train_loss\n1,2\n")
    result = cli("summarize", *runs, "--json")
    assert json.loads(result.out)["metrics"]["val_f1"] == {"mean": 80, "deviation": None, "runs": 1}
    assert "have the same seed" in result.err
    assert f"{runs[1]} has no dev or test metrics" in result.err
    (runs[1] / "config.yaml").write_text("a: [")
    for arguments, cause in [
        ([tmp_path], "is not a run"),
        ([runs[0], "--metrics=f1"], "val_f1"),
        (runs, "config.yaml"),
    ]:
        result = cli("summarize", *arguments)
        assert (result.status, cause in result.err) == (2, True)


def test_real_runs_give_the_metrics_that_validate_and_test_print(cli, toy, tmp_path):
    runs, printed = [tmp_path / "one", tmp_path / "two"], []
    for seed, run in enumerate(runs):
        flags = ["--data.test", toy / "test.trees", "--trainer.max_epochs", 2, "--seed_everything", seed]
        assert cli("fit", "--config", toy / "tiny.yaml", *flags, "--output", run).status == 0
    (trained,) = summarize_runs(runs)
    for run in runs:
        printed.append(json.loads(cli("validate", "--output", run).out) | json.loads(cli("test", "--output", run).out))
    (tested,) = summarize_runs(runs)
    for group, name in ((trained, "val_loss"), (tested, "test_loss")):
        values = [each[name] for each in printed]
        assert group.metrics[name] == pytest.approx((statistics.mean(values), statistics.stdev(values), 2), abs=1e-2)
