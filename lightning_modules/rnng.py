"""The discriminative and the generative recurrent neural network grammar (Dyer et al. 2016)."""

import logging
from typing import Any

import torch
from torch import Tensor
from torchmetrics import MeanMetric

from chartless.errors import InputError, check_choice
from chartless.lightning_modules.base import Metrics
from chartless.lightning_modules.optimization import AdamOptions
from chartless.lightning_modules.options import as_options
from chartless.lightning_modules.trainers import is_fitting
from chartless.lightning_modules.word_modules import WordModule
from chartless.metrics import Perplexity, SpanF1
from chartless.metrics.span_f1 import logged_scores
from chartless.models import Ability, Model
from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.model import Search, SearchOptions
from chartless.models.rnng.network import RNNG, GenerativeOptions, RNNGOptions
from chartless.models.storage import with_proposal
from chartless.trees.tree import NO_TAG, Tree

logger = logging.getLogger(__name__)


class RNNGModule(WordModule):
    """What both RNNGs share: they learn the gold trees' derivations, and are scored on the trees that they find."""

    def forward(self, batch: Any) -> Tensor:
        """Return each tree's `log p(tree | words)`, or if generative its `log p(words, tree)`, `(sentences,)`."""
        if (batch := self.collate(batch)).plan is None:
            raise InputError("an RNNG scores trees, and this batch has only words; to parse them, use Trainer.predict")
        log_probs: Tensor = self.network(batch.to(self.device))
        return log_probs

    def training_loss(self, batch: WordBatch) -> Tensor:
        if batch.derivable is not None and not batch.derivable.all():
            self.model.check_derivable(batch.trees)
            raise InputError("a training tree is beyond network.max_open or network.max_words; raise them")
        return super().training_loss(batch)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # A new model was checked as it was built. Under DDP, a later error in one rank would leave the others waiting.
        if self.is_trained and not self.data_info.grammar:
            self.model.check_derivable(self.data_info.train_trees())

    def new_metrics(self) -> Metrics:
        return super().new_metrics() | {"brackets": SpanF1(self.data_info.params)}

    def update_metrics(self, metrics: Metrics, batch: WordBatch) -> None:
        # A tree that the model cannot derive counts against its F1, but would make the perplexity infinite.
        metrics["perplexity"].update(self.network(batch)[batch.derivable], batch.lengths[batch.derivable])


class DiscriminativeRNNG(RNNGModule):
    """A model of `p(tree | words)`. It parses greedily, and can propose trees to a generative RNNG.

    Args:
        network: The network's size, dropout and limits.
        min_count: A word that occurs less often in training is always read as an unknown-word class. A word that
            occurs once is read as its class half of the time in training, so that the classes are learned.
        optimizer: The optimiser and its schedule.
    """

    network_type = RNNG
    monitor, mode = "val_f1", "max"

    def __init__(
        self, *, network: RNNGOptions = RNNGOptions(), min_count: int = 1, optimizer: AdamOptions = AdamOptions()
    ) -> None:
        if isinstance(network, GenerativeOptions):
            raise InputError("DiscriminativeRNNG takes RNNGOptions, not GenerativeOptions")
        super().__init__(min_count=min_count, optimizer=optimizer, network=as_options(RNNGOptions, network))

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return model.can(Ability.PROPOSE)

    def update_metrics(self, metrics: Metrics, batch: WordBatch) -> None:
        super().update_metrics(metrics, batch)
        metrics["brackets"].update(self.predict_step(batch, 0), batch.trees)

    def compute_metrics(self, metrics: Metrics) -> dict[str, Any]:
        return logged_scores(metrics["brackets"].compute()) | {"loss": metrics["perplexity"].compute().log()}

    def predict_step(self, batch: WordBatch, batch_idx: int, dataloader_idx: int = 0) -> list[Tree]:
        return [each.tree for each in self.model.read(batch, SearchOptions())]


