"""The benchmark's method, its command and its callback. Nothing here depends on how fast anything is."""

import csv
import json
import random
import shutil
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chartless.experiments.speed import benchmark, meters
from chartless.experiments.speed.benchmark import BenchmarkOptions, compare, typical_batches
from chartless.experiments.speed.parsers import TimedParser
from chartless.pcfg.tensors import torch_struct_cky
from support import DEVICE, slow_after_first

CPU = torch.device("cpu")
BRIEF = ["--batch-sizes", 2, 4, "--batches", 1, "--rounds", 1, "--lengths", 3, 6, "--device", "cpu"]
CALLBACK = {"batch_sizes": [2], "batches": 1, "rounds": 1, "lengths": [4], "every_validation": True}


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the parsers move."""
    now = [0.0]
    monkeypatch.setattr(meters.time, "perf_counter", lambda: now[0])
    return now


def test_the_rate_is_the_median_of_the_rounds_after_the_warm_up(clock):
    durations, order = iter([100, 100, 1, 8, 2, 4, 16]), []

    def uneven(_):
        order.append("uneven")
        clock[0] += next(durations)

    def steady(_):
        order.append("steady")
        clock[0] += 1

    parsers = [TimedParser("uneven", uneven, CPU), TimedParser("steady", steady, CPU)]
    one, other = compare(parsers, [["a"]], None, BenchmarkOptions(batch_sizes=[32], batches=1, lengths=[]))
    assert (one.rate, one.slowest, one.fastest, other.rate) == (8, 2, 32, 32)
    assert order[4:8] == ["uneven", "steady", "steady", "uneven"]


def test_a_parser_leaves_the_sweep_before_it_would_take_too_long(clock):
    def costing(scale):
        return lambda batch: clock.__setitem__(0, clock[0] + scale * len(batch[0]) ** 3)

    parsers = [TimedParser("slow", costing(1e-3), CPU), TimedParser("fast", costing(1e-6), CPU)]
    timings = compare(parsers, [["a", "b"]], None, BenchmarkOptions(batch_sizes=[2]))
    assert [each.length for each in timings if each.parser == "slow"] == [None, 10, 20]
    assert [each.length for each in timings if each.parser == "fast"] == [None, 10, 20, 40, 80]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60), st.integers(1, 9), st.integers(1, 5))
def test_typical_batches_are_full_and_sorted(lengths, size, count):
    batches = typical_batches([["a"] * length for length in lengths], size, count)
    assert list(map(len, batches)) == [size] * count
    found = [len(words) for batch in batches for words in batch]
    assert found == sorted(found)


def test_typical_batches_have_the_corpus_mean_length():
    batches = typical_batches([["a"] * length for length in range(1, 31)] * 100, 8, 5)
    assert np.mean([len(words) for batch in batches for words in batch]) == pytest.approx(15.5, abs=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is read from /proc")
def test_peak_memory_sees_what_a_job_frees_again():
    def job():
        ones = torch.ones(25_000_000, device=DEVICE)
        for _ in range(10):
            ones.add_(1)

    assert meters.peak_megabytes(job, torch.device(DEVICE)) == pytest.approx(100, abs=15)


@pytest.mark.parametrize("variant", slow_after_first(["shared-layers", "gradient-decoding"]))
def test_a_grammars_model_is_timed_against_every_exact_parser(cli, pcfg_runs, tmp_path, variant):
    rows = json.loads(cli("benchmark", pcfg_runs(variant), *BRIEF, "--json", "--output", tmp_path).out)
    parsers = ["model", "tuned CKY", *["torch-struct"] * torch_struct_cky.is_available()]
    settings = [(2, None), (4, None), (2, 3), (2, 6)]
    assert [(row["batch_size"], row["length"], row["parser"]) for row in rows] == [
        (*setting, parser) for setting in settings for parser in parsers
    ]
    with (tmp_path / "benchmark.csv").open() as file:
        written = [float(row["sentences_per_second"]) for row in csv.DictReader(file)]
    assert written == pytest.approx([row["sentences_per_second"] for row in rows], abs=0.01)
    assert (tmp_path / "benchmark.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", slow_after_first(["SpanClassifier", "ChartParser"]))
def test_a_treebank_model_is_timed_against_the_span_cky_decoder(cli, runs, monkeypatch, model):
    seen, real = [], benchmark.compare
    monkeypatch.setattr(benchmark, "compare", lambda *arguments: seen.extend(arguments[0]) or real(*arguments))
    assert "model + span CKY" in cli("benchmark", runs(model), *BRIEF).out
    assert [each.parse.__self__.decoder for each in seen] == ["confident", "cky"]


def test_what_is_missing_or_wrong_is_named(cli, runs, pcfg, pcfg_runs, tmp_path):
    treebank, grammar = (shutil.copytree(run / "model", tmp_path / run.name) for run in (runs(), pcfg_runs()))
    (tmp_path / "text").write_text("\nOwls hunt\n")
    (tmp_path / "blank").write_text("\n")
    mistakes = {
        "give a FILE": [treebank],
        "give it as --grammar": [grammar],
        "line 2: the word 'Owls' is not in the grammar": [grammar, tmp_path / "text", "--grammar", pcfg / "g.pcfg"],
        "has no sentence": [treebank, tmp_path / "blank"],
        "must be positive": [treebank, "--rounds", 0],
    }
    for message, arguments in mistakes.items():
        result = cli("benchmark", *arguments)
        assert (result.status, message in result.err) == (2, True), result.err
    assert cli("benchmark", treebank, tmp_path / "text", *BRIEF).status == 0


@pytest.mark.parametrize("config", slow_after_first(["pcfg-shared-layers", "pcfg-gradient-decoding"]))
def test_the_callback_changes_neither_training_nor_any_random_state(cli, pcfg, tmp_path, config):
    callback = json.dumps({"class_path": "CKYBenchmark", "init_args": CALLBACK})
    common = ["--config", config, "--config", pcfg / "tiny.yaml", "--model.encoder.dropout", 0.3]
    common += ["--trainer.max_steps", 6, "--trainer.val_check_interval", 2, "--trainer.accelerator", "cpu"]
    ends = []
    for name, extra in {"plain": [], "timed": [f"--trainer.callbacks+={callback}"]}.items():
        result = cli("fit", *common, *extra, "--output", tmp_path / name)
        assert result.err.count("sentences/s") == 3 * bool(extra), result.err
        weights = torch.load(tmp_path / name / "checkpoints" / "last.ckpt")["state_dict"]
        ends.append((weights, torch.rand(1), np.random.random(), random.random()))
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    assert (tmp_path / "timed" / "benchmark.csv").exists()


def test_wandb_gets_the_table_and_the_plot(cli, toy, tmp_path):
    callback = json.dumps({"class_path": "CKYBenchmark", "init_args": CALLBACK})
    arguments = ["--trainer.max_steps", 1, f"--trainer.callbacks+={callback}", "--wandb.mode", "offline"]
    result = cli("fit", "--config", toy / "tiny.yaml", *arguments, "--output", tmp_path)
    assert result.status == 0, result.err
    (media,) = tmp_path.glob("wandb/offline-run-*/files/media")
    (table,) = media.rglob("benchmark/*.table.json")
    assert {row[0] for row in json.loads(table.read_text())["data"]} == {"model", "model + span CKY"}
    assert len(list(media.rglob("*.png"))) == 1
