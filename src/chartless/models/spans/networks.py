"""The three networks that score spans. They differ in where word vectors come from, and in the head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.errors import InputError
from chartless.limits import MAX_WORDS
from chartless.models.base import FAMILIES
from chartless.models.spans.batch import Batch
from chartless.models.spans.encoders.base import Encoder, at_words
from chartless.models.spans.factored_attention import FactoredAttention, FactoredAttentionOptions
from chartless.models.spans.heads import Boundaries, ConcatenationHead, FencepostHead, HeadOptions, SpanHead
from chartless.models.spans.vocabulary import NULL, Vocabulary
from chartless.user_code import stored_name


class Features(NamedTuple):
    """What a span network computes for each word: the head's `boundaries`, and any tag logits `(words, tags)`."""

    boundaries: Boundaries
    tags: Tensor | None


class SpanScores(NamedTuple):
    """The scores of all the spans of a batch, in the form that `TreeDistribution` takes.

    Attributes:
        scores: `[sentence, start, end, label]`, for the span `words[start:end]`. Label 0 means "no phrase" and scores
            0. So does every entry that is no span: padding, and where `start >= end`.
        lengths: The number of words in each sentence, `(sentences,)`.
    """

    scores: Tensor
    lengths: Tensor


class SpanNetwork(nn.Module):
    """An encoder, a span head and a tagger. Call it for `Features`, and then call `head` for the spans of interest.

    Attributes:
        family: Its key in `FAMILIES`, which saved models store. A subclass gets one of its own.
        summary: What it is, in a phrase for model cards and error messages.
        option_types: The dataclass of each keyword argument of the constructor. A saved model stores their values.
        differentiates_encoder: It predicts from gradients, so its encoder must allow a second backward pass.
        gives_probabilities: A softmax over a span's scores gives the probabilities of its labels.
        needs_only_word_vectors: It only ever calls its encoder, so a compiled encoder may take that one's place.
            A subclass might do more, so this is not inherited.
        max_words: The longest sentence that it takes.
    """

    family: ClassVar[str]
    summary: ClassVar[str] = "a constituency parser that scores spans"
    option_types: ClassVar[dict[str, type]] = {"head": HeadOptions}
    differentiates_encoder: ClassVar[bool] = False
    gives_probabilities: ClassVar[bool] = True
    needs_only_word_vectors: ClassVar[bool] = False
    max_words: int = MAX_WORDS

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.needs_only_word_vectors = vars(cls).get("needs_only_word_vectors", False)
        if not cls.__module__.startswith("chartless."):
            # With its parent's family, a user's network would be saved, and later loaded, as that parent.
            cls.family = vars(cls).get("family", stored_name(cls, FAMILIES))
            FAMILIES[cls.family] = cls

    def __init__(self, encoder: Encoder, head: SpanHead, tagger_width: int | None, vocabulary: Vocabulary) -> None:
        """Join the parts. If `tagger_width` is `None`, `word_states` must return the tags' logits themselves."""
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.tagger: nn.Module | None = None
        if vocabulary.tags:
            self.tagger = nn.Identity() if tagger_width is None else nn.Linear(tagger_width, len(vocabulary.tags))
        self.options: dict[str, Any] = {}

    @classmethod
    def build(cls, encoder: Encoder, vocabulary: Vocabulary, options: dict[str, Any]) -> "SpanNetwork":
        """Make a network of any family from a value for each of its `option_types`, which it keeps as `options`."""
        constructor: Callable[..., SpanNetwork] = cls
        network = constructor(encoder, vocabulary, **options)
        network.options = options
        return network

    @classmethod
    def prefers_fp32(cls) -> bool:
        """Tell whether it runs in fp32 unless it is told otherwise."""
        return cls.differentiates_encoder

    def check_length(self, words: int) -> None:
        if words > self.max_words:
            raise InputError(f"the sentence has {words:,} words, and this model's limit is {self.max_words:,}")

    def fix_for_parsing(self) -> None:
        """Drop whatever only training needs, to parse faster."""
        if self.differentiates_encoder:
            self.encoder.fix_for_parsing()

    def word_states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the vectors `(words, width)` that the head reads, and those that the tagger reads."""
        states = self.encoder(batch)
        return states, states

    def forward(self, batch: Batch) -> Features:
        for_spans, for_tags = self.word_states(batch)
        if getattr(self.head, "capitals", None) is not None:
            capitals = self.head.embed_capitals(batch.sentences)
            for_spans, for_tags = for_spans + capitals, for_tags + capitals
        return Features(
            self.head.project(for_spans, batch.index), None if self.tagger is None else self.tagger(for_tags)
        )

    def dense_scores(self, batch: Batch) -> SpanScores:
        """Return every label's score for every span, less the score of "no phrase". It is differentiable."""
        index = batch.index
        scores = self.head(self(batch).boundaries, index.spans)
        dense = scores.new_zeros(len(index.lengths), index.longest + 1, index.longest + 1, scores.shape[1])
        return SpanScores(dense.index_put(index.locate(index.spans), scores - scores[:, NULL, None]), index.lengths)


