import torch

from chartless.lightning_modules import SpanClassifier
from chartless.models.spans import UNSEEN, scores_in_chunks


class FocalParser(SpanClassifier):
    def __init__(self, *, gamma: float = 2.0, **options):
        super().__init__(**options)
        self.hparams["gamma"] = gamma  # so that checkpoints keep it

    def span_loss(self, batch, features):
        gold, total = batch.gold_labels(), 0
        for chunk, scores in scores_in_chunks(lambda spans: self.network.head(features.boundaries, spans), batch.index):
            losses = torch.nn.functional.cross_entropy(scores, gold[chunk], ignore_index=UNSEEN, reduction="none")
            doubt = (1 - torch.exp(-losses)).clamp(min=1e-9)
            total += (doubt ** self.hparams["gamma"] * losses).sum()
        return total
