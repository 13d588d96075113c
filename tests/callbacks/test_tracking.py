"""Weights & Biases, read back from the records of real offline runs."""

import json
import math
from pathlib import Path
from xml.etree import ElementTree

import pytest
import wandb
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jobs import callback, rows
from pytorch_lightning.loggers import WandbLogger
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args
from wandb_support import Server, logged

from chartless import Parser
from chartless.callbacks import CKYBenchmark, TreeTables
from chartless.callbacks.wandb_reports import sample_numbers
from chartless.datamodules import TreebankDataModule
from chartless.models.storage import load_model
from chartless.runs import Run
from support import REPOSITORY, slow_after_first, tiny_module, trainer, tree_of


def files(artifact):
    return {entry.path: Path(entry.local_path) for entry in artifact.manifest.contents}


def last_table(part, name):
    """Return its rows, with each drawing as XML."""
    held = next(held for held in map(files, reversed(part.artifacts)) if f"{name}.table.json" in held)
    table = json.loads(held[f"{name}.table.json"].read_text())
    cells = [[ElementTree.parse(held[c["path"]]) if isinstance(c, dict) else c for c in row] for row in table["data"]]
    return [dict(zip(table["columns"], row, strict=True)) for row in cells]


@pytest.fixture
def fit(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))

    def run(*arguments, status=0):
        result = cli("fit", *arguments, "--output", tmp_path / "run")
        assert result.status == status, result.err
        return tmp_path / "run"

    return run


def test_a_stopped_and_resumed_run_is_one_run_with_everything_in_it(cli, fit, pcfg):
    places = ["--wandb.project=p", "--wandb.entity=e", "--wandb.group=g", "--wandb.tags=[a, b]", "--wandb.notes=n"]
    short = ["--trainer.max_steps=30", "--trainer.val_check_interval=5", "--trainer.log_every_n_steps=3"]
    configs = ["-c", "pcfg-shared-layers", "-c", pcfg / "tiny.yaml", "--wandb.trees=3"]
    fit(*configs, *places, *short, callback("Mishap", what="SIGTERM", batch=11), status=143)
    run = fit("--resume", "--trainer.callbacks=null")
    first, second = logged(run)
    for part in (first, second):
        place = part.run.project, part.run.entity, part.run.run_group, list(part.run.tags), part.run.notes
        assert (*place, part.run.display_name, part.run.job_type) == ("p", "e", "g", ["a", "b"], "n", "run", "fit")
    assert (second.run.run_id, second.run.resume) == (first.run.run_id, True)
    assert [(part.exit_code, part.is_preempted) for part in (first, second)] == [(143, True), (0, False)]

    config = yaml.safe_load((run / "config.yaml").read_text()) | {"processes": 1, "precision": "32-true"}
    assert {name: second.config[name] for name in config} == config
    history = [row | {"step": row["trainer/global_step"]} for row in first.history + second.history if "epoch" in row]
    assert [{name: theirs[name] for name in ours} for ours, theirs in zip(rows(run), history, strict=True)] == rows(run)

    assert second.config["parameters"] == sum(each.numel() for each in load_model(run).network.parameters())
    step = next(row for row in reversed(history) if "train_loss" in row)
    assert step["sentences_per_second"] == pytest.approx(step["train_sentences"] / step["train_seconds"])
    assert (2 < step["words_per_second"] / step["sentences_per_second"] < 10, step["grad_norm"] > 0) == (True, True)

    validations = [row for row in rows(run) if "val_f1" in row]
    best = max(reversed(validations), key=lambda row: row["val_f1"])
    assert all(second.summary[f"best/{name}"] == best[name] for name in best if name.startswith(("val_", "step")))
    so_far = [row["best/val_f1"] for row in first.history + second.history if "best/val_f1" in row]
    assert so_far == [max(row["val_f1"] for row in validations[: n + 1]) for n in range(len(validations))]
    assert (second.metrics["val_f1"].summary.max, second.metrics["val_loss"].summary.min) == (True, True)

    artifacts = {each.type: each for each in second.artifacts}
    assert files(artifacts["grammar"])["grammar.pcfg"].read_bytes() == (run / "grammar.pcfg").read_bytes()
    model = files(artifacts["model"])
    assert {name: path.read_bytes() for name, path in model.items()} == {
        path.name: path.read_bytes() for path in (run / "model").iterdir()
    }
    assert all(path.is_relative_to(run) for path in model.values())
    assert json.loads(artifacts["model"].metadata)["val_f1"] == best["val_f1"]

    table = last_table(second if best["step"] > 11 else first, "trees/dev")
    sentences = [row["sentence"].split() for row in table]
    parser = Parser.from_pretrained(run, precision="fp32")
    assert [row["predicted brackets"] for row in table] == list(map(str, parser.parse(sentences)))
    exact = cli("cky", run / "grammar.pcfg", stdin="".join(f"{row['sentence']}\n" for row in table)).out
    assert [row["gold brackets"] for row in table] == [str(tree_of(line)) for line in exact.splitlines()]
    assert len(table) == 3

    assert cli("test", "--output", run).status == 0
    tested = logged(run)[2]
    assert (tested.run.job_type, tested.run.run_group, tested.run.run_id) == ("fit", "g", first.run.run_id)
    assert {row["trainer/global_step"] for row in tested.history} == {best["step"]} == {rows(run)[-1]["step"]}
    assert (tested.history[0]["test_f1"], len(last_table(tested, "trees/test"))) == (rows(run)[-1]["test_f1"], 3)


