"""The tree CRF parser."""

from typing import cast

from torch import Tensor

from chartless.lightning_modules.span_classifier import SpanClassifier
from chartless.models.spans import Batch, Features
from chartless.models.spans.tree_crf import TreeCRFNetwork


class TreeCRF(SpanClassifier):
    """The parser of Zhang, Zhou and Li (2020): a CRF over unlabelled binary trees, and then a label for each bracket.

    It decodes from the brackets' marginals (minimum Bayes risk), and gives n-ary trees with a probability for each
    phrase. `TreeDistribution(*module(batch))` is its distribution over labelled binary trees.
    """

    network_type = TreeCRFNetwork
    default_decoder = "cky"

    def span_loss(self, batch: Batch, features: Features) -> Tensor:
        return cast(TreeCRFNetwork, self.network).negative_log_likelihood(batch, features)
