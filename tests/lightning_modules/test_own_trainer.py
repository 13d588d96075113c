"""The modules, datamodules and callbacks in a user's own script, with a plain Trainer in one process."""

import io
import os
import pickle
import re
import shutil

import pytest
import torch
import yaml
from pytorch_lightning import Callback, LightningDataModule
from pytorch_lightning.callbacks import EMAWeightAveraging
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import FSDPStrategy
from torch.utils.data import DataLoader

from chartless import InputError, Parser, read_trees
from chartless.callbacks import CKYBenchmark, LastCheckpoint, ModelExport, PredictionWriter
from chartless.datamodules import PCFGDataModule, TreebankDataModule
from chartless.lightning_modules import (
    ChartParser,
    DiscriminativeRNNG,
    EncoderOptions,
    GenerativeOptions,
    GenerativeRNNG,
    HeadOptions,
    KneserNey,
    LearnedChart,
    LSTMLanguageModel,
    LSTMOptions,
    MaskedLanguageModel,
    OptimizerOptions,
    RNNGOptions,
    SearchOptions,
    SpanClassifier,
    TransformerOptions,
)
from chartless.models.storage import load_model
from support import REPOSITORY, TINY, tiny_module, trainer

MODULES = {
    "classifier": lambda: tiny_module("classifier"),
    "gradient": lambda: tiny_module("gradient"),
    "shared": lambda: tiny_module("shared-relative"),
    "masked": lambda: MaskedLanguageModel(encoder=TransformerOptions(**TINY), shared_layers=True),
    "discriminative": lambda: DiscriminativeRNNG(network=RNNGOptions(width=8)),
    "generative": lambda: GenerativeRNNG(
        network=GenerativeOptions(width=8, max_words=40), search=SearchOptions(beam=2, word_beam=1)
    ),
    "lstm": lambda: LSTMLanguageModel(network=LSTMOptions(width=8)),
    "ngram": lambda: KneserNey(order=2),
}


def new_module(name):
    torch.manual_seed(0)
    return MODULES[name]()


def on_cpu(**options):
    saves = any(isinstance(each, LastCheckpoint) for each in options.get("callbacks", ()))
    return trainer(accelerator="cpu", enable_checkpointing=saves, **options)


@pytest.fixture
def data(toy):
    paths = {split: str(toy / f"{split}.trees") for split in ("train", "dev", "test")}
    return lambda **options: TreebankDataModule(**paths | {"batch_tokens": 128} | options)


@pytest.fixture
def trees(toy):
    return list(read_trees(toy / "train.trees"))


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["classifier", "generative"])
def test_loaders_made_before_the_model_train_as_their_datamodule_does(data, name, recwarn):
    loaders = data().train_dataloader(), data().val_dataloader()
    assert sorted(number for batch in loaders[0] for number in batch.numbers) == list(range(60))
    first, second = on_cpu(max_epochs=2), on_cpu(max_epochs=2)
    first.fit(one := new_module(name), *loaders)
    second.fit(other := new_module(name), data())
    assert_same_weights(one, other)
    assert all(
        first.callback_metrics[name] == value for name, value in second.callback_metrics.items() if "second" not in name
    )
    assert not [each for each in recwarn if "overridden" in str(each.message)]


def test_a_grammars_loaders_bring_their_grammar(pcfg):
    data = PCFGDataModule(grammar=str(pcfg / "g.pcfg"), max_length=6, train_size=40, dev_size=5, fresh=True)
    raw, fitting = next(iter(data.train_dataloader())), on_cpu(max_steps=2)
    fitting.fit(module := LearnedChart(), data.train_dataloader(), data.val_dataloader())
    assert "val_delta_lp" in fitting.validate(module, data.val_dataloader(), verbose=False)[0]
    assert module.training_loss(module.collate(raw)).isfinite()


def test_a_users_own_loaders_and_datamodule_of_plain_trees(trees, tmp_path):
    loader, module = DataLoader(trees, batch_size=16, collate_fn=list), new_module("classifier")
    fitting = on_cpu(max_epochs=1, callbacks=[ModelExport(str(tmp_path / "model")), PredictionWriter(tmp_path / "out")])
    fitting.fit(module, loader, [loader, DataLoader(trees[:7], batch_size=4, collate_fn=list)])
    assert [fitting.callback_metrics[f"val{name}_sentences"] for name in ("_0", "_1", "")] == [60, 7, 67]
    sentences = [tree.words for tree in trees[:9]]
    fitting.predict(module, DataLoader(sentences, batch_size=4, collate_fn=list))
    parser = Parser.from_pretrained(tmp_path / "model", precision="fp32", device="cpu")
    assert (tmp_path / "out").read_text().splitlines() == list(map(str, parser.parse(sentences)))

    class Own(LightningDataModule):
        def train_dataloader(self):
            return loader

    on_cpu(max_epochs=1).fit(other := new_module("classifier"), Own())
    assert_same_weights(module, other)


