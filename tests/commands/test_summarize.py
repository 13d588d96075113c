"""`summarize` groups runs by their settings, and averages the metrics of their saved models."""

import json
import math
import statistics

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from chartless import summarize_runs
from chartless.experiments.summaries import Spread


def made_run(folder, seed, best, *, lr=0.1, table="step,val_f1,test_f1\n9,1.0,\n19,{0},\n29,2.0,\n19,,{0}\n", **data):
    folder.mkdir()
    config = {
        "seed_everything": seed,
        "wandb": {"name": folder.name},
        "model": {"class_path": "SpanClassifier", "init_args": {"optimizer": {"lr": lr}}},
        "data": {"init_args": {"seed": seed, "grammar_seed": 0, "num_workers": seed} | data},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text(json.dumps({"format_version": 1, "model": {"step": 19, "epoch": 1}, "wandb": {}}))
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
    assert result.out.split("\n\n")[0].splitlines()[1:] == [
        "--model.optimizer.lr 0.1",
        "  metric    mean  deviation  runs",
        "  val_f1  82.000      2.828     2",
    ]


def test_a_table_that_a_spreadsheet_saved_gives_the_same(tmp_path):
    saved = "My run\n\nStep;Val F1\n9;1,0\n19;80,5\n;\nmean;40,75\n"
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
