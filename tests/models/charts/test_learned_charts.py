"""Learned charts, with every split or a few, and the network that reads its grammar."""

import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from chartless import InputError, Parser
from chartless.datamodules import GrammarStream
from chartless.datamodules.grammar_stream import stream_batch
from chartless.lightning_modules import GrammarReader, LearnedChart, LearnedChartOptions
from chartless.models.charts.best_trees import best_nodes
from chartless.models.charts.inside_outside import InsideOutside, LogPartition, every_split
from chartless.models.charts.lexicons import SCORE_SCALE
from chartless.models.charts.splits import Shortlists, SplitChooser
from chartless.models.charts.tables import Derivations
from chartless.models.storage import load_model
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar import log_of
from chartless.pcfg.grammar_files import read_grammar
from support import DEVICE, all_parses, small_grammar

WORDS = st.lists(st.sampled_from("abc"), min_size=1, max_size=5)
MODELS = ["learned-chart", "learned-splits", "grammar-reader"]


def new_module(kind, grammar, **options):
    torch.manual_seed(0)
    module = kind(**options)
    module.adopt(module.new_grammar_model(grammar))
    return module


def chart_of(grammar, sentences):
    """Fill a chart with the grammar's own log-probabilities."""
    rules = torch.full((3, 3, 3), -500.0, dtype=torch.float64)
    rules[tuple(torch.tensor(grammar.rules).T)] = torch.tensor(grammar.probabilities).log()
    lexicon = torch.tensor(log_of(grammar.lexicon))
    words = torch.nn.utils.rnn.pad_sequence([lexicon[grammar.word_ids(each)] for each in sentences], batch_first=True)
    return InsideOutside(words, rules, torch.tensor(list(map(len, sentences))))


@given(st.integers(0, 20), st.lists(WORDS, min_size=1, max_size=3))
def test_the_chart_and_its_gradient_match_enumeration(seed, sentences):
    grammar = small_grammar(seed)
    filled = chart_of(grammar, sentences)
    marginals, _ = filled.gradient(torch.ones(len(sentences)))
    for words, log_total, found in zip(sentences, filled.log_partition, marginals, strict=True):
        parses, wanted = all_parses(grammar, words), torch.zeros_like(found)
        total = sum(parses.values())
        assert math.exp(log_total) == pytest.approx(total, rel=1e-9, abs=1e-30)
        for tree, probability in parses.items():
            for start, end, label in (*tree.phrases, *((at, at + 1, tag) for at, tag in enumerate(tree.tags))):
                wanted[start, end - start, grammar.symbols.index(label)] += probability / total
        assert not parses or torch.allclose(found, wanted)


@pytest.mark.parametrize("splits", [None, 2])
def test_the_written_gradient_is_the_true_one(splits):
    torch.manual_seed(0)
    lengths, chooser = torch.tensor([7, 1, 4]), splits and SplitChooser(3, splits)

    def log_partition(words, rules):
        with torch.no_grad():
            filled = InsideOutside(words, rules, lengths, splits and Shortlists(chooser, lengths))
        return LogPartition.apply(words, rules, filled)

    inputs = [torch.randn(*size, dtype=torch.float64, requires_grad=True) for size in ((3, 7, 3), (3, 3, 3))]
    assert torch.autograd.gradcheck(log_partition, inputs, fast_mode=True)


@settings(max_examples=20)
@given(st.none() | st.integers(2, 5), st.floats(1, 5), st.integers(2, 30))
def test_each_span_tries_so_many_distinct_splits(count, growth, length):
    lengths = torch.tensor([length, 2])
    shortlists, widths = Shortlists(SplitChooser(3, count, growth), lengths), []

    def choose(chart, width):
        widths.append(width)
        splits = shortlists(chart, width)
        assert splits.shape == (2, length - width + 1, min(count or math.ceil(growth * math.log2(width)), width - 1))
        assert ((splits > 0) & (splits < width)).all()
        assert (splits.sort().values.diff() > 0).all()
        return splits

    with torch.no_grad():
        InsideOutside(torch.randn(2, length, 3), torch.randn(3, 3, 3), lengths, choose)
    assert widths == list(range(2, length + 1))


