"""Sampled corpora: their labels, splits, cache and endless stream."""

from collections import Counter

import numpy as np
import pytest

from chartless import InputError
from chartless.datamodules import PCFGDataModule, samples
from chartless.datamodules.samples import FreshReader
from chartless.models.spans.batch import Collator
from chartless.models.spans.subwords import WordTokenizer
from chartless.models.spans.vocabulary import Vocabulary
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar_files import grammar_lines
from chartless.pcfg.sampling import Sampler
from support import AMBIGUOUS, all_parses, as_rank


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("CHARTLESS_CACHE", str(tmp_path / "cache"))

    def make(text=AMBIGUOUS, name="g.pcfg", **options):
        (tmp_path / name).write_text(text)
        sizes = {"train_size": 300, "dev_size": 40, "test_size": 40, "max_length": 8}
        return PCFGDataModule(grammar=str(tmp_path / name), **sizes | options)

    return make


@pytest.fixture
def sampled(monkeypatch):
    """Counts the corpora that were not found in the cache."""
    calls, real = [], samples.corpus_table
    monkeypatch.setattr(samples, "corpus_table", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def sentences(module, split):
    return {tree.words for tree in module.trees(split)}


def fresh_reader(module, batch_tokens):
    grammar = module.pcfg
    collator = Collator(WordTokenizer.from_words(grammar.words, 64), Vocabulary.from_symbols(grammar.symbols))
    return FreshReader(grammar, Sampler(grammar, *module.lengths), collator, batch_tokens)


def test_every_label_is_a_most_probable_tree(data):
    module = data(min_length=1, max_length=5)
    trees = module.trees("train")
    assert len(trees) == 300
    assert {len(tree.words) for tree in trees} <= {1, 2, 3, 4, 5}
    for tree in set(trees):
        parses = all_parses(module.pcfg, tree.words)
        assert parses[tree] == pytest.approx(max(parses.values()))


def test_splits_share_no_sentence_even_across_seeds_and_in_the_fresh_stream(data):
    modules = [data(seed=seed) for seed in range(3)]
    train, dev, test = (set().union(*(sentences(m, split) for m in modules)) for split in ("train", "dev", "test"))
    reader = fresh_reader(modules[0], 100)
    train |= {tuple(words) for key in range(40) for words in reader(key).sentences}
    # The language is so small that sentences repeat all the time.
    assert 5 < len(dev) < 60
    assert len(train | dev | test) == len(train) + len(dev) + len(test)


def test_the_cache_follows_the_grammars_content_and_the_settings(data, sampled):
    first = data().trees("train")
    reordered = "# a comment\n" + "\n".join(reversed(AMBIGUOUS.split("\n")))
    assert data(reordered, name="moved.pcfg", batch_tokens=9, dev_size=1).trees("train") == first
    assert len(sampled) == 1
    edited = AMBIGUOUS.replace("0.3 A -> a\n0.4", "0.1 A -> a\n0.6")
    changes = [{"text": edited}, {"seed": 1}, {"train_size": 299}, {"max_length": 7}, {"min_length": 3}]
    assert all(data(**change).trees("train") != first for change in changes)
    assert data(train_size=20).trees("train") == first[:20]


@pytest.mark.parametrize("kept", [0, 10, 2_000, -100])
def test_a_damaged_cache_is_sampled_again(data, tmp_path, kept):
    first = data().trees("train")
    (file,) = (tmp_path / "cache" / "pcfg").iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    assert data().trees("train") == first


def test_a_cache_that_cannot_be_written_only_warns(data, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file, not a folder")
    assert len(data().trees("dev")) == 40
    assert "cannot cache" in caplog.text


def test_the_same_settings_give_the_same_corpus_in_every_release(data):
    # A change here needs a new CORPUS_VERSION, or caches of two releases would disagree.
    assert [" ".join(tree.words) for tree in data().trees("dev")[:3]] == ["a b", "a b", "b a a b b a"]


def test_generator_settings_give_the_grammar_of_grammar_new(cli):
    sizes = {"nonterminals": 5, "terminals": 20, "binary_rules": 15, "lexical_rules": 30}
    written = cli("grammar", "new", "--seed", 3, *(f"--{key.replace('_', '-')}={n}" for key, n in sizes.items())).out
    assert list(grammar_lines(PCFGDataModule(grammar_seed=3, **sizes).pcfg))[1:] == written.splitlines()[2:]


def test_fresh_batches_are_labelled_by_cky_and_keep_the_lengths_distribution(pcfg):
    module = PCFGDataModule(grammar=str(pcfg / "g.pcfg"), min_length=4, max_length=12)
    reader = fresh_reader(module, 60)
    batches = [reader(key) for key in range(reader.batches_for(4_000))]
    assert all(batch.subwords.numel() <= 60 for batch in batches)
    lengths = Counter(len(words) for batch in batches for words in batch.sentences)
    assert lengths.total() == pytest.approx(4_000, rel=0.05)
    np.testing.assert_allclose(
        [lengths[n] / lengths.total() for n in range(13)], reader.sampler.distribution, atol=0.04
    )
    for batch in batches[:10]:
        trees = [parse.tree for parse in ExactParser(module.pcfg).parse(batch.sentences)]
        assert batch.gold_spans.equal(reader.collator(batch.sentences, trees).gold_spans)
    assert reader(0).sentences == batches[0].sentences


def test_no_epoch_or_process_repeats_a_fresh_batch_and_resuming_skips_none(data):
    def batches(epoch, rank, done=0):
        loader = as_rank(data(fresh=True, train_size=100, batch_tokens=200), rank, 2, (epoch, done)).train_dataloader()
        return [str(batch.sentences) for batch in loader]

    shares = [batches(epoch, rank) for epoch in range(3) for rank in range(2)]
    assert len({batch for share in shares for batch in share}) == 6 * len(shares[0]) > 6
    assert batches(1, 1, done=1) == shares[3][1:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "1 S -> A A\n1 A -> a"}, "too few distinct sentences"),
        ({"text": "1 S -> a"}, "no sentence of 2 to 8 words"),
        ({"text": "0.5 S -> a"}, "not normalised"),
        ({"min_length": 9}, "must be a range"),
        ({"min_length": -1}, "must be a range"),
        ({"train_size": 0}, "must be positive"),
        ({"longer_tests": [12, 10]}, "must rise"),
        ({"dev_size": 0}, "no dev split"),
    ],
)
def test_impossible_settings_name_their_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        [data(**options).table(split) for split in ("train", "dev", "test")]
