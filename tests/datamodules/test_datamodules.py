import json

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless import InputError, Tree
from chartless.datamodules import TreebankDataModule
from chartless.datamodules.tables import rows_to_trees, tree_table
from support import FEW_TREES, OWLS, as_rank, random_trees, tree_of, trees_of

SIZES = st.lists(st.integers(1, 30), min_size=4, max_size=50)


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@given(st.lists(random_trees(), min_size=1, max_size=3))
def test_trees_survive_a_dataset(trees):
    assert rows_to_trees(tree_table(trees)[:]) == trees


def test_files_folders_globs_and_lists(toy):
    data = TreebankDataModule(train=str(toy / "t*.trees"), dev=[str(toy / "dev.trees")] * 2)
    assert [len(data.table(split)) for split in ("train", "dev")] == [73, 42]
    assert len(TreebankDataModule(test=str(toy)).table("test")) == 94


def test_an_edited_file_is_read_anew(tmp_path):
    for count in (1, 2):
        (tmp_path / "train").write_text(OWLS * count)
        assert len(TreebankDataModule(train=str(tmp_path / "train")).table("train")) == count


def test_train_replaces_a_named_source_and_dev_only_its_split(toy):
    named = {"name": "auto", "root": str(toy)}
    assert not TreebankDataModule(**named, train=str(toy / "test.trees")).has("dev")
    data = TreebankDataModule(**named, dev=str(toy / "test.trees"))
    assert (len(data.table("train")), len(data.table("dev"))) == (60, 13)


def test_a_missing_test_split_matters_only_when_testing(toy, tmp_path):
    for test in (None, str(tmp_path / "absent")):
        data = TreebankDataModule(train=str(toy / "train.trees"), test=test)
        data.setup("fit")
        with pytest.raises(InputError, match=r"no test split|no such file"):
            data.setup("test")


@pytest.mark.parametrize("stored", ["save_to_disk", "jsonl"])
def test_a_hugging_face_dataset(tmp_path, stored):
    splits, folder = {"train": FEW_TREES.splitlines(), "validation": [OWLS.replace(" (", "\n (")]}, tmp_path / "set"
    if stored == "jsonl":
        folder.mkdir()
        for split, trees in splits.items():
            (folder / f"{split}.jsonl").write_text("".join(json.dumps({"parse": tree}) + "\n" for tree in trees))
    else:
        tables = {split: datasets.Dataset.from_dict({"parse": trees}) for split, trees in splits.items()}
        datasets.DatasetDict(tables).save_to_disk(folder)
    data = TreebankDataModule(dataset=str(folder), column="parse")
    assert (data.trees("train"), data.trees("dev"), data.has("test")) == (trees_of(FEW_TREES), [tree_of(OWLS)], False)
    with pytest.raises(InputError, match=r"no column 'tree'; set data\.column to one of parse"):
        TreebankDataModule(dataset=str(folder)).table("train")


@pytest.mark.parametrize("row", [None, "", "(S (NN a)", "(NN )"])
def test_a_faulty_row_is_named(tmp_path, row):
    datasets.Dataset.from_dict({"tree": [OWLS, row, OWLS]}).save_to_disk(tmp_path / "set")
    with pytest.raises(InputError, match=r"\(train\), line 2"):
        TreebankDataModule(dataset=str(tmp_path / "set")).table("train")


def test_long_sentences_leave_training_with_a_warning_but_not_evaluation(tmp_path, caplog):
    (tmp_path / "few").write_text(FEW_TREES)
    data = TreebankDataModule(train=str(tmp_path / "few"), dev=str(tmp_path / "few"), max_train_words=4)
    assert (len(data.table("train")), len(data.table("dev"))) == (3, 6)
    assert "left out 3 training tree(s)" in caplog.text


def of_sizes(sizes):
    trees = [Tree(["owl"] * size, ["NN"] * size, ()) for size in sizes]
    return TreebankDataModule(train=trees, dev=trees, batch_tokens=40, eval_batch_tokens=40)


def numbers(loader):
    return [batch.numbers for batch in loader]


@given(SIZES, st.integers(1, 4))
@settings(max_examples=20)
def test_ranks_get_equal_training_shares_that_cover_the_data_and_each_dev_sentence_once(sizes, ranks):
    data = of_sizes(sizes)
    shares = [numbers(as_rank(data, rank, ranks).train_dataloader()) for rank in range(ranks)]
    assert {len(share) for share in shares} == {len(data.train_dataloader())}
    assert {number for share in shares for batch in share for number in batch} == set(range(len(sizes)))
    shares = [numbers(as_rank(data, rank, ranks).val_dataloader()) for rank in range(ranks)]
    assert all(shares)
    assert sorted(number for share in shares for batch in share for number in batch) == list(range(len(sizes)))


def test_each_epoch_has_its_own_order_and_can_be_resumed():
    data = of_sizes([5] * 30)
    first, second = (numbers(as_rank(data, 0, 1, (epoch, 0)).train_dataloader()) for epoch in (0, 1))
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))
    loader = as_rank(data, 0, 1, (0, 4)).train_dataloader()
    assert numbers(loader) == first[4:]
    loader.sampler.set_epoch(1)
    assert numbers(loader) == second


def test_trees_and_datasets_in_memory(tmp_path):
    trees, rows = trees_of(FEW_TREES), datasets.Dataset.from_dict({"tree": FEW_TREES.splitlines()})
    (tmp_path / "few").write_text(FEW_TREES)
    for source in (trees, iter(trees), rows, tree_table(trees), tmp_path / "few"):
        assert TreebankDataModule(train=source).trees("train") == trees
    data = TreebankDataModule(dataset=datasets.DatasetDict(train=rows, validation=rows.select([1])), test=trees[:2])
    assert [data.trees(split) for split in ("train", "dev", "test")] == [trees, trees[1:2], trees[:2]]
    with pytest.raises(InputError, match="a split must be paths"):
        TreebankDataModule(train=[["the", "owl"]])


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"train": "tb", "dev": "tb/b.trees"}, 30),
        ({"train": "tb/*.trees", "dev": "link", "test": "./tb/c.trees"}, 10),
        ({"train": ["tb/a.trees", "tb/c.trees"], "test": "tb/[bc].trees"}, 10),
        ({"root": "tb", "test": "tb/c.trees"}, 23),
        ({"treebanks": [{"train": "tb"}, {"dev": "tb/b.trees", "label": "b"}]}, 30),
        ({"train": "tb", "dev": "tb"}, 45),
        ({"train": "tb", "dev": "tb", "test": "tb/c.trees"}, 25),
    ],
)
def test_no_dev_or_test_file_is_trained_on_unless_one_path_names_both(tmp_path, monkeypatch, options, count):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tb").mkdir()
    (tmp_path / "link").symlink_to("tb/b.trees")
    for name, size in {"a": 10, "b": 15, "c": 20}.items():
        (tmp_path / f"tb/{name}.trees").write_text(f"(NP (NN {name}))\n" * size)
    assert len(TreebankDataModule(**options).table("train")) == count


def test_a_test_file_beside_the_dev_file_is_not_trained_on(toy):
    assert len(TreebankDataModule(train=str(toy), dev=str(toy / "dev.trees")).table("train")) == 60


def test_sentences_that_also_occur_in_training_are_counted(caplog):
    trees = trees_of(FEW_TREES)
    TreebankDataModule(train=trees[:3], dev=trees[1:], test=trees[2:4]).setup("fit")
    assert "2 of the 5 dev sentences also occur in training" in caplog.text
    assert "1 of the 2 test sentences also occur in training" in caplog.text
