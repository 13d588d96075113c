"""benepar's chart parser, in its fastest form.

It has none of the two partitioned attention layers of the published English models, so that its encoder is the same
as the others'. Sentences are sorted by length, which `benepar.Parser.parse_sents` leaves to the caller.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import nltk
import torch
from benepar.nkutil import HParams
from benepar.parse_chart import ChartParser
from timed_parser import TimedParser, Words, Workload


@dataclass
class Example:
    """The interface of benepar's `BaseInputExample`."""

    words: Words
    tree: Any = None

    @property
    def space_after(self) -> list[bool]:
        return [True] * len(self.words)

    def pos(self) -> list[tuple[str, str]]:
        return [(word, "UNK") for word in self.words] if self.tree is None else self.tree.pos()


class Benepar(TimedParser):
    libraries = ("benepar", "torch_struct", "torch", "transformers", "tokenizers")

    def __init__(self, encoder: str, workload: Workload, device: str) -> None:
        super().__init__(encoder, workload, device)
        options = HParams(
            use_chars_lstm=False,
            use_pretrained=True,
            use_encoder=False,
            d_model=1024,
            d_label_hidden=256,
            predict_tags=True,
            d_tag_hidden=256,
            tag_loss_scale=5.0,
            # Some gold trees have several phrases under TOP.
            force_root_constituent=False,
        )
        labels = {label.replace(" ", "::"): number for number, label in enumerate(["", *workload.labels])}
        tags = {tag: number for number, tag in enumerate(workload.tags)}
        self.network = ChartParser(tags, labels, None, options, pretrained_model_path=encoder).to(device)

    def set_biases(self, null: float, labels: Sequence[float]) -> None:
        # The null label always scores 0.
        self.network.f_label[-1].bias.data.copy_(torch.tensor(labels) - null)

    def parse(self, sentences: list[Words], precision: str, batch_tokens: int) -> list[Any]:
        return list(self.network.parse([Example(words) for words in sentences], subbatch_max_tokens=batch_tokens))

    def collate(self, trees: list[str]) -> Any:
        examples = [Example(tree.leaves(), tree) for tree in map(nltk.Tree.fromstring, trees)]
        ((_, batch),) = self.network.encode_and_collate_subbatches(examples, subbatch_max_tokens=float("inf"))
        return batch

    def loss(self, batch: Any, precision: str) -> Any:
        return self.network.compute_loss(batch)