class ClassifierNetwork(SpanNetwork):
    """Labels each span on its own, from the encoder's last layer (Khalighinejad et al., eq. 1)."""

    family = "span"
    summary = "a constituency parser that labels every span on its own"
    needs_only_word_vectors = True

    def __init__(self, encoder: Encoder, vocabulary: Vocabulary, *, head: HeadOptions) -> None:
        super().__init__(
            encoder, ConcatenationHead(encoder.width, len(vocabulary.labels), head), encoder.width, vocabulary
        )


@dataclass(frozen=True, kw_only=True)
class GradientOptions:
    """How gradients become word vectors.

    Args:
        include_embeddings: Average the gradient at the embeddings too, as the authors' code does. The paper does not.
        normalize: Standardise each word's gradient. The paper does not, so its scale shrinks with sentence length.
    """

    include_embeddings: bool = False
    normalize: bool = True


class GradientNetwork(SpanNetwork):
    """Labels each span from the gradient of a learned score of the sentence. Equation 2 of Khalighinejad et al.:

        score(x) = FFN(mean over i of h_i)
        g_i = mean over the layers l of ∂ score(x) / ∂ h_i^(l)
        p(label | i, j) = softmax(FFN([g_i[:d/2]; g_j[d/2:]]))

    This mirrors CKY, whose best tree is the gradient of that tree's score with respect to the chart.
    """

    family = "gradient"
    summary = "a constituency parser that labels spans from the gradient of a sentence's score"
    option_types: ClassVar[dict[str, type]] = {"head": HeadOptions, "gradient": GradientOptions}
    differentiates_encoder = True

    def __init__(
        self, encoder: Encoder, vocabulary: Vocabulary, *, head: HeadOptions, gradient: GradientOptions
    ) -> None:
        width = encoder.width
        super().__init__(encoder, ConcatenationHead(width, len(vocabulary.labels), head), width, vocabulary)
        self.gradient = gradient
        # The last two layers have no bias: it would only shift the score, so it would never get a gradient, and DDP
        # raises an error for unused parameters.
        self.scorer = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width, bias=False), nn.Linear(width, 1, bias=False)
        )

    def sentence_scores(self, states: Tensor, batch: Batch) -> Tensor:
        """Return score(x) `(sentences,)` from the last layer's `(words, width)`, pooled over real words only."""
        sums = states.new_zeros(len(batch.lengths), states.shape[-1]).index_add(0, batch.index.sentence, states)
        scores: Tensor = self.scorer(sums / batch.lengths[:, None])
        return scores.squeeze(-1)

    def word_states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        learning = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            # Autograd refuses tensors that were made in inference mode, but not their copies.
            batch = batch if learning else batch.to(batch.subwords.device, copy=True)
            layers = self.encoder.layer_states(batch)[0 if self.gradient.include_embeddings else 1 :]
            states = at_words(layers[-1], batch)
            # Sentences do not interact, so the gradient of the sum holds each one's own.
            gradients = torch.autograd.grad(self.sentence_scores(states, batch).sum(), layers, create_graph=learning)
        features = torch.stack([at_words(gradient, batch) for gradient in gradients]).mean(0)
        if self.gradient.normalize:
            features = F.layer_norm(features, features.shape[-1:], eps=1e-12)
        return features, states


class ChartNetwork(SpanNetwork):
    """Scores spans for CKY to add up (Kitaev et al. 2019)."""

    family = "chart"
    summary = "a chart parser, trained with a margin loss and decoded by CKY"
    needs_only_word_vectors = True
    option_types: ClassVar[dict[str, type]] = {"head": HeadOptions, "factored_attention": FactoredAttentionOptions}
    gives_probabilities = False

    def __init__(
        self,
        encoder: Encoder,
        vocabulary: Vocabulary,
        *,
        head: HeadOptions,
        factored_attention: FactoredAttentionOptions,
    ) -> None:
        width = factored_attention.width if factored_attention.layers else encoder.width
        super().__init__(encoder, FencepostHead(width, len(vocabulary.labels), head), width, vocabulary)
        self.attention = FactoredAttention(encoder.width, factored_attention) if factored_attention.layers else None

    def word_states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        states = self.encoder(batch)
        if self.attention is not None:
            states = self.attention(states, batch.index)
        return states, states
