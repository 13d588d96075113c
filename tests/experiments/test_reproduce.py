"""`reproduce` trains the cells of a table once each, and prints what their runs scored."""

import csv
import json
import shutil
import signal
import statistics
import time
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from chartless.experiments.comparison import Result
from chartless.experiments.reproduce import speed_runs
from chartless.experiments.reproduce.cells import Cell
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.runner import Runner
from chartless.lightning_modules.base import ParserModule
from chartless.runs import Run, RunRecord


@pytest.fixture
def reproduce(cli, tmp_path):
    def run(*arguments, overrides=(), status=0):
        folders = ["--runs", tmp_path / "runs", "--results", tmp_path / "results", "--format", "csv"]
        result = cli("reproduce", *arguments, *folders, *(["--", *overrides] if overrides else []))
        assert result.status == status, result.err
        rows = csv.DictReader(result.out.splitlines())
        return {f"{row['Model']} {row.get('Setting', '')}".strip(): row for row in rows}, result.err

    return run


@pytest.fixture
def tiny(pcfg):
    sizes = ["--data.train_size=64", "--data.dev_size=9", "--data.test_size=7", "--data.longer_tests=[]"]
    return ["--config", pcfg / "tiny.yaml", "--data.grammar", pcfg / "g.pcfg", *sizes, "--trainer.max_steps=3"]


@pytest.fixture
def experiment(pcfg, tmp_path):
    def write(**keys):
        settings = {"data.train_size": 40, "data.dev_size": 9, "data.test_size": 7, "trainer.max_epochs": 2}
        common = {"configs": ["pcfg-transformer", str(pcfg / "tiny.yaml")], "settings": settings}
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(common | keys, sort_keys=False))
        return tmp_path / "mine.yaml"

    return write


def record(tmp_path, name):
    (path,) = (tmp_path / "results").glob(f"*/{name}.json")
    return json.loads(path.read_bytes())


def run_folder(tmp_path, name):
    (path,) = (tmp_path / "runs").glob(f"*/{name}")
    return path


def test_a_users_experiment_trains_only_what_is_new_or_changed(cli, reproduce, experiment, tmp_path):
    rows = {"Plain": {}, "Shared": {"model.optimizer.lr": 0.02, "model": "SharedLayers"}}
    file = experiment(rows=rows, columns={"Short": {"data.max_length": 6}}, metrics=["val_loss"], seeds=2)
    table, _ = reproduce(file, "--plot", tmp_path / "curves.svg")
    runs = sorted(tmp_path.glob("runs/mine/shared-short-*"))
    losses = [json.loads(cli("validate", "--output", run).out)["val_loss"] for run in runs]
    printed = [float(table["Shared Short"][key]) for key in ("val_loss", "val_loss deviation", "Seeds")]
    assert printed == pytest.approx([statistics.mean(losses), statistics.stdev(losses), 2], abs=1e-4)
    assert losses[0] != losses[1]
    assert [row["Sentences"] for row in table.values()] == ["80", "80"]
    assert int(table["Shared Short"]["Parameters"]) < int(table["Plain Short"]["Parameters"])
    assert (Run(runs[0]).data["max_length"], "SharedLayers" in Run(runs[0]).config.read_text()) == (6, True)
    assert (tmp_path / "curves.svg").read_text().count("<!-- Shared -->") == 1
    assert str(tmp_path.parent) not in json.dumps(record(tmp_path, "plain*seed-1"))

    # A changed row must not show its old figures, and a new test metric needs only scoring.
    changed = rows | {"Shared": {"model": "SharedLayers"}}
    file = experiment(rows=changed, columns={"Short": {"data.max_length": 6}}, metrics=["val_loss", "test_f1"])
    assert reproduce(file, "--no-train")[0]["Shared Short"]["Seeds"] == "0"
    again, messages = reproduce(file)
    assert messages.count(": training") == 1
    assert again["Plain Short"]["val_loss"] == table["Plain Short"]["val_loss"]
    assert float(again["Plain Short"]["test_f1"]) == record(tmp_path, "plain-short-????????")["figures"]["test_f1"]


