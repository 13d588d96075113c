"""The LSTM and Kneser-Ney baselines, and the perplexity metric."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chartless import LanguageModel
from chartless.metrics import Perplexity
from chartless.models.rnng.batch import WordCollator
from chartless.models.rnng.kneser_ney import KneserNeyNetwork, NGramOptions
from chartless.models.rnng.lexicon import UNKNOWN, Lexicon
from chartless.models.rnng.lstm import LSTMNetwork, LSTMOptions
from chartless.models.rnng.model import SequenceModel

LEXICON = Lexicon(("a", "b", "c", UNKNOWN))
SENTENCES = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=6), min_size=1, max_size=8)


def counted(sentences, order, lexicon=LEXICON):
    network = KneserNeyNetwork.count(list(map(lexicon.encode, sentences)), len(lexicon), NGramOptions(order=order))
    return SequenceModel(network, WordCollator(lexicon))


def lstm():
    torch.manual_seed(0)
    return SequenceModel(LSTMNetwork(len(LEXICON), LSTMOptions(width=8)).eval(), WordCollator(LEXICON))


def plain_kneser_ney(sentences, order, tokens):
    """Chen and Goodman's recursion over dictionaries. Returns `p(the n-gram's last word | those before it)`."""
    padded = [("<s>", *words, "</s>") for words in sentences]
    seen = Counter(each[at : at + n] for each in padded for n in range(1, order + 1) for at in range(len(each) - n + 1))
    del seen["<s>",]
    before = Counter(gram[1:] for gram in seen)
    counts = {gram: n if len(gram) == order or gram[0] == "<s>" else before[gram] for gram, n in seen.items()}

    def discount(size, count):
        n = Counter(value for gram, value in counts.items() if len(gram) == size)
        values = [0.5, 1, 1.5]
        if all(n[k] for k in (1, 2, 3, 4)):
            estimates = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
            values = estimates if min(estimates) > 0 else values
        return [0, *values][min(count, 3)]

    def probability(gram):
        if not gram:
            return 1 / tokens
        rivals = [count for other, count in counts.items() if other[:-1] == gram[:-1]]
        if not rivals:
            return probability(gram[1:])
        count, freed = counts.get(gram, 0), sum(n * discount(len(gram), each) for each, n in Counter(rivals).items())
        return (count - discount(len(gram), count) + freed * probability(gram[1:])) / sum(rivals)

    return probability


def assert_is_plain(training, others, order, lexicon=LEXICON):
    model, plain = counted(training, order, lexicon), plain_kneser_ney(training, order, len(lexicon) + 1)
    for words, found in zip(others, model.network(model.collator(others)).exp().tolist(), strict=True):
        padded = ("<s>", *words, "</s>")
        expected = [plain(padded[max(0, end - order) : end]) for end in range(2, len(padded) + 1)]
        assert found == pytest.approx(expected + [1] * (len(found) - len(expected)), rel=1e-5)


@given(SENTENCES, SENTENCES, st.integers(1, 5))
def test_kneser_ney_is_the_plain_recursion(training, others, order):
    assert_is_plain(training, [*others, training[0], ["z", "a"]], order)


def test_kneser_ney_estimates_its_discounts_on_a_larger_corpus():
    draw = np.random.default_rng(0)
    sentences = [[f"w{word}" for word in draw.zipf(1.6, draw.integers(1, 9))] for _ in range(300)]
    assert_is_plain(sentences, sentences[:6], 3, Lexicon.from_words(sum(sentences, []), min_count=1))  # noqa: RUF017


def test_kneser_ney_on_a_corpus_small_enough_to_work_out():
    # a and the end follow one word each, and b two; the fallback discounts free half of those four counts.
    unigram_b = (2 - 1) / 4 + 0.5 / 5
    model = counted([["a", "b"], ["b"]], 2)
    assert model.network(model.collator([["a", "b"]]))[0, 1].exp() == pytest.approx((1 - 0.5) + 0.5 * unigram_b)


@pytest.mark.parametrize("model", [lstm(), counted([list("abcab"), list("abb"), list("c")], 5)], ids=["lstm", "5-gram"])
def test_the_next_word_or_the_end_has_probability_one(model):
    with torch.no_grad():
        for prefix in product("ab?", repeat=3):
            log_probs = model.network(model.collator([list(prefix), *([*prefix, word] for word in "abc?")]))
            assert log_probs[:, 3].exp().sum() == pytest.approx(1)


def test_an_lstms_surprisals_use_no_later_word_and_leave_out_only_the_end():
    model = lstm()
    scorer = LanguageModel(model, device="cpu")
    longer, shorter, blank = scorer.surprisals([list("abca"), list("ab"), []])
    assert (longer[:2], blank) == (pytest.approx(shorter), [])
    end = model.network(model.collator([list("ab")]))[0, 2].item()
    assert scorer.score([list("ab")])[0].log_prob == pytest.approx(end - sum(shorter) * math.log(2))


def test_perplexity_counts_each_word_and_each_end_over_all_batches():
    metric = Perplexity()
    metric.update(torch.tensor([1 / 7**4, 1 / 7**2]).log(), torch.tensor([3, 1]))
    assert metric.compute() == pytest.approx(7)
    metric.update(torch.tensor([1 / 28**6]).log(), torch.tensor([5]))
    assert metric.compute() == pytest.approx(14)
    metric.update(torch.tensor([-math.inf]), torch.tensor([2]))
    assert metric.compute() == math.inf
