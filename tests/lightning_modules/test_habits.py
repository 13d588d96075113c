"""What a Lightning user does by habit: their own optimiser, hyperparameters, the Tuner, and several loaders."""

import io
import json
import sys

import numpy as np
import pytest
import torch
import yaml
from jobs import assert_same_training, callback, rows
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch.utils.data import DataLoader

from chartless import read_trees
from chartless.callbacks import LastCheckpoint, ModelExport, PredictionWriter
from chartless.datamodules import TreebankDataModule
from chartless.lightning_modules import DistilledClassifier, EncoderOptions, OptimizerOptions, SpanClassifier
from chartless.runs import Run
from support import slow_after_first, tiny_encoder, tiny_module, trainer

SGD = ["--optimizer", "SGD", "--optimizer.lr", "0.5", "--optimizer.momentum", "0.9"]
HALVING = ["--lr_scheduler", "StepLR", "--lr_scheduler.step_size", "1", "--lr_scheduler.gamma", "0.5"]
ONE_CYCLE = ["--lr_scheduler=OneCycleLR", "--lr_scheduler.max_lr=0.5", "--lr_scheduler.total_steps=10"]


@pytest.fixture
def data(toy):
    return TreebankDataModule(root=str(toy), batch_tokens=128)


@pytest.fixture
def fit(cli, toy, tmp_path):
    def run(*flags, output="run", status=0):
        brief = ["--trainer.max_epochs=3", "--trainer.limit_train_batches=2", "--trainer.log_every_n_steps=1"]
        first = [] if "--resume" in flags else ["-c", toy / "tiny.yaml", *brief]
        result = cli("fit", *first, *flags, "--output", tmp_path / output)
        assert result.status == status, result.err
        return result.err if status else tmp_path / output

    return run


def rates(run):
    return [row["lr"] for row in rows(run) if "lr" in row]


def groups(run):
    return torch.load(run / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]


def test_torchs_optimiser_and_scheduler_train_and_resume_exactly_and_cannot_be_changed(fit):
    whole = fit(*SGD, *HALVING, output="whole")
    assert (rates(whole), groups(whole)[0]["momentum"]) == ([0.5, 0.5, 0.25, 0.25, 0.125, 0.125], 0.9)
    fit(*SGD, *HALVING, callback("Mishap", what="SIGTERM", batch=1), status=143)
    assert "cannot be changed on a resume" in fit("--resume", "--optimizer.lr=0.1", status=2)
    assert_same_training(fit("--resume", "--trainer.callbacks=null"), whole)


def test_a_scheduler_alone_drives_the_built_in_optimiser_and_one_cycle_steps_with_it(fit):
    assert rates(fit(*HALVING))[::2] == pytest.approx([0.01, 0.005, 0.0025])
    assert len({*rates(fit(*SGD, *ONE_CYCLE, output="cycle"))}) == 6


def test_lightnings_plateau_scheduler_follows_the_dev_score(fit):
    plateau = {"class_path": "ReduceLROnPlateau", "init_args": {"monitor": "val_f1", "mode": "max", "patience": 0}}
    flags = ["--optimizer=SGD", "--optimizer.lr=1e-7", "--lr_scheduler", json.dumps(plateau), "--lr_scheduler.eps=0"]
    assert rates(fit(*flags))[::2] == pytest.approx([1e-7, 1e-7, 1e-8])


@pytest.mark.parametrize(
    "model", slow_after_first(["DiscriminativeRNNG", "LSTMLanguageModel", "MaskedLanguageModel", "LearnedChart"])
)
def test_every_kind_of_module_takes_an_optimiser(cli, pcfg, tmp_path, model):
    sizes = ["--data.max_length=6", "--data.train_size=9", "--data.dev_size=0", "--trainer.max_steps=1"]
    small = ["--model.encoder.width=12", "--model.encoder.layers=1"] * model.startswith("Masked")
    flags = ["--model", model, *small, "--data.grammar", pcfg / "g.pcfg", *sizes, "--optimizer=RMSprop"]
    result = cli("fit", *flags, "--output", tmp_path)
    assert (result.status, groups(tmp_path)[0]["alpha"]) == (0, 0.99), result.err