def test_a_search_chooses_on_dev_and_tests_only_the_winner(reproduce, experiment, tmp_path):
    search = {"model.optimizer.lr": [1e-06, 0.02], "metric": "val_loss"}
    rows = {"Plain": {}, "Gradient": {"model": "SharedGradientDecoding", "search": {}}}
    file = experiment(rows=rows, search=search, metrics=["test_f1", "operations_per_sentence"])
    table, messages = reproduce(file, "--seeds", 2, "--cells", "plain")
    # Two trials and one more seed: the winner's seed 0 is not trained again.
    assert (messages.count(": training"), table["Plain"]["model.optimizer.lr"]) == (3, "0.02")
    trial, first = (record(tmp_path, name)["figures"] for name in ("plain-at-0.02-*", "plain-????????"))
    assert not any(key.startswith("test_") for key in trial)
    assert (first["val_loss"], first["test_sentences"]) == (trial["val_loss"], 7)
    table, _ = reproduce(file)
    plain, gradient = (float(table[row]["operations_per_sentence"]) for row in rows)
    assert 1.2 * plain < gradient < 2 * plain


def test_an_interrupted_cell_resumes_to_the_same_result(reproduce, experiment, tmp_path, monkeypatch):
    file = experiment(rows={"Whole": {}, "Interrupted": {}}, metrics=["val_loss"])
    reproduce(file, "--cells", "whole")
    step, handler = ParserModule.training_step, signal.getsignal(signal.SIGINT)

    def interrupted(module, batch, number):
        if module.current_epoch == 1:
            raise KeyboardInterrupt
        return step(module, batch, number)

    with monkeypatch.context() as patch:
        patch.setattr(ParserModule, "training_step", interrupted)
        try:
            reproduce(file, status=130)
        finally:
            # Lightning ignores Ctrl-C once it has had one.
            signal.signal(signal.SIGINT, handler)
    table, messages = reproduce(file)
    assert ": resuming" in messages
    assert all(table["Interrupted"][key] == table["Whole"][key] for key in ("val_loss", "Sentences"))


@pytest.mark.slow
def test_fine_tuning_trains_the_pretraining_that_it_starts_from(reproduce, tiny, tmp_path):
    table, _ = reproduce("table-13", "--cells", "pretrained-gradient*", overrides=tiny)
    config = Run(run_folder(tmp_path, "pretrained-gradient-decoding")).read_config()
    assert config["model"]["init_args"]["encoder"]["pretrained"] == str(run_folder(tmp_path, "pretraining-shared"))
    score = record(tmp_path, "pretrained-gradient-decoding")["figures"]["test_raw_f1"]
    assert (float(table["+ SL + GD"]["F1"]), table["+ SL + GD"]["F1 published"]) == (score, "80.64")
    # Changed cells never pass for the table's own.
    assert reproduce(13, "--no-train")[0]["+ SL + GD"]["Seeds"] == "0"


@pytest.mark.slow
def test_an_rnng_is_scored_with_its_proposal_even_if_the_treebank_has_moved(reproduce, toy, tmp_path):
    shutil.copytree(toy, here := tmp_path / "here")
    (here / "dev.trees").write_text((toy / "dev.trees").read_text().splitlines()[0])
    small = ["--model.network.width=16", "--trainer.max_steps=2"]
    table, _ = reproduce("rnng-ablations", "--treebank", f"icon={here}", "--cells=*gated*", overrides=small)
    figures = record(tmp_path, "rnng-gated-icon")["figures"]
    assert (figures["val_effective_samples"] >= 1, figures["val_sentences"]) == (True, 1)
    assert float(table["Stack only, gated attention ICON"]["Dev perplexity"]) == figures["val_perplexity"]
    assert table["Stack only ICON"]["Published on PTB: test F1"] == "93.6"
    shutil.rmtree(tmp_path / "results")
    there = here.rename(tmp_path / "there")
    again, messages = reproduce("rnng-ablations", "--treebank", f"icon={there}", "--cells=*gated*", overrides=small)
    assert (again, ": training" in messages) == (table, False)