@pytest.mark.parametrize(("splits", "degree"), [(4, 2), (None, 3)])
def test_operations_are_a_polynomial_of_the_claimed_degree_in_length(splits, degree):
    model = new_module(LearnedChart, small_grammar(0), chart=LearnedChartOptions(splits=splits)).model
    counts = []
    for length in range(10, 51, 10):
        with FlopCounterMode(display=False) as counter:
            model.network(model.collator([["a"] * length]))
        counts.append(counter.get_total_flops())
    assert np.diff(counts, degree).all()
    assert not np.diff(counts, degree + 1).any()


def test_with_growing_splits_the_operations_are_linear_in_the_spans_and_the_splits_that_they_try():
    """So they grow as n² log n. No matrix product depends on the number of all splits."""
    model = new_module(LearnedChart, small_grammar(0), chart=LearnedChartOptions(growth=2)).model
    counts, terms = [], []
    for length in (9, 14, 23, 32, 45, 70):
        with FlopCounterMode(display=False) as counter:
            model.network(model.collator([["a"] * length]))
        counts.append(counter.get_total_flops())
        tried = sum((length - w + 1) * min(w - 1, math.ceil(2 * math.log2(w))) for w in range(2, length + 1))
        terms.append([1, length, length**2, tried])
    weights = np.linalg.lstsq(terms[:4], counts[:4])[0]
    np.testing.assert_allclose(np.array(terms) @ weights, counts, rtol=1e-6)


def test_with_growing_splits_a_sentence_s_chart_depends_on_neither_its_batch_nor_the_unseen_rules():
    model = new_module(LearnedChart, small_grammar(0), chart=LearnedChartOptions(growth=1.5)).model
    network, sentences = model.network, [list("abcabbacbcaacbba"), list("cabbabcacbabbcabacbbcab")]
    with torch.no_grad():
        for weight in network.parameters():
            weight += torch.randn_like(weight) / 100
        network.is_seen[:] = torch.rand(3, 3, 3) < 0.6
        alone = network.marginals(model.collator(sentences[:1]))[0]
        network.rules[~network.is_seen] += 0.02
        torch.testing.assert_close(network.marginals(model.collator(sentences))[0, :16, :17], alone)


@pytest.mark.parametrize("sharpness", [1, 1_024])
def test_the_best_tree_among_every_split_is_ckys_however_far_apart_the_scores_are(sharpness):
    grammar = small_grammar(0)
    sentences = np.random.default_rng(0).choice(list("abc"), (6, 40)).tolist()
    trees = [parse.tree for parse in ExactParser(grammar).parse(sentences)]
    rules = torch.full((3, 3, 3), -1e4)
    rules[tuple(torch.tensor(grammar.rules).T)] = torch.tensor(grammar.probabilities).float().log()
    words = torch.tensor(log_of(grammar.lexicon)[list(map(grammar.word_ids, sentences))]).float().clamp(min=-1e4)
    nodes = best_nodes(words * sharpness, rules * sharpness, rules > -1e4, torch.tensor([40] * 6), every_split)
    found = [(number, start, end, grammar.symbols[label]) for number, start, end, label in nodes.tolist()]
    assert {each for each in found if each[2] - each[1] > 1} == {
        (number, *phrase) for number, tree in enumerate(trees) for phrase in tree.phrases
    }


def test_the_best_tree_has_only_the_splits_that_were_chosen():
    torch.manual_seed(0)
    words, rules, lengths = torch.randn(2, 9, 3), torch.randn(3, 3, 3), torch.tensor([9, 4])
    nodes = best_nodes(words, rules, rules > 0, lengths, lambda chart, width: every_split(chart, width)[..., :1])
    phrases = [(number, start, end) for number, start, end, _ in nodes.tolist() if end - start > 1]
    assert phrases == [(0, start, 9) for start in range(8)] + [(1, start, 4) for start in range(3)]


def test_parsing_keeps_a_symbol_that_is_hundreds_of_nats_behind_the_best():
    model = new_module(LearnedChart, small_grammar(0)).model
    with torch.no_grad():
        # The root must be 0 -> 1 1, although each word is 200 nats likelier as symbol 2.
        model.network.encoder.scores[:] = torch.tensor([-900.0, -200.0, 0.0]) / SCORE_SCALE
        model.network.rules.fill_(-450 / SCORE_SCALE)[0, 1, 1] = 0
    tags = model.network.marginals(model.collator([["a", "b"]]))[0, :, 1]
    assert tags[:, 1].tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize("chart", [LearnedChartOptions(), LearnedChartOptions(growth=4)], ids=["all", "growing"])
