"""RNNGs and their baselines through the command line."""

import csv
import io
import json
import math
import shutil
from xml.etree import ElementTree

import pytest
import torch

from chartless import InputError, LanguageModel, Parser, SearchOptions, read_trees
from chartless.configs import shipped_names
from chartless.experiments.headedness import attention, draw, headedness
from chartless.experiments.negative_polarity import anybody_pairs
from chartless.lightning_modules import GenerativeRNNG
from chartless.models.storage import load_model
from chartless.pcfg.grammar_files import read_grammar
from rnng_oracle import small_rnng
from support import DEVICE, assert_well_formed, slow_after_first, tree_of, trees_of

SMALL = ["--model.network.width", 24, "--model.optimizer.warmup_steps", 5, "--model.optimizer.lr", 0.03]
SMALL += ["--trainer.max_epochs", 10, "--trainer.check_val_every_n_epoch", 10]
MODELS = {
    "discriminative": ["-c", "rnng-discriminative", *SMALL],
    "generative": ["-c", "rnng-quick", "-c", "rnng-in-order", *SMALL, "--model.optimizer.algorithm", "adamw"],
    "gated": ["-c", "rnng-quick", *SMALL, "--model.network.composition", "gated", "--model.network.max_words", 40],
    "lstm": ["-c", "rnng-quick", "-c", "rnng-lstm", *SMALL],
    "ngram": ["-c", "rnng-quick", "-c", "rnng-ngram"],
}
GOOD, BAD = "the owl sees the barn .", "the owl the sees barn ."


@pytest.fixture(scope="module")
def fit(cli, toy):
    def run(output, *arguments):
        data = ["--data.train", toy / "train.trees", "--data.dev", toy / "dev.trees", "--data.batch_tokens", 128]
        return cli("fit", *arguments[:2], *data, "--trainer.accelerator", DEVICE, *arguments[2:], "--output", output)

    return run


@pytest.fixture(scope="module")
def run(fit, tmp_path_factory):
    """Give the finished run of one of `MODELS`. Tests must leave its model as it is."""
    folder = tmp_path_factory.mktemp("rnng")

    def trained(name):
        if not (folder / name).exists():
            result = fit(folder / name, *MODELS[name])
            assert (result.status, result.out) == (0, ""), result.err
        return folder / name

    return trained


@pytest.fixture(scope="module")
def dev_text(cli, toy):
    return cli("treebank", "--words", toy / "dev.trees").out


def figures(result):
    assert result.status == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("search", slow_after_first(["importance", "greedy", "beam"]))
def test_validation_agrees_with_the_commands(cli, run, toy, dev_text, tmp_path, search):
    model = run("discriminative" if search == "greedy" else "generative")
    flag, proposal = (["--model.proposal"], ["--proposal"]) if search == "importance" else ([], [])
    source = [run("discriminative")] * len(flag)
    validated = figures(cli("validate", "--output", model, *flag, *source))
    parsed = cli("parse", model, "--tokenized", *proposal, *source, stdin=dev_text).out
    (tmp_path / "parsed").write_text(parsed, encoding="utf-8")
    assert validated["val_f1"] == figures(cli("score", toy / "dev.trees", tmp_path / "parsed", "--json"))["f1"] > 75
    (tmp_path / "text").write_text(dev_text, encoding="utf-8")
    assert cli("predict", "--output", model, "--data.predict", tmp_path / "text", *flag, *source).out == parsed
    if search != "greedy":
        scored = figures(cli("perplexity", model, "--format", "json", *proposal, *source, stdin=dev_text))
        assert scored["perplexity"] == validated["val_perplexity"] < validated["val_joint_perplexity"]
        assert scored.get("effective_samples") == validated.get("val_effective_samples")
        assert ("effective_samples" in scored) == (search == "importance")


@pytest.mark.parametrize("name", ["lstm", "ngram"])
def test_a_baseline_has_the_rnngs_vocabulary_and_word_count(cli, run, dev_text, name):
    assert load_model(run(name)).collator.lexicon == load_model(run("generative")).collator.lexicon
    scored = figures(cli("perplexity", run(name), "--format", "json", stdin=dev_text))
    assert scored["perplexity"] == figures(cli("validate", "--output", run(name)))["val_perplexity"] < 4
    assert (scored["sentences"], scored["words"]) == (21, len(dev_text.replace("\n", " ").strip().split(" ")))
    lines = cli("perplexity", run(name), "--format", "jsonl", stdin=dev_text).out.splitlines()
    assert sum(json.loads(line)["log_prob"] for line in lines) == pytest.approx(scored["log_prob"], abs=0.01)


