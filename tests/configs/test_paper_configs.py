import json
import re
from functools import cache

import pytest
import yaml
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser

import chartless.datamodules  # noqa: F401  Its classes must exist to be found by their short names.
from chartless import Parser
from chartless.configs import find_config, paper_names
from chartless.errors import InputError
from chartless.experiments.reproduce.catalogue import TABLES, find_table
from chartless.experiments.reproduce.cells import Cell
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.treebanks import OPEN
from chartless.lightning_modules.base import ParserModule
from support import REPOSITORY, SHARED, needs_shared

RESULTS = REPOSITORY / "benchmarks" / "results"
LANGUAGES = {"English": "ptb", "Chinese": "ctb"}


@cache
def parser():
    made = LightningArgumentParser(exit_on_error=False)
    made.add_lightning_class_args(Trainer, "trainer")
    made.add_lightning_class_args(ParserModule, "model", subclass_mode=True)
    made.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)
    made.add_argument("--patience", type=int)
    return made


@cache
def settings(name):
    return parser().parse_path(find_config(name))


@cache
def built(name):
    made = parser().instantiate(settings(name), instantiate_groups=False)
    return made.model, made.data


def paper_rows(table):
    """Return the tab-separated rows above a table's caption."""
    before = (SHARED / "papers" / "approximating-cky.txt").read_text(encoding="utf-8").split(f"\n\nTable {table}:")[0]
    return [line.split("\t") for line in before.rpartition("\n\n")[2].splitlines()]


def hyperparameters(name):
    model, _ = built(f"paper/{name}")
    optimizer, clip = model.optimizer_options, settings(f"paper/{name}").trainer.gradient_clip_val
    values = [optimizer.lr, clip, optimizer.weight_decay, model.encoder_options.attention_dropout]
    return optimizer.schedule, values, optimizer.warmup_steps


@pytest.mark.parametrize("name", paper_names())
def test_every_cell_builds_the_model_and_the_data_that_its_name_says(name):
    model, data = built(name)
    kinds = {
        "pretraining": "MaskedLanguageModel",
        "gradient-decoding|shared-gradient": "SharedGradientDecoding",
        "transformer": "Transformer",
        "shared-layers": "SharedLayers",
        "copy-gate": "CopyGate",
        "classifier": "SpanClassifier",
        "gradient": "GradientDecoding",
        "chart|factored": "ChartParser",
    }
    assert type(model).__name__ == next(kind for pattern, kind in kinds.items() if re.search(pattern, name))
    first = name.removeprefix("paper/").partition("-")[0]
    if type(data).__name__ == "PCFGDataModule":
        assert data.grammar.endswith(f"rules{name[-3:] if name[-1] == '0' else 800}.pcfg")
        assert bool(model.encoder_options.pretrained) == (first == "pretrained")
    else:
        own = first in ("ptb", "ctb", *OPEN)
        assert (data.name, data.params) == ((first, "collins") if own else ("spmrl", "spmrl"))
        assert bool(model.encoder_options.pretrained) == ("scratch" not in name)
        assert bool(model.hparams.get("factored_attention", {}).get("layers")) == ("factored" in name)


@needs_shared
def test_the_treebank_cells_have_the_settings_of_table_15():
    sections, checked = iter(["classifier", "gradient", "chart|factored"]), set()
    for label, *values in paper_rows(15):
        if len(values) == 1:
            model = next(sections)
        elif label:
            treebank = r"(?!craft|icon)\w+" if label == "All" else LANGUAGES.get(label, label.lower())
            for name in (each[6:] for each in paper_names() if re.fullmatch(f"paper/{treebank}-({model})", each)):
                schedule = values[0].replace("default", "plateau")
                assert hyperparameters(name) == (schedule, list(map(float, values[1:])), 160), name
                checked.add(name)
    assert len(checked) == 4 * 4 + 6 * 2


@needs_shared
def test_the_grammar_cells_have_the_settings_of_table_16():
    sections, checked = iter(["transformer", "shared-layers", "copy-gate", "gradient-decoding"]), set()
    for label, *values in paper_rows(16):
        if len(values) == 1:
            variant = next(sections)
        elif label:
            checked.add(name := f"{variant}-{re.search(r'[0-9]+', label)[0]}")
            assert hyperparameters(name) == ("constant", list(map(float, values[:4])), int(values[4])), name
    assert len(checked) == 12


def test_pretraining_follows_appendix_e():
    (model, data), trainer = built("paper/pretraining-shared"), settings("paper/pretraining-shared").trainer
    assert (data.sizes["train"], trainer.accumulate_grad_batches) == (500_000, 32)
    assert (model.optimizer_options.lr, model.optimizer_options.warmup_steps) == (1e-4, trainer.max_steps / 10)
    # A sentence has 18 words on average, and two markers.
    assert data.batch_tokens * 32 / 20 == 4096
    assert model.wiring.shared_layers
    assert not built("paper/pretraining-unshared")[0].wiring.shared_layers


@pytest.mark.parametrize("rules", [100, 400, 800])
def test_the_shipped_grammars_have_the_papers_sizes(rules):
    grammar = built(f"paper/transformer-{rules}")[1].pcfg
    assert (len(grammar.symbols), len(grammar.rules)) == (20, rules)


