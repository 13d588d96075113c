"""Real gloo jobs of two processes: two torchrun nodes on loopback, and two SLURM tasks."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from jobs import (
    assert_gradients_are_the_global_batchs,
    assert_same_training,
    callback,
    finish,
    free_port,
    rows,
    run_on_two_nodes,
    start,
    witnessed,
)

from chartless import InputError
from chartless.commands.fit.launchers import follow_launcher, launched_layout
from support import HELPERS, slow_after_first

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /dev/full")

ON_TREEBANK = ["SpanClassifier", "GradientDecoding", "ChartParser"]
ON_GRAMMAR = ["transformer", "shared-layers", "copy-gate", "gradient-decoding", "pretraining"]
ON_WORDS = {"DiscriminativeRNNG": "discriminative", "GenerativeRNNG": "quick", "LSTMLanguageModel": "quick"}
CHARTS = ["learned-splits", "grammar-reader"]
FAMILIES = [*ON_TREEBANK, *ON_GRAMMAR, *CHARTS, *ON_WORDS]
QUIET = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false"]
BRIEF_BENCHMARK = {"batch_sizes": [2], "batches": 1, "rounds": 1, "lengths": [], "every_validation": True}


def family_arguments(toy, pcfg, family):
    if family in ON_TREEBANK:
        return ["-c", toy / "tiny.yaml", "--model", family, "--data.test", toy / "test.trees"]
    if family in ON_GRAMMAR:
        # With every word hidden, the same words are hidden in any batch.
        own = ["--model.mask_rate=1"] if family == "pretraining" else []
        return ["-c", f"pcfg-{family}", "-c", pcfg / "tiny.yaml", "--data.train_size=101", *own]
    if family in CHARTS:
        sizes = ["--data.max_length=10", "--data.train_size=101", "--data.dev_size=21", "--data.batch_tokens=64"]
        fixed = ["--data.fresh=false", "--data.train_grammars=null", "--data.longer_tests=[]"]
        return ["-c", f"pcfg-{family}", "--data.grammar", pcfg / "g.pcfg", *sizes, *fixed]
    data = [f"--data.{split}={toy / split}.trees" for split in ("train", "dev", "test")]
    search = ["--model.search_in_fit=true", "--model.search.beam=4", "--model.search.word_beam=2"]
    model = ["--model", family, "--model.network.width=16", *(search if family == "GenerativeRNNG" else [])]
    return ["-c", f"rnng-{ON_WORDS[family]}", *model, *data, "--data.batch_tokens=128"]


class Job:
    """Commands that two nodes run one after another. If any leaves the processes out of step, the rest fail."""

    def __init__(self, folder):
        self.folder, self.commands = folder, {}

    def add(self, name, command, *arguments, run=None):
        self.commands[name] = [command, *arguments, *QUIET, "--output", self.folder / (run or name)]

    def run_under_torchrun(self):
        (self.folder / "commands").write_text(json.dumps(self.commands, default=str))
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        script = [HELPERS / "jobs.py", self.folder / "commands"]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        with (self.folder / "log").open("w") as log:
            nodes = [
                subprocess.Popen([*torchrun, f"--node-rank={node}", *script], env=environment, stdout=log, stderr=log)
                for node in (0, 1)
            ]
            try:
                assert [node.wait(900) for node in nodes] == [0, 0], (self.folder / "log").read_text()
            finally:
                for node in nodes:
                    node.terminate()

    def results(self, name, status=0):
        reports = [json.loads((self.folder / f"commands.{rank}").read_text()) for rank in (0, 1)]
        both = [SimpleNamespace(**report[name]) for report in reports]
        assert both[0].status == status, both[0].err
        return both


@pytest.fixture(scope="module")
def job(toy, tmp_path_factory):
    """The span classifier's steps, interruptions and failures."""
    job, tiny = Job(tmp_path_factory.mktemp("job")), ["-c", toy / "tiny.yaml", "--trainer.max_epochs=3"]
    job.add("witnessed", "fit", *tiny, "-c", "ddp", "--trainer.accumulate_grad_batches=2", callback("Witness"))
    dropout = [*tiny, "--model.encoder.dropout=0.2", "--trainer.log_every_n_steps=1"]
    job.add("whole", "fit", *dropout)
    job.add("stopped", "fit", *dropout, callback("Mishap", what="SIGTERM", batch=5, rank=1))
    job.add("full disk", "fit", "--resume", callback("Mishap", what="full disk", batch=6), run="stopped")
    job.add("resumed", "fit", "--resume", "--trainer.callbacks=null", run="stopped")
    job.add("nan", "fit", *tiny, callback("Mishap", what="nan loss", batch=1, rank=1))
    (job.folder / "disk 0").symlink_to("whole")
    job.add("unshared", "fit", *dropout, "--resume", run="disk $RANK")
    job.add("no file", "fit", *tiny, "--data.dev", job.folder / "absent")
    job.add("stdin", "predict", "--data.predict=-", run="whole")
    job.add("clock", "fit", *tiny, "--trainer.val_check_interval=00:00:00:01")
    job.add("fit ngram", "fit", "--model=KneserNey", "--data.train", toy / "train.trees")
    run_on_two_nodes(job.commands, job.folder / "commands")
    return job