def test_a_proposal_given_to_fit_is_saved_unchanged_and_outlives_its_run(cli, fit, run, tmp_path):
    shutil.copytree(run("discriminative"), tmp_path / "proposal")
    own = ["--model.proposal", tmp_path / "proposal", "--model.search_in_fit", "true", "--model.search.samples", 5]
    assert fit(tmp_path / "run", *MODELS["generative"], *own, "--trainer.max_steps", 3).status == 0
    shutil.rmtree(tmp_path / "proposal")
    assert cli("fit", "--output", tmp_path / "run", "--resume", "--trainer.max_steps", 5).status == 0
    assert "val_effective_samples" in (tmp_path / "run/metrics.csv").read_text()
    stored, original = load_model(tmp_path / "run").proposal, load_model(run("discriminative"))
    torch.testing.assert_close(stored.network.state_dict(), original.network.state_dict(), rtol=0, atol=0)
    assert Parser.from_pretrained(tmp_path / "run").decoder == "importance"
    assert 1 <= figures(cli("validate", "--output", tmp_path / "run"))["val_effective_samples"] <= 5
    by_beam = cli("validate", "--output", tmp_path / "run", "--model.decoder", "beam", "--model.search.word_beam", 1)
    assert "val_effective_samples" not in figures(by_beam)
    assert "model.search.samples has no effect" in by_beam.err
    scored = cli("perplexity", tmp_path / "run", "--decoder=beam", "--word-beam=1", "--format=json", stdin=GOOD)
    assert "effective_samples" not in figures(scored)


def test_a_proposal_can_be_added_on_resuming(cli, fit, run, tmp_path):
    assert fit(tmp_path, *MODELS["generative"], "--trainer.max_steps", 1).status == 0
    more = ["--trainer.max_steps", 6, "--model.proposal", run("discriminative")]
    assert cli("fit", "--output", tmp_path, "--resume", *more).status == 0
    assert Parser.from_pretrained(tmp_path).decoder == "importance"


def test_a_dev_sentence_over_the_word_limit_counts_against_f1_only(cli, run, tmp_path):
    short, found = "(S (NP (DT the) (NN owl)) (VP (VBZ sees) (NP (DT the) (NN barn))) (. .))\n", []
    for text in (short, f"{short}(NP {'(NN owl)' * 41})"):
        (tmp_path / "dev").write_text(text)
        found.append(figures(cli("validate", "--output", run("gated"), "--data.dev", tmp_path / "dev")))
    assert [each["val_recall"] for each in found] == [100, 80]
    assert found[0]["val_perplexity"] == found[1]["val_perplexity"]


def test_pairs_are_split_as_the_training_trees_are(cli, fit, tmp_path):
    (few := tmp_path / "few").write_text("(NP (JJ wild) (HYPH -) (NN type) (NNS mice))\n" * 2)
    assert fit(tmp_path / "run", *MODELS["ngram"], "--data.train", few, "--data.dev", few).status == 0
    found = figures(cli("pairs", tmp_path / "run", "--json", stdin="wild-type mice\tmice wild-type"))
    assert (found["accuracy"], found["with_unknown_words"]) == (100, 0)
    assert "lacks the word 'anybody'" in cli("pairs", tmp_path / "run", "anybody", "--target", "anybody").err


def test_a_checkpoint_alone_gives_the_model_back(cli, run, toy):
    checkpoint = run("generative") / "checkpoints/last.ckpt"
    assert GenerativeRNNG.load_from_checkpoint(checkpoint).model.network.options.width == 24
    arguments = [
        "--ckpt_path",
        checkpoint,
        "--data.test",
        toy / "test.trees",
        "--model.proposal",
        run("discriminative"),
    ]
    assert figures(cli("test", "--model", "GenerativeRNNG", *arguments))["test_effective_samples"] > 1


