"""What every model must do, whatever its family.

The cases come from the registry, and each test asks the model what it can do, so a new family needs no edit here.
"""

import dataclasses
import inspect
import json
import math
import pickle
import pkgutil
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import yaml
from jobs import rows

from chartless import Constraints, InputError, LanguageModel, Parser, SearchOptions, lightning_modules
from chartless.callbacks import LastCheckpoint
from chartless.models.base import FAMILIES, FORMAT_VERSION, Ability, Model
from chartless.models.storage import load_model
from support import DEVICE, assert_well_formed, slow_case, trainer

# The family of each LightningModule, by the module's name.
MODULES = {path.partition(":")[2]: name for name, family in FAMILIES.items() for path in family.modules}
# Options that replace much of a model's computation get a case of their own.
CASES = [*MODULES, "LearnedChart --model.chart.splits=2", "LearnedChart --model.chart.growth=1"]
FIRST_MODULES = {name: family.modules[0].partition(":")[2] for name, family in FAMILIES.items()}
STEPS = 24
# An option of one of these names is lowered to this value, wherever a module has it.
AT_MOST = {"width": 32, "layers": 2, "heads": 2, "warmup_steps": 2, "particles": 5}
AT_MOST |= {"dropout": 0.1, "attention_dropout": 0.1}


class Run(NamedTuple):
    """A finished run, which tests must leave as it is.

    Attributes:
        flags: What `fit` was given, besides the number of steps and the folder.
        sentences: Those of the test split.
    """

    folder: Path
    flags: list
    module: type
    model: Model
    sentences: list

    @property
    def checkpoint(self):
        return self.folder / "checkpoints/last.ckpt"

    @property
    def text(self):
        return "".join(f"{' '.join(words)}\n" for words in self.sentences)

    @property
    def config(self):
        return yaml.safe_load((self.folder / "config.yaml").read_text())

    def datamodule(self):
        return pkgutil.resolve_name(self.config["data"]["class_path"])(**self.config["data"]["init_args"])

    def parser(self, **options):
        return Parser.from_pretrained(self.folder, **{"precision": "fp32", **options})


def tiny_flags(module):
    """Yield the flags that make a module small, going by the names of its options."""
    for group, argument in inspect.signature(module).parameters.items():
        for name, default in (vars(argument.default) if dataclasses.is_dataclass(argument.default) else {}).items():
            if name in AT_MOST and default is not None:
                yield f"--model.{group}.{name}={min(default, AT_MOST[name])}"
            elif name == "particles":
                yield f"--model.{group}.{name}={AT_MOST[name]}"
            elif name == "schedule":
                yield f"--model.{group}.{name}=constant"


@pytest.fixture(scope="module")
def treebank(toy):
    return [*(f"--data.{split}={toy / split}.trees" for split in ("train", "dev", "test")), "--data.batch_tokens=128"]


@pytest.fixture(scope="module")
def grammar(pcfg):
    sizes = ["--data.train_size=120", "--data.dev_size=21", "--data.test_size=13", "--data.batch_tokens=128"]
    return [f"--data.grammar={pcfg / 'g.pcfg'}", "--data.max_length=8", "--data.num_workers=0", *sizes]


@pytest.fixture(scope="module")
def trained(cli, runs, treebank, grammar, tmp_path_factory):
    """Train a case through the command line: on a treebank, or on a grammar if the module says that it needs one."""

    @cache
    def train(case):
        name, *own = case.split()
        module, folder = getattr(lightning_modules, name), tmp_path_factory.mktemp(name) / "run"
        arguments = inspect.signature(module).parameters
        # The default rates for treebanks suit pretrained encoders or long runs. Generating words is slowest to learn.
        faster = [f"--model.optimizer.lr={0.04 if 'search' in arguments else 0.01}"] * ("optimizer" in arguments)
        if "teacher" in arguments:
            own += [f"--model.teacher={runs()}", "--model.encoder.layers=1"]
        else:
            own = [*tiny_flags(module), *own]
        flags = [f"--model={name}", *own, f"--trainer.accelerator={DEVICE}", "--trainer.precision=32-true"]
        steps = [f"--trainer.max_steps={STEPS}", "--output", folder]
        result = cli("fit", *flags, *(data := [*treebank, *faster]), *steps)
        if result.status == 2 and "grammar" in result.err.splitlines()[-1]:
            result = cli("fit", *flags, *(data := grammar), *steps)
        assert result.status == 0, result.err
        run = Run(folder, [*flags, *data], module, load_model(folder), [])
        return run._replace(sentences=[tree.words for tree in run.datamodule().trees("test")])

    return train