def test_data_with_no_trees_and_a_module_with_no_model_say_what_to_do():
    with pytest.raises(InputError, match="no trees to take labels from"):
        on_cpu(max_steps=1).fit(new_module("classifier"), DataLoader(range(4), collate_fn=list))
    with pytest.raises(InputError, match=r"build\(data\)"):
        new_module("classifier")([["the", "owl"]])


@pytest.mark.parametrize("name", ["classifier", "ngram"])
def test_a_module_can_be_called_saved_loaded_trained_on_and_resumed(data, trees, tmp_path, name, caplog):
    module = new_module(name)
    on_cpu(max_steps=1, limit_val_batches=0).fit(module, data())
    module.save_pretrained(tmp_path / "model")
    loaded, raw = type(module).from_pretrained(tmp_path / "model"), next(iter(data().val_dataloader()))
    assert "no effect" not in caplog.text
    for batch in (raw, list(raw.trees), module.collate(raw)):
        torch.testing.assert_close(loaded.eval()(batch), module.eval()(raw), atol=0, rtol=0)
    if name == "ngram":
        assert loaded.hparams["order"] == 2
        return
    checkpoint = tmp_path / "last.ckpt"
    on_cpu(max_steps=1, limit_val_batches=0, callbacks=[LastCheckpoint(str(checkpoint))]).fit(loaded.train(), data())
    assert not all(map(torch.equal, loaded.parameters(), module.parameters()))
    assert_same_weights(type(module).load_from_checkpoint(checkpoint, weights_only=True), loaded)
    # A run's config has the options as they were first given, and not the saved model's shape.
    for again in (type(module)(), type(module).from_pretrained(checkpoint)):
        (resuming := on_cpu(max_steps=2, limit_val_batches=0)).fit(again, data(), ckpt_path=checkpoint)
        assert resuming.global_step == 2


def test_from_pretrained_applies_the_options_that_are_not_shape(runs, data, caplog):
    class Tuned(SpanClassifier):
        def extended_model(self, trees):
            self.extended_for = len(trees)
            return self.model

    encoder = EncoderOptions(freeze_embeddings=True, dropout=0.25)
    options = {"optimizer": OptimizerOptions(lr=0.5, warmup_steps=0), "decoder": "greedy", "head": HeadOptions(width=8)}
    module = Tuned.from_pretrained(runs(), encoder=encoder, **options)
    assert_same_weights(module.network, load_model(runs()).network)
    assert "model.head.width is 32 in the saved model, so 8 has no effect" in caplog.text
    transformer = module.network.encoder.transformer
    assert not transformer.get_input_embeddings().weight.requires_grad
    assert (module.model.decoder, transformer.embeddings.dropout.p, transformer.training) == ("greedy", 0.25, True)
    (fitting := on_cpu(max_steps=1, limit_val_batches=0)).fit(module, data())
    assert (fitting.optimizers[0].param_groups[0]["lr"], module.extended_for) == (0.5, 60)
    with pytest.raises(InputError, match="ChartParser cannot use this model of the span family"):
        ChartParser.from_pretrained(runs())


def test_validating_before_fitting_and_pickling_afterwards(runs, data):
    module, fitting = SpanClassifier.from_pretrained(runs()), on_cpu(max_epochs=1)
    fitting.validate(module, data(), verbose=False)
    fitting.fit(module, data())
    assert_same_weights(pickle.loads(pickle.dumps(module)), module)


@pytest.mark.parametrize("name", ["notes.txt", "README.md", "model.safetensors"])
def test_nothing_is_saved_over_a_folder_of_other_files(data, trees, tmp_path, name):
    (own := tmp_path / name).parent.mkdir(exist_ok=True)
    own.write_text("mine")
    fitting = on_cpu(max_steps=1, callbacks=[ModelExport(str(tmp_path))])
    with pytest.raises(InputError, match="but no model"):
        fitting.fit(new_module("classifier"), data())
    with pytest.raises(InputError, match="but no model"):
        new_module("classifier").build(trees).save_pretrained(tmp_path)
    assert (fitting.global_step, own.read_text()) == (0, "mine")


