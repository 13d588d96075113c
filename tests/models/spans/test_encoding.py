import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from chartless import InputError, Parser
from chartless.models.batching import bucket
from chartless.models.spans.batch import Collator
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.subwords import SubwordTokenizer
from chartless.models.spans.vocabulary import UNSEEN, Vocabulary
from support import ANY_WORD, tree_of

LETTERS = "abcdefgh"


@given(st.lists(st.integers(1, 7), min_size=1, max_size=5))
def test_the_index_holds_exactly_the_real_spans(lengths):
    index = SpanIndex(torch.tensor(lengths))
    located = index.locate(index.spans)
    expected = [[n, a, b] for n, length in enumerate(lengths) for a in range(length) for b in range(a + 1, length + 1)]
    assert torch.stack(located, 1).tolist() == expected
    assert index.find(*located).tolist() == list(range(len(expected)))


@given(st.lists(st.text(LETTERS, min_size=1, max_size=12) | ANY_WORD, min_size=1, max_size=60), st.integers(6, 40))
def test_windows_fit_and_give_each_word_its_last_subword_once(words, window):
    tokenizer = SubwordTokenizer.from_words(LETTERS, window)
    windows = tokenizer.windows(words)
    assert all(len(row.subwords) <= window for row in windows)
    read = [row.subwords[at] for row in windows for at in row.word_positions]
    assert read == [pieces[-1] for pieces in tokenizer.subwords(words)]
    assert (len(windows) == 1) == (tokenizer.size(words) <= window)


def test_words_of_a_long_sentence_keep_context_on_both_sides():
    windows = SubwordTokenizer.from_words(LETTERS, 42).windows(["a"] * 200)
    assert min(row.word_positions[0] for row in windows[1:]) > 10
    assert min(len(row.subwords) - row.word_positions[-1] for row in windows[:-1]) > 10


def test_a_word_and_a_sentence_have_a_bounded_number_of_subwords():
    tokenizer = SubwordTokenizer.from_words(LETTERS, 8_192)
    tokenizer.backend.model.max_input_chars_per_word = 1_000
    assert tokenizer.subwords(["a" * 500 + "b"])[0] == tokenizer.subwords(["a" * 128 + "b"])[0][-128:]
    assert tokenizer.windows(["a" * 10] * 2_000)
    with pytest.raises(InputError, match="2,000 words make more than the limit of 20,000 subwords"):
        tokenizer.windows(["a" * 10] * 1_999 + ["a" * 11])


def test_a_line_of_too_many_subwords_fails_alone(cli, runs):
    long = ["o" * 90] * 300
    result = cli("parse", runs(), "--tokenized", stdin=f"the owl\n{' '.join(long)}\nthe barn\n")
    assert (result.status, [bool(line) for line in result.out.splitlines()]) == (1, [True, False, True])
    assert "line 2: the sentence's 300 words make more than the limit of 20,000 subwords" in result.err
    with pytest.raises(InputError, match=r"sentence 2: .* subwords"):
        Parser.from_pretrained(runs()).parse([["owl"], long])


def test_quotes_and_dashes_that_a_vocabulary_lacks_are_read_in_ascii():
    tokenizer = SubwordTokenizer.from_words(['"', "n't", "n't", "--", "--", "...", "\u2013"], 64)
    saved = SubwordTokenizer(Tokenizer.from_str(tokenizer.backend.to_str()), tokenizer.framing)
    assert saved.subwords(["\u201c", "n\u2019t", "\u2014", "\u2026"]) == saved.subwords(['"', "n't", "--", "..."])
    assert saved.subwords(["\u2013"]) == [[saved.backend.token_to_id("\u2013")]]


def test_a_vocabulary_from_scratch_ignores_word_order_and_survives_pickling():
    words = ["owl", "owl", "barn", "[PAD]", "[PAD]"]
    one, other = SubwordTokenizer.from_words(words, 64), SubwordTokenizer.from_words(words[::-1], 64)
    assert one.subwords(words) == pickle.loads(pickle.dumps(other)).subwords(words)
    assert [len(pieces) for pieces in one.subwords(["owl", "barn", "[PAD]"])] == [1, 4, 1]
    assert one.subwords(["\u6771"]) == [[one.framing.unknown]]


@pytest.mark.parametrize(("binarize", "phrases"), [(False, 2), (True, 3)])
def test_gold_labels(binarize, phrases):
    tree = tree_of("(S (VP (V a) (NP (N b)) (N c)))")
    vocabulary = Vocabulary.from_trees([tree], binarize=binarize)
    collator = Collator(SubwordTokenizer.from_words(LETTERS, 16), vocabulary)
    labels = collator([tree.words], [tree]).gold_labels().tolist()
    assert [vocabulary.chains[label] for label in labels] == [[], [], ["S", "VP"], ["NP"], [], []]
    assert sum(map(bool, labels)) == phrases
    new = tree_of("(X (Y a))")
    batch = collator([new.words], [new])
    assert batch.gold_labels().tolist() == batch.gold_tags.tolist() == [UNSEEN]


@given(st.lists(st.integers(1, 50), max_size=40), st.integers(1, 100))
def test_buckets_hold_every_sentence_within_the_budget(sizes, budget):
    batches = bucket(range(len(sizes)), sizes, budget)
    assert sorted(number for batch in batches for number in batch) == list(range(len(sizes)))
    assert [sizes[number] for batch in batches for number in batch] == sorted(sizes)
    assert all(len(batch) == 1 or len(batch) * sizes[batch[-1]] <= budget for batch in batches)