@pytest.mark.parametrize("name", slow_after_first(["discriminative", "generative", "gated", "lstm"]))
def test_bf16_trains_and_parses(cli, fit, run, tmp_path, name):
    assert fit(tmp_path, *MODELS[name], "--trainer.precision", "bf16-mixed", "--trainer.max_steps", 2).status == 0
    with (tmp_path / "metrics.csv").open() as file:
        assert 0 < float(list(csv.DictReader(file))[-1]["val_loss"]) < 10
    if name != "lstm":
        parsers = [Parser.from_pretrained(run(name), precision=precision) for precision in ("bf16", "fp32")]
        assert parsers[0].parse([GOOD.split()]) == parsers[1].parse([GOOD.split()])


@pytest.mark.parametrize("name", slow_after_first([name for name in shipped_names() if name.startswith("rnng-")]))
def test_every_shipped_config_trains(fit, tmp_path, name):
    base = (
        "rnng-ptb"
        if name == "rnng-ctb"
        else "rnng-quick"
        if name in ("rnng-lstm", "rnng-ngram", "rnng-in-order")
        else name
    )
    (few := tmp_path / "few").write_text("(S (NP (N owls)) (V hunt))\n")
    result = fit(tmp_path, "-c", base, "-c", name, "--data.train", few, "--data.dev", few, "--trainer.max_steps", 1)
    assert result.status == 0, result.err
    options = load_model(tmp_path).network.options
    if "tb" in name:
        assert (options.width, options.layers) == (128 if "discriminative" in name else 256, 2)


@pytest.mark.parametrize("name", slow_after_first(["generative", "discriminative", "lstm", "ngram"]))
def test_on_a_grammar_the_vocabulary_is_the_grammars(cli, pcfg, tmp_path, name):
    data = ["--data.grammar", pcfg / "g.pcfg", "--data.max_length", 6, "--data.longer_tests", "[8]"]
    data += ["--data.train_size", 50, "--data.dev_size", 9, "--data.test_size", 7]
    assert cli("fit", *MODELS[name], *data, "--trainer.max_steps", 2, "--output", tmp_path).status == 0
    assert set(load_model(tmp_path).collator.lexicon.words[:-1]) == set(read_grammar(pcfg / "g.pcfg").words)
    tested = figures(cli("test", "--output", tmp_path))
    assert 0 < abs(tested["test_loss"] - tested["test_7-8_loss"]) < 10


@pytest.mark.parametrize("name", ["generative", "lstm", "ngram"])
def test_surprisal_has_a_row_for_each_word_and_words_stay_text(cli, run, name):
    odd = ['"', '"owl"', "=1+1", "-", "-LRB-", "@SUM(A1)", "a\rb"]
    result = cli("surprisal", run(name), stdin=f"{GOOD}\n\n{'a ' * 2_001}\n{' '.join(odd)}\n")
    header, *rows = csv.reader(io.StringIO(result.out, newline=""), delimiter="\t")
    assert (result.status, header) == (1, ["sentence", "position", "word", "surprisal", "known"])
    assert "line 3: the sentence has 2,001 words" in result.err
    assert "7 word(s) are outside the vocabulary" in result.err
    assert [row[:3] for row in rows[:6]] == [["1", str(at), word] for at, word in enumerate(GOOD.split(), 1)]
    assert [row[2] for row in rows if row[0] == "4"] == ['"', '"owl"', "'=1+1", "-", "-LRB-", "'@SUM(A1)", "a\rb"]
    (expected,) = LanguageModel.from_pretrained(run(name)).surprisals([GOOD.split()])
    assert [float(row[3]) for row in rows[:6]] == pytest.approx(expected, abs=1e-3)
    # Every sentence starts with "the", and one of five nouns or "old" follows.
    assert expected[0] < 0.5 < 2 < expected[1] < 5


def test_a_line_over_the_models_own_limit_fails_alone(cli, run):
    result = cli("parse", run("gated"), "--tokenized", stdin=f"{GOOD}\n{'the ' * 41}\n\n{GOOD}\n")
    first, *blank, last = result.out.splitlines()
    assert (result.status, blank, last) == (1, ["", ""], first)
    assert "line 2: the sentence has 41 words, and the model's max_words is 40" in result.err
    assert first.startswith("(TOP (S (NP (XX the) (XX owl)) (VP (XX sees) (NP (XX the) (XX barn))")


