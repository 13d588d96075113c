from itertools import combinations, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chartless.models.spans.decoding import decoders
from chartless.models.spans.decoding.cky import best_binary_trees
from chartless.models.spans.decoding.decoders import decode, find_candidates
from chartless.models.spans.decoding.margin import margin_losses
from chartless.models.spans.index import SpanIndex
from support import binary_trees, crosses

LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=4)
SEEDS = st.integers(0, 10_000)


class Chart:
    """Random label scores for a batch, readable both as the decoders and as the oracles want them."""

    def __init__(self, lengths, seed, labels=3):
        self.lengths = lengths
        self.index = SpanIndex(torch.tensor(lengths))
        self.scores = torch.randn(len(self.index), labels, generator=torch.Generator().manual_seed(seed)).double()
        self.keys = list(zip(*(column.tolist() for column in self.index.locate(self.index.spans)), strict=True))

    def score(self, spans):
        return self.scores[self.index.find(*self.index.locate(spans))]

    def of(self, sentence):
        return {key[1:]: row for key, row in zip(self.keys, self.scores, strict=True) if key[0] == sentence}

    def decoded(self, decoder):
        chosen = decode(find_candidates(self.score, self.index), self.index, decoder)
        found = [(*self.keys[n], label) for n, label in zip(chosen.number.tolist(), chosen.label.tolist(), strict=True)]
        return [[span[1:] for span in found if span[0] == sentence] for sentence in range(len(self.lengths))]


@given(LENGTHS, SEEDS)
def test_cky_finds_the_best_binary_tree(lengths, seed):
    chart = Chart(lengths, seed)
    chosen = [chart.keys[number] for number in best_binary_trees(chart.scores[:, 0], chart.index).tolist()]
    for sentence, length in enumerate(lengths):
        scores = chart.of(sentence)
        best = max(binary_trees(0, length), key=lambda tree: sum(scores[span][0] for span in tree))
        assert sorted(key[1:] for key in chosen if key[0] == sentence) == sorted(best)


@pytest.mark.parametrize("seed", range(8))
def test_the_cky_decoder_equals_enumeration_of_all_labellings_that_are_trees(seed):
    chart = Chart([4, 1, 3], seed, labels=2)
    for sentence, found in enumerate(chart.decoded("cky")):
        scores = {span: row.log_softmax(-1).tolist() for span, row in chart.of(sentence).items()}
        labellings = [dict(zip(scores, labels, strict=True)) for labels in product(range(2), repeat=len(scores))]
        trees = [
            each for each in labellings if not any(crosses(*pair) for pair in combinations(filter(each.get, each), 2))
        ]
        best = max(trees, key=lambda tree: sum(scores[span][label] for span, label in tree.items()))
        assert sorted(found) == sorted((*span, label) for span, label in best.items() if label)


@pytest.mark.parametrize("decoder", ["greedy", "confident"])
@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=3), seed=SEEDS)
def test_the_cheap_decoders_equal_their_plain_descriptions(decoder, lengths, seed):
    chart = Chart(lengths, seed)
    for sentence, found in enumerate(chart.decoded(decoder)):
        scores = chart.of(sentence)
        spans = sorted((span for span in scores if scores[span].argmax()), key=lambda span: (span[0], -span[1]))
        queue = sorted(spans, key=lambda span: -scores[span].softmax(-1).max()) if decoder == "confident" else spans
        placed = []
        for span in queue:
            if not any(crosses(span, other) for other in placed):
                placed.append(span)
        assert found == [(*span, int(scores[span].argmax())) for span in spans if span in placed]


@pytest.mark.parametrize("decoder", ["greedy", "confident", "cky"])
def test_chunking_changes_nothing_and_all_null_gives_no_spans(decoder, monkeypatch):
    chart = Chart([7, 5], 0)
    whole = chart.decoded(decoder)
    monkeypatch.setattr(decoders, "_CPU_CHUNK", 4)
    assert len(list(decoders.scores_in_chunks(chart.score, chart.index))) > 1
    assert chart.decoded(decoder) == whole != [[], []]
    chart.scores[:, 0] = 100
    assert chart.decoded(decoder) == [[], []]


@given(LENGTHS, SEEDS)
def test_the_margin_loss_and_its_gradient_equal_enumeration(lengths, seed):
    chart = Chart(lengths, seed)
    free = chart.scores[:, 1:].clone().requires_grad_()
    chart.scores = torch.nn.functional.pad(free, (1, 0))
    gold = torch.tensor([(end % 3 if start == 0 else 0) for _, start, end in chart.keys])
    expected = []
    for sentence, length in enumerate(lengths):
        scores = chart.of(sentence)
        truth = {span: gold[chart.keys.index((sentence, *span))] for span in scores}
        costed = {span: (row + (torch.arange(3) != truth[span])).max() for span, row in scores.items()}
        rival = max(sum(costed[span] for span in tree) for tree in binary_trees(0, length))
        expected.append((rival - sum(scores[span][label] for span, label in truth.items())).relu())
    found, expected = margin_losses(chart.score, chart.index, gold, gold.nonzero()[:, 0]), torch.stack(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), free, retain_graph=True) for each in (found, expected))
    )