@pytest.fixture(scope="module")
def matrix(cli, toy, pcfg, tmp_path_factory):
    """Every family and every command, started by torchrun itself."""
    job = Job(tmp_path_factory.mktemp("matrix"))
    for family in FAMILIES:
        steps = ["--trainer.max_steps=5", "--trainer.accumulate_grad_batches=2", callback("Witness")]
        job.add(family, "fit", *family_arguments(toy, pcfg, family), "-c", "ddp", *steps)
    (job.folder / "text").write_bytes(b"the owl sees the old barn .\n\n\xff\nthe owl\nthe mouse hears the owl .\n")
    for family in ("GradientDecoding", "DiscriminativeRNNG"):
        job.add(f"predict {family}", "predict", "--data.predict", job.folder / "text", run=family)
    job.add("test", "test", "--data.longer_tests=[13]", run="copy-gate")
    ngram = ["--model=KneserNey", "--data.train", toy / "train.trees"]
    assert cli("fit", *ngram, "--output", job.folder / "ngram").status == 0
    job.add("test ngram", "test", "--data.test", toy / "test.trees", run="ngram")

    tiny = ["-c", toy / "tiny.yaml", "--trainer.max_epochs=3"]
    benchmark = json.dumps({"class_path": "CKYBenchmark", "init_args": BRIEF_BENCHMARK})
    mixed = ["-c", "ddp", "-c", "ddp-mixed", callback("Witness"), f"--trainer.callbacks+={benchmark}"]
    job.add("mixed", "fit", *tiny, *mixed, "--model.optimizer.warmup_steps=0", "--wandb.mode=offline")
    job.add("sampling", "fit", *family_arguments(toy, pcfg, "transformer"), "--data.seed=77", "--trainer.max_steps=0")
    job.run_under_torchrun()
    return job


CASES = slow_after_first([("job", "witnessed"), *(("matrix", family) for family in FAMILIES)])


@pytest.mark.parametrize(("fixture", "family"), CASES)
def test_a_steps_gradients_are_those_of_the_global_batch(request, fixture, family):
    job = request.getfixturevalue(fixture)
    assert job.results(family)[1].status == 0
    first, second = witnessed(job.folder / family)
    torch.testing.assert_close(first["last"], second["last"], atol=0, rtol=0)
    assert_gradients_are_the_global_batchs(job.folder / family)


