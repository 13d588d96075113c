"""`fit`, `validate`, `test` and `predict`, through the real command line."""

import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import yaml
from pytorch_lightning import Callback

from chartless import Parser
from chartless.configs import shipped_names
from chartless.inference import hardware
from chartless.lightning_modules import ParserModule
from support import slow_after_first


def column(run, name):
    with (run / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row.get(name)]


def weights(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


@pytest.fixture
def fit(cli, toy, tmp_path):
    def run(*arguments, output="run"):
        result = cli("fit", "--config", toy / "tiny.yaml", "--output", tmp_path / output, *arguments)
        assert (result.status, result.out) == (0, ""), result.err
        return tmp_path / output

    return run


def test_the_best_validation_f1_equals_score_on_the_parsed_file(cli, runs, toy):
    run = runs()
    gold = cli("treebank", toy / "dev.trees").out
    parsed = cli("parse", run, "--tokenized", "--precision", "fp32", stdin=cli("treebank", "--words", stdin=gold).out)
    scored = json.loads(cli("score", toy / "dev.trees", "--json", stdin=parsed.out).out)
    assert 60 < scored["f1"] < 100
    assert scored["f1"] == round(max(column(run, "val_f1")), 2)


def test_a_run_can_be_given_its_test_split_later(cli, runs, toy, tmp_path):
    run = shutil.copytree(runs(), tmp_path / "run")
    history = column(run, "val_f1")
    assert json.loads(cli("validate", "--output", run).out)["val_f1"] == round(max(history), 2)
    assert "no test split" in cli("test", "--output", run).err
    tested = json.loads(cli("test", "--output", run, "--data.test", toy / "test.trees").out)
    predicted = cli("predict", "--output", run, "--data.test", toy / "test.trees").out
    assert json.loads(cli("score", toy / "test.trees", "--json", stdin=predicted).out)["f1"] == tested["test_f1"]
    assert column(run, "val_f1") == [*history, max(history)]


def test_predict_keeps_one_line_out_for_each_line_in(cli, runs, tmp_path):
    (tmp_path / "text").write_bytes(b"the owl sees the old barn .\n\n\xff\nthe owl\n\n")
    predicted = cli("predict", "--output", runs(), "--data.predict", tmp_path / "text")
    parsed = cli("parse", runs(), tmp_path / "text", "--tokenized", "--precision", "fp32")
    assert (predicted.status, predicted.out) == (1, parsed.out)
    assert "line 3" in predicted.err
    assert cli("predict", "--output", runs(), "--data.predict", "-", stdin="\n \n")[:2] == (0, "\n\n")


def test_a_checkpoint_brings_its_labels_and_does_not_override_the_decoder(cli, runs, toy, tmp_path, monkeypatch):
    (tmp_path / "other").write_text("(X (Y the) (Y owl))")
    used = []
    monkeypatch.setattr(ParserModule, "on_predict_start", lambda module: used.append(module.model.decoder))
    checkpoint = runs("ChartParser") / "checkpoints/last.ckpt"
    result = cli("predict", "--ckpt_path", checkpoint, "--data.test", tmp_path / "other", "--model.decoder", "greedy")
    assert "(DT the) (NN owl)" in result.out
    assert used == ["greedy"]


@pytest.mark.parametrize("stop", slow_after_first([5, 8, 16]))
@pytest.mark.parametrize("validate", slow_after_first([True, False]))
def test_a_resumed_run_equals_an_uninterrupted_one(cli, fit, stop, validate):
    options = ["--trainer.max_epochs", 3, "--model.encoder.dropout", 0.1, *([] if validate else ["--data.dev", "null"])]
    whole = fit(*options, output="whole")
    run = fit(*options, "--trainer.max_steps", stop)
    before = column(run, "val_f1")
    assert cli("fit", "--output", run, "--resume", "--trainer.max_steps", -1).status == 0
    torch.testing.assert_close(weights(run), weights(whole), atol=0, rtol=0)
    assert column(run, "val_f1")[: len(before)] == before


def test_a_resume_that_cannot_work_is_refused_and_harms_nothing(cli, fit, tmp_path):
    run = fit("--trainer.max_epochs", 3)
    config = (run / "config.yaml").read_text()
    (tmp_path / "other").write_text("(X (Y owl))")
    for flags, message in [
        (["--model.head.width", 99], "model.head.width is 32 in the checkpoint"),
        (["--data.train", tmp_path / "other"], "2 label(s) or tag(s) that the checkpoint cannot predict, first 'X'"),
        (["--trainer.max_epochs", 1], "max_epochs"),
    ]:
        result = cli("fit", "--output", run, "--resume", *flags)
        assert (result.status, (run / "config.yaml").read_text()) == (2, config)
        assert message in result.err
    flags = ["--trainer.max_epochs", 4, "--model.optimizer.head_lr", 0.5, "--data.dev", tmp_path / "other"]
    assert "with dev F1 0.00" in cli("fit", "--output", run, "--resume", *flags).err


def test_a_users_own_callbacks(cli, fit):
    stopping = {"class_path": "EarlyStopping", "init_args": {"monitor": "val_f1", "mode": "max", "patience": 99}}
    averaging = {"class_path": "EMAWeightAveraging", "init_args": {"decay": 0.5}}
    run = fit("--trainer.callbacks", json.dumps(["ModelCheckpoint", stopping, averaging]))
    best, last = max(column(run, "val_f1")), column(run, "val_f1")[-1]
    assert json.loads(cli("validate", "--output", run).out)["val_f1"] == round(best, 2) > 0
    from_checkpoint = cli("validate", "--output", run, "--ckpt_path", run / "checkpoints/last.ckpt")
    assert json.loads(from_checkpoint.out)["val_f1"] == round(last, 2)


def test_debugging_settings_do_not_outlive_their_fit(cli, fit):
    assert not fit("--trainer.fast_dev_run", "true").exists()
    run = fit("--trainer.max_epochs", 1, "--data.eval_batch_tokens", 20, "--trainer.limit_val_batches", 1)
    assert json.loads(cli("validate", "--output", run).out)["val_sentences"] == 21


class Crash(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 13:
            raise KeyboardInterrupt


def test_an_interrupted_run_resumes_from_its_last_validation(cli, fit, toy, tmp_path, monkeypatch):
    options = [
        "--trainer.max_steps",
        24,
        "--trainer.val_check_interval",
        5,
        "--trainer.check_val_every_n_epoch",
        "null",
    ]
    options += ["--model.optimizer.schedule", "linear"]
    whole = fit(*options, output="whole")
    with monkeypatch.context() as patch:
        # Lightning would leave this process deaf to Ctrl-C.
        patch.setattr("signal.signal", lambda *_: None)
        patch.setattr(ParserModule, "configure_callbacks", lambda _: [Crash()])
        assert cli("fit", "--config", toy / "tiny.yaml", "--output", tmp_path / "run", *options).status == 130
    assert cli("fit", "--output", tmp_path / "run", "--resume").status == 0
    torch.testing.assert_close(weights(tmp_path / "run"), weights(whole), atol=0, rtol=0)
    assert column(tmp_path / "run", "val_f1") == column(whole, "val_f1")


def test_a_run_is_never_overwritten(cli, runs, toy):
    before = (runs() / "config.yaml").read_text()
    result = cli("fit", "--config", toy / "tiny.yaml", "--output", runs(), "--trainer.max_epochs", 1)
    assert (result.status, (runs() / "config.yaml").read_text()) == (2, before)
    assert "already holds a run" in result.err


def test_without_a_dev_split_the_last_weights_are_exported(fit, toy):
    run = fit("--data.train", toy / "train.trees", "--trainer.max_epochs", 2)
    exported = safetensors.torch.load_file(run / "model/model.safetensors")
    assert column(run, "val_f1") == []
    torch.testing.assert_close({f"network.{name}": weight for name, weight in exported.items()}, weights(run))


def test_the_last_step_is_validated_even_between_two_validations(fit):
    run = fit(
        "--trainer.max_epochs", 1, "--trainer.val_check_interval", 500, "--trainer.check_val_every_n_epoch", "null"
    )
    assert len(column(run, "val_f1")) == 1


def test_the_last_epoch_is_validated_whatever_the_interval(fit):
    assert len(column(fit("--trainer.max_epochs", 3, "--trainer.check_val_every_n_epoch", 2), "val_f1")) == 2


def test_early_stopping_and_the_plateau_schedule(fit):
    options = ["--model.optimizer.lr", 1e-9, "--model.optimizer.schedule", "plateau", "--trainer.log_every_n_steps", 1]
    run = fit("--patience", 3, "--model.optimizer.plateau_patience", 0, *options)
    assert len(column(run, "val_f1")) == 4
    assert column(run, "lr")[-1] == pytest.approx(0.25e-9)


@pytest.mark.parametrize("later", ["name", "root", "config"])
def test_a_later_source_replaces_an_earlier_one(fit, toy, tmp_path, monkeypatch, later):
    monkeypatch.chdir(toy.parent)
    (tmp_path / "my.yaml").write_text(f"data: {{init_args: {{name: auto, root: {toy.name}}}}}")
    root = ["--data.root", toy.name]
    flags = {"name": ["--data.name", "auto", *root], "root": root, "config": ["-c", tmp_path / "my.yaml"]}[later]
    run = fit(*flags, "--trainer.max_steps", 1)
    data = yaml.safe_load((run / "config.yaml").read_text())["data"]["init_args"]
    assert (data["train"], data["dev"], data["root"]) == (None, None, str(toy))


@pytest.mark.parametrize(("model", "expected"), [("SpanClassifier", "bf16-mixed"), ("GradientDecoding", "32-true")])
def test_training_takes_bf16_where_the_hardware_has_it(fit, monkeypatch, model, expected):
    used = []
    monkeypatch.setattr(hardware, "has_fast_bf16", lambda _: True)
    monkeypatch.setattr(ParserModule, "on_train_end", lambda module: used.append(module.trainer.precision))
    fit("--model", model, "--trainer.precision", "null", "--trainer.max_steps", 1)
    assert used == [expected]


# The others have tests of their own.
ELSEWHERE = ("pcfg-", "scale-", "rnng-", "ddp", "wandb-", "distil")


@pytest.mark.parametrize(
    "name", slow_after_first([name for name in shipped_names() if "/" not in name and not name.startswith(ELSEWHERE)])
)
def test_every_shipped_treebank_config_trains(cli, toy, tmp_path, name):
    small = ["--model.encoder.name", "null", "--model.encoder.width", 16, "--trainer.max_steps", 2]
    result = cli("fit", "-c", "treebank-quick", f"--config={name}", *small, "--data.train", toy, "--output", tmp_path)
    assert result.status == 0, result.err
    assert Parser.from_pretrained(tmp_path).parse([["the", "owl"]])[0].words == ("the", "owl")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--config", "nothing"], "no such file or shipped config; those are "),
        (["fit", "--data.train", "absent"], "absent: no such file or folder"),
        (["fit"], "there is no train split"),
        (["fit", "--data.nam3", "craft"], "nam3"),
        (["fit", "--model.decoder", "beam"], "beam"),
        (["fit", "--model.encoder.heads", 7], "multiple of twice encoder.heads"),
        (["fit", "--data.batch_tokens", 0], "must be positive"),
        (["fit", "--trainer.precision", "17"], "precision"),
        (["fit", "--output", "absent", "--resume"], "absent is not a run"),
        (["fit", "--config", "TINY", "--resume"], "nothing to resume"),
        (["fit", "--config", "TINY", "--data.params", "absent.prm"], "absent.prm: no such file"),
        (["fit", "--config", "TINY", "--trainer.val_check_interval", 500], "val_check_interval"),
        (["fit", "--config", "TINY", "--model.optimizer.lr", 1e30], "the loss is nan"),
        (["test"], "give a run as --output"),
        (["test", "--ckpt_path", "TINY"], "cannot load the checkpoint"),
    ],
)
def test_a_mistake_gets_one_message(cli, toy, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*(toy / "tiny.yaml" if argument == "TINY" else argument for argument in arguments))
    assert result.status == 2
    assert message in result.err