@pytest.mark.parametrize("model", slow_after_first(["SpanClassifier", "GenerativeRNNG", "LSTMLanguageModel"]))
def test_every_parser_gets_drawn_trees_in_which_words_stay_text(fit, toy, tmp_path, model):
    gold = "(TOP (S (NP (NN <script>)) (VP (VBZ a&b) (NP (NN owl)))))"
    (tmp_path / "dev").write_text(gold)
    data = ["--data.train", toy / "train.trees", "--data.dev", tmp_path / "dev", "--trainer.max_steps=2"]
    own = ["-c", toy / "tiny.yaml"] if model == "SpanClassifier" else ["--model", model, "--model.network.width=16"]
    (part,) = logged(fit(*own, *data, "--wandb.artifacts=false"))
    assert {each.type for each in part.artifacts} == (set() if model == "LSTMLanguageModel" else {"run_table"})
    if model == "LSTMLanguageModel":
        assert (part.metrics["val_perplexity"].summary.min, "best/val_perplexity" in part.summary) == (True, True)
        return
    (row,) = last_table(part, "trees/dev")
    assert (row["gold brackets"], tree_of(row["predicted brackets"]).words) == (gold, tree_of(gold).words)
    for drawing in (row["gold"], row["predicted"]):
        assert {"<script>", "a&b", "owl"} < {each.text for each in drawing.iter()}


def test_a_users_own_logger_gets_the_trees_and_the_benchmarks_speeds(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    benchmark = CKYBenchmark(batch_sizes=[2], batches=1, rounds=1, lengths=[])
    options = {"logger": WandbLogger(save_dir=tmp_path), "callbacks": [TreeTables(2), benchmark]}
    fitting = trainer(max_steps=2, default_root_dir=tmp_path, **options)
    fitting.fit(tiny_module("classifier"), TreebankDataModule(root=str(toy)))
    wandb.finish()
    (part,) = logged(tmp_path)
    assert (len(last_table(part, "trees/dev")), part.config["head"]["width"]) == (2, 32)
    speeds = [value for row in part.history for name, value in row.items() if name.endswith(", batch 2")]
    assert sorted(speeds) == sorted(each.rate for each in benchmark.timings) != []


@given(st.lists(st.integers(1, 40), max_size=30), st.integers(0, 10))
def test_the_sample_is_of_distinct_short_sentences(lengths, count):
    numbers = sample_numbers(lengths, count)
    assert len(set(numbers)) == len(numbers) == min(count, sum(length <= 20 for length in lengths))
    assert all(lengths[number] <= 20 for number in numbers)


@pytest.fixture(autouse=True)
def _forget_wandbs_settings():
    """It reads its variables once in a process."""
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.mark.parametrize(
    ("flags", "environment", "message"),
    [
        (["-c", "wandb-online"], {}, "No API key configured. Use `wandb login`"),
        ([], {"WANDB_SWEEP_ID": "abc"}, "No API key"),
        (["--wandb.mode=online"], {"WANDB_API_KEY": "too short"}, "WANDB_API_KEY invalid"),
        (["--wandb.tags=['']"], {}, "1 to 64 characters"),
    ],
)
def test_what_cannot_be_logged_fails_at_once(cli, toy, tmp_path, monkeypatch, flags, environment, message):
    for name, value in (server := Server()).variables().items():
        monkeypatch.setenv(name, value)
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"NETRC": str(tmp_path / "absent"), **environment}.items():
        monkeypatch.setenv(name, value)
    result = cli("fit", "-c", toy / "tiny.yaml", "--output", tmp_path / "run", *flags)
    server.close()
    assert (result.status, message in result.err, Run(tmp_path / "run").config.exists()) == (2, True, False), result.err