@settings(max_examples=20)
@given(st.integers(0, 20), st.lists(WORDS, min_size=1, max_size=3))
def test_with_the_true_weights_the_loss_is_the_conditional_log_probability_and_the_trees_are_ckys(
    chart, seed, sentences
):
    grammar = small_grammar(seed)
    trees = [parse.tree for parse in ExactParser(grammar).parse(sentences) if parse.tree]
    if not trees:
        return
    module = new_module(LearnedChart, grammar, chart=chart)
    with torch.no_grad():
        module.network.encoder.scores[-3:] = torch.tensor(log_of(grammar.lexicon)).clamp(min=-60) / SCORE_SCALE
        module.network.rules.fill_(-60 / SCORE_SCALE)[tuple(grammar.rules.T)] = (
            torch.tensor(grammar.probabilities).float().log() / SCORE_SCALE
        )
    everything = [all_parses(grammar, tree.words) for tree in trees]
    wanted = sum(math.log(sum(parses.values()) / parses[tree]) for tree, parses in zip(trees, everything, strict=True))
    batch = module.model.collator([tree.words for tree in trees], trees)
    # The chooser of splits adds a loss of its own.
    assert chart.growth or module.network.loss(batch).item() == pytest.approx(wanted, abs=1e-3)
    # A rule that training never saw stays out, whatever its weight.
    module.network.is_seen[tuple(grammar.rules.T)] = True
    module.network.rules.data[~module.network.is_seen] = 0.1
    assert module.model.trees(batch, module.network(batch)) == trees