@pytest.mark.slow
def test_table_2_times_the_parsers_of_a_supplied_treebank(reproduce, toy, tmp_path):
    (tmp_path / "ptb").mkdir()
    for name, split in {"wsj_0200": "train", "wsj_2200": "dev", "wsj_2300": "test"}.items():
        shutil.copy(toy / f"{split}.trees", tmp_path / "ptb" / f"{name}.mrg")
    small = ["--model.encoder.name=null", "--model.encoder.width=16", "--model.encoder.layers=1"]
    small += ["--model.optimizer.lr=0.02", "--model.optimizer.warmup_steps=0", "--trainer.max_steps=12"]
    small += ["--trainer.val_check_interval=12", "--trainer.check_val_every_n_epoch=null", "--trainer.max_epochs=-1"]
    arguments = ("--scale", "paper", "--treebank", f"ptb={tmp_path / 'ptb'}")
    timed = reproduce(2, *arguments, overrides=small)[0]["chart, cky PTB"]
    assert float(timed["Slowest"]) <= float(timed["Sentences/s"]) <= float(timed["Fastest"])
    assert timed["Sentences/s published"] == "485"
    # Table 1 has the same runs.
    table, messages = reproduce(1, *arguments, "--cells", "ptb-chart", overrides=small)
    assert (table["Chart parser PTB"]["Dev F1"], ": training" in messages) == (timed["Dev F1"], False)
    assert float(timed["Dev F1"]) > 0


@pytest.mark.slow
def test_table_11_times_both_models_against_cky(reproduce, pcfg, tmp_path, monkeypatch):
    monkeypatch.setattr(speed_runs, "SENTENCES", 64)
    monkeypatch.setattr("chartless.pcfg.tensors.torch_struct_cky.is_available", lambda: False)
    small = ["--model.encoder.layers=1", "--model.encoder.width=8", "--model.encoder.heads=1", "--data.max_length=6"]
    table, _ = reproduce(11, overrides=[*small, "--data.grammar", pcfg / "g.pcfg"])
    figures = record(tmp_path, "speed-400")["figures"]
    assert float(table["SL + GD, fp32 batch 64"]["Sentences/s"]) == figures["SL + GD, fp32, batch 64: rate"]
    assert [table["torch-struct batch 32"][key] for key in ("Sentences/s", "Sentences/s published")] == ["", "698"]
    assert figures["tuned CKY, batch 32, 40 words: rate"] > 0
    assert next((tmp_path / "results").glob("*/speed-400.png")).read_bytes().startswith(b"\x89PNG")


def test_a_cell_that_fit_refuses_gives_status_1_and_stops_no_other(reproduce, experiment):
    rows = {"Typo": {"model.encoder.layres": 1}, "Absent": {"model": "nowhere.Model"}, "Good": {}}
    table, messages = reproduce(experiment(rows=rows, metrics=["val_f1", "f1"]), status=1)
    assert [row["Seeds"] for row in table.values()] == ["0", "0", "1"]
    assert all(text in messages for text in ("typo failed", "layres", "absent failed", "no cell has the metric f1"))


class Commands:
    """Stands in for `chartless`, so that only the sharing out of cells is tested."""

    def __init__(self, failing=()):
        self.fitted, self.failing = [], failing

    def __call__(self, arguments):
        run = Run(arguments[arguments.index("--output") + 1])
        if arguments[0] == "fit":
            self.fitted.append(run.folder.name)
            assert not run.model.exists()
            if run.folder.name in self.failing:
                raise RuntimeError("out of memory")
            run.config.write_text("trainer: {accelerator: cpu}")
            run.write_record(RunRecord(finished=True))
        return '{"val_f1": 50}'


def complete(tmp_path, commands, *cells):
    runner = Runner(records=Records(tmp_path / "results"), runs=tmp_path / "runs", command=commands)
    return runner.complete([(cell, 0) for cell in cells])


START, OTHER = Cell(name="start"), Cell(name="other")
TUNED = [Cell(name=f"tuned-{number}", needs={"init": START}) for number in (1, 2)]


@pytest.mark.parametrize("finishes", [True, False])
def test_a_cell_that_another_process_holds_is_waited_for_and_taken_over_if_it_dies(tmp_path, monkeypatch, finishes):
    ours, theirs, lock = Commands(), Commands(), FileLock(tmp_path / "runs" / ".locks" / "start")

    def wait(_):
        assert ours.fitted == ["other"]
        lock.release()
        assert not finishes or complete(tmp_path, theirs, START)

    monkeypatch.setattr(time, "sleep", wait)
    lock.acquire()
    assert complete(tmp_path, ours, START, TUNED[0], OTHER)
    assert ours.fitted == (["other", "tuned-1"] if finishes else ["other", "start", "tuned-1"])
    assert {path.stem for path in (tmp_path / "results").iterdir()} == {"start", "tuned-1", "other"}


