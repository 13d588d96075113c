"""A span model's trees with their confidence, its alternatives, and its trees under constraints."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor

from chartless.models.base import ScoredTree
from chartless.models.spans.batch import Batch
from chartless.models.spans.decoding.constraints import Constraints, make_rules
from chartless.models.spans.decoding.decoders import DecodeOptions, ScoreSpans, scores_in_chunks
from chartless.models.spans.decoding.k_best import Found, k_best_trees
from chartless.models.spans.heads import Boundaries
from chartless.models.spans.index import SpanIndex, Spans
from chartless.models.spans.networks import Features, SpanNetwork
from chartless.models.spans.vocabulary import BINARY, NULL, Vocabulary
from chartless.trees.tree import NO_TAG, Span, Tree


class EncodedBatch:
    """A batch that the encoder has read once, and that can be decoded in any way."""

    def __init__(self, network: SpanNetwork, vocabulary: Vocabulary, batch: Batch) -> None:
        self.network, self.vocabulary, self.batch, self.features = network, vocabulary, batch, network(batch)

    def k_best(self, row: int, k: int, constraints: Constraints | None, options: DecodeOptions) -> list[ScoredTree]:
        """Return one sentence's best trees, by exact search."""
        (plain, index), words = self._sentence(row), self.batch.sentences[row]
        score, expected = self.counting(plain, index)
        rules = None if constraints is None else make_rules(constraints, len(words), self.vocabulary)
        found = k_best_trees(score, index, self.vocabulary, k, rules, options)
        probabilities = self._probabilities(found, plain)
        rated = []
        for total, phrases in found:
            chains = [(phrase, name) for phrase in phrases for name in self.vocabulary.chains[phrase[2]]]
            own = None if probabilities is None else [probabilities[phrase] for phrase, _ in chains]
            tree = Tree(words, self._tags[row], [Span(*phrase[:2], name) for phrase, name in chains], own)
            rated.append(ScoredTree(tree, confidence(tree, float(expected)), total))
        return rated

    def chart(self, row: int) -> tuple[Tensor, Tensor]:
        """Return for one sentence how probably each span is a phrase, and its best label, both `[start, end]`."""
        score, index = self._sentence(row)
        size, is_phrase = len(index.sentence) + 1, self._chain_sizes > 0
        probabilities, labels = torch.zeros(size, size), torch.zeros(size, size, dtype=torch.long)
        for chunk, scores in scores_in_chunks(score, index):
            first, last = (each.cpu() for each in index.spans.select(chunk))
            probabilities[first, last + 1] = (scores.softmax(-1) * is_phrase).sum(-1).float().cpu()
            labels[first, last + 1] = scores.masked_fill(~is_phrase, -torch.inf).argmax(-1).cpu()
        return probabilities.clamp(max=1), labels

    @cached_property
    def _tags(self) -> list[list[str]]:
        return best_tags(self.batch, self.features, self.vocabulary)

    @cached_property
    def _chain_sizes(self) -> Tensor:
        return torch.tensor(list(map(len, self.vocabulary.chains)), device=self.batch.lengths.device)

    def _sentence(self, row: int) -> tuple[ScoreSpans, SpanIndex]:
        """Return the scorer and the spans of one sentence alone."""
        start, lengths = int(self.batch.index.sentence_starts[row]), self.batch.lengths[row : row + 1]
        boundaries = Boundaries(*(each[start : start + int(lengths)] for each in self.features.boundaries))
        network, labels = self.network, self.vocabulary.labels
        binary = labels.index(BINARY) if network.gives_probabilities and BINARY in labels else None

        def score(spans: Spans) -> Tensor:
            scores: Tensor = network.head(boundaries, spans)
            if binary is not None:
                # A span that only binarisation made is no phrase either.
                scores[:, NULL], scores[:, binary] = scores[:, NULL].logaddexp(scores[:, binary]), -torch.inf
            return scores

        return score, SpanIndex(lengths)

    def counting(self, score: ScoreSpans, index: SpanIndex) -> tuple[ScoreSpans, Tensor]:
        """Wrap the scorer so that it also adds up how many phrases each sentence is expected to have.

        Returns the new scorer and the totals, which are complete once every span has been scored.
        """
        if self.vocabulary.normal_form or not self.network.gives_probabilities:
            return score, index.lengths - 1
        expected = torch.zeros(len(index.lengths), device=index.lengths.device)

        def counted(spans: Spans) -> Tensor:
            scores = score(spans)
            counts = scores.softmax(-1).mul_(self._chain_sizes).sum(-1)
            expected.index_add_(0, index.sentence[spans.first], counts.float())
            return scores

        return counted, expected

    def _probabilities(self, found: Sequence[Found], score: ScoreSpans) -> dict[tuple[int, int, int], float] | None:
        if not self.network.gives_probabilities:
            return None
        phrases = sorted({phrase for each in found for phrase in each.phrases})
        start, end, label = self.batch.lengths.new_tensor(phrases).view(-1, 3).unbind(1)
        values = score(Spans(start, end - 1)).softmax(-1).gather(1, label[:, None])
        return dict(zip(phrases, values.flatten().tolist(), strict=True))


def best_tags(batch: Batch, features: Features, vocabulary: Vocabulary) -> list[list[str]]:
    """Return each sentence's best tags."""
    if features.tags is None:
        return [[NO_TAG] * len(words) for words in batch.sentences]
    names = map(vocabulary.tags.__getitem__, features.tags.argmax(-1).tolist())
    return [list(islice(names, len(words))) for words in batch.sentences]


def confidence(tree: Tree, expected_phrases: float) -> float | None:
    """Return the tree's expected F1, from its phrases' probabilities and the expected size of the true tree.

    The root counts as a phrase that is always right, so that a tree with no other phrase can be confident too.
    """
    if tree.probabilities is None:
        return None
    return min(1.0, 2 * (1 + sum(tree.probabilities)) / (2 + len(tree.phrases) + expected_phrases))