def test_help_and_print_config_go_to_standard_output(cli):
    assert "--resume" in cli("fit", "--help").out
    assert (
        yaml.safe_load(cli("fit", "--config", "treebank-quick", "--print_config").out)["data"]["init_args"]["name"]
        == "craft"
    )


def test_options_stack_and_null_unsets_them(cli):
    flags = ["--model", "GradientDecoding", "--model.encoder.name", "null", "--model.optimizer.head_lr=null"]
    flags += ["--model.gradient.normalize", "false", "--data.name", "null"]
    config = yaml.safe_load(cli("fit", "-c", "treebank-quick", "-c", "treebank-long", *flags, "--print_config").out)
    model = config["model"]["init_args"]
    assert model["encoder"]["name"] is model["optimizer"]["head_lr"] is config["data"]["init_args"]["name"] is None
    assert (model["encoder"]["layers"], model["encoder"]["dropout"], model["optimizer"]["schedule"]) == (8, 0, "linear")
    assert (model["head"]["neighbours"], model["gradient"]["normalize"]) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_config_is_read_as_people_save_it(cli, tmp_path, encoding):
    text = "data:\n  class_path: PCFGDataModule\n  init_args:\n    grammar: é.pcfg\nwandb: notes.yaml\n"
    (tmp_path / "my.yaml").write_text(text, encoding=encoding, newline="\r\n")
    (tmp_path / "notes.yaml").write_text("notes: beside it")
    result = cli("fit", "--config", tmp_path / "my.yaml", "--print_config")
    if encoding == "latin-1":
        assert (result.status, "my.yaml, line 4: the text is not utf-8" in result.err) == (2, True)
    else:
        config = yaml.safe_load(result.out)
        assert (config["data"]["init_args"]["grammar"], config["wandb"]["notes"]) == ("é.pcfg", "beside it")


@pytest.mark.parametrize(
    ("text", "message"),
    [("data:\n\tname: craft", ", line 2: this is not YAML"), ("# nothing", " holds no"), ("- a", " holds no")],
)
def test_a_malformed_config_is_named(cli, tmp_path, text, message):
    (tmp_path / "my.yaml").write_text(text)
    result = cli("fit", "--config", tmp_path / "my.yaml")
    assert (result.status, f"my.yaml{message}" in result.err) == (2, True)


@pytest.mark.slow
def test_two_processes_train_and_count_each_sentence_once(cli, toy, tmp_path):
    def in_two_processes(*arguments):
        command = [
            sys.executable,
            "-m",
            "chartless",
            *map(str, arguments),
            "--output",
            tmp_path,
            "--trainer.devices",
            "2",
        ]
        done = subprocess.run(
            command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    in_two_processes("fit", "--config", toy / "tiny.yaml", "--model", "GradientDecoding")
    assert set(column(tmp_path, "val_sentences")) == {21}
    best = round(max(column(tmp_path, "val_f1")), 2)
    predicted = in_two_processes("predict", "--data.test", toy / "dev.trees")
    assert json.loads(cli("score", toy / "dev.trees", "--json", stdin=predicted).out)["f1"] == best > 0