@needs_shared
@pytest.mark.parametrize(
    ("table", "columns"),
    [(1, "ptb ptb ctb ctb german german korean korean"), (3, "ptb ctb"), (12, None)],
)
def test_the_published_treebank_figures_are_the_papers(tmp_path, table, columns):
    rows = paper_rows(table)
    treebanks = columns.split() if columns else [name.lower() for name in rows[0][1:]]
    for treebank in set(treebanks):
        found, plan = find_table(str(table), "paper", [treebank])
        (grid,) = found.parts(plan, Records(tmp_path)).values()
        ours = [[text.removeprefix("not run").strip(" ()") or "-" for text in row[1:-1]] for row in grid.rows]
        theirs = [
            [text for text, of in zip(row[1:], treebanks, strict=True) if of == treebank] for row in rows[-len(ours) :]
        ]
        assert ours == theirs


@needs_shared
@pytest.mark.parametrize(
    ("table", "part", "count", "columns"),
    [
        (4, "accuracy", 4, [1, 4, 2, 5, 3, 6]),
        (13, "accuracy", 3, [2]),
        (5, "speed", 2, [1, 2, 3]),
        (11, "speed", 3, [1, 2, 3]),
    ],
)
def test_the_published_grammar_figures_are_the_papers(tmp_path, table, part, count, columns):
    found, plan = find_table(str(table), "paper")
    rows = found.parts(plan, Records(tmp_path))[part].rows
    ours = [[row[column].removeprefix("not run (")[:-1].replace(",", "") for column in columns] for row in rows]
    assert ours == [row[1:] for row in paper_rows(table)[-count:]]


def every_cell(scale):
    for name, table in TABLES.items():
        if scale in table.scales:
            _, plan = find_table(name, scale, [*table.treebanks, *OPEN] if table.treebanks else [])
            for job in [*table.jobs(plan), *table.later_jobs(plan, Records(RESULTS / scale))]:
                yield from [job] if isinstance(job, Cell) else job.models.values()


@pytest.mark.parametrize("scale", ["cpu", "gpu", "paper"])
def test_tables_that_share_a_cell_agree_on_it_and_its_configs_exist(scale):
    cells, used = {}, set()
    for cell in every_cell(scale):
        assert cells.setdefault(cell.name, cell) == cell
        used.update(
            value for flag, value in zip(cell.arguments, cell.arguments[1:], strict=False) if flag == "--config"
        )
    assert all(find_config(name).is_file() for name in used)
    if scale == "paper":
        assert used >= set(paper_names())


def flattened(arguments):
    """Apply configs and flags in order, without jsonargparse."""

    def leaves(prefix, value):
        if not isinstance(value, dict):
            return {prefix.replace(".init_args", "").replace(".class_path", "")[1:]: value}
        return {key: leaf for name, inner in value.items() for key, leaf in leaves(f"{prefix}.{name}", inner).items()}

    found = {}
    for flag, value in zip(arguments[::2], arguments[1::2], strict=True):
        found |= leaves("", yaml.safe_load(find_config(value).read_text())) if flag == "--config" else {flag[2:]: value}
    # These change nothing about how a model is trained, or name a run.
    found = {key: str(value).lower().rpartition("/")[2] for key, value in found.items() if key != "data.longer_tests"}
    return found | {"model.encoder.pretrained": "model.encoder.pretrained" in found}


def test_the_committed_records_are_of_the_cells_as_they_are_now_defined():
    cells = {cell.name: cell for cell in every_cell("cpu")}
    paths = list((RESULTS / "cpu").glob("*.json"))
    assert paths
    for path in paths:
        name, recorded = path.stem.partition(".seed")[0], json.loads(path.read_bytes())
        # The RNNG configs are compared by name, and a speed record has no arguments of fit.
        if "speed" not in name and not name.startswith("rnng-"):
            then, now = flattened(recorded["arguments"]), flattened(cells[name].arguments)
            if "data.nonterminals" in now:
                now.pop("data.grammar", None)
            assert then == now, name
            if name.startswith("learned-"):
                assert recorded["figures"]["steps"] == int(now["trainer.max_steps"])
                assert recorded["figures"]["minutes"] < cells[name].minutes
            elif cells[name].minutes:
                assert recorded["figures"]["minutes"] == pytest.approx(cells[name].minutes, abs=0.1)


@pytest.mark.parametrize(
    "name", ["ptb-classifier", "korean-gradient", "hebrew-factored", "ptb-scratch-shared-gradient"]
)
def test_a_cell_trains_by_its_name_alone(cli, toy, tmp_path, name):
    small = ["--model.encoder.layers=1", "--model.encoder.width=16", "--model.encoder.heads=2", "--trainer.max_steps=1"]
    small += [] if "shared" in name else ["--model.encoder.name=null"]
    small += ["--model.factored_attention.width=32"] if "factored" in name else []
    result = cli("fit", "--config", f"paper/{name}", *small, "--data.train", toy / "dev.trees", "--output", tmp_path)
    assert result.status == 0, result.err
    assert Parser.from_pretrained(tmp_path).decoder == ("cky" if "factored" in name else "greedy")


def test_a_damaged_merged_file_is_written_again():
    path = find_config("paper/copy-gate-100")
    whole = path.read_bytes()
    path.write_bytes(whole[:20])
    assert find_config("paper/copy-gate-100.yaml").read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "advice"), [("paper/copy-gate-200", "paper/copy-gate-400"), ("paper/grammars", "paper/ptb-chart")]
)
def test_an_unknown_cell_is_refused_with_likely_ones(name, advice):
    with pytest.raises(InputError, match=f"no such file or cell of the paper; try .*{advice}"):
        find_config(name)
