"""What a module learns of its data, whether the Trainer was given a datamodule, its loaders or a user's own."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities import CombinedLoader
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch.utils.data import default_collate

from chartless.errors import InputError
from chartless.models import Ability, Model
from chartless.models.handover import DataInfo, DataSource, RawBatch
from chartless.pcfg.grammar import Grammar
from chartless.private_apis import given_data
from chartless.trees.tree import Tree


def trainer_data_info(trainer: Trainer | None) -> DataInfo:
    """Describe the data of the trainer's current call. In `fit`, that is both the training and the dev data."""
    infos = [data_info(each) for each in (given_data(trainer) if trainer else ())] or [DataInfo()]
    first, last = infos[0], infos[-1]
    params = first.params if last.params == DataInfo.params else last.params
    return replace(first, dev_trees=last.dev_trees, dev_names=last.dev_names, params=params)


def data_info(data: Any) -> DataInfo:
    """Describe a datamodule, loaders, a grammar or a sequence of trees."""
    if isinstance(data, Grammar):
        return DataInfo(grammar=data)
    if (source := next(_sources_in(data), None)) is not None:
        return source.describe()
    train, dev, test = (partial(_trees_in, data, f"{stage}_dataloader") for stage in ("train", "val", "test"))
    return DataInfo(train, dev, test)


def connect(data: Any, model: Model, trainer: Trainer | None, start: tuple[int, int] = (0, 0)) -> None:
    """Have one of the package's datamodules, or its loaders, make batches for this model. Other data is left alone."""
    for source in _sources_in(data):
        source.connect(model, trainer, start)


def connect_trainer(trainer: Trainer, model: Model, start: tuple[int, int]) -> None:
    """Connect all of the trainer's data. A model must have been trained on its grammar, unless it reads grammars."""
    if (grammar := trainer_data_info(trainer).grammar) and model.can(Ability.READ_GRAMMAR):
        model.use_grammar(grammar)
    elif grammar:
        model.check_grammar(grammar)
    if any(getattr(each, "collate_fn", None) is default_collate for each in loaders_in(given_data(trainer))):
        raise InputError(
            "torch's default collate_fn would transpose the sentences; give the DataLoader collate_fn=list"
        )
    connect(given_data(trainer), model, trainer, start)


def collate(batch: Any, model: Model) -> Any:
    """Turn a `RawBatch`, a list of trees or a list of sentences into the model's batch. Return anything else as is."""
    if isinstance(batch, RawBatch):
        collated = model.collator(batch.sentences, batch.trees)
        collated.numbers = batch.numbers
        return collated
    if isinstance(batch, list | tuple) and batch:
        if all(isinstance(each, Tree) for each in batch):
            return model.collator([tree.words for tree in batch], batch)
        if all(isinstance(each, list | tuple) and all(isinstance(word, str) for word in each) for each in batch):
            return model.collator(batch)
    return batch


def loaders_in(data: Any) -> Iterator[Any]:
    """Yield each loader, datamodule or list of trees in any nesting of lists, dictionaries and `CombinedLoader`s."""
    data = data.flattened if isinstance(data, CombinedLoader) else data
    data = list(data.values()) if isinstance(data, Mapping) else data
    if isinstance(data, list | tuple) and not _holds_trees(data):
        yield from (loader for each in data for loader in loaders_in(each))
    else:
        yield data


def _sources_in(data: Any) -> Iterator[DataSource]:
    """Yield the package's datamodules, and the samplers of the loaders that they made."""
    candidates = (getattr(each, "sampler", each) for each in loaders_in(data))
    return (each for each in candidates if isinstance(each, DataSource))


def _trees_in(data: Any, hook: str) -> Iterator[Tree]:
    """Yield the trees of each loader's whole dataset. Under DDP, its batches would hold only this rank's share."""
    if isinstance(data, LightningDataModule | LightningModule):
        info = data_info(getattr(data, hook)() if is_overridden(hook, data) else ())
        yield from {"train": info.train_trees, "val": info.dev_trees, "test": info.test_trees}[hook.split("_")[0]]()
        return
    for loader in loaders_in(data):
        rows: Sequence[Tree] = getattr(loader, "dataset", loader)
        if _holds_trees(rows):
            yield from (rows[number] for number in range(len(rows)))


def _holds_trees(rows: Any) -> bool:
    is_indexed = isinstance(rows, Sized) and len(rows) > 0 and hasattr(rows, "__getitem__")
    return is_indexed and isinstance(rows[0], Tree)
