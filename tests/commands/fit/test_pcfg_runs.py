"""Training on a grammar through the command line."""

import csv
import json
import math
import os
import shutil
import subprocess
import sys

import pytest
import torch
import yaml

from chartless import Parser
from chartless.configs import shipped_names
from chartless.inference import hardware
from chartless.lightning_modules import ParserModule
from chartless.models.storage import load_model
from chartless.pcfg.grammar_files import grammar_lines, read_grammar
from support import AMBIGUOUS, DEVICE, slow_after_first

ELSEWHERE = ("pcfg-quick", "pcfg-learned-", "pcfg-grammar-reader")
CONFIGS = [
    name[len("pcfg-") :] for name in shipped_names() if name.startswith("pcfg-") and not name.startswith(ELSEWHERE)
]
VARIANTS = ["shared-layers", *(name for name in CONFIGS if name not in ("shared-layers", "pretraining"))]


@pytest.fixture
def fit(cli, pcfg, tmp_path):
    def run(*arguments, config="shared-layers", name="run", status=0):
        configs = ["--config", f"pcfg-{config}", "--config", pcfg / "tiny.yaml"]
        result = cli("fit", *configs, *arguments, "--output", tmp_path / name)
        assert result.status == status, result.err
        return result if status else tmp_path / name

    return run


def validations(run):
    with (run / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file) if row.get("val_loss")]


def settings(run, section):
    return yaml.safe_load((run / "config.yaml").read_text())[section]


@pytest.mark.parametrize("variant", slow_after_first(VARIANTS))
def test_each_variant_learns_and_its_figures_equal_those_of_score(cli, pcfg_runs, tmp_path, variant):
    run = pcfg_runs(variant)
    figures = json.loads(cli("test", "--output", run, "--trainer.logger", "false").out)
    assert figures["test_f1"] > 30
    assert figures["test_sentences"] == 31
    assert {"test_raw_f1", "test_valid_trees", "test_f1_width_2", "test_f1_width_6-10"} < figures.keys()
    (tmp_path / "predicted").write_text(cli("predict", "--output", run).out)
    words = cli("treebank", tmp_path / "predicted", "--words").out
    parsed = cli("parse", run, "--tokenized", "--precision", "fp32", stdin=words).out
    assert parsed == (tmp_path / "predicted").read_text()
    (tmp_path / "gold").write_text(cli("cky", run / "grammar.pcfg", stdin=words).out)
    scored = json.loads(cli("score", tmp_path / "gold", "--grammar", run / "grammar.pcfg", "--json", stdin=parsed).out)
    for name in ("f1", "exact_match", "delta_lp"):
        assert figures[f"test_{name}"] == pytest.approx(scored[name], abs=1e-4)


@pytest.mark.parametrize("variant", slow_after_first(CONFIGS))
def test_each_variant_trains_in_bf16_on_fresh_sentences(fit, variant):
    steps = ["--trainer.max_steps", 12, "--trainer.val_check_interval", 4]
    rows = validations(fit(*steps, "--trainer.precision", "bf16-mixed", "--data.fresh", "true", config=variant))
    assert rows[-1]["val_loss"] < rows[0]["val_loss"]


@pytest.mark.parametrize("variant", slow_after_first(sorted(VARIANTS, key=lambda name: name != "gradient-decoding")))
def test_the_variants_all_train_in_bf16_where_the_hardware_has_it(fit, monkeypatch, variant):
    used = []
    monkeypatch.setattr(hardware, "has_fast_bf16", lambda _: True)
    monkeypatch.setattr(ParserModule, "on_train_end", lambda module: used.append(module.trainer.precision))
    fit("--trainer.precision", "null", "--trainer.max_steps", 1, config=variant)
    assert used == ["bf16-mixed"]


@pytest.mark.parametrize("model", slow_after_first(["SpanClassifier", "GradientDecoding", "ChartParser"]))
def test_the_treebank_parsers_train_on_a_grammar_when_a_flag_gives_one(cli, toy, pcfg, tmp_path, model):
    sizes = ["--data.train_size", 50, "--data.dev_size", 20, "--trainer.max_steps", 3]
    arguments = [*sizes, "--data.grammar", pcfg / "g.pcfg", "--config", toy / "tiny.yaml", "--model", model]
    result = cli("fit", *arguments, "--output", tmp_path)
    assert result.status == 0, result.err
    assert "val_delta_lp" in validations(tmp_path)[0]
    words = list(read_grammar(pcfg / "g.pcfg").words[:7])
    assert len(Parser.from_pretrained(tmp_path).parse([words])[0].phrases) == 6


