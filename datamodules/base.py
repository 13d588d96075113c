"""The base class of the datamodules: loaders over tables of trees."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import datasets
import torch
import torch.distributed as dist
from pytorch_lightning import LightningDataModule, Trainer

from chartless.datamodules.batching import Batches, EvaluationOrder, TrainingOrder
from chartless.datamodules.loaders import BatchLoader, RankSampler, loader_of
from chartless.datamodules.tables import read_batch, rows_to_trees, sentence_table
from chartless.distributed import failing_together, gathered
from chartless.errors import InputError
from chartless.files import STDIN, source_name
from chartless.models import Model
from chartless.models.handover import DataInfo, RawCollator
from chartless.text.sentences import Sentence, read_sentences
from chartless.trees.corpora import Split
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)


class TreeDataModule(LightningDataModule):
    """Makes batches from the splits that a subclass gives in `table`.

    Until a module has called `connect`, batches hold only plain words and trees, which every module accepts.

    Attributes:
        start: The epoch, and the batch within it, at which training begins.
        unparsable_lines: How many lines of `sentences` were left blank because of an error.
    """

    def __init__(
        self, *, predict: str | None, encoding: str | None, batch_tokens: int, eval_batch_tokens: int, num_workers: int
    ) -> None:
        super().__init__()
        if min(batch_tokens, eval_batch_tokens) < 1 or num_workers < 0:
            raise InputError("batch_tokens and eval_batch_tokens must be positive, and num_workers 0 or more")
        self.predict, self.encoding, self.num_workers = predict, encoding, num_workers
        self.batch_tokens, self.eval_batch_tokens = batch_tokens, eval_batch_tokens
        self.save_hyperparameters("batch_tokens")
        self.prepare_data_per_node = False
        self.start, self.unparsable_lines = (0, 0), 0
        self.collator: Any = RawCollator()
        self._model: Model | None = None
        self._order_seed: int | None = None

    def has(self, split: Split) -> bool:
        """Tell whether there is such a split, without reading it."""
        raise NotImplementedError

    def table(self, split: Split) -> datasets.Dataset:
        """Return a split, with the columns `words`, `tags`, `starts`, `ends` and `labels`."""
        raise NotImplementedError

    def trees(self, split: Split) -> list[Tree]:
        """Return the trees of a split: `train`, `dev` or `test`."""
        return rows_to_trees(self.table(split)[:])

    def describe(self) -> DataInfo:
        """Return what a module may know of this data."""
        train, dev, test = (partial(self._stream, split) for split in get_args(Split))
        return DataInfo(train, dev, test, predict_file=self.predict)

    def _stream(self, split: Split) -> Iterator[Tree]:
        for rows in self.table(split).iter(batch_size=1_000) if self.has(split) else ():
            yield from rows_to_trees(rows)

    def connect(self, model: Model, trainer: Trainer | None, start: tuple[int, int]) -> None:
        """Make batches for this model and this trainer's rank from now on. Every rank must call this."""
        if model is not self._model:
            vars(self).pop("sentences", None)
        self._model, self.collator, self.trainer, self.start = model, model.collator, trainer or self.trainer, start
        if self._order_seed is None and trainer is not None:
            # All ranks must shuffle alike, but their seeds differ unless the user has set one, so use rank 0's.
            self._order_seed = gathered(torch.initial_seed(), self.ranks)[0]

    @property
    def rank(self) -> int:
        return self.trainer.global_rank if self.trainer else dist.get_rank() if dist.is_initialized() else 0

    @property
    def ranks(self) -> int:
        return self.trainer.world_size if self.trainer else dist.get_world_size() if dist.is_initialized() else 1

    @cached_property
    def sentences(self) -> datasets.Dataset:
        """The input of `predict`. A line that is blank, faulty or beyond the model's limits has no words."""
        lines = list(map(self._within_limits_of_model, self._lines))
        place = "test tree" if self.predict is None else f"{source_name(self.predict)}, line"
        for line in lines:
            if line.error:
                logger.error("%s %d: %s", place, line.number, line.error)
        self.unparsable_lines = sum(bool(line.error) for line in lines)
        return sentence_table(line.words for line in lines)

    @cached_property
    def _lines(self) -> list[Sentence]:
        if self.predict is None:
            return [Sentence(number, words) for number, words in enumerate(self.table("test")["words"][:], 1)]
        self._check_readable_by_all(self.predict)
        return list(read_sentences(self.predict, self.encoding))

    def _within_limits_of_model(self, line: Sentence) -> Sentence:
        try:
            if line.words and self._model is not None:
                self._model.check(line.words)
        except InputError as error:
            return Sentence(line.number, [], str(error))
        return line

    def _check_readable_by_all(self, *paths: str) -> None:
        for path in paths if self.ranks > 1 else ():
            if path == STDIN or Path(path).is_fifo():
                raise InputError(f"several processes cannot all read {source_name(path)}; save it in a file")

    # Lightning's hooks

    def prepare_data(self) -> None:
        """Download or sample the data on rank 0. Lightning makes the other ranks wait, with no timeout."""
        # An error here would leave the other ranks waiting, so let `setup` raise it again on all of them.
        with suppress(*(InputError, OSError) if self.ranks > 1 else ()):
            self._load((self.trainer and self.trainer.state.fn) or "fit")

    def setup(self, stage: str) -> None:
        # Each node's first process goes first. If the nodes share no cache, it fills its node's cache for the others.
        for is_its_turn in (self.trainer is None or self.trainer.local_rank == 0, True):
            with failing_together(self.trainer.world_size if self.trainer else 1):
                if is_its_turn:
                    self._load(stage)

    def _load(self, stage: str) -> None:
        """Read what a stage needs. Tables are kept, so a second call does nothing."""
        if stage == "fit":
            self._training_table()
        if stage == "validate" or (stage == "fit" and self.has("dev")):
            self.table("dev")
        if stage == "test" or (stage == "predict" and self.predict is None):
            self.table("test")

    def train_dataloader(self) -> BatchLoader:
        return loader_of(RankSampler(self, self._plan_training), self.num_workers)

    def val_dataloader(self) -> Any:
        return self._evaluation_loaders("dev") if self.has("dev") else []

    def test_dataloader(self) -> Any:
        return self._evaluation_loaders("test")

    def predict_dataloader(self) -> BatchLoader:
        return loader_of(RankSampler(self, self._plan_prediction, lines=len(self._lines)), 0)

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._order_seed, "processes": self.ranks}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._order_seed = state_dict.get("seed")
        if (before := state_dict["processes"]) != self.ranks and self.trainer and self.trainer.training:
            logger.warning("the checkpoint had %d process(es), so this epoch may repeat or skip some batches", before)

    # Batches

    def _training_table(self) -> datasets.Dataset | None:
        return self.table("train")

    def _training_shares(self) -> Sequence[tuple[int, float]]:
        """Return the number of rows and the sampling weight of each part of the training table, if it has parts."""
        return ()

    def _plan_training(self) -> Batches:
        return self._training_batches(torch.initial_seed() if self._order_seed is None else self._order_seed)

    def _training_batches(self, seed: int) -> Batches:
        table = self._training_table()
        return self._batches(table, TrainingOrder(self._sizes(table), self.batch_tokens, seed, self._training_shares()))

    def _parts(self, split: Split) -> list[datasets.Dataset]:
        """Return the parts of a split. Those of the dev and test splits are scored separately."""
        return [self.table(split)]

    def _evaluation_loaders(self, split: Split) -> BatchLoader | list[BatchLoader]:
        tables = self._parts(split)
        samplers = [RankSampler(self, partial(self._plan_evaluation, each), lines=len(each)) for each in tables]
        # Starting workers anew for each validation would cost more than they save on a small set.
        loaders = [loader_of(each, min(self.num_workers, len(each) // 50)) for each in samplers]
        return loaders[0] if len(loaders) == 1 else loaders

    def _plan_evaluation(self, table: datasets.Dataset, ranks: int | None = None) -> Batches:
        ranks = ranks or self.ranks
        return self._batches(
            table, EvaluationOrder(self._sizes(table), self.eval_batch_tokens, self.rank % ranks, ranks)
        )

    def _plan_prediction(self) -> Batches:
        # Lightning needs a batch on every rank, so with too few sentences some are parsed twice.
        return self._plan_evaluation(self.sentences, min(self.ranks, sum(map(bool, self.sentences["words"][:]))))

    def _batches(self, table: datasets.Dataset, order: TrainingOrder | EvaluationOrder) -> Batches:
        return Batches(order.count, partial(read_batch, table, self.collator, order))

    def _sizes(self, table: datasets.Dataset) -> list[int]:
        return [self.collator.size(words) if words else 0 for words in table["words"][:]]
