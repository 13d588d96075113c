import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from chartless import InputError
from chartless.trees import download
from chartless.trees.corpora import read_split
from support import SHARED, needs_shared

SPLITS = ("train", "dev", "test")


def write(folder, files, encoding="utf-8"):
    for name, word in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"( (NP (NN {word})) )\n", encoding=encoding)


def words(name, root, split):
    return " ".join(tree.words[0] for tree in read_split(name, root and str(root), split))


LAYOUTS = {
    "ptb": (
        {f"parsed/mrg/wsj/{n}/wsj_{n}01.mrg": n for n in ["01", "02", "21", "22", "23", "24"]},
        ["02 21", "22", "23"],
    ),
    "ctb": (
        {f"bracketed/chtb_{n:03}.fid": n for n in [1, 270, 271, 300, 301, 325, 400, 440, 1151]}
        | {"segmented/chtb_001.fid": "x"},
        ["1 1151 270 440", "301 325", "271 300"],
    ),
    "spmrl": (
        {f"gold/ptb/{s}/{s}.German.gold.ptb": s for s in [*SPLITS, "train5k"]} | {"pred/dev.German.pred.ptb": "x"},
        SPLITS,
    ),
    "icon": ({f"{split}.txt": split for split in SPLITS}, SPLITS),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_standard_splits_by_name_and_by_recognition(tmp_path, name):
    files, expected = LAYOUTS[name]
    write(tmp_path, files)
    assert [words(name, tmp_path, split) for split in SPLITS] == list(expected)
    assert [words("auto", tmp_path, split) for split in SPLITS] == list(expected)


def test_ctb_in_its_published_encoding(tmp_path):
    write(tmp_path, {"chtb_001.fid": "上海"}, encoding="gb2312")
    write(tmp_path, {"chtb_002.fid": "浦东"})
    assert words("ctb", tmp_path, "train") == "上海 浦东"


def test_spmrl_takes_one_language_and_its_small_training_set(tmp_path):
    write(tmp_path, {"SWEDISH/train5k.Swedish.gold.ptb": "small", "POLISH/dev.Polish.gold.ptb": "x"})
    assert words("spmrl", tmp_path / "SWEDISH", "train") == "small"
    with pytest.raises(InputError, match="Polish, Swedish"):
        words("spmrl", tmp_path, "train")


def test_two_copies_of_an_article_are_refused(tmp_path):
    write(tmp_path, {"a/wsj_0201.mrg": "x", "b/WSJ_0201.MRG": "x"})
    with pytest.raises(InputError, match="same article"):
        words("ptb", tmp_path, "train")


def test_named_splits_leave_out_backups_and_text_and_refuse_ambiguity(tmp_path):
    write(tmp_path, {"train.trees": "kept", "train.trees.bak": "x", "en-valid/a.mrg": "valid"})
    (tmp_path / "train.words").write_text("kept")
    assert (words("auto", tmp_path, "train"), words("auto", tmp_path, "dev")) == ("kept", "valid")
    write(tmp_path, {"train_dev.trees": "x"})
    with pytest.raises(InputError, match="both train and dev"):
        words("auto", tmp_path, "train")


def test_missing_ptb_sections_are_reported(tmp_path, caplog):
    write(tmp_path, {"wsj_0201.mrg": "x"})
    assert words("ptb", tmp_path, "train") == "x"
    assert "lacks 19 section(s), first 03" in caplog.text


def test_a_folder_without_splits_holds_out_every_tenth_tree(tmp_path):
    write(tmp_path, {f"{n:02}.mrg": n for n in range(1, 21)})
    assert words("auto", tmp_path, "dev") == "10 20"
    assert words("auto", tmp_path, "train").split() == [str(n) for n in range(1, 20) if n != 10]


@pytest.mark.parametrize(
    ("name", "root", "message"),
    [("ptb", None, "cannot be downloaded"), ("ptb", "absent", "no such folder"), ("craft", ".", "found no dev files")],
)
def test_a_missing_treebank_is_explained(tmp_path, name, root, message):
    with pytest.raises(InputError, match=message):
        words(name, root and tmp_path / root, "dev")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local stand-in for the treebanks' host. It serves `folder`, and notes its `requests`."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            host.requests.append(self.path)
            super().do_GET()

    host = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served"))
    host.folder, host.requests = tmp_path / "served", []
    threading.Thread(target=partial(host.serve_forever, 0.01), daemon=True).start()
    monkeypatch.setenv("CHARTLESS_MIRROR", f"http://127.0.0.1:{host.server_port}")
    monkeypatch.setenv("CHARTLESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield host
    host.shutdown()
    host.server_close()


@pytest.fixture
def served_dev(server, monkeypatch):
    folder = server.folder / download.DOWNLOADS["icon"][""]
    write(folder, {"dev.txt": "served"})
    digest = hashlib.sha256((folder / "dev.txt").read_bytes()).hexdigest()
    monkeypatch.setattr(download, "shipped_digests", lambda _: {"dev.txt": digest, "test.txt": digest})
    return folder / "dev.txt"


@pytest.mark.usefixtures("served_dev")
def test_a_split_is_downloaded_once_and_again_if_its_copy_is_damaged(server, tmp_path):
    assert words("icon", None, "dev") == words("icon", None, "dev") == "served"
    assert len(server.requests) == 1
    (tmp_path / "cache/icon/dev.txt").write_text("(NN damaged)")
    assert words("icon", None, "dev") == "served"


def test_a_failed_download_leaves_nothing_behind(served_dev, tmp_path):
    served_dev.write_bytes(served_dev.read_bytes()[:-3])
    with pytest.raises(InputError, match="does not match its checksum"):
        words("icon", None, "dev")
    with pytest.raises(InputError, match=r"could not download .*404"):
        words("icon", None, "test")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("name", "trees"), [("craft", 2780), ("icon", 1000)])
def test_the_real_files_match_the_shipped_checksums(server, name, trees):
    for local, remote in download.DOWNLOADS[name].items():
        shutil.copytree(SHARED / "treebanks" / name / local, server.folder / remote, copy_function=shutil.copyfile)
    assert len(list(read_split(name, None, "dev"))) == trees
    download.fetch_split(name, "train")
    listed = (SHARED / "treebanks/craft/ids/craft-ids-test.txt").read_text().split()
    assert {f"penn/{article}.tree" for article in listed} <= download.shipped_digests("craft").keys()