def test_a_resume_applies_new_settings_of_the_optimiser_and_refuses_a_new_seed_or_algorithm(fit):
    fit("--trainer.gradient_clip_val=0.5")
    changed = [
        "--model.optimizer.weight_decay=0.25",
        "--model.optimizer.betas=[0.5,0.75]",
        "--model.optimizer.lr=0.125",
    ]
    run = fit("--resume", "--trainer.max_epochs=4", *changed)
    assert {(*each["betas"], each["lr"], each["weight_decay"]) for each in groups(run)} == {
        (0.5, 0.75, 0.125, decay) for decay in (0, 0.25)
    }
    assert "seed_everything is 0 in this run" in fit("--resume", "--seed_everything=1", status=2)
    assert "algorithm is adamw in the checkpoint" in fit("--resume", "--model.optimizer.algorithm=muon", status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "run"], "there is no option out. Did you mean output?"),
        (["--model.optimizer.lrr=1"], "has no option optimizer.lrr. Did you mean model.optimizer.lr?"),
        (["--model.encodr.layers=1"], "Did you mean model.encoder.layers?"),
        (["--data.batch_token=1"], "Did you mean data.batch_tokens?"),
        (["--trainer.max_step=1"], "Did you mean trainer.max_steps?"),
        (["--model.encoder.layers=many"], "many"),
        (["--model=Transfromer"], "there is no class Transfromer. Did you mean Transformer?"),
        (["--optimizer=Muon"], "use --model.optimizer.algorithm muon"),
    ],
)
def test_a_mistyped_option_gets_a_short_message_with_the_nearest_one(fit, flags, message):
    error = fit(*flags, status=2).partition("error: ")[2]
    assert (message in error, len(error) < 450) == (True, True), error


def test_scores_on_other_data_are_kept_apart_from_the_runs_own(cli, fit, toy):
    run, other = fit(), toy / "test.trees"
    for command, flag in [("validate", "--data.dev"), ("test", "--data.test")]:
        assert f'"{command[:4].strip("i")}_f1"' in cli(command, "--output", run, flag, other).out
    cli("test", "--output", run, "--data.test", toy / "dev.trees")
    counts = [{name: count for name, count in row.items() if "_sentences" in name} for row in rows(run)[-3:]]
    assert counts == [
        {f"val_sentences[data.dev={other}]": 13},
        {"test_sentences": 13},
        {f"test_sentences[data.test={toy / 'dev.trees'}]": 21},
    ]


def test_loggers_and_checkpoints_get_every_argument(runs, data, tmp_path):
    class Own(DistilledClassifier):
        def __init__(self, *, gamma=2.0, notes=None, **options):
            super().__init__(**options)
            self.save_hyperparameters()

    module = Own(gamma=3, notes=print, teacher=runs(), gold_weight=np.float64(0.9), encoder=EncoderOptions(layers=1))
    saving = {"callbacks": [LastCheckpoint(str(tmp_path / "last.ckpt"))], "enable_checkpointing": True}
    trainer(max_steps=1, logger=CSVLogger(tmp_path, "", ""), **saving).fit(module, data)
    logged = yaml.unsafe_load((tmp_path / "hparams.yaml").read_text())
    assert (logged["gamma"], logged["gold_weight"], logged["encoder"]["layers"]) == (3, 0.9, 1)
    assert logged["parameters"] == sum(each.numel() for each in module.parameters())
    again = Own.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert (again.gold_weight, again.hparams["gamma"]) == (0.9, 3)