@pytest.mark.parametrize(("fixture", "family"), CASES)
def test_the_figures_of_an_odd_number_of_sentences_are_those_of_one_process(cli, request, fixture, family):
    run = request.getfixturevalue(fixture).folder / family
    result = cli("validate", "--output", run, *QUIET)
    assert result.status == 0, result.err
    *in_fit, alone = (row for row in rows(run) if "val_loss" in row)
    (together,) = (row for row in in_fit if row["step"] == alone["step"])
    assert {name: together[name] for name in alone} == pytest.approx(alone, rel=1e-4)
    assert alone.get("val_sentences", 1) % 2 == 1


def test_the_processes_get_equal_shares_reshuffled_each_epoch_and_their_own_dropout(job):
    first, second = witnessed(job.folder / "witnessed")
    assert first["seed"] != second["seed"]
    for epoch in range(3):
        shares = first["epochs"][epoch], second["epochs"][epoch]
        assert len(shares[0]) == len(shares[1])
        assert {number for share in shares for batch in share for number in batch} == set(range(60))
    assert first["epochs"][0] != first["epochs"][1] != first["epochs"][2]


@pytest.mark.slow
def test_mixed_precision_with_accumulation_the_benchmark_and_one_wandb_run(matrix):
    first, second = matrix.results("mixed")
    run = matrix.folder / "mixed"
    losses = [row["val_loss"] for row in rows(run) if "val_loss" in row]
    assert witnessed(run)[0]["precision"] == "bf16-mixed"
    assert losses[2] < losses[0]
    assert (first.err.count("speed on"), second.err.count("speed on"), second.status) == (3, 0, 0)
    assert len(list(run.glob("wandb/offline-run-*"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["GradientDecoding", "DiscriminativeRNNG"])
def test_predict_prints_once_and_in_input_order(cli, matrix, family):
    first, second = matrix.results(f"predict {family}", status=1)
    alone = cli("predict", "--output", matrix.folder / family, "--data.predict", matrix.folder / "text", *QUIET)
    assert (first.out, second.out) == (alone.out, "")
    assert [bool(line) for line in first.out.splitlines()] == [True, False, False, True, True]


@pytest.mark.slow
def test_several_test_sets_and_a_model_with_no_weights_are_scored_as_in_one_process(cli, matrix, toy):
    for name, run, flags in [
        ("test", "copy-gate", ["--data.longer_tests=[13]"]),
        ("test ngram", "ngram", ["--data.test", toy / "test.trees"]),
    ]:
        first, second = matrix.results(name)
        alone = cli("test", "--output", matrix.folder / run, *flags, "--trainer.logger=false", *QUIET)
        assert (json.loads(first.out), second.out) == (pytest.approx(json.loads(alone.out), abs=0.011), "")


def test_a_signal_to_one_process_and_then_a_full_disk_lose_nothing(job):
    first, second = job.results("stopped", status=143)
    assert ("after step 6, which is saved" in first.err, second.status) == (True, 143)
    assert all("No space left on device" in each.err for each in job.results("full disk", status=2))
    job.results("resumed")
    assert_same_training(job.folder / "stopped", job.folder / "whole")


def test_one_process_can_go_on_from_the_checkpoint_of_two(cli, job, tmp_path):
    run = job.folder / "whole"
    flags = ["-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs=4"]
    result = cli("fit", *flags, "--output", tmp_path)
    assert (result.status, "the checkpoint had 2 process(es)" in result.err) == (0, True)
    assert rows(tmp_path)[0]["step"] == rows(run)[-1]["step"] + 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nan", "the loss is nan at step 1"),
        ("unshared", "only some nodes have"),
        ("no file", "absent: no such file"),
        ("stdin", "several processes cannot all read standard input"),
        ("clock", "give trainer.val_check_interval in batches"),
        ("fit ngram", "counts in one process"),
    ],
)
def test_a_failure_ends_every_node_with_its_cause(job, name, message):
    assert [(each.status, message in each.err) for each in job.results(name, status=2)] == [(2, True)] * 2