def test_generated_trees_are_well_formed_and_follow_the_seed(cli, run):
    printed = cli("generate", run("generative"), "--count", 300, "--max-words", 12).out
    trees = trees_of(printed)
    assert len(trees) == 300
    assert max(len(tree.words) for tree in trees) == 12
    assert sum(tree.words[0] == "the" and tree.phrases[0].label == "S" for tree in trees) > 250
    for tree in trees:
        assert_well_formed(tree, tree.words)
        assert len(tree.phrases) < 3 * len(tree.words)
    again = cli("generate", run("generative"), "--count", 300, "--max-words", 12, "--words").out
    assert again.splitlines() == cli("treebank", "--words", "-", stdin=printed).out.splitlines()
    assert cli("generate", run("generative"), "--seed", 1).out != cli("generate", run("generative")).out


@pytest.mark.parametrize("name", ["generative", "lstm"])
def test_minimal_pairs(cli, run, tmp_path, name):
    rows = [(GOOD, BAD, "order"), (BAD, GOOD, "swapped"), ("the cat.", "the dog.", "unknown"), (GOOD, "owl", "order")]
    (tmp_path / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    records = (json.dumps({"sentence_good": good, "sentence_bad": bad, "UID": group}) for good, bad, group in rows)
    found = figures(cli("pairs", run(name), tmp_path / "pairs.tsv", "--json"))
    assert found == figures(cli("pairs", run(name), "--json", stdin="\n".join(records)))
    assert {group: row["accuracy"] for group, row in found["groups"].items()} == {
        "order": 100,
        "swapped": 0,
        "unknown": 50,
    }
    assert (found["accuracy"], found["ties"], found["with_unknown_words"]) == (62.5, 1, 1)
    assert cli("pairs", run(name), tmp_path / "pairs.tsv").out.splitlines()[-1].split()[:3] == ["all", "4", "62.5"]
    each = figures(cli("pairs", run(name), "--each", "--target", "the", stdin=f"{GOOD}\t{BAD}"))
    good, bad = LanguageModel.from_pretrained(run(name)).surprisals([GOOD.split(), BAD.split()])
    expected = [-good[3] * math.log(2), -bad[2] * math.log(2)]
    assert [each["log_prob_good"], each["log_prob_bad"]] == pytest.approx(expected, abs=1e-4)


def test_the_shipped_pairs_hold_the_slides_contrast(cli, run):
    pairs = {pair[:2] for pair in anybody_pairs()}
    good = "The lecture that I gave did not appeal to anybody ."
    assert (good, "The lecture that I gave appealed to anybody .") in pairs
    assert (good, "The lecture that I did not give appealed to anybody .") in pairs
    found = figures(cli("pairs", run("ngram"), "anybody", "--json"))
    assert found["pairs"] == found["with_unknown_words"] == len(pairs) == 450


def test_headedness_reports_the_child_that_attention_is_made_to_pick(tmp_path):
    model = small_rnng(True, "gated", labels=("NP", "$S$"))
    with torch.no_grad():
        # Every label asks for the first coordinate, which only the word b has.
        layer = model.network.composition
        layer.similarity.weight.copy_(torch.eye(8))
        layer.queries.weight.copy_(50 * torch.eye(8)[0])
        model.network.word_embeddings.weight[:, 0] = torch.tensor([0, 30, 0, 0])
        layer.gate.bias[0] = 1_000
    trees = [tree_of("($S$ (NP (D a) (N b)) (NP (N b) (D a) (D a)) (<V> b))"), tree_of("(NP (NP (N b)))")]
    assert [(label, children) for label, children, _ in attention(model, trees)] == [
        *[("$S$", ["NP", "NP", "<V>"]), ("NP", ["D", "N"]), ("NP", ["N", "D", "D"])],
        *[("NP", ["NP"]), ("NP", ["N"])],
    ]
    heads = headedness(model, trees)
    expected = {"phrases": 2, "children": 2.5, "perplexity": 1, "first": 50, "last": 50}
    assert heads["NP"].summary() == expected | {"picked": {"N": 100}, "chance": {"N": 41.7}}
    assert heads["$S$"].picked == {"<V>": 1}
    draw(heads, tmp_path / "heads.svg")
    ElementTree.parse(tmp_path / "heads.svg")
    assert "<!-- $S$ -->" in (tmp_path / "heads.svg").read_text()


def test_heads_counts_every_branching_phrase(cli, run, toy, tmp_path):
    (tmp_path / "other").write_text("(ZZ (A a) (B b))")
    result = cli(
        "heads", run("gated"), toy / "dev.trees", tmp_path / "other", "--json", "--picture", tmp_path / "h.png"
    )
    labels = [phrase.label for tree in read_trees(toy / "dev.trees") for phrase in tree.phrases]
    assert {label: row["phrases"] for label, row in figures(result).items()} == {x: labels.count(x) for x in labels}
    assert "left out 1 tree(s) that the model cannot derive; the first has the label 'ZZ'" in result.err
    assert (tmp_path / "h.png").read_bytes().startswith(b"\x89PNG")
    assert cli("heads", run("gated"), toy / "dev.trees").out.splitlines()[1].startswith("NP ")


def test_a_dev_tree_with_a_new_label_counts_against_f1_and_not_the_loss(cli, run, tmp_path):
    known = "(S (NP (DT the) (NN owl)) (VP (VBZ sees) (NP (DT the) (NN barn))) (. .))\n"
    found = []
    for text in (known, known + known.replace("VP", "ZZ")):
        (tmp_path / "dev").write_text(text)
        found.append(figures(cli("validate", "--output", run("generative"), "--data.dev", tmp_path / "dev")))
    assert [each["val_f1"] for each in found] == [100, 87.5]
    assert found[0]["val_joint_perplexity"] == found[1]["val_joint_perplexity"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["parse", "@lstm", "--tokenized"], "this needs a parser"),
        (["parse", "@generative", "--tokenized", "--decoder", "importance"], "needs a discriminative RNNG"),
        (["parse", "@generative", "--tokenized", "--decoder", "cky"], "no decoder 'cky'; choose from particles, beam"),
        (["parse", "@generative", "--tokenized", "--proposal", "@gated"], "this needs a discriminative RNNG"),
        (["parse", "@generative", "--tokenized", "--beam", 0], "beam must be from 1"),
        (["parse", "@discriminative", "--tokenized", "--proposal", "@discriminative"], "only a generative RNNG"),
        (["parse", "@discriminative", "--tokenized", "--beam", 5], "only a generative RNNG"),
        (["parse", "@generative", "--tokenized", "--samples", 5], "samples has no effect"),
        (["perplexity", "@generative", "--flatten", 0.5], "needs a proposal"),
        (["perplexity", "@generative", "--proposal", "@discriminative", "--beam", 5], "beam has no effect"),
        (["pairs", "@generative", "anybody", "--target", "I", "--proposal", "@discriminative"], "no later word"),
        (["validate", "--output", "@lstm", "--trainer.precision", "bf16-true"], "too coarse"),
        (["surprisal", "@discriminative"], "this needs a generative RNNG, or an LSTM"),
        (["perplexity", "@lstm"], "has no sentence to score"),
        (["generate", "@ngram"], "only a generative RNNG"),
        (["generate", "@generative", "--max-words", 0], "max_words positive"),
        (["pairs", "@lstm", "anybody", "--target", "nobody"], "lacks the word 'nobody'"),
        (["heads", "@generative", "DEV"], "--model.network.composition gated"),
        (["heads", "@gated", "DEV", "--picture", "heads.doc"], "heads.doc"),
        (["heads", "@lstm", "DEV"], "an RNNG"),
        (["predict", "--output", "@lstm", "--data.test", "DEV"], "predicts no trees"),
        (["benchmark", "@generative"], "needs a span parser"),
        (["fit", "-c", "rnng-quick", "--data.train", "DEV", "--model.network.max_open", 2], "network.max_open is 2"),
        (["fit", "-c", "rnng-quick", "--data.train", "DEV", "--model.network.max_words", 5], "network.max_words is 5"),
    ],
)
def test_a_mistake_gets_one_message(cli, run, toy, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    named = (run(each[1:]) if str(each).startswith("@") else each for each in arguments)
    result = cli(*(toy / "dev.trees" if each == "DEV" else each for each in named))
    assert (result.status, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(("change", "message"), [({"labels": ("NP",)}, "same labels"), ({"max_open": 3}, "max_open")])
def test_a_proposal_must_cover_the_same_trees(change, message):
    with pytest.raises(InputError, match=message):
        small_rnng(True).propose_with(small_rnng(False, **change))


def test_a_damaged_lexicon_gets_a_message(run, tmp_path):
    shutil.copytree(run("generative") / "model", tmp_path / "model")
    (tmp_path / "model/lexicons.json").write_text("[]")
    with pytest.raises(InputError, match="damaged or incomplete"):
        LanguageModel.from_pretrained(tmp_path / "model", search=SearchOptions())