def test_the_tuner_finds_a_rate_and_leaves_the_module_as_it_was(data, toy, tmp_path):
    module, tuning = tiny_module("classifier"), trainer(max_epochs=3, default_root_dir=tmp_path)
    found = Tuner(tuning).lr_find(module, datamodule=data, min_lr=1e-6, max_lr=0.1, num_training=20)
    assert 1e-4 < module.lr == found.suggestion() == module.hparams["optimizer"]["lr"]
    tuning.fit(module, data)
    plain = tiny_module("classifier", optimizer=OptimizerOptions(lr=module.lr))
    trainer(max_epochs=3).fit(plain, TreebankDataModule(root=str(toy), batch_tokens=128))
    torch.testing.assert_close(module.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert (module.totals.sentences, module.model.provenance) == (180, plain.model.provenance)


def test_overfit_batches_repeats_the_same_batches(data, tmp_path):
    class Own(SpanClassifier):
        def on_train_batch_start(self, batch, batch_idx):
            seen.append(batch.numbers)

    seen, fitting = [], trainer(max_epochs=3, overfit_batches=2, enable_checkpointing=True, default_root_dir=tmp_path)
    fitting.fit(Own(encoder=tiny_encoder()), data)
    assert (seen, seen[0] != seen[1]) == (seen[:2] * 3, True)


def test_several_loaders_of_which_one_is_empty(runs, toy):
    module, trees = SpanClassifier.from_pretrained(runs()), list(read_trees(toy / "dev.trees"))
    loaders = [DataLoader(each, batch_size=4, collate_fn=list) for each in (trees[:9], [], trees[9:])]
    together = trainer().test(module, loaders, verbose=False)[0]
    for number in (0, 2):
        (alone,) = trainer().test(module, loaders[number], verbose=False)
        assert {name: together[name.replace("test", f"test_{number}")] for name in alone} == alone
    assert (together["test_sentences"], "test_1_f1" in together) == (21, False)

    mixed, out = [*loaders, TreebankDataModule(dev=trees).val_dataloader()], io.StringIO()
    predicted = trainer(callbacks=[PredictionWriter(out)]).predict(module, mixed)
    expected = [str(tree) for batches in predicted[:3] for batch in batches for tree in batch]
    assert (out.getvalue().splitlines(), len(expected)) == (expected * 2, 21)


def test_a_users_own_settings_are_left_as_they_were(data, tmp_path):
    class Own(SpanClassifier):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    for steps, start in [(1, None), (2, tmp_path / "last.ckpt")]:
        callbacks = [ModelExport(str(tmp_path / "model")), LastCheckpoint(str(tmp_path / "last.ckpt"))]
        fitting = trainer(max_steps=steps, check_val_every_n_epoch=5, callbacks=callbacks, enable_checkpointing=True)
        fitting.fit(Own(encoder=tiny_encoder()), data, ckpt_path=start)
        assert (fitting.check_val_every_n_epoch, "val_f1" in fitting.callback_metrics) == (5, True)
    assert (fitting.global_step, fitting.optimizers[0].param_groups[0]["fused"]) == (2, None)


class OwnStep(SpanClassifier):
    """Overrides hooks without calling `super()`, and has a weight outside the network."""

    def __init__(self, **options):
        super().__init__(**options)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def on_train_start(self):
        pass

    def on_validation_epoch_start(self):
        pass

    def training_step(self, batch, batch_idx):
        return self.training_loss(batch) * self.scale


def test_a_users_own_step_and_weights_train_and_a_signal_still_saves(fit, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_step", sys.modules[__name__])
    fit("--model=own_step.OwnStep", callback("Mishap", what="SIGTERM", batch=2), status=143)
    state = torch.load(tmp_path / "run/checkpoints/last.ckpt")
    assert (state["global_step"], state["state_dict"]["scale"] < 1) == (3, True)


def test_a_resume_neither_finishes_a_stopped_run_without_training_nor_drops_its_dev_split(fit, toy, tmp_path):
    fit(callback("Mishap", what="SIGTERM", batch=2), status=143)
    assert Run(fit("--resume", "--trainer.callbacks=null", "--trainer.max_steps=3")).read_record().finished is False
    assert "now has none" in fit("--resume", "--data.train", toy / "train.trees", status=2)
    assert Run(fit("--resume", "--trainer.callbacks=null")).read_record().finished is True


def test_a_later_config_overrides_an_earlier_flag(cli, tmp_path):
    (tmp_path / "later.yaml").write_text("data: {init_args: {batch_tokens: 999}}")
    for first in ("treebank-quick", "pcfg-quick"):
        printed = cli("fit", "-c", first, "--data.batch_tokens=64", "-c", tmp_path / "later.yaml", "--print_config").out
        assert "    batch_tokens: 999" in printed


def test_the_gradients_norm_is_logged_before_clipping(data):
    module, fitting = tiny_module("classifier"), trainer(max_steps=1, gradient_clip_val=0.01, limit_val_batches=0)
    fitting.fit(module, data)
    clipped = torch.cat([each.grad.flatten() for each in module.parameters()]).norm()
    (plain := trainer(max_steps=1, limit_val_batches=0)).fit(module := tiny_module("classifier"), data)
    norm = torch.cat([each.grad.flatten() for each in module.parameters()]).norm()
    logged = [each.callback_metrics["grad_norm"].item() for each in (fitting, plain)]
    assert [clipped.item(), *logged] == pytest.approx([0.01, norm.item(), norm.item()], rel=1e-4)