def test_a_failed_cell_is_tried_once_stops_only_what_needs_it_and_starts_clean_next_time(tmp_path, caplog):
    commands = Commands(failing=["start"])
    assert not complete(tmp_path, commands, START, *TUNED, OTHER)
    assert commands.fitted == ["start", "other"]
    assert "start failed: RuntimeError: out of memory" in caplog.text
    (tmp_path / "runs" / "start" / "model").mkdir()
    assert complete(tmp_path, again := Commands(), START, *TUNED, OTHER)
    assert again.fitted == ["start", "tuned-1", "tuned-2"]


def test_a_recorded_cell_is_trained_again_for_one_that_needs_it_and_keeps_its_record(tmp_path):
    Records(tmp_path / "results").write("start", 0, [], "an abacus", Result({"val_f1": 1}))
    assert complete(tmp_path, commands := Commands(), START, TUNED[0])
    assert commands.fitted == ["start", "tuned-1"]
    assert Records(tmp_path / "results").results("start")[0].figures == {"val_f1": 1}


def test_a_folder_of_the_users_own_is_left_alone(tmp_path, caplog):
    (tmp_path / "runs" / "start" / "model").mkdir(parents=True)
    assert not complete(tmp_path, Commands(), START)
    assert (tmp_path / "runs" / "start" / "model").exists()
    assert "was not made by reproduce" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([7], "there is no table 7, and no such file"),
        ([1, "--scale", "gpu"], "1 has no scale gpu"),
        ([12, "--scale", "paper"], "--treebank hebrew=FOLDER"),
        (["rnng-parsing", "--treebank", "ptb"], "--treebank craft"),
        ([3, "--treebank", "klingon"], "choose from craft, icon, ptb"),
        ([3, "--treebank", "ptb=absent"], "'absent' is not a folder"),
        ([4, "--treebank", "icon"], "takes no --treebank"),
        ([4, "--seeds", 0], "must be positive"),
        ([4, "--minutes", "nan"], "must be positive"),
        ([4, "--cells", "*-900"], "no cell matches *-900"),
        ([4, "--plot", "curves.doc"], "must end in .png"),
        ([4, "--", "--trainer.devices=2"], "start a process for each"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_made(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli("reproduce", *arguments)
    assert (result.status, result.out, list(Path().iterdir())) == (2, "", [])
    assert message in result.err


@pytest.mark.parametrize("text", ["", "[1]", "{}", '{"figures": {"a": "b"}}', '{"format_version": 3, "figures": {}}'])
def test_a_damaged_or_newer_record_is_named(reproduce, tmp_path, text):
    (tmp_path / "results" / "cpu").mkdir(parents=True)
    (tmp_path / "results" / "cpu" / "copy-gate-100.seed-3.json").write_text(text)
    _, error = reproduce(4, status=2)
    assert f"copy-gate-100.seed-3.json is {'of format version 3' if '3' in text else 'not a record'}" in error


def test_a_record_that_ended_by_the_clock_says_so_and_is_not_averaged_with_others(reproduce, tmp_path):
    records = Records(tmp_path / "results" / "cpu")
    records.write("copy-gate-1000", 0, [], "an abacus", Result({"test_raw_f1": 100}))
    records.path("copy-gate-100", 0).write_text('{"arguments": ["scale-cpu"], "figures": {"test_raw_f1": 1}}')
    table, messages = reproduce(4, "--no-train")
    assert (table["+ SL + CG 100 rules"]["F1"], "in a fixed time" in messages) == ("1", True)
    for seed in (1, 12):
        records.write("copy-gate-100", seed, ["scale-cpu"], "an abacus", Result({"test_raw_f1": seed}))
    table, messages = reproduce(4, "--no-train")
    assert (table["+ SL + CG 100 rules"]["F1"], "by the clock are left out" in messages) == ("6.5", True)