def test_flags_replace_a_configs_source_of_either_kind(fit, toy):
    treebank = fit("--data.train", toy / "train.trees", "--trainer.max_steps", 1, name="treebank")
    assert settings(treebank, "data")["class_path"].endswith("TreebankDataModule")
    assert not (treebank / "grammar.pcfg").exists()
    sizes = ["--data.nonterminals=4", "--data.binary_rules=12", "--data.terminals=20", "--data.lexical_rules=30"]
    generated = fit(*sizes, "--trainer.max_steps", 1, name="generated")
    assert settings(generated, "data")["init_args"]["grammar"] is None
    assert len(read_grammar(generated / "grammar.pcfg").symbols) == 4
    for other in ("--data.train=a", "--data.binary_rules=9"):
        assert "give one source" in fit(other, "--data.grammar", "b", name="both", status=2).err


def test_data_flags_may_come_before_the_config(cli):
    result = cli("fit", "--data.grammar", "g", "--data.dev_size=5", "--config", "pcfg-quick", "--print_config")
    data = yaml.safe_load(result.out)["data"]["init_args"]
    assert (data["grammar"], data["dev_size"]) == ("g", 5)


def test_another_models_config_is_named_as_the_cause(cli):
    result = cli("fit", "--config", "treebank-quick", "--model", "SharedLayers")
    assert "SharedLayers has no option encoder.name" in result.err


@pytest.mark.parametrize("encoding", slow_after_first(["utf-8", "latin-1"]))
def test_a_run_keeps_to_its_own_grammar_and_replaces_no_file(cli, fit, pcfg, tmp_path, encoding):
    text = (pcfg / "g.pcfg").read_text().replace("-> w", "-> é")
    (tmp_path / "mine.pcfg").write_text(text, encoding=encoding)
    source = ["--data.grammar", tmp_path / "mine.pcfg", "--data.encoding", encoding, "--trainer.max_steps", 2]
    run = fit(*source)
    figures = cli("test", "--output", run).out
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "grammar.pcfg").write_text(AMBIGUOUS)
    assert "is not the data's grammar" in fit(*source, name="taken", status=2).err
    assert (tmp_path / "taken" / "grammar.pcfg").read_text() == AMBIGUOUS
    own = shutil.copy(tmp_path / "mine.pcfg", tmp_path / "taken" / "grammar.pcfg")
    fit(*source, "--data.grammar", own, name="taken")
    assert own.read_text(encoding) == text
    (tmp_path / "mine.pcfg").write_text(AMBIGUOUS)
    result = cli("test", "--output", run)
    assert result.out == figures != "", result.err
    assert "is not the data's grammar" in cli("fit", "--output", run, "--resume", *source).err
    assert cli("fit", "--output", run, "--resume", "--trainer.max_steps", 3).status == 0


def test_a_variants_defaults_are_the_papers_and_not_the_default_parsers(cli):
    config = yaml.safe_load(cli("fit", "--config", "pcfg-copy-gate", "--print_config").out)
    model = config["model"]["init_args"]
    assert (model["optimizer"]["lr"], model["optimizer"]["warmup_steps"], model["head"]["width"]) == (1e-4, 4000, None)
    assert config["data"]["init_args"]["batch_tokens"] == 640


def test_the_vocabulary_is_the_grammars_however_few_the_sentences(fit, pcfg):
    model, grammar = (
        load_model(fit("--data.train_size", 1, "--trainer.max_steps", 1)),
        read_grammar(pcfg / "g.pcfg"),
    )
    ids = model.collator.tokenizer.subwords(grammar.words)
    assert len({one for (one,) in ids} - {model.collator.tokenizer.framing.unknown}) == len(grammar.words)
    assert model.collator.vocabulary.tags == grammar.symbols


def test_an_unknown_word_still_gets_a_tree_and_a_warning(cli, pcfg_runs):
    result = cli("parse", pcfg_runs(), "--tokenized", stdin="Owls hunt (mice)\n\nw1\n")
    assert (result.status, result.out.count("\n")) == (0, 3)
    assert result.err.count("not in the model's grammar") == 1


def test_longer_test_sets_get_their_own_figures(cli, pcfg_runs):
    result = cli("test", "--output", pcfg_runs(), "--data.longer_tests", "[14, 20]", "--trainer.logger", "false")
    figures = json.loads(result.out)
    assert "test_f1_width_11-20" not in figures
    assert figures["test_11-14_sentences"] == figures["test_15-20_sentences"] == 31
    assert "test_15-20_f1_width_11-20" in figures


def test_another_grammars_model_is_refused(cli, pcfg_runs, tmp_path):
    (tmp_path / "other.pcfg").write_text(AMBIGUOUS)
    result = cli("test", "--output", pcfg_runs(), "--data.grammar", tmp_path / "other.pcfg", "--trainer.logger=false")
    assert result.status == 2
    assert "another grammar" in result.err


def test_a_resumed_run_on_fresh_sentences_equals_an_uninterrupted_one(cli, fit):
    common = ["--data.fresh", "true", "--data.train_size", 100, "--trainer.accelerator", "cpu"]
    whole, parts = (fit(*common, "--trainer.max_steps", n, name=f"{n}") for n in (14, 9))
    assert cli("fit", "--output", parts, "--resume", "--trainer.max_steps", 14).status == 0
    one, other = (torch.load(run / "checkpoints" / "last.ckpt")["state_dict"] for run in (whole, parts))
    torch.testing.assert_close(one, other, atol=0, rtol=0)


