"""What the datamodules share: loaders over tables of trees, and the place in the training data."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import datasets
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset

from chartless.datamodules.batching import EpochSampler, TrainingBatches, evaluation_batches
from chartless.datamodules.tables import BatchReader, rows_to_trees, sentence_table
from chartless.datamodules.workers import leave_signals_to_parent
from chartless.encoding.batch import Batch, Collator
from chartless.errors import InputError
from chartless.files import STDIN, source_name
from chartless.processes import failing_together
from chartless.trees.corpora import Split
from chartless.trees.sentences import Sentence, read_sentences
from chartless.trees.tree import Tree

logger = logging.getLogger(__name__)


class TreeDataModule(LightningDataModule):
    """Batches from a subclass's `table`, made with the vocabularies of the trainer's model."""

    def __init__(
        self, *, predict: str | None, encoding: str | None, batch_tokens: int, eval_batch_tokens: int, num_workers: int
    ) -> None:
        super().__init__()
        if min(batch_tokens, eval_batch_tokens) < 1 or num_workers < 0:
            raise InputError("batch_tokens and eval_batch_tokens must be positive, and num_workers 0 or more")
        self.predict, self.encoding, self.num_workers = predict, encoding, num_workers
        self.batch_tokens, self.eval_batch_tokens = batch_tokens, eval_batch_tokens
        self.unparsable_lines = 0
        # Raises for a number of words that the model of `predict` cannot take.
        self.check_length: Callable[[int], None] = _any_length
        self.prepare_data_per_node = False
        self._order: dict[str, int] = {}
        self._loaded: set[str] = set()

    def has(self, split: Split) -> bool:
        """Tell whether there is such a split, without reading it."""
        raise NotImplementedError

    def table(self, split: Split) -> datasets.Dataset:
        """Return a split, with the columns `words`, `tags`, `starts`, `ends` and `labels`."""
        raise NotImplementedError

    def trees(self, split: Split) -> list[Tree]:
        return rows_to_trees(self.table(split)[:])

    @cached_property
    def sentences(self) -> datasets.Dataset:
        """The input of `predict`. A line that is blank or cannot be parsed has no words."""
        if self.predict is None:
            return self.table("test").select_columns("words")
        self._check_readable_by_all(self.predict)
        lines = list(map(self._within_limit, read_sentences(self.predict, self.encoding)))
        for line in lines:
            if line.error:
                logger.error("%s, line %d: %s", source_name(self.predict), line.number, line.error)
                self.unparsable_lines += 1
        return sentence_table(line.words for line in lines)

    def _within_limit(self, line: Sentence) -> Sentence:
        try:
            self.check_length(len(line.words))
        except InputError as error:
            return Sentence(line.number, [], str(error))
        return line

    def prepare_data(self) -> None:
        """Download or sample in the first process, for which the others wait however long it takes."""
        # An error here would leave them waiting. It comes again in `setup`.
        with suppress(*(InputError, OSError) if self._processes > 1 else ()):
            self._load_once(self._trainer.state.fn or "fit")

    def setup(self, stage: str) -> None:
        # Each node's first process finds the data in a shared cache, or else fills its node's own for the rest.
        for is_its_turn in (self.trainer is None or self.trainer.local_rank == 0, True):
            with failing_together(self._processes):
                if is_its_turn:
                    self._load_once(stage)

    def _load_once(self, stage: str) -> None:
        if stage not in self._loaded:
            self._load(stage)
            self._loaded.add(stage)

    def _load(self, stage: str) -> None:
        if stage == "fit":
            self._prepare_training()
        if stage == "validate" or (stage == "fit" and self.has("dev")):
            self.table("dev")
        if stage == "test" or (stage == "predict" and self.predict is None):
            self.table("test")

    def train_dataloader(self) -> DataLoader[Batch]:
        # The global seed differs between processes unless the user set it, and all must shuffle alike.
        reader, batches = self._training_data(
            self._order.setdefault("seed", self._trainer.strategy.broadcast(torch.initial_seed()))
        )
        if "done" in self._order:
            epoch, done = self._order["epoch"], self._order["done"]
            if self._order.get("is_over"):
                batches.resume(epoch, len(batches))
            else:
                batches.resume(epoch, done if done < len(batches) else 0)
        return self._loader(reader, batches)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self._evaluation_loader(self.table("dev")) if self.has("dev") else []

    def test_dataloader(self) -> Any:
        return self._evaluation_loader(self.table("test"))

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self._evaluation_loader(self.sentences)

    def state_dict(self) -> dict[str, Any]:
        """Return where training stands in the data, for a checkpoint."""
        loop = self._trainer.fit_loop
        batches, epochs = loop.epoch_loop.batch_progress, cast(Any, loop.epoch_progress.current)
        done = batches.current.ready if epochs.started > epochs.processed else 0
        place = {"epoch": epochs.processed, "done": done, "is_over": bool(done) and batches.is_last_batch}
        return {**self._order, **place, "processes": self._processes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._order = dict(state_dict)
        before = self._order.get("processes", self._processes)
        if before != self._processes and self.trainer is not None and self.trainer.training:
            logger.warning("the checkpoint had %d process(es), so this epoch may repeat or skip some batches", before)

    @property
    def _processes(self) -> int:
        return 1 if self.trainer is None else self.trainer.world_size

    @property
    def _trainer(self) -> Trainer:
        if self.trainer is None:
            raise RuntimeError("batches use the model's vocabulary, so pass this datamodule to a Trainer")
        return self.trainer

    @property
    def _collator(self) -> Collator:
        return cast(Collator, cast(Any, self._trainer.lightning_module).model.collator)

    @property
    def _shard(self) -> dict[str, int]:
        return {"rank": self._trainer.global_rank, "processes": self._trainer.world_size}

    def _check_readable_by_all(self, *paths: str) -> None:
        for path in paths if self._processes > 1 else ():
            if path == STDIN or Path(path).is_fifo():
                raise InputError(f"several processes cannot all read {source_name(path)}; save it in a file")

    @cached_property
    def _training_table(self) -> datasets.Dataset:
        return self.table("train")

    def _prepare_training(self) -> None:
        _ = self._training_table

    def _training_data(self, seed: int) -> tuple[Dataset[Batch], EpochSampler[Any]]:
        table = self._training_table
        batches = TrainingBatches(self._sizes(table), self.batch_tokens, seed=seed, **self._shard)
        return BatchReader(table, self._collator), batches

    def _sizes(self, table: datasets.Dataset) -> list[int]:
        size = self._collator.size
        return [size(words) if words else 0 for words in table["words"][:]]

    def _evaluation_loader(self, table: datasets.Dataset) -> DataLoader[Batch]:
        batches = evaluation_batches(self._sizes(table), self.eval_batch_tokens, **self._shard)
        # Starting workers anew for each validation would cost more than they save on a small set.
        return self._loader(BatchReader(table, self._collator), batches, most_workers=len(batches) // 50)

    def _loader(self, reader: Dataset[Batch], batches: Iterable[Any], most_workers: int = 1_000) -> DataLoader[Batch]:
        # As `sampler` and not `batch_sampler`, on which Lightning never calls `set_epoch`. A generator of its own keeps
        # the loader from drawing on the random state that dropout uses.
        return DataLoader(
            reader,
            batch_size=None,
            sampler=batches,
            num_workers=min(self.num_workers, most_workers),
            worker_init_fn=leave_signals_to_parent,
            generator=torch.Generator(),
        )


def _any_length(words: int) -> None:
    pass
