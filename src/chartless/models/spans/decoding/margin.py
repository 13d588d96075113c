"""The chart parser's structured hinge loss (Stern et al. 2017, section 5)."""

import torch
from torch import Tensor

from chartless.models.spans.decoding.cky import best_binary_trees
from chartless.models.spans.decoding.decoders import ScoreSpans, summarise_spans
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.vocabulary import NULL


def margin_losses(score: ScoreSpans, index: SpanIndex, gold: Tensor, phrases: Tensor) -> Tensor:
    """Return for each sentence how far its best tree, plus that tree's Hamming cost, outscores the gold tree.

    Args:
        score: Gives `(spans, labels)`, with 0 for the null label.
        gold: The gold label of every span, `(spans,)`. One that the model lacks is negative, and counts as null.
        phrases: The numbers of the gold trees' spans. Finding them in `gold` would make the host wait for a GPU.
    """
    gold = gold.clamp(min=NULL)
    with torch.no_grad():
        values, labels = summarise_spans(score, index, lambda chunk, scores: _with_cost(scores, gold[chunk]).max(-1))
        rival = best_binary_trees(values, index)
    # Only the spans of the two trees are scored again, so the backward pass is linear in the sentence's length.
    spans = index.spans.select(torch.cat([rival, phrases]))
    chosen = score(spans).gather(1, torch.cat([labels[rival], gold[phrases]])[:, None]).squeeze(1)
    terms = torch.cat([chosen[: len(rival)] + (labels[rival] != gold[rival]), -chosen[len(rival) :]])
    return terms.new_zeros(len(index.lengths)).index_add(0, index.sentence[spans.first], terms).relu()


def _with_cost(scores: Tensor, gold: Tensor) -> Tensor:
    return (scores + 1).scatter_(1, gold[:, None], scores.gather(1, gold[:, None]))
