"""A user's own script for two processes, with Lightning's default arguments. It saves what each process saw.

Run it with a folder that holds `paths.json`. Lightning starts the second process, by running the script again.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
from jobs import PRELOADED, Witness
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.strategies import DDPStrategy

from chartless.callbacks import CKYBenchmark, LastCheckpoint, ModelExport, PredictionWriter
from chartless.callbacks.preemption import Preemption
from chartless.datamodules import PCFGDataModule, Treebank, TreebankDataModule
from chartless.lightning_modules import (
    DiscriminativeRNNG,
    DistilledClassifier,
    EncoderOptions,
    GenerativeOptions,
    GenerativeRNNG,
    GrammarReader,
    LearnedChart,
    LSTMLanguageModel,
    LSTMOptions,
    MaskedLanguageModel,
    OptimizerOptions,
    RNNGOptions,
    SearchOptions,
    TransformerOptions,
)
from support import TINY, tiny_module

FAMILIES = {
    "classifier": lambda _: tiny_module("classifier", optimizer=OptimizerOptions(schedule="linear")),
    "gradient": lambda _: tiny_module("gradient"),
    "chart": lambda _: tiny_module("chart"),
    "transformer": lambda _: tiny_module("gate-geometric"),
    "distilled": lambda paths: DistilledClassifier(teacher=paths["teacher"], encoder=EncoderOptions(layers=1)),
    "masked": lambda _: MaskedLanguageModel(encoder=TransformerOptions(**TINY), mask_rate=1),
    "discriminative": lambda _: DiscriminativeRNNG(network=RNNGOptions(width=8)),
    "generative": lambda _: GenerativeRNNG(
        network=GenerativeOptions(width=8, max_words=40), search=SearchOptions(beam=2, word_beam=1)
    ),
    "lstm": lambda _: LSTMLanguageModel(network=LSTMOptions(width=8)),
    "learned chart": lambda _: LearnedChart(),
    "reader": lambda _: GrammarReader(),
}
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def data_for(family, paths, **options):
    if family in ("learned chart", "reader"):
        return PCFGDataModule(grammar=paths["grammar"], max_length=7, train_size=61, dev_size=21, batch_tokens=64)
    toy = Path(paths["toy"])
    splits = {split: str(toy / f"{split}.trees") for split in ("train", "dev", "test")}
    if family == "several":
        other = Treebank(train=splits["test"], dev=splits["test"], weight=2, label="other")
        own = Treebank(train=splits["train"], dev=splits["dev"], label="toy")
        return TreebankDataModule(treebanks=[own, other], batch_tokens=128)
    return TreebankDataModule(**splits, batch_tokens=128, **options)


class Collectives(Callback):
    """Counts the collectives that Python code calls from each batch's start to the next one's. DDP's own are in C++."""

    def __init__(self):
        self.calls, self.by_batch = Counter(), []

    def on_train_start(self, trainer, module):
        self._originals = {name: getattr(dist, name) for name in dir(dist) if name.startswith(self._NAMES)}
        for name, function in self._originals.items():
            setattr(dist, name, lambda *a, _name=name, _run=function, **k: self.calls.update([_name]) or _run(*a, **k))

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if batch_idx:
            self.by_batch.append(dict(self.calls))
        self.calls.clear()

    def on_train_end(self, trainer, module):
        vars(dist).update(self._originals)

    _NAMES = ("all_", "barrier", "broadcast", "gather", "monitored_barrier", "reduce_scatter", "scatter")


def run(folder, paths):
    def trainer(name, *callbacks, **options):
        return Trainer(devices=2, default_root_dir=folder / name, callbacks=list(callbacks), **QUIET, **options)

    def fit(name, module, *data, callbacks=(), **options):
        run, counter = folder / name, Collectives()
        run.mkdir(exist_ok=True)
        checkpoint = LastCheckpoint(str(run / "checkpoints/last.ckpt"))
        own = [counter, Witness(), Preemption(checkpoint, 30), ModelExport(str(run / "model")), checkpoint]
        fitting = trainer(name, *own, *callbacks, **{"max_epochs": 1, "accumulate_grad_batches": 2, **options})
        fitting.fit(module, *data)
        figures = {name: float(value) for name, value in fitting.callback_metrics.items()}
        report = {"figures": figures, "collectives": counter.by_batch, "steps": fitting.global_step}
        (run / f"report-{fitting.global_rank}.json").write_text(json.dumps(report))
        return module

    # Made before there is a Trainer or a second process.
    loaders = data_for("", paths).train_dataloader(), data_for("", paths).val_dataloader()
    modules = {name: fit(name, make(paths), data_for(name, paths)) for name, make in FAMILIES.items()}
    benchmark = CKYBenchmark(batch_sizes=[2], batches=1, rounds=1, lengths=[])
    fit("loaders", tiny_module("classifier"), *loaders, callbacks=[benchmark])
    fit("several", tiny_module("classifier"), data_for("several", paths))
    fit("timed", tiny_module("classifier"), data_for("", paths), max_epochs=-1, max_time={"seconds": 0.3})

    scoring = trainer("test")
    figures = scoring.test(modules["gradient"], data_for("", paths), verbose=False)
    (folder / f"test-{scoring.global_rank}.json").write_text(json.dumps(figures))
    for name, text in [("gradient", "text"), ("generative", "text"), ("classifier", "one line")]:
        writer = PredictionWriter(str(folder / f"{name}.trees"))
        trainer("predict", writer).predict(modules[name], data_for("", paths, predict=str(folder / text)))


def spawn(folder, paths):
    """Only the weights come back from spawned processes, and the writer's stream cannot be pickled as it is."""
    # A fork server has the imports already, and pickles all that `ddp_spawn` does.
    torch.multiprocessing.set_forkserver_preload(PRELOADED)

    def trainer(**options):
        strategy = DDPStrategy(start_method="forkserver")
        return Trainer(devices=2, strategy=strategy, default_root_dir=folder, **QUIET, **options)

    module = tiny_module("classifier")
    trainer(max_steps=2, callbacks=[ModelExport(str(folder / "exported"))]).fit(module, data_for("", paths))
    module.save_pretrained(folder / "saved")
    with (folder / "spawned.trees").open("w", encoding="utf-8") as stream:
        print("earlier", file=stream)
        trainer(callbacks=[PredictionWriter(stream)]).predict(module, data_for("", paths, predict=str(folder / "text")))


if __name__ == "__main__":
    run(Path(sys.argv[1]), json.loads(Path(sys.argv[1], "paths.json").read_text()))