@pytest.fixture(params=[each if each in FIRST_MODULES.values() else slow_case(each) for each in CASES])
def run(request, trained):
    """The run of each case. `make test` takes only each family's first module through all of the contract."""
    return trained(request.param)


@pytest.fixture(params=FAMILIES)
def family_run(request, trained):
    """The run of each family's first module, for checks that cost a training of their own."""
    return trained(FIRST_MODULES[request.param])


def learns(model):
    """Tell whether the model has weights to train, and is not just counted."""
    return any(True for _ in model.network.parameters())


def answers(source, model, sentences, *, alone=False):
    """Return a saved model's trees, and in one list all its numbers: probabilities, confidences and surprisals."""

    def each_of(method):
        return [method([words])[0] for words in sentences] if alone else method(sentences)

    trees, numbers = [], []
    if model.can(Ability.PARSE):
        trees = each_of(Parser.from_pretrained(source, precision="fp32").parse)
        numbers += [each for tree in trees for each in (tree.confidence, *(tree.probabilities or ()))]
    if model.can(Ability.PREFIX_PROBABILITIES):
        numbers += [each for row in each_of(LanguageModel.from_pretrained(source).surprisals) for each in row]
    return trees, numbers


def weights_in(checkpoint):
    return torch.load(checkpoint, weights_only=True)["state_dict"]


@pytest.mark.parametrize("case", CASES)
def test_fit_lowers_the_loss_and_saves_a_model_of_the_registered_family(trained, case):
    run = trained(case)
    family = FAMILIES[name := MODULES[run.module.__name__]]
    assert (run.model.family, type(run.model)) == (name, family.model_type)
    assert isinstance(run.model.network, family.network_type)
    assert json.loads((run.folder / "model/chartless.json").read_text())["format_version"] == FORMAT_VERSION
    best = min(row["val_loss"] for row in rows(run.folder) if "val_loss" in row)
    assert 0 < best < math.inf
    if learns(run.model):
        untrained = run.module(**run.config["model"]["init_args"]).build(run.datamodule())
        assert best < 0.9 * trainer().validate(untrained, run.datamodule(), verbose=False)[0]["val_loss"]


