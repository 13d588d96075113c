"""chartless's span classifier, with its default head and decoder."""

from collections.abc import Sequence
from typing import cast

import torch
from timed_parser import TimedParser, Words, Workload

from chartless.inference.hardware import Precision
from chartless.inference.parser import Parser
from chartless.lightning_modules.span_classifier import SpanClassifier
from chartless.models.spans.batch import Batch, Collator
from chartless.models.spans.encoders.hugging_face import EncoderOptions, new_encoder
from chartless.models.spans.model import SpanModel
from chartless.models.spans.subwords import SubwordTokenizer
from chartless.models.spans.vocabulary import Vocabulary
from chartless.trees.reading import numbered_trees
from chartless.trees.tree import Tree


class Chartless(TimedParser):
    libraries = ("chartless", "torch", "transformers", "tokenizers")

    def __init__(self, encoder: str, workload: Workload, device: str) -> None:
        super().__init__(encoder, workload, device)
        self._module = module = SpanClassifier()
        self._vocabulary = Vocabulary(("", *workload.labels), tuple(workload.tags))
        word_encoder, self._tokenizer = new_encoder(EncoderOptions(name=encoder, pretrained=False), (), eager=False)
        self.network = module.network_type.build(word_encoder, self._vocabulary, module.network_options).to(device)
        module.adopt(self._model())
        self._loaded: Parser | None = None

    def _model(self) -> SpanModel:
        # A new tokenizer has an empty cache of words. A full one would flatter every pass after the first.
        tokenizer = SubwordTokenizer(self._tokenizer.backend, self._tokenizer.framing)
        return SpanModel(self.network, Collator(tokenizer, self._vocabulary), self._module.default_decoder)

    def set_biases(self, null: float, labels: Sequence[float]) -> None:
        self.network.head.output.bias.data.copy_(torch.tensor([null, *labels]))

    def load(self, precision: str, batch_tokens: int) -> None:
        self._loaded = Parser(
            self._model(), device=self.device, precision=cast(Precision, precision), batch_tokens=batch_tokens
        )

    def parse(self, sentences: list[Words], precision: str, batch_tokens: int) -> list[Tree]:
        if self._loaded is None:
            self.load(precision, batch_tokens)
        parser, self._loaded = cast(Parser, self._loaded), None
        return list(parser.parse(sentences))

    def count_phrases(self, tree: Tree) -> int:
        return len(tree.phrases)

    def collate(self, trees: list[str]) -> Batch:
        gold = [tree for _, tree in numbered_trees(enumerate(trees, 1), "the training batch")]
        batch: Batch = self._module.collate(gold)
        return batch

    def loss(self, batch: Batch, precision: str) -> torch.Tensor:
        self.network.encoder.train_in_int8(precision == "int8")
        batch = batch.to(torch.device(self.device))
        with torch.autocast(self.device, torch.bfloat16, enabled=precision == "bf16"):
            return self._module.loss(batch, self.network(batch))
