"""Running commands in other processes, and callbacks that watch or disturb them there.

As a script, it runs the commands of a JSON file one after another, which saves starting Python for each.
"""

import csv
import io
import json
import math
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import ClassVar

import torch
from pytorch_lightning import Callback

from chartless.commands.main import main

PRELOADED = ["chartless.commands.fit.lightning_cli", "transformers.models.bert.modeling_bert"]


def run_commands(commands, report, environment=None):
    """Write each command's status, output and messages to `report`."""
    os.environ.update(environment or {})
    torch.set_num_threads(1)
    results = {}
    for name, arguments in commands.items():
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = main([os.path.expandvars(str(each)) for each in arguments])
        results[name] = {"status": status, "out": out.getvalue(), "err": err.getvalue()}
        Path(report).write_text(json.dumps(results))


def _run_forked(*arguments):
    # The commands' workers would inherit the way in which this process was started.
    multiprocessing.set_start_method("fork", force=True)
    run_commands(*arguments)


def start(commands, report, **environment):
    """Start a process that has its imports already, as a fork of one that is kept for the purpose."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=_run_forked, args=(commands, report, {**os.environ, **environment}))
    process.start()
    return process


def finish(process):
    """Return its exit code."""
    process.join(300)
    if process.exitcode is None:
        process.kill()
        raise AssertionError("the process hangs")
    return process.exitcode


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def run_on_two_nodes(commands, report):
    """Run the commands as torchrun's nodes would, and write `report.0` and `report.1`. `$RANK` is each one's rank."""
    job = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    nodes = [start(commands, f"{report}.{rank}", RANK=rank, GROUP_RANK=rank, **job) for rank in "01"]
    assert list(map(finish, nodes)) == [0, 0]


def callback(kind, **options):
    """Return the flag that makes one of the classes below the user's only callback."""
    return f"--trainer.callbacks={json.dumps([{'class_path': f'jobs.{kind}', 'init_args': options}])}"


def rows(run):
    with (run / "metrics.csv").open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


def untimed_rows(run):
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows(run)]


def assert_same_training(run, other):
    """Weights, Adam's moments and everything logged but the timings are equal to the last bit."""
    states = [torch.load(each / "checkpoints/last.ckpt", weights_only=True) for each in (run, other)]
    torch.testing.assert_close(*([s["state_dict"], s["optimizer_states"][0]["state"]] for s in states), atol=0, rtol=0)
    assert untimed_rows(run) == untimed_rows(other)
    assert (run / "model/model.safetensors").read_bytes() == (other / "model/model.safetensors").read_bytes()


class Witness(Callback):
    """Saves, for each process, every batch's sentence numbers, and all that went into one step, without dropout."""

    def __init__(self, step: int = 0):
        self.step, self.seen = step, {"trees": [], "epochs": {}}

    def on_train_batch_start(self, trainer, module, batch, _):
        self.seen["epochs"].setdefault(trainer.current_epoch, []).append(list(batch.numbers))
        module.train(trainer.global_step != self.step)
        if trainer.global_step == self.step:
            self.seen["trees"].append(batch.trees)
            self.seen["weights"] = {name: each.clone() for name, each in module.state_dict().items()}

    def on_before_optimizer_step(self, trainer, module, _):
        if trainer.global_step == self.step:
            named = module.named_parameters()
            self.seen["gradients"] = {name: each.grad.clone() for name, each in named if each.grad is not None}

    def on_train_end(self, trainer, module):
        self.seen |= {"class": type(module), "seed": torch.initial_seed(), "precision": trainer.precision}
        self.seen["last"] = module.state_dict()
        torch.save(self.seen, Path(trainer.default_root_dir, f"witness-{trainer.global_rank}.pt"))


def witnessed(run):
    return [torch.load(path, weights_only=False) for path in sorted(run.glob("witness-*.pt"))]


def assert_gradients_are_the_global_batchs(run, **options):
    """The oracle is one plain backward pass over one batch that holds all the step's sentences."""
    seen = witnessed(run)
    checkpoint = run / "checkpoints/last.ckpt"
    module = seen[0]["class"].load_from_checkpoint(checkpoint, "cpu", weights_only=True, **options).eval()
    module.load_state_dict(seen[0]["weights"])
    batches = [trees for each in seen for trees in each["trees"]]
    # With batches of one size, a plain average would pass.
    assert len({sum(len(tree.words) for tree in trees) for trees in batches}) > 1
    trees = [tree for each in batches for tree in each]
    module.training_loss(module.model.collator([tree.words for tree in trees], trees)).backward()
    expected = {name: each.grad for name, each in module.named_parameters() if each.grad is not None}
    scale = max(each.abs().max() for each in expected.values())
    for each in seen:
        torch.testing.assert_close({n: each["gradients"][n] for n in expected}, expected, atol=2e-5 * scale, rtol=0)


class Waits(Callback):
    """Keeps the places at which the host waited for the pretend GPU, from each batch's start to the next one's."""

    transfers: ClassVar[list] = []
    by_batch: ClassVar[list] = []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if batch_idx:
            self.by_batch.append([place for kind, place in self.transfers if kind == "wait"])
        self.transfers.clear()


def waits_in_fit(*arguments):
    """Run `fit` on the pretend GPU, which takes over this process, and return what `Waits` kept."""
    import device_jobs
    import pretend_gpu

    device_jobs.start_pretend_gpu()
    device = ["--trainer.strategy={class_path: device_jobs.PretendStrategy}", "--trainer.accelerator=auto"]
    with pretend_gpu.recording() as Waits.transfers:
        status, messages = device_jobs.run_command("fit", *arguments, *device, callback("Waits"))
    assert status == 0, messages
    return Waits.by_batch


class Mishap(Callback):
    """Does something to one process as a batch starts, counting batches from 0 through the whole run."""

    def __init__(self, what: str, batch: int, rank: int = 0):
        self.what, self.batch, self.rank = what, batch, rank

    def on_train_batch_start(self, trainer, module, *_):
        if (trainer.fit_loop.total_batch_idx, trainer.global_rank) != (self.batch, self.rank):
            return
        run = Path(trainer.default_root_dir)
        if self.what.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, self.what))
        elif self.what == "scheduler":
            # As a scheduler does it: from outside, and to the workers and wandb's process too.
            family = " ".join(_children())
            subprocess.run(["sh", "-c", f"kill -TERM {os.getpid()} {family}"], check=True)
            # Time for them to die of it.
            time.sleep(0.3)
        elif self.what == "nan loss":
            loss = module.training_loss
            module.training_loss = lambda batch: loss(batch) * math.nan
        elif self.what == "nan gradient":
            next(module.network.head.parameters()).register_hook(lambda gradient: gradient * math.nan)
        elif self.what == "full disk":
            (run / "checkpoints/.last.ckpt.new").symlink_to("/dev/full")
        elif self.what == "kill in saving":
            torch.save = _save_half_and_die
        else:
            raise ValueError(self.what)


def _children():
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{os.getpid()}\n" in path.read_text():
                yield path.parent.name


def _save_half_and_die(state, file, save=torch.save):
    save(state, file)
    file.truncate(file.tell() // 2)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    # Under its own name, by which the commands find the callbacks.
    import jobs

    jobs.run_commands(json.loads(Path(sys.argv[1]).read_text()), f"{sys.argv[1]}.{os.environ['RANK']}")