@pytest.fixture(scope="module")
def trained(cli, pcfg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("charts")

    def run(name):
        if not (folder / name).exists():
            flags = ["--data.grammar", pcfg / "g.pcfg", "--data.max_length", 10, "--data.longer_tests", "[14]"]
            flags += ["--data.dev_size", 60, "--data.test_size", 30, "--data.batch_tokens", 128]
            flags += ["--trainer.max_steps", 120, "--trainer.accelerator", DEVICE]
            flags += ["--data.train_grammars.max_length", 7] * (name == "grammar-reader")
            result = cli("fit", "--config", f"pcfg-{name}", *flags, "--output", folder / name)
            assert result.status == 0, result.err
        return folder / name

    return run


@pytest.mark.parametrize("name", MODELS)
def test_each_model_learns_and_predicts_past_a_line_that_is_too_long(cli, trained, name, tmp_path):
    figures = json.loads(cli("test", "--output", trained(name)).out)
    assert min(figures["test_raw_f1"], figures["test_11-14_f1"]) > 70
    predicted = cli("predict", "--output", trained(name)).out
    words = cli("treebank", "--words", "-", stdin=predicted).out
    (tmp_path / "words").write_text(f"{'w1 ' * 501}\n{words}")
    result = cli("predict", "--output", trained(name), "--data.predict", tmp_path / "words")
    assert (result.status, result.out, "line 1: the sentence has 501" in result.err) == (1, f"\n{predicted}", True)


@pytest.mark.parametrize("name", MODELS)
def test_each_models_trees_are_binary_whatever_the_words_and_the_decoder(trained, pcfg, name):
    parser, word = Parser.from_pretrained(trained(name)), read_grammar(pcfg / "g.pcfg").words[0]
    sentences = [[word], [], ["unknown", word], [word] * 40]
    for decoder in ("greedy", "confident", "cky"):
        parser.decoder = decoder
        for tree, words in zip(parser.parse(sentences), sentences, strict=True):
            assert len(tree.phrases) == max(0, len(words) - 1)
    with pytest.raises(InputError, match="sentence 1: the sentence has 501 words, and this model's limit is"):
        parser.parse([[word] * 501])


def test_training_notes_the_rules_of_its_trees(trained, pcfg):
    seen = {*map(tuple, load_model(trained("learned-chart")).network.is_seen.nonzero().tolist())}
    rules = {*map(tuple, read_grammar(pcfg / "g.pcfg").rules.tolist())}
    assert seen <= rules
    assert len(seen) > len(rules) / 3


@pytest.mark.parametrize("seed", range(3))
def test_renaming_the_symbols_only_renames_the_readers_chart(trained, pcfg, seed):
    grammar, model = read_grammar(pcfg / "g.pcfg"), load_model(trained("grammar-reader"))
    new_name = np.array([0, *1 + np.random.default_rng(seed).permutation(len(grammar.symbols) - 1)])
    rules = new_name[grammar.rules]
    order = np.lexsort(rules.T[::-1])
    lexicon = grammar.lexicon[:, new_name.argsort()]
    renamed = replace(grammar, rules=rules[order], probabilities=grammar.probabilities[order], lexicon=lexicon)
    charts = []
    for each in (grammar, renamed):
        model.use_grammar(each)
        with torch.no_grad():
            charts.append(model.network.marginals(model.collator([grammar.words[:9], grammar.words[9:13]])))
    torch.testing.assert_close(charts[1][..., new_name], charts[0], atol=1e-4, rtol=0)
    assert not torch.allclose(charts[1], charts[0], atol=0.1)
    torch.testing.assert_close(charts[0][:, :, 2:].sum((1, 2, 3)), torch.tensor([8.0, 3.0]))


def test_the_reader_parses_by_a_grammar_that_it_never_saw(cli, trained, tmp_path):
    run, other = trained("grammar-reader"), tmp_path / "other.pcfg"
    sizes = ["--nonterminals", 9, "--terminals", 80, "--binary-rules", 30, "--lexical-rules", 90, "--em-steps", 30]
    assert cli("grammar", "new", *sizes, "--seed", 3, "--output", other).status == 0
    words = cli("grammar", "sample", other, "--count", 40, "--max-length", 12).out
    (tmp_path / "gold").write_text(cli("cky", other, stdin=words).out)
    parsed = cli("parse", run, "--grammar", other, "--tokenized", stdin=words).out
    assert json.loads(cli("score", tmp_path / "gold", "--json", stdin=parsed).out)["f1"] > 80
    for source in (["--output", run], ["--ckpt_path", run / "checkpoints/last.ckpt", "--data.max_length", 10]):
        result = cli("validate", *source, "--data.grammar", other, "--data.dev_size", 40)
        assert json.loads(result.out)["val_raw_f1"] > 80, result.err
    Parser.from_pretrained(run, grammar=other).save_pretrained(tmp_path / "bound")
    assert cli("parse", tmp_path / "bound", "--tokenized", stdin=words).out == parsed


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_streamed_batch_is_numbered_by_its_own_grammar(key):
    reader = partial(stream_batch, GrammarStream(nonterminals=(3, 6), rules_per_symbol=(1, 9), max_length=6), 40)
    batch = reader(0, key)
    gold = Derivations.of(batch)
    used = torch.stack([gold.parent, gold.left, gold.right], 1)
    assert {*map(tuple, used.tolist())} <= {*map(tuple, batch.grammar.rules.tolist())}
    assert torch.equal(reader(0, key).subwords, batch.subwords)
    assert new_module(GrammarReader, small_grammar(0)).training_loss(batch).isfinite()


def test_wrong_calls_are_explained(cli, trained, toy, pcfg, tmp_path):
    fit, grammar = ["fit", "--output", tmp_path / "run", "--config"], ["--data.grammar", pcfg / "g.pcfg"]
    calls = {
        "learns a grammar's binary trees": [*fit, "pcfg-learned-chart", "--data.train", toy / "train.trees"],
        "at least 2": [*fit, "pcfg-learned-splits", *grammar, "--model.chart.splits", 1],
        "from 1 to 100": [*fit, "pcfg-learned-splits", *grammar, "--model.chart.growth", 0.5],
        "is for a GrammarReader": [*fit, "pcfg-learned-chart", *grammar, "--data.train_grammars.max_length", 9],
        "rising ranges": [*fit, "pcfg-grammar-reader", *grammar, "--data.train_grammars.nonterminals", "[9, 4]"],
        "only a grammar reader": ["parse", trained("learned-chart"), "--grammar", pcfg / "g.pcfg"],
    }
    for cause, call in calls.items():
        result = cli(*call)
        assert (result.status, cause in result.err) == (2, True), result.err