def test_the_export_keeps_what_was_put_beside_a_model_and_follows_a_link(runs, data, tmp_path):
    folder = shutil.copytree(runs() / "model", tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to(folder)
    before = sorted(folder.iterdir())
    on_cpu(max_steps=1, callbacks=[ModelExport(str(tmp_path / "link"))]).fit(module := new_module("gradient"), data())
    assert (sorted(folder.iterdir()), (folder / "notes.txt").read_text()) == (before, "mine")
    assert_same_weights(load_model(folder).network, module.network)


@pytest.mark.parametrize("order", [1, -1])
def test_the_export_saves_the_averaged_weights_that_were_validated_in_either_order(data, tmp_path, order):
    module = tiny_module("classifier", optimizer=OptimizerOptions(lr=0.01, warmup_steps=0))
    on_cpu(max_steps=4, callbacks=[ModelExport(str(tmp_path)), EMAWeightAveraging()][::order]).fit(module, data())
    # When training ends, the module is given the averaged weights.
    assert_same_weights(load_model(tmp_path).network, module.network)


def test_the_checkpoint_resumes_exactly_and_the_benchmark_reports(data, tmp_path):
    def fit(steps, name, *callbacks, **options):
        module = tiny_module("classifier", encoder={"dropout": 0.2})
        callbacks = [LastCheckpoint(str(tmp_path / name)), *callbacks]
        on_cpu(max_steps=steps, callbacks=callbacks, default_root_dir=tmp_path).fit(module, data(), **options)
        return module

    benchmark = CKYBenchmark(batch_sizes=[2], batches=1, rounds=1, lengths=[])
    fit(8, "part", benchmark)
    assert_same_weights(fit(11, "part", ckpt_path=tmp_path / "part"), fit(11, "whole"))
    assert benchmark.timings[0].rate > 0


def test_a_fit_that_takes_no_step_says_so(cli, runs, data, tmp_path, caplog):
    checkpoint = runs() / "checkpoints/last.ckpt"
    steps = torch.load(checkpoint, weights_only=True)["global_step"]
    for limit in ({"max_steps": steps}, {"max_epochs": 8}):
        caplog.clear()
        on_cpu(**limit).fit(tiny_module("classifier"), data(), ckpt_path=checkpoint)
        assert f"took no training step, so the weights are unchanged. It began at step {steps}" in caplog.text
    caplog.clear()
    on_cpu(max_steps=steps + 1).fit(tiny_module("classifier"), data(), ckpt_path=checkpoint)
    assert "no training step" not in caplog.text
    flags = ["-c", runs() / "config.yaml", "--ckpt_path", checkpoint, "--trainer.max_steps=5"]
    result = cli("fit", *flags, "--output", tmp_path / "run")
    assert (result.status, f"no training step: the checkpoint is at step {steps}" in result.err) == (2, True)
    assert not (tmp_path / "run/model").exists()


@pytest.mark.parametrize(("name", "words"), [("generative", 41), ("discriminative", 2001), ("chart", 501)])
def test_a_line_beyond_the_models_limit_is_left_blank(data, trees, pcfg, tmp_path, caplog, name, words):
    grammar = PCFGDataModule(grammar=str(pcfg / "g.pcfg")).pcfg
    module = LearnedChart().build(grammar) if name == "chart" else new_module(name).build(trees)
    word = grammar.words[0] if name == "chart" else "owl"
    for text, expected in [("{0} {0}\n{1}\n\n{0} {0}\n", [True, False, False, True]), ("{1}\n\n", [False, False])]:
        (tmp_path / "text").write_text(text.format(word, f"{word} " * words))
        lines, out = data(predict=str(tmp_path / "text")), io.StringIO()
        on_cpu(callbacks=[PredictionWriter(out)]).predict(module, lines)
        assert (list(map(bool, out.getvalue().splitlines())), lines.unparsable_lines) == (expected, 1)
    assert caplog.text.count(f"text, line 2: the sentence has {words:,} words") == 1


def test_a_failed_write_keeps_the_earlier_predictions(data, trees, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="The previous one is kept"):
        on_cpu(callbacks=[PredictionWriter(str(tmp_path / "out"))]).predict(
            new_module("classifier").build(trees), data()
        )
    assert (tmp_path / "out").read_text() == "earlier"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_compiled"), [("shared", True), ("classifier", True), ("gradient", False)])
def test_a_compiled_module_trains_as_the_plain_one(data, name, is_compiled, caplog):
    graphs = []
    compiled = torch.compile(module := new_module(name), backend=lambda graph, _: graphs.append(graph) or graph)
    on_cpu(max_steps=1, limit_val_batches=0).fit(compiled, data())
    on_cpu(max_steps=1, limit_val_batches=0).fit(plain := new_module(name), data())
    # A first step in the warm-up moves no weight by as much as the tolerance, so compare the gradients.
    ours, theirs = ([weight.grad for weight in each.parameters()] for each in (module, plain))
    torch.testing.assert_close(ours, theirs)
    assert max(gradient.abs().max() for gradient in theirs) > 1e-2
    assert (bool(graphs), "torch.compile has no effect" in caplog.text) == (is_compiled, not is_compiled)


@pytest.mark.parametrize("strategy", ["fsdp", "deepspeed_stage_2", "pytorch_lightning.strategies.FSDPStrategy"])
def test_sharded_strategies_are_refused_by_the_command(cli, toy, tmp_path, strategy):
    result = cli("fit", "-c", toy / "tiny.yaml", "--trainer.strategy", strategy, "--output", tmp_path / "run")
    assert (result.status, "Use DDP" in result.err) == (2, True), result.err


def test_a_sharded_strategy_is_refused_before_any_data_is_read():
    # Without a GPU, Lightning itself refuses to make a trainer with this strategy.
    fitting = on_cpu()
    devices = {"parallel_devices": [torch.device("cpu")], "cluster_environment": LightningEnvironment()}
    fitting._accelerator_connector.strategy = FSDPStrategy(accelerator=fitting.accelerator, **devices)
    with pytest.raises(InputError, match=r"fsdp is not supported.*Use DDP"):
        fitting.fit(new_module("classifier"), TreebankDataModule(train="absent"))


class Products(Callback):
    """Notes whether CUDA would multiply in TF32: in the forward pass, the backward pass and validation."""

    def on_fit_start(self, trainer, module):
        self.seen = {}
        module.network.register_forward_hook(lambda *_: self._note(str(trainer.state.stage.value)))
        module.network.tagger.weight.register_hook(lambda _: self._note("backward"))

    def _note(self, name):
        self.seen[name] = torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    ("precision", "allow", "expected"),
    [("32-true", None, False), ("32-true", True, True), ("bf16-mixed", None, True), ("bf16-mixed", False, False)],
)
def test_tf32_is_for_training_steps_that_need_not_be_exact_and_the_optimiser_is_fast(data, precision, allow, expected):
    module, products = new_module("classifier"), Products()
    module.allow_tf32 = allow
    options = {"limit_train_batches": 1, "limit_val_batches": 1, "num_sanity_val_steps": 0, "gradient_clip_val": 1}
    (fitting := on_cpu(max_epochs=1, precision=precision, callbacks=[products], **options)).fit(module, data())
    assert products.seen == {"train": expected, "backward": expected, "validate": False}
    assert (torch.backends.cuda.matmul.fp32_precision, torch.get_float32_matmul_precision()) == ("none", "highest")
    assert fitting.optimizers[0].param_groups[0]["fused" if precision == "32-true" else "foreach"]


def test_the_manuals_script_is_treebank_quick_and_runs_with_lightnings_own_logger(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    script = re.search(
        r"```python\n(.*?)```", (REPOSITORY / "docs/guides/own-trainer.md").read_text("utf-8"), re.DOTALL
    )[1]
    config, names = yaml.safe_load((REPOSITORY / "configs/treebank-quick.yaml").read_text()), {}
    exec(script.partition("trainer =")[0], names)
    assert names["module"].hparams == SpanClassifier(**config["model"]["init_args"]).hparams
    assert all(f"{key}={config['trainer'][key]}" in script for key in ("max_steps", "gradient_clip_val"))
    smaller = {'name="intfloat/e5-small-v2", layers=6': "layers=1, width=16", 'name="craft"': f"root={str(toy)!r}"}
    for large, small in (smaller | {"devices=2, max_steps=1600": "devices=1, max_steps=2"}).items():
        script = script.replace(large, small)
    exec(script, names)
    assert names["trainer"].callback_metrics["val_sentences"] == 21
    assert Parser.from_pretrained("my-parser").parse([["the", "owl"]])[0].words == ("the", "owl")