def test_validate_test_predict_and_parse_agree_with_fit_and_need_only_the_run(cli, run, toy, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    assert cli("validate", "--output", folder).status == 0
    *in_fit, again = (row for row in rows(folder) if "val_loss" in row)
    (best,) = (row for row in in_fit if row["step"] == again["step"])
    # A validation in `fit` also logs the totals of training so far.
    scores = {name: value for name, value in best.items() if name.startswith(("val_", "epoch"))}
    assert {name: again[name] for name in scores} == pytest.approx(scores, rel=1e-4)

    tested, predicted = json.loads(cli("test", "--output", folder).out), cli("predict", "--output", folder)
    search = [f"--particles={AT_MOST['particles']}"] * run.model.can(Ability.GENERATE)
    if run.model.can(Ability.PREFIX_PROBABILITIES):
        scored = json.loads(cli("perplexity", folder, "--format=json", "--precision=fp32", *search, stdin=run.text).out)
        assert scored["perplexity"] == pytest.approx(tested["test_perplexity"], abs=0.011)
    if not run.model.can(Ability.PARSE):
        assert (predicted.status, "predicts no trees" in predicted.err) == (2, True)
        return
    assert predicted.out == cli("parse", folder, "--tokenized", "--precision=fp32", *search, stdin=run.text).out
    gold, flags = toy / "test.trees", []
    if (grammar := folder / "grammar.pcfg").exists():
        gold, flags = tmp_path / "gold", ["--grammar", grammar]
        gold.write_text(cli("cky", grammar, stdin=run.text).out)
    assert json.loads(cli("score", gold, *flags, "--json", stdin=predicted.out).out)["f1"] == tested["test_f1"] > 0


def test_a_resumed_run_takes_only_the_remaining_steps_and_ends_as_an_unbroken_one(cli, family_run, tmp_path):
    def fit(name, steps, *flags):
        result = cli("fit", *flags, f"--trainer.max_steps={steps}", "--output", tmp_path / name)
        assert result.status == 0, result.err
        return weights_in(tmp_path / name / "checkpoints/last.ckpt")

    flags = [*family_run.flags, "--trainer.accelerator=cpu", "--trainer.limit_val_batches=0"]
    whole, first_part = fit("whole", 4, *flags), fit("parts", 2, *flags)
    # Training again from the start would end with the same weights, so this resume logs every step that it takes.
    torch.testing.assert_close(fit("parts", 4, "--resume", "--trainer.log_every_n_steps=1"), whole, atol=0, rtol=0)
    if learns(family_run.model):
        logged = [row["step"] for row in rows(tmp_path / "parts") if "train_loss" in row]
        assert (0 in logged, logged[-2:]) == (False, [2, 3])
        assert not all(torch.equal(first_part[name], whole[name]) for name in whole)


def test_a_checkpoint_needs_no_config_and_no_data(cli, run):
    module = run.module.load_from_checkpoint(run.checkpoint, weights_only=True)
    torch.testing.assert_close(module.state_dict(), weights_in(run.checkpoint), atol=0, rtol=0)
    torch.testing.assert_close(load_model(run.checkpoint).network.state_dict(), module.network.state_dict())
    result = cli("validate", "--ckpt_path", run.checkpoint, *(flag for flag in run.flags if "--data." in flag))
    last = [row for row in rows(run.folder) if "val_loss" in row][-1]
    assert result.status == 0, result.err
    assert json.loads(result.out)["val_loss"] == pytest.approx(last["val_loss"], abs=0.011)


def test_a_module_loads_saves_and_trains_on_under_a_plain_trainer(run, tmp_path, caplog):
    teacher = {name: value for name, value in run.config["model"]["init_args"].items() if name == "teacher"}
    module = run.module.from_pretrained(run.folder, **teacher)
    assert "no effect" not in caplog.text
    module.save_pretrained(tmp_path / "copy")
    for name in (path.name for path in (run.folder / "model").iterdir()):
        assert (tmp_path / "copy" / name).read_bytes() == (run.folder / "model" / name).read_bytes(), name
    raw, copy = next(iter(run.datamodule().val_dataloader())), pickle.loads(pickle.dumps(module))
    for batch in (raw, list(raw.trees), module.collate(raw)):
        torch.testing.assert_close(copy.eval()(batch), module.eval()(raw), atol=0, rtol=0)
    if not learns(run.model):
        return

    def fit(module, steps, **options):
        callbacks = [LastCheckpoint(str(tmp_path / "last.ckpt"))]
        own = trainer(max_steps=steps, limit_val_batches=0, enable_checkpointing=True, callbacks=callbacks)
        own.fit(module, run.datamodule(), **options)
        return torch.load(tmp_path / "last.ckpt", weights_only=True)

    fit(module.train(), 1)
    assert not all(map(torch.equal, module.cpu().parameters(), copy.parameters()))
    # The new module has the default shape, so the model's own must come from the checkpoint.
    (optimizer,) = fit(run.module(**teacher), 2, ckpt_path=tmp_path / "last.ckpt")["optimizer_states"]
    assert max(each["step"] for each in optimizer["state"].values()) == 2


def test_a_sentence_gets_the_same_answer_alone_and_in_a_batch(run):
    sentences = sorted(run.sentences, key=len)[::3]
    assert len({len(words) for words in sentences}) > 1
    if run.model.abilities:
        (trees, numbers), together = (answers(run.folder, run.model, sentences, alone=each) for each in (True, False))
        assert together == (trees, pytest.approx(numbers, abs=1e-3))
        assert trees or numbers
    else:
        # Such a model only pretrains an encoder, so its loss is all that it gives.
        module, figures = run.module.from_pretrained(run.folder), []
        for tokens in (1, 1_000):
            (data := run.datamodule()).eval_batch_tokens = tokens
            figures += trainer().validate(module, data, verbose=False)
        assert figures[0] == pytest.approx(figures[1], rel=1e-4)


def test_what_loads_a_model_pickles_or_else_refuses_it_by_name(run):
    sentences = run.sentences[:3]
    for kind, ability in {Parser: Ability.PARSE, LanguageModel: Ability.PREFIX_PROBABILITIES}.items():
        if not run.model.can(ability):
            with pytest.raises(InputError, match=ability.value):
                kind.from_pretrained(run.folder)
            continue
        original = kind.from_pretrained(run.folder)
        found = [
            [tree.to_dict() for tree in each.parse(sentences)] if kind is Parser else each.surprisals(sentences)
            for each in (original, pickle.loads(pickle.dumps(original)))
        ]
        assert found[0] == found[1]


def test_the_card_says_what_the_model_is_and_shows_the_commands_that_it_serves(run):
    _, header, body = (run.folder / "model/README.md").read_text().split("---\n")
    assert yaml.safe_load(header)["library_name"] == "chartless"
    assert f"`{run.model.family}`" in body
    assert ("context-free grammar" if (run.folder / "grammar.pcfg").exists() else "60 trees") in body
    assert ("chartless parse" in body) == run.model.can(Ability.PARSE)
    assert ("chartless surprisal" in body) == run.model.can(Ability.PREFIX_PROBABILITIES)


def test_awkward_sentences_get_well_formed_trees_from_every_decoder_and_finite_surprisals(run):
    word = run.sentences[0][0]
    sentences = [[word], [], ["unheard-of", word, "(", "\u732b"], [word] * 20]
    search = {"search": SearchOptions(beam=5, word_beam=2)} if run.model.can(Ability.GENERATE) else {}
    if run.model.can(Ability.PARSE):
        for decoder in ("greedy", "confident", "cky") if run.model.can(Ability.SCORE_SPANS) else (None,):
            for tree, words in zip(run.parser(decoder=decoder, **search).parse(sentences), sentences, strict=True):
                assert_well_formed(tree, words)
                if tree.phrases:
                    assert (tree.probabilities is not None) == run.model.can(Ability.SPAN_PROBABILITIES)
                    assert all(0 <= each <= 1 for each in tree.probabilities or ())
        with pytest.raises(InputError, match="sentence 2: the sentence has 2,001 words"):
            run.parser().parse([[word], [word] * 2_001])
    if run.model.can(Ability.PREFIX_PROBABILITIES):
        surprisals = LanguageModel.from_pretrained(run.folder, **search).surprisals(sentences)
        assert list(map(len, surprisals)) == list(map(len, sentences))
        assert all(0 <= each < math.inf for row in surprisals for each in row)
    with pytest.raises(InputError, match="list of words"):
        run.model.check("one string")


def test_a_span_parser_gives_k_best_trees_and_obeys_constraints_and_other_parsers_refuse(run):
    words, wish = max(run.sentences, key=len), Constraints(required=[(1, 3)])
    if not run.model.can(Ability.SCORE_SPANS):
        refusal = Ability.SCORE_SPANS.value if run.model.can(Ability.PARSE) else Ability.PARSE.value
        with pytest.raises(InputError, match=refusal):
            run.parser().parse([words], constraints=[wish])
        return
    parser = run.parser(decoder="cky")
    (ranked,), (best,) = parser.parse_k_best([words], 3), parser.parse([words])
    assert (ranked[0], len({*ranked})) == (best, 3)
    assert ranked[0].score >= ranked[1].score >= ranked[2].score
    bound = [parser.parse([words], constraints=[each])[0] for each in (wish, Constraints(forbidden=[(1, 3)]))]
    assert [(1, 3) in {phrase[:2] for phrase in tree.phrases} for tree in bound] == [True, False]
    assert best in bound


@pytest.mark.parametrize(
    ("ability", "command"),
    [
        (Ability.PARSE, "parse MODEL --tokenized"),
        (Ability.SCORE_SPANS, "parse MODEL --tokenized --k-best 2"),
        (Ability.SPAN_PROBABILITIES, "parse MODEL --tokenized --heat-map map.svg"),
        (Ability.READ_GRAMMAR, "parse MODEL --tokenized --grammar GRAMMAR"),
        (Ability.PREFIX_PROBABILITIES, "surprisal MODEL"),
        (Ability.GENERATE, "generate MODEL --count 1 --max-words 5"),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_command_works_if_the_model_has_the_ability_and_else_says_what_it_needs(
    cli, family_run, pcfg, tmp_path, monkeypatch, ability, command
):
    monkeypatch.chdir(tmp_path)
    places, model = {"MODEL": family_run.folder, "GRAMMAR": pcfg / "g.pcfg"}, family_run.model
    result = cli(*(places.get(each, each) for each in command.split()), stdin=" ".join(family_run.sentences[0][:3]))
    if model.can(ability):
        assert (result.status, bool(result.out)) == (0, True), result.err
    else:
        assert (result.status, result.out, list(tmp_path.iterdir())) == (2, "", [])
        needs = Ability.PARSE if command.startswith("parse") and not model.can(Ability.PARSE) else ability
        assert (needs.value in result.err, model.network.summary in result.err) == (True, True), result.err
