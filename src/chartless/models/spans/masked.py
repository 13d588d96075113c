"""Predicting hidden words, to pretrain a transformer (Khalighinejad et al., appendix E)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.models.base import Blueprint, Description
from chartless.models.provenance import Provenance
from chartless.models.spans.batch import Batch, Collator
from chartless.models.spans.encoder_model import EncoderModel
from chartless.models.spans.encoders.transformer import TransformerEncoder
from chartless.models.spans.subwords import SubwordTokenizer
from chartless.models.spans.vocabulary import Vocabulary
from chartless.pcfg.grammar import Grammar
from chartless.trees.tree import Tree


class MaskedNetwork(nn.Module):
    """A transformer under BERT's prediction head, whose output weights are the embeddings."""

    family: ClassVar[str] = "masked"
    summary: ClassVar[str] = "a masked language model, to start a parser from with --model.encoder.pretrained"

    def __init__(self, encoder: TransformerEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.transform = nn.Sequential(nn.Linear(encoder.width, encoder.width), nn.GELU(), nn.LayerNorm(encoder.width))
        self.bias = nn.Parameter(torch.zeros(encoder.embeddings.num_embeddings))

    def forward(self, batch: Batch, chosen: Tensor, mask_id: int) -> Tensor:
        """Hide some words' last subwords, and return the cross-entropy of each, `(chosen,)`.

        In training, as in BERT, a tenth are replaced at random instead and a tenth are left as they are.

        Args:
            chosen: Indices among the batch's words.
        """
        positions, subwords = batch.word_positions[chosen], batch.subwords.flatten()
        gold = subwords[positions]
        shown = torch.full_like(gold, mask_id)
        if self.training:
            draw = torch.rand(len(gold), device=gold.device)
            shown = shown.where(draw < 0.8, gold.where(draw < 0.9, torch.randint_like(gold, len(self.bias))))
        masked = subwords.scatter(0, positions, shown).view_as(batch.subwords)
        states = self.encoder(replace(batch, subwords=masked, word_positions=positions))
        logits = F.linear(self.transform(states), self.encoder.embeddings.weight, self.bias)
        return F.cross_entropy(logits, gold, reduction="none")


@dataclass
class MaskedModel(EncoderModel):
    """A pretrained transformer. It parses nothing until it is fine-tuned."""

    network: MaskedNetwork
    collator: Collator
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def over(cls, encoder: TransformerEncoder, tokenizer: SubwordTokenizer) -> Self:
        """Return the model that trains this encoder."""
        return cls(MaskedNetwork(encoder), Collator(tokenizer, Vocabulary(("",), ())))

    @classmethod
    def from_data(cls, blueprint: Blueprint, trees: Sequence[Tree], grammar: Grammar | None = None) -> Self:
        words = grammar.words if grammar else (word for tree in trees for word in tree.words)
        return cls.over(*cls.new_encoder(blueprint, words, closed=grammar is not None))

    @classmethod
    def from_description(cls, description: Description, *, for_cpu_parsing: bool = False) -> Self:
        encoder = TransformerEncoder.from_description(description["encoder"])
        return cls.over(encoder, cls.described_tokenizer(description))
