import gc
import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings

from chartless.commands.main import main
from support import DEVICE, toy_treebank

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# The models are so small that more threads only wait for each other.
torch.set_num_threads(1)
# Jobs in other processes get one thread too, or runs that must be equal to the last bit would round differently.
os.environ["OMP_NUM_THREADS"] = "1"
# Imports and numba's compiler make many objects that last, and the collector would look at them again and again.
gc.set_threshold(50_000)


def pytest_collection_finish():
    """Keep the garbage collector from walking through torch and the other imports, which takes a second each time."""
    gc.freeze()


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHARTLESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        # No test may reach the real host of the treebanks.
        patch.setenv("CHARTLESS_MIRROR", (tmp_path_factory.mktemp("mirror") / "empty").as_uri())
        patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        patch.setenv("WANDB_MODE", "disabled")
        yield


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process."""

    def run(*arguments, stdin=b""):
        out, err = io.StringIO(), io.StringIO()
        data = stdin.encode() if isinstance(stdin, str) else stdin
        stream = io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)))
        with redirect_stdout(out), redirect_stderr(err), mock.patch.object(sys, "stdin", stream):
            status = main([str(argument) for argument in arguments])
        return Result(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A folder with three splits, and `tiny.yaml`, which trains on the first two in a second."""
    folder = tmp_path_factory.mktemp("toy")
    for seed, (split, count) in enumerate({"train": 60, "dev": 21, "test": 13}.items()):
        (folder / f"{split}.trees").write_text(toy_treebank(count, seed), encoding="utf-8")
    (folder / "tiny.yaml").write_text(
        f"""
model:
  class_path: SpanClassifier
  init_args:
    encoder: {{layers: 2, width: 32, heads: 2, dropout: 0.0, attention_dropout: 0.0}}
    head: {{width: 32}}
    optimizer: {{lr: 0.01, warmup_steps: 5, schedule: constant}}
data:
  class_path: TreebankDataModule
  init_args: {{train: {folder / "train.trees"}, dev: {folder / "dev.trees"}, batch_tokens: 128}}
trainer: {{max_epochs: 8, precision: 32-true, accelerator: cpu, gradient_clip_val: 1.0}}
"""
    )
    return folder


@pytest.fixture(scope="session")
def runs(cli, toy, tmp_path_factory):
    """Give the finished run of a model class on the toy treebank. Tests must leave it as it is."""
    folder = tmp_path_factory.mktemp("runs")

    def trained(model="SpanClassifier"):
        if not (folder / model).exists():
            result = cli("fit", "--config", toy / "tiny.yaml", "--model", model, "--output", folder / model)
            assert result.status == 0, result.err
        return folder / model

    return trained


@pytest.fixture(scope="session")
def pcfg(cli, tmp_path_factory):
    """A folder with a small `g.pcfg`, and `tiny.yaml`, which shrinks any pcfg- config to a second on it."""
    folder = tmp_path_factory.mktemp("pcfg")
    sizes = ["--nonterminals", 6, "--terminals", 30, "--binary-rules", 20, "--lexical-rules", 40, "--em-steps", 30]
    assert cli("grammar", "new", *sizes, "--output", folder / "g.pcfg").status == 0
    (folder / "tiny.yaml").write_text(
        f"""
model:
  init_args:
    encoder: {{layers: 2, width: 32, heads: 2, positions: relative, dropout: 0.0, attention_dropout: 0.0}}
    optimizer: {{lr: 0.01, warmup_steps: 5, schedule: constant}}
data:
  init_args:
    grammar: {folder / "g.pcfg"}
    max_length: 10
    train_size: 600
    dev_size: 51
    test_size: 31
    batch_tokens: 160
    num_workers: 0
trainer: {{max_steps: 60, precision: 32-true, accelerator: {DEVICE}, accumulate_grad_batches: 1}}
"""
    )
    return folder


@pytest.fixture(scope="session")
def pcfg_runs(cli, pcfg):
    """Give the finished run of a shipped pcfg- config, shrunk. Tests must leave it as it is."""

    def trained(name="shared-layers"):
        if not (pcfg / name).exists():
            result = cli("fit", "--config", f"pcfg-{name}", "--config", pcfg / "tiny.yaml", "--output", pcfg / name)
            assert result.status == 0, result.err
        return pcfg / name

    return trained