@pytest.mark.slow
def test_a_corpus_is_sampled_by_one_process_only(matrix):
    first, second = matrix.results("sampling")
    assert (first.err.count("are not in the cache"), second.err.count("are not in the cache")) == (2, 0)


@pytest.mark.slow
def test_slurm_tasks_save_and_requeue_on_a_signal_and_the_same_command_goes_on(job, toy, tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    scontrol.chmod(0o755)
    flags = ["--trainer.max_epochs=3", "--model.encoder.dropout=0.2", "--trainer.log_every_n_steps=1", *QUIET]
    fit = ["fit", "-c", toy / "tiny.yaml", *flags, "--output", tmp_path / "run", "--resume"]
    fit.append(callback("Mishap", what="SIGUSR1", batch=3, rank=1))
    slurm = {"JOB_ID": "4242", "NTASKS": "2", "NTASKS_PER_NODE": "2", "NNODES": "1", "NODELIST": "127.0.0.1"}
    slurm |= {"STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "1", "NODEID": "0"}
    # This is the name of a job under salloc, which Lightning does not take for a SLURM job.
    slurm["JOB_NAME"] = "interactive"
    shared = {f"SLURM_{name}": value for name, value in slurm.items()}
    shared |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}
    for statuses in ([143, 0], [0, 0]):
        shared["MASTER_PORT"] = str(free_port())
        tasks = [start({"fit": fit}, tmp_path / n, SLURM_PROCID=n, SLURM_LOCALID=n, **shared) for n in "01"]
        assert list(map(finish, tasks)) == [0, 0]
        first, second = (json.loads((tmp_path / n).read_text())["fit"] for n in "01")
        assert [first["status"], second["status"]] == statuses, first["err"]
        assert "chartless:" not in second["err"]
    assert (tmp_path / "calls").read_text() == "requeue 4242\n"
    assert_same_training(tmp_path / "run", job.folder / "whole")
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["trainer"]["devices"] == 1


TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4", "GROUP_WORLD_SIZE": "2"}
SBATCH = {"SLURM_NTASKS": "6", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NNODES": "3"}
SRUN = {**SBATCH, "SLURM_STEP_NUM_TASKS": "6", "SLURM_STEP_NUM_NODES": "3"}


@pytest.mark.parametrize(
    ("environment", "devices", "expected"),
    [
        ({}, 2, (1, 2, [])),
        (TORCHRUN, 1, (2, 4, [])),
        (SRUN | {"SLURM_JOB_NAME": "interactive"}, 1, (3, 2, ["SLURMEnvironment"])),
        (TORCHRUN, "4,5,6,7", (2, "4,5,6,7", [])),
        (SRUN, "auto", (3, 2, ["SLURMEnvironment"])),
        (SRUN | TORCHRUN, 1, (2, 4, [])),
        (SBATCH, 4, (1, 4, ["LightningEnvironment"])),
    ],
)
def test_the_launcher_decides_the_nodes_and_devices(monkeypatch, environment, devices, expected):
    monkeypatch.setattr(os, "environ", environment)
    trainer = {"num_nodes": 1, "devices": devices, "plugins": None, "strategy": "auto"}
    follow_launcher(trainer)
    plugins = [type(each).__name__ for each in trainer["plugins"] or ()]
    assert (trainer["num_nodes"], trainer["devices"], plugins) == expected


def test_a_layout_that_lightning_cannot_run_is_refused(monkeypatch):
    with pytest.raises(InputError, match="--ntasks-per-node"):
        launched_layout({"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"})
    with pytest.raises(InputError, match="7 processes cannot be shared equally among 2 nodes"):
        launched_layout(TORCHRUN | {"WORLD_SIZE": "7"})
    monkeypatch.setattr(os, "environ", TORCHRUN)
    with pytest.raises(InputError, match="lists 2, but each node has 4"):
        follow_launcher({"devices": [0, 1], "plugins": None, "strategy": "auto"})