def test_pretraining_beats_guessing_and_hides_the_same_words_in_any_batches(cli, pcfg, pcfg_runs):
    run = pcfg_runs("pretraining")
    one, other = (
        json.loads(cli("validate", "--output", run, "--data.eval_batch_tokens", n, "--trainer.logger=false").out)
        for n in (20, 2000)
    )
    assert one == pytest.approx(other, abs=0.011)
    assert 1.5 < one["val_perplexity"] < len(read_grammar(pcfg / "g.pcfg").words) / 2
    assert one["val_perplexity"] == pytest.approx(min(row["val_perplexity"] for row in validations(run)), abs=0.01)
    assert math.log(one["val_perplexity"]) == pytest.approx(one["val_loss"], abs=0.01)
    for command in (["parse", run, "--tokenized"], ["predict", "--output", run]):
        assert "--model.encoder.pretrained" in cli(*command, stdin="w1\n").err


@pytest.mark.parametrize(
    ("config", "shared"), slow_after_first([("transformer", "false"), ("gradient-decoding", "true")])
)
def test_fine_tuning_starts_from_the_pretrained_weights(fit, config, shared):
    source = fit("--model.shared_layers", shared, "--trainer.max_steps", 3, config="pretraining", name="source")
    start = ["--model.encoder.pretrained", source]
    tuned = fit(*start, "--model.optimizer.lr", 0, "--trainer.max_steps", 1, config=config)
    torch.testing.assert_close(*(load_model(run).network.encoder.state_dict() for run in (source, tuned)))
    assert "has layers 2" in fit(*start, "--model.encoder.layers", 3, config=config, name="deep", status=2).err
    assert "but this model has" in fit(*start, config="copy-gate", name="gated", status=2).err


def test_the_quick_start_ends_with_a_summary_whose_commands_work(cli, pcfg, tmp_path):
    result = cli("fit", "--config", "pcfg-quick", "--config", pcfg / "tiny.yaml", "--output", tmp_path)
    assert result.status == 0, result.err
    best = max(reversed(validations(tmp_path)), key=lambda row: row["val_f1"])
    for text in (f"{best['val_f1']:.2f}", f"{best['val_delta_lp']:.3f}", "times the model's speed", "CKY's", "Next"):
        assert text in result.out
    assert list(grammar_lines(read_grammar(tmp_path / "grammar.pcfg"))) == list(
        grammar_lines(read_grammar(pcfg / "g.pcfg"))
    )
    (pipe,) = (line for line in result.out.splitlines() if "| chartless" in line)
    sample, parse = (command.split()[1:] for command in pipe.split("|"))
    assert cli(*parse, "--device", DEVICE, stdin=cli(*sample).out).out.count("(TOP") == 10


@pytest.mark.parametrize("scale", slow_after_first(["scale-cpu", "scale-gpu"]))
def test_each_scale_makes_one_pass_with_a_falling_rate(cli, pcfg, tmp_path, scale):
    configs = ["--config", "pcfg-copy-gate", "--config", scale, "--data.grammar", pcfg / "g.pcfg"]
    small = ["--model.encoder.width=24", "--model.encoder.layers=1", "--model.optimizer.warmup_steps=0"]
    small += ["--data.batch_tokens=64", "--data.train_size=30", "--data.dev_size=3", "--data.num_workers=0"]
    result = cli("fit", *configs, *small, "--trainer.log_every_n_steps=1", "--output", tmp_path)
    assert result.status == 0, result.err
    with (tmp_path / "metrics.csv").open() as file:
        rates = [float(row["lr"]) for row in csv.DictReader(file) if row["lr"]]
    assert validations(tmp_path)[-1]["step"] == len(rates) - 1
    assert rates[-1] < rates[0] / 3


@pytest.mark.slow
def test_two_processes_train_on_fresh_sentences_benchmark_and_count_as_one(cli, pcfg, tmp_path):
    configs = ["--config", "pcfg-quick", "--config", pcfg / "tiny.yaml", "--trainer.accelerator=cpu"]
    command = [
        "fit",
        *configs,
        "--data.fresh=true",
        "--trainer.max_steps=20",
        "--trainer.devices=2",
        "--output",
        tmp_path,
    ]
    done = subprocess.run(
        [sys.executable, "-m", "chartless", *map(str, command)],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("times the model's speed") == 1
    best = max(reversed(validations(tmp_path)), key=lambda row: row["val_f1"])
    alone = json.loads(cli("validate", "--output", tmp_path, "--trainer.accelerator=cpu").out)
    assert {name: best[name] for name in alone} == pytest.approx(alone, abs=0.006)
