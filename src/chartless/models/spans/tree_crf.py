"""The tree CRF parser of Zhang, Zhou and Li (2020).

The paper is "Fast and Accurate Neural CRF Constituency Parsing", https://arxiv.org/abs/2008.03736.
"""

import math
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.models.spans import (
    NULL,
    UNSEEN,
    Batch,
    Boundaries,
    ConcatenationHead,
    Encoder,
    Features,
    HeadOptions,
    SpanIndex,
    SpanNetwork,
    Spans,
    SpanScores,
    Vocabulary,
)
from chartless.models.spans.tree_distribution import TreeDistribution, binary_brackets
from chartless.models.transfer import upload


class TreeCRFNetwork(SpanNetwork):
    """Parses in two stages: a CRF chooses the brackets of a binary tree, and a classifier labels each bracket.

    Label 0 marks a bracket that is no phrase: one that binarisation added, or a bare word.
    """

    family = "tree-crf"
    summary = "a tree CRF constituency parser, which finds brackets and then labels them"
    needs_only_word_vectors = True

    def __init__(self, encoder: Encoder, vocabulary: Vocabulary, *, head: HeadOptions) -> None:
        super().__init__(encoder, _Head(encoder.width, len(vocabulary.labels), head), encoder.width, vocabulary)

    def label_logits(self, stages: "_Stages", spans: Spans) -> Tensor:
        """Return the logits `(spans, labels)` of each span's label, given that it is a bracket."""
        return ConcatenationHead.forward(cast(_Head, self.head), stages.for_labels, spans)

    def negative_log_likelihood(self, batch: Batch, features: Features) -> Tensor:
        """Return the CRF's loss for the binarised gold trees plus their brackets' cross-entropy, summed."""
        stages, index = cast(_Stages, features.boundaries), batch.index
        gold = [(row, *span) for row, tree in enumerate(batch.trees) for span in binary_brackets(tree)]
        places = upload(list(np.array(gold, np.int64).T), index.lengths.device)
        numbers = index.find(*places)
        logits = self.label_logits(stages, index.spans.select(numbers))
        label_loss = F.cross_entropy(logits, batch.gold_labels()[numbers], ignore_index=UNSEEN, reduction="sum")
        return stages.brackets.log_partition().sum() - stages.brackets.scores[places].sum() + label_loss

    def dense_scores(self, batch: Batch) -> SpanScores:
        """Return each bracket's score plus its labels' log-probabilities, which define the model's distribution.

        Unlike in other networks, label 0 has a score of its own.
        """
        stages, index = cast(_Stages, self(batch).boundaries), batch.index
        places, brackets = index.locate(index.spans), stages.brackets.scores
        scores = brackets[places][:, None] + self.label_logits(stages, index.spans).log_softmax(-1)
        return SpanScores(scores.new_zeros(*brackets.shape, scores.shape[1]).index_put(places, scores), index.lengths)


class _Stages(Boundaries):
    """Boundaries for the decoders, with the two stages that they were made from, which training needs apart."""

    brackets: TreeDistribution
    for_labels: Boundaries


class _Head(ConcatenationHead):
    """Scores brackets by a biaffine map of their two boundaries, and labels them as the span classifier does.

    It gives decoders each span's log-probability of being a phrase with each label: the bracket's marginal times the
    label's probability. The rest of the probability goes to label 0.
    """

    def __init__(self, width: int, labels: int, options: HeadOptions) -> None:
        super().__init__(width, labels, options)
        nn.init.zeros_(self.output.bias)
        # Stands for the missing word before a sentence and after it.
        self.edge = nn.Parameter(torch.zeros(width))
        self.left, self.right = nn.Linear(width, self.hidden), nn.Linear(width, self.hidden)
        self.biaffine = nn.Linear(self.hidden, self.hidden)

    def bracket_scores(self, states: Tensor, index: SpanIndex) -> Tensor:
        """Return `[sentence, start, end]` from word vectors `(words, width)`."""
        count, half = len(index.lengths), states.shape[1] // 2
        words = self.edge.to(states.dtype).repeat(count, index.longest + 2, 1)
        words[index.sentence, index.position + 1] = states
        # A boundary joins half of the word before it and half of the word after it.
        posts = torch.cat([words[:, :-1, :half], words[:, 1:, half:]], -1).flatten(0, 1)
        left, right = self.biaffine(F.leaky_relu(self.left(posts), 0.1)), F.leaky_relu(self.right(posts), 0.1)
        scores: Tensor = left.view(count, -1, self.hidden) @ right.view(count, -1, self.hidden).mT
        return scores.to(torch.promote_types(scores.dtype, torch.float32)) / math.sqrt(self.hidden)

    def boundaries(self, states: Tensor, index: SpanIndex) -> Boundaries:
        brackets = TreeDistribution(self.bracket_scores(states, index), index.host_lengths)
        for_labels = super().boundaries(states, index)
        # Decoders take a sentence's rows apart from the batch, so each word carries its brackets' marginals by width.
        ends = index.position[:, None] + torch.arange(1, index.longest + 1, device=states.device)
        marginals = brackets.marginals()[index.sentence, index.position].gather(1, ends.clamp(max=index.longest))
        stages = _Stages(torch.cat([for_labels.first, marginals], 1), for_labels.last)
        stages.brackets, stages.for_labels = brackets, for_labels
        return stages

    def forward(self, boundaries: Boundaries, spans: Spans) -> Tensor:
        first, last = boundaries
        marginal = first[spans.first, self.hidden + spans.last - spans.first][:, None]
        logits = super().forward(Boundaries(first[:, : self.hidden].to(last.dtype), last), spans)
        labels = logits.softmax(-1) * marginal
        null = labels[:, : NULL + 1] + (1 - marginal).clamp(min=0)
        # The floor keeps every span possible, so that constraints can require it.
        return torch.cat([null, labels[:, NULL + 1 :]], 1).clamp(min=1e-30).log()
