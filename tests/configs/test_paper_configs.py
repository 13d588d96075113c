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
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.tables import OPEN_TREEBANKS, SHIPPED, Table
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
        own = first in ("ptb", "ctb", *OPEN_TREEBANKS)
        treebank = settings(name).data.init_args.name
        assert (treebank, data.params) == ((first, "collins") if own else ("spmrl", "spmrl"))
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
    assert model.encoder_type.shared_layers
    assert not built("paper/pretraining-unshared")[0].encoder_type.shared_layers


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
        found = Table(str(table), "paper", [treebank])
        ours = [[group.published.get(name, "-") for name in found.metrics] for group in found.groups(Records(tmp_path))]
        theirs = [
            [text for text, of in zip(row[1:], treebanks, strict=True) if of == treebank] for row in rows[-len(ours) :]
        ]
        assert ours == theirs


@needs_shared
@pytest.mark.parametrize(
    ("table", "count", "metrics"),
    [(4, 4, ["test_raw_f1", "test_delta_lp"]), (13, 3, ["test_raw_f1"]), (11, 3, ["rate"])],
)
def test_the_published_grammar_figures_are_the_papers(tmp_path, table, count, metrics):
    ours = {}
    for group in Table(str(table), "paper").groups(Records(tmp_path)):
        ours.setdefault(group.row, []).extend(group.published.get(name, "").replace(",", "") for name in metrics)
    assert list(ours.values())[-count:] == [row[1:] for row in paper_rows(table)[-count:]]


def every_cell(scale):
    for name, path in SHIPPED.items():
        file = yaml.safe_load(path.read_bytes())
        if scale in file.get("scales", ["cpu"]):
            cells = list(Table(name, scale).cells.values())
            cells += Table(name, scale, OPEN_TREEBANKS).cells.values() if cells[0].treebank else []
            for cell in cells:
                yield from (cell.searched(Records(RESULTS / scale))[1], *cell.trials(), *cell.scoring_needs.values())


@pytest.mark.parametrize("scale", ["cpu", "gpu", "paper"])
def test_tables_that_share_a_cell_agree_on_it_and_its_configs_exist(scale):
    arguments, used = {}, set()
    for cell in every_cell(scale):
        assert arguments.setdefault(cell.name, cell.arguments) == cell.arguments
        used.update(cell.configs)
    assert all(find_config(name).is_file() for name in used)
    if scale == "paper":
        assert used >= set(paper_names())


@pytest.mark.parametrize("scale", ["cpu", "gpu"])
def test_every_cell_of_table_4_ends_after_the_same_sentences(scale):
    keys = ("trainer.max_time", "trainer.max_steps", "trainer.max_epochs", "data.train_size", "data.batch_tokens")
    ends = {tuple(map(flattened(cell.arguments).get, keys)) for cell in Table("4", scale).cells.values()}
    assert [end[:3] for end in ends] == [("none", -1, 1)]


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
    ignored = ("data.longer_tests", "model.encoder.pretrained")
    return {key: comparable(str(value)) for key, value in found.items() if key not in ignored}


def comparable(text):
    try:
        return float(text)
    except ValueError:
        return text.lower().rpartition("/")[2]


def test_the_committed_records_are_of_the_cells_as_they_are_now_defined():
    cells = {cell.name: cell for cell in every_cell("cpu")}
    paths = list((RESULTS / "cpu").glob("*.json"))
    assert paths
    for path in paths:
        name, recorded = path.stem.partition(".seed")[0], json.loads(path.read_bytes())
        # A speed record has no arguments of fit, and the RNNG records give some settings as flags.
        if "speed" not in name and not name.startswith("rnng-"):
            then, now = flattened(recorded["arguments"]), flattened(cells[name].arguments)
            # The configs had no other optimiser when records were of version 1.
            if recorded.get("format_version", 1) == 1 and "scale-small" in recorded["arguments"]:
                then["model.optimizer.algorithm"] = "adamw"
            assert then == now, name


def test_the_recorded_table_4_is_whole_and_its_variants_saw_the_same_sentences():
    groups = Table("4").groups(Records(RESULTS / "cpu"))
    assert [len(group.results) for group in groups] == [1] * 12
    assert len({(group.column, group.spread("sentences")) for group in groups}) == 3


def test_the_recorded_comparison_of_the_variants_is_whole_and_fair():
    groups = Table("variants").groups(Records(RESULTS / "cpu"))
    assert [(len(group.results), len(group.details)) for group in groups] == [(3, 1)] * 15
    assert len({(group.column, group.spread("sentences")) for group in groups}) == 3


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


@pytest.mark.parametrize(
    ("name", "advice"), [("paper/copy-gate-200", "paper/copy-gate-400"), ("paper/grammars", "paper/ptb-chart")]
)
def test_an_unknown_cell_is_refused_with_likely_ones(name, advice):
    with pytest.raises(InputError, match=f"no such file or cell of the paper; try .*{advice}"):
        find_config(name)