def test_the_flag_overrides_the_variable_and_training_goes_on_if_wandb_cannot_start_at_all(
    cli, toy, tmp_path, monkeypatch
):
    def refuse(**options):
        raise wandb.errors.CommError(f"no route in {options['mode']} mode")

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
    monkeypatch.setattr(wandb, "init", refuse)
    result = cli("fit", "-c", toy / "tiny.yaml", "--output", tmp_path, "--wandb.mode=online")
    assert (result.status, bool(rows(tmp_path))) == (0, True)
    assert "no route in online mode" in result.err
    assert "only metrics.csv is written: no route in offline mode" in result.err


def test_a_project_name_that_wandb_refuses_gets_one_message(cli, toy, tmp_path):
    result = cli("fit", "-c", toy / "tiny.yaml", "--output", tmp_path, "--wandb.mode=offline", "--wandb.project=a/b")
    assert (result.status, "cannot start Weights & Biases" in result.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "runs"), [("treebank", 2 * 4 * 4 * 3 * 2), ("pcfg", 4 * 3 * 3 * 2 * 2)])
def test_a_sweeps_commands_set_every_value_of_the_grid(cli, toy, pcfg, tmp_path, monkeypatch, name, runs):
    sweep = yaml.safe_load((REPOSITORY / "configs/sweeps" / f"{name}.yaml").read_text())
    grid = {key: each.get("values") or [each["value"]] for key, each in sweep["parameters"].items()}
    assert math.prod(map(len, grid.values())) == runs
    # Only the sizes are shrunk, which are not in the grid.
    small = ["--model.encoder.layers=1", "--model.encoder.width=16", "--model.encoder.heads=2", "--trainer.max_steps=1"]
    small += {
        "treebank": ["--model.encoder.name=null", "--data.train", toy / "train.trees", "--data.dev", toy / "dev.trees"],
        "pcfg": ["--data.grammar", pcfg / "g.pcfg", "--data.max_length=10", "--data.train_size=9", "--data.dev_size=9"],
    }[name]
    monkeypatch.chdir(tmp_path)
    for turn in range(4):
        point = {key: choices[turn % len(choices)] for key, choices in grid.items()}
        # The agent's own way of making a command.
        flags = create_sweep_command_args({"args": {key: {"value": value} for key, value in point.items()}})["args"]
        env, program, *arguments, last = create_sweep_command(sweep["command"])
        assert (env, program, last) == ("${env}", "chartless", "${args}")
        before = set(tmp_path.glob("runs/*"))
        result = cli(*arguments, *flags, *small, "--wandb.mode", "disabled" if turn else "offline")
        assert result.status == 0, result.err
        (run,) = set(tmp_path.glob("runs/*")) - before
        config = yaml.safe_load((run / "config.yaml").read_text())
        config["model"] = config["model"]["init_args"]
        for key, value in point.items():
            found = config
            for part in key.split("."):
                found = found[part]
            assert found == value
        if not turn:
            assert sweep["metric"]["name"] in logged(run)[0].history[-1]
