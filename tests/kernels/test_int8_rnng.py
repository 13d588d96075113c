"""An RNNG's search in int8, against the same search in torch."""

import pickle
import random

import pytest
import torch

from chartless import LanguageModel, SearchOptions
from chartless.cpu_features import LIMIT_VARIABLE, instruction_set
from chartless.models.rnng.model import RNNGModel
from chartless.models.rnng.network import GenerativeOptions
from chartless.models.rnng.subwords import SubwordLexicon
from rnng_oracle import small_rnng

pytestmark = pytest.mark.skipif(instruction_set() == "off", reason="the kernels need AVX2")

WORDS = [str(number) for number in range(1_100)]
_RANDOM = random.Random(0)
SENTENCES = [_RANDOM.choices(WORDS, k=_RANDOM.randint(1, 6)) for _ in range(12)]


def with_whole_words():
    """Two layers, all three summaries, the BiLSTM, and a softmax with bands."""
    model = small_rnng(True, words=WORDS, width=16, labels=("A", "B"), max_open=2)
    model.network.float()
    return model


def with_subwords():
    torch.manual_seed(0)
    shape = {"order": "in-order", "composition": "gated", "history": False, "words": False, "max_open": 2}
    lexicon = SubwordLexicon.from_words(WORDS * 2, size=400, min_count=2)
    return RNNGModel.new(lexicon, ["A", "B"], GenerativeOptions(width=48, subwords=400, **shape))


MODELS = pytest.mark.parametrize("make", [with_whole_words, with_subwords])


@pytest.mark.parametrize(
    ("make", "instructions"), [(with_whole_words, "vnni"), (with_subwords, "vnni"), (with_subwords, "avx2")]
)
def test_a_wide_search_gives_the_probabilities_of_fp32(make, instructions, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, instructions)
    model, search = make(), SearchOptions(beam=500, word_beam=500)
    fast, exact = (LanguageModel(model, device="cpu", precision=each, search=search) for each in ("auto", "fp32"))
    assert (fast.precision, exact.precision) == ("int8", "fp32")
    short = [words[:2] for words in SENTENCES]
    assert fast.surprisals(short) == [pytest.approx(each, abs=0.1) for each in exact.surprisals(short)]


@MODELS
def test_a_result_is_the_same_in_any_batch_on_any_threads_and_after_pickling(make, monkeypatch):
    model = LanguageModel(make(), device="cpu", search=SearchOptions(particles=10))
    alone = [model.score([words])[0] for words in SENTENCES]
    assert model.score(SENTENCES) == alone
    monkeypatch.setattr("chartless.inference.language_model._LEAST_WORDS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    assert pickle.loads(pickle.dumps(model)).score(SENTENCES) == alone
