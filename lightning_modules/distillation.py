"""A small span classifier that learns from a trained one."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from chartless.errors import InputError
from chartless.kernels.compiled import compile_model, is_compilable
from chartless.kernels.llvm_builder import LANES
from chartless.lightning_modules.base import ParserModule
from chartless.lightning_modules.optimization import OptimizerOptions
from chartless.models import Ability
from chartless.models.spans import Batch, Decoder, HeadOptions, SpanModel, scores_in_chunks
from chartless.models.spans.encoders.hugging_face import EncoderOptions, rebuild_encoder
from chartless.models.spans.encoders.pruning import prune
from chartless.models.spans.networks import ClassifierNetwork
from chartless.models.spans.vocabulary import UNSEEN, UNTAGGED
from chartless.models.storage import load_model
from chartless.models.transfer import can_overlap
from chartless.trees.tree import Tree

# How many sentences are used to choose the feed-forward units to keep, and how many of them make a batch.
_SAMPLE, _SAMPLE_BATCH = 128, 4

_OPTIONS_OF_A_CUT_STUDENT = ("layers", "dropout", "attention_dropout", "freeze_embeddings", "int8_training")


class DistilledClassifier(ParserModule):
    """A span classifier that learns a teacher's label and tag probabilities, on trees and `data.unlabelled` text.

    Args:
        teacher: A span parser's run, model folder or Hugging Face Hub id. Only training needs it.
        encoder: The student's transformer. Without a `name`, the student is a copy of the teacher, cut to `layers`.
        feedforward: Also cut that copy's feed-forward layers down to this many units.
        gold_weight: The gold label's share of the target distribution, for sentences that have a tree.
        head: The span and tag heads, if the encoder has a `name`. The labels and tags are always the teacher's.
        optimizer: The optimiser and its schedule.
        decoder: How scores become trees. If unset, `confident`.
    """

    network_type = ClassifierNetwork
    learns_from_text = True
    # A student's labels and tags are its teacher's, whatever the training trees hold.
    needs_every_label = False

    def __init__(
        self,
        *,
        teacher: str | None = None,
        encoder: EncoderOptions = EncoderOptions(),
        feedforward: int | None = None,
        gold_weight: float = 0.5,
        head: HeadOptions = HeadOptions(),
        optimizer: OptimizerOptions = OptimizerOptions(),
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options={"head": head})
        if not 0 <= gold_weight <= 1 or (feedforward is not None and (feedforward < 1 or feedforward % LANES)):
            raise InputError(f"gold_weight must be from 0 to 1, and feedforward a positive multiple of {LANES}")
        self.teacher, self.feedforward, self.gold_weight = teacher, feedforward, gold_weight

    def new_model(self, trees: list[Tree]) -> SpanModel:
        model, options = self._load_teacher(), self.encoder_options
        head = self.network_options["head"]
        if options.name is not None:
            if self.feedforward is not None:
                raise InputError("feedforward cuts the teacher down, so it must be null with encoder.name")
            if head.binarize or not head.tags:
                raise InputError("a student has its teacher's labels and tags, so leave head.binarize and head.tags")
            return SpanModel.from_vocabulary(self.blueprint, model.collator.vocabulary, ())
        own = {name: getattr(options, name) for name in _OPTIONS_OF_A_CUT_STUDENT}
        if head != HeadOptions() or options != EncoderOptions(**own):
            raise InputError(
                "a student that is cut from its teacher takes no head options, and of encoder's only "
                f"{', '.join(own)}; name another as model.encoder.name"
            )
        if model.family != ClassifierNetwork.family:
            raise InputError("only a span classifier can be cut down; name the student as model.encoder.name")
        sample = [tree.words for tree in trees[:: -(-len(trees) // _SAMPLE)]]
        batches = [model.collator(sample[at : at + _SAMPLE_BATCH]) for at in range(0, len(sample), _SAMPLE_BATCH)]
        prune(model.network.encoder, options, self.feedforward, batches)
        # Rebuild the pruned encoder from its configuration, so that it is exactly what loading will build later.
        encoder = rebuild_encoder(model.network.encoder.describe(), eager=False)
        encoder.load_state_dict(model.network.encoder.state_dict())
        encoder.transformer.name_or_path = model.provenance.encoder or ""
        model.network.encoder = encoder
        model.network.train()
        return replace(model, decoder=self.default_decoder)

    def new_grammar_model(self, grammar: Any) -> SpanModel:
        raise InputError("distillation needs a treebank, not a grammar")

    def training_loss(self, batch: Batch) -> Tensor:
        teacher, index = self._teacher, batch.index
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            taught = teacher.network(teacher.collator(batch.sentences).to(self.device))
        features, gold = self.network(batch), batch.gold_labels()
        # Unlabelled text has no gold tree, so its spans must not be trained towards "not a phrase".
        is_text = torch.tensor([tree.tags[0] == UNTAGGED for tree in batch.trees])
        is_text = is_text.to(self.device, non_blocking=can_overlap(self.device))
        gold.masked_fill_(is_text[index.sentence[index.spans.first]], UNSEEN)
        loss = 0.0 if features.tags is None else self._loss(features.tags, taught.tags, batch.gold_tags)
        for chunk, scores in scores_in_chunks(lambda spans: self.network.head(features.boundaries, spans), index):
            with torch.no_grad():
                wanted = teacher.network.head(taught.boundaries, index.spans.select(chunk))
            loss = loss + self._loss(scores, wanted, gold[chunk])
        return torch.as_tensor(loss) / len(batch.gold_tags)

    def _loss(self, scores: Tensor, taught: Tensor, gold: Tensor) -> Tensor:
        """Return the summed cross-entropy against a mixture of the teacher's probabilities and the gold label."""
        share = (gold != UNSEEN)[:, None] * self.gold_weight
        target = (taught.float().softmax(-1) * (1 - share)).scatter_add_(1, gold.clamp(min=0)[:, None], share)
        return F.cross_entropy(scores, target, reduction="sum")

    def on_train_start(self) -> None:
        # Load the teacher now, so that under DDP all ranks find any fault in it before one waits for another.
        _ = self._teacher
        super().on_train_start()

    def teardown(self, stage: str) -> None:
        # The teacher's compiled kernels cannot be pickled, and the next `fit` may be on another device.
        vars(self).pop("_teacher", None)

    @cached_property
    def _teacher(self) -> SpanModel:
        model = self._load_teacher()
        if model.collator.vocabulary != self.model.collator.vocabulary:
            raise InputError(f"the teacher {self.teacher} has other labels or tags than the student")
        model.network.to(self.device).eval().fix_for_parsing()
        if not is_compilable(model, self.device):
            return model
        return compile_model(model, int8=True) or model

    def _load_teacher(self) -> SpanModel:
        if self.teacher is None:
            raise InputError("distillation needs a trained parser as --model.teacher")
        model = load_model(self.teacher, able_to=Ability.SCORE_SPANS)
        if not model.can(Ability.SPAN_PROBABILITIES):
            raise InputError(f"the teacher {self.teacher} is a chart parser, which gives no probabilities to learn")
        return model
