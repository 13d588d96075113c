"""The open vocabulary, in the RNNG and both baselines."""

import math
import pickle
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given

from chartless import InputError, LanguageModel, Parser, SearchOptions
from chartless.models.rnng import word_layers
from chartless.models.rnng.batch import WordCollator
from chartless.models.rnng.kneser_ney import KneserNeyNetwork, NGramOptions
from chartless.models.rnng.lstm import LSTMNetwork, LSTMOptions
from chartless.models.rnng.model import RNNGModel, SequenceModel
from chartless.models.rnng.network import GenerativeOptions
from chartless.models.rnng.search.generation import generate
from chartless.models.rnng.subwords import Spellings, SubwordLexicon
from chartless.models.rnng.word_layers import Speller
from chartless.models.storage import load_model, save_model
from chartless.text.words import plain_form
from rnng_oracle import enumerated
from support import ANY_WORD

TEXT = ["the", "horse", "raced", "past", "the", "barns", "the", "horses", "raced", "the", "horse", '"', "n't"] * 2
LEXICON = SubwordLexicon.from_words([*TEXT, "once"], size=280, min_count=2)
SENTENCES = [["the", "blorf", "raced"], ["猫"], ["horses", "the"]]


def small_model(kind, **options):
    torch.manual_seed(0)
    if kind == "rnng":
        shape = GenerativeOptions(width=8, subwords=280, **{"order": "in-order", "max_open": 1} | options)
        model = RNNGModel.new(LEXICON, ["A"], shape)
    elif kind == "lstm":
        model = SequenceModel(LSTMNetwork(len(LEXICON), LSTMOptions(width=8, subwords=280)), WordCollator(LEXICON))
    else:
        network = KneserNeyNetwork.count([LEXICON.encode(TEXT)], len(LEXICON), NGramOptions(order=3, subwords=280))
        model = SequenceModel(network, WordCollator(LEXICON))
    model.network.eval()
    return model


@given(ANY_WORD)
def test_any_word_has_a_spelling_that_ends_only_at_its_end(word):
    subwords = LEXICON.spell(word)
    assert LEXICON.ends_word[subwords].tolist() == [*[False] * (len(subwords) - 1), True]
    if not {*word} & {*"`\u00ab\u00bb\u2018\u2019\u201c\u201d\u201e"}:
        assert LEXICON.decode(subwords * 2) == [plain_form(word)] * 2


def test_curly_straight_and_treebank_quotes_are_alike():
    assert LEXICON.encode(["\u201c", "\u201d", "``", "''", "n\u2019t"]) == LEXICON.encode([*'""""', "n't"])


def test_a_frequent_word_is_one_subword_and_only_repeated_words_are_known():
    assert [len(LEXICON.spell(word)) for word in ("the", "zq")] == [1, 3]
    assert [LEXICON.knows(word) for word in ("barns", "n\u2019t", "once", "blorf")] == [True, True, False, False]
    assert pickle.loads(pickle.dumps(LEXICON)) == SubwordLexicon.from_words([*TEXT, "once"], size=280, min_count=2)


@pytest.mark.parametrize("size", [7, 2_000])
def test_a_word_has_the_product_of_its_subwords_probabilities_which_each_sum_to_one(size):
    torch.manual_seed(0)
    speller, states = Speller(8, size), torch.randn(3, 8)
    words = [[size - 1, 2, size // 2, 5, 1], [3], [size // 5, 6]]
    found = speller(states, np.array([3, 1, 2]), Spellings.of(words))
    for state, word, log_prob in zip(states[:, None], [words[2], *words[:2]], found, strict=True):
        steps = torch.cat([speller.distribution(state, torch.tensor([word])[:, :at]) for at in range(len(word))])
        torch.testing.assert_close(steps.logsumexp(1), torch.zeros(len(word)))
        torch.testing.assert_close(log_prob, steps[range(len(word)), word].sum())


@pytest.mark.parametrize("kind", ["rnng", "lstm", "ngram"])
def test_a_saved_model_scores_a_word_alike_in_any_batch_and_before_any_words(kind, tmp_path):
    save_model(small_model(kind), tmp_path / "model")
    together = LanguageModel(small_model(kind)).surprisals(SENTENCES)
    loaded = LanguageModel(load_model(tmp_path / "model"))
    for words, expected in zip(SENTENCES, together, strict=True):
        assert loaded.surprisals([[*words, "unheard"]])[0][:-1] == pytest.approx(expected, rel=1e-5)
    (known,), (short,), (long,) = loaded.surprisals([["horse"], ["zq"], ["zqzqzq"]])
    assert known < short < long


def test_the_ngram_model_gives_a_word_the_probability_of_its_subwords():
    model, words = small_model("ngram"), SENTENCES[0]
    batch = model.collator([words])
    by_word = model.network(batch)[0]
    batch.words, batch.spellings = torch.tensor([LEXICON.encode(words)]), None
    batch.lengths = torch.tensor([batch.words.shape[1]])
    parts = model.network(batch)[0].split([*(len(LEXICON.spell(word)) for word in words), 1])
    torch.testing.assert_close(by_word, torch.stack([each.sum() for each in parts]))


@pytest.mark.parametrize("order", ["top-down", "in-order"])
def test_search_finds_the_enumerated_probability(order):
    model = small_model("rnng", order=order)
    found = LanguageModel(model, search=SearchOptions(particles=1_000)).score(SENTENCES)
    truth = [math.log(sum(enumerated(model, words).values())) for words in SENTENCES]
    assert [each.log_prob for each in found] == pytest.approx(truth, abs=1e-3)


@torch.no_grad()
def test_generated_words_come_as_often_as_their_probability_says():
    model, words = small_model("rnng", max_words=2), ["the", "horse", "athe"]
    bias = model.network.speller.bias.fill_(-30)
    bias[LEXICON.encode(words)] = torch.tensor([0.0, 0, -2, 0])
    drawn = generate(model.network, 4_000, np.random.default_rng(0), 200, LEXICON.ends_word)
    counts = Counter(tuple(LEXICON.decode(each.words)) for each in drawn)
    sentences = [each for size in (1, 2) for each in product(words, repeat=size)]
    expected = {each: sum(enumerated(model, each).values()) for each in sentences}
    assert sum(expected.values()) > 0.5
    assert {each: counts[each] / 4_000 for each in sentences} == pytest.approx(expected, abs=0.025)


def test_a_generated_word_is_never_empty_and_always_ends():
    model = small_model("rnng")
    with torch.no_grad():
        model.network.speller.bias[[0, *LEXICON.spell("a")[:1]]] = torch.tensor([50.0, 100])
    assert {word for tree in LanguageModel(model).sample(3, max_words=2) for word in tree.words} == {"a" * 49}


@pytest.mark.parametrize("kind", ["rnng", "lstm"])
def test_long_words_are_scored_in_pieces_with_the_same_result(kind, monkeypatch):
    model = LanguageModel(small_model(kind), device="cpu")
    whole = model.surprisals(SENTENCES)
    monkeypatch.setattr(word_layers, "_SUBWORDS_AT_ONCE", 2)
    assert model.surprisals(SENTENCES) == [pytest.approx(each, abs=1e-4) for each in whole]
    with pytest.raises(InputError, match="21 words make more than 20,000 subwords"):
        model.surprisals([["x" * 1_000] * 21])


def test_a_parser_reads_the_end_of_a_very_long_word():
    words = ["the", "x" * 30_000]
    assert list(Parser(small_model("rnng"), device="cpu").parse([words])[0].words) == words