class GenerativeRNNG(RNNGModule):
    """A model of `p(words, tree)`, which is both a parser and a language model.

    Search is slow, so `fit` validates by `val_joint_perplexity`, the perplexity of the gold trees with their words.
    `validate` and `test` also search, which gives F1 and the perplexity of the words alone.

    Args:
        network: The network's size, dropout and limits.
        min_count: A word that occurs less often in training is replaced by an unknown-word class.
        proposal: The run or folder of a discriminative RNNG, for importance sampling. `fit` saves a copy in the model.
        decoder: The search. If unset, `importance` when there is a proposal, and otherwise `particles`, or `beam` if
            one of its options is set.
        search: The size of the beam, or the number of samples.
        search_in_fit: Search in every validation too. `val_joint_perplexity` still chooses the best model.
        optimizer: The optimiser and its schedule.
    """

    network_type = RNNG
    monitor, mode = "val_joint_perplexity", "min"
    decoder: Any

    def __init__(
        self,
        *,
        network: GenerativeOptions = GenerativeOptions(),
        min_count: int = 2,
        proposal: str | None = None,
        decoder: Search | None = None,
        search: SearchOptions = SearchOptions(),
        search_in_fit: bool = False,
        optimizer: AdamOptions = AdamOptions(),
    ) -> None:
        if type(network) is RNNGOptions:
            raise InputError("GenerativeRNNG takes GenerativeOptions, not RNNGOptions")
        if decoder is not None:
            check_choice("decoder", decoder, Search)
        super().__init__(min_count=min_count, optimizer=optimizer, network=as_options(GenerativeOptions, network))
        self.proposal, self.decoder = proposal, decoder
        self.search, self.search_in_fit = as_options(SearchOptions, search), search_in_fit

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return model.can(Ability.GENERATE)

    @property
    def searches(self) -> bool:
        """Whether evaluation searches for trees, in the trainer's current call."""
        return self.search_in_fit or not is_fitting(self.trainer)

    def new_metrics(self) -> Metrics:
        return super().new_metrics() | {"words": Perplexity(), "samples": MeanMetric()}

    def update_metrics(self, metrics: Metrics, batch: WordBatch) -> None:
        super().update_metrics(metrics, batch)
        if not self.searches:
            return
        # A sentence over `max_words` has no derivation, so it only counts against F1.
        fitting = [tree for tree in batch.trees if len(tree.words) <= self.model.actions.max_words]
        longer = [tree for tree in batch.trees if len(tree.words) > self.model.actions.max_words]
        metrics["brackets"].update([Tree(tree.words, [NO_TAG] * len(tree.words), ()) for tree in longer], longer)
        if fitting:
            words = self.collate([tree.words for tree in fitting]).to(self.device)
            readings = self.model.read(words, self.search, self.decoder)
            metrics["brackets"].update([each.tree for each in readings], fitting)
            metrics["words"].update(torch.tensor([each.log_prob for each in readings]), words.lengths)
            if self.model.choose_decoder(self.decoder) == "importance":
                metrics["samples"].update(torch.tensor([each.effective_samples for each in readings]).to(self.device))

    def compute_metrics(self, metrics: Metrics) -> dict[str, Any]:
        joint = metrics["perplexity"].compute()
        scores = {"joint_perplexity": joint, "loss": joint.log()}
        if self.searches:
            scores |= logged_scores(metrics["brackets"].compute()) | {"perplexity": metrics["words"].compute()}
            if self.model.choose_decoder(self.decoder) == "importance":
                scores["effective_samples"] = metrics["samples"].compute()
        return scores

    def predict_step(self, batch: WordBatch, batch_idx: int, dataloader_idx: int = 0) -> list[Tree]:
        return [each.tree for each in self.model.read(batch, self.search, self.decoder)]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._take_proposal()

    def on_validation_start(self) -> None:
        if not is_fitting(self.trainer):
            self._take_proposal()

    def on_test_start(self) -> None:
        self._take_proposal()

    def on_predict_start(self) -> None:
        self._take_proposal()

    def _take_proposal(self) -> None:
        """Load `proposal` in place of the stored one. Any earlier, loading a checkpoint would undo this."""
        with_proposal(self.model, self.proposal).network.to(self.device)
        if self.searches and (unused := self.search.unused_by(self.search.decoder_for(self.model, self.decoder))):
            logger.warning("model.search.%s", unused)
