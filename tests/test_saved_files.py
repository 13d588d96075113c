"""One contract for every reader of users' files."""

import gzip
import re
from collections.abc import Callable
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError, read_trees
from chartless.experiments.pair_files import read_pairs
from chartless.pcfg.grammar_files import grammar_lines, read_grammar
from chartless.text.sentences import read_sentences
from chartless.trees.parameters import load_parameters
from support import OWLS


class Reader(NamedTuple):
    read: Callable
    text: str
    # What stands for a space when the user types tabs, and a title.
    tab: str = "\t"
    title: str = ""


def sentences(path, encoding):
    lines = list(read_sentences(path, encoding))
    for line in lines:
        if line.error:
            raise InputError(f"{path}, line {line.number}: {line.error}")
    return [line.words for line in lines if line.words]


def pairs(path, encoding):
    return [pair[:3] for pair in read_pairs(path, encoding)]


READERS = {
    "treebank": Reader(
        lambda path, encoding: list(read_trees(path, encoding=encoding)),
        "(S (NP (NNP Zoë))\n (VP (VBZ hunts)))\n(NP (NN owl))\n",
        title="Owls (part 1)\n",
    ),
    "sentences": Reader(sentences, "Zoë hunts .\nOwls sleep\n"),
    "grammar": Reader(
        lambda path, encoding: list(grammar_lines(read_grammar(path, encoding))),
        "0.25 S -> S A\n0.75 S -> Zoë\n1 A -> hunts\n",
        title="# Owls\n",
    ),
    "prm": Reader(
        lambda path, encoding: load_parameters(str(path), encoding or "utf-8"),
        "EQ_WORD Zoe Zoë\nCUTOFF_LEN 7\nDELETE_LABEL TOP\n",
        title="# Owls\n",
    ),
    "pairs-tsv": Reader(pairs, "good\tbad\nZoë hunts.\tZoë hunt.\nI ran.\tI runned.\n", tab=" ", title="Owls\t\n"),
    "pairs-jsonl": Reader(pairs, '{"good": "Zoë", "bad": "b"}\n{"good": "c", "bad": "d"}\n'),
}
SAVES = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
PIECES = [
    b"",
    b"\x00",
    b"\xff\xfe",
    b"\xef\xbb\xbf",
    b"\x1f\x8b",
    b"\xed\xa0\x80",
    b"9" * 5000,
    *(bytes([c]) for c in b'()"#\t\r\n '),
]


@pytest.fixture(scope="module", params=READERS)
def reader(request):
    return READERS[request.param]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "file"


@pytest.fixture(scope="module")
def read(reader, path):
    def read_bytes(data, encoding=None):
        path.write_bytes(data)
        return reader.read(path, encoding)

    return read_bytes


@given(SAVES, st.sampled_from(["\n", "\r\n", "\r"]), st.tuples(*[st.booleans()] * 5))
def test_files_as_people_save_them(reader, read, encoding, ending, habits):
    tabs, blank_lines, title, no_last_ending, zipped = habits
    text = reader.text.replace(" ", reader.tab) if tabs else reader.text
    text = "\n" + text.replace("\n", " \n\n \t\n") if blank_lines else text
    text = (reader.title * title + text.removesuffix("\n" * no_last_ending)).replace("\n", ending)
    data = ("\ufeff" * (encoding == "utf-16-be") + text).encode(encoding)
    expected = read(reader.text.encode())
    assert "Zoë" in str(expected)
    assert read(gzip.compress(data) if zipped else data) == expected


@pytest.mark.parametrize(
    ("encoding", "cause"), [("cp1252", "the byte 0xeb"), ("utf-16-le", "zero bytes, as utf-16-le")]
)
def test_another_encoding_is_explained_and_can_be_named(reader, read, encoding, cause):
    with pytest.raises(InputError, match=rf"file, line \d: the text is not utf-8; name its encoding .*{cause}"):
        read(reader.text.encode(encoding))
    assert read(reader.text.encode(encoding), encoding) == read(reader.text.encode())


@given(
    SAVES, st.lists(st.tuples(st.integers(0, 99), st.integers(0, 9), st.sampled_from(PIECES) | st.binary()), max_size=3)
)
def test_any_damage_gives_a_result_or_an_error_that_names_the_file(reader, read, path, encoding, edits):
    data = reader.text.encode(encoding)
    for at, cut, piece in edits:
        data = data[:at] + piece + data[at + cut :]
    try:
        text, is_error = repr(read(data)), False
    except InputError as error:
        text, is_error = str(error), True
    assert text.startswith(str(path)) == is_error
    assert not re.search(r"[\x00\ud800-\udfff]", text)


@pytest.mark.parametrize("data", ["(N Zoë)".encode("utf-16")[:-1], b"\xef\xbb\xbf(N Zo\xeb)"])
def test_no_flag_is_offered_where_a_byte_order_mark_would_overrule_it(cli, data):
    message = cli("treebank", stdin=data).err
    assert "byte order mark, so it is damaged" in message
    assert "--encoding" not in message


@pytest.mark.parametrize(
    ("kind", "command", "flag"),
    [
        ("treebank", "treebank FILE", "--encoding"),
        ("treebank", "score FILE FILE", "--encoding"),
        ("prm", "score TREES TREES --params FILE", "--encoding"),
        ("grammar", "grammar sample FILE", "--encoding"),
        ("treebank", "fit -c TINY --data.train FILE --data.dev FILE --trainer.fast_dev_run 1", "--data.encoding"),
    ],
)
def test_the_flag_that_a_message_names_cures_the_file(cli, toy, tmp_path, monkeypatch, kind, command, flag):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "FILE").write_text(READERS[kind].text, encoding="cp1252")
    (tmp_path / "TREES").write_text(OWLS)
    arguments = [toy / "tiny.yaml" if each == "TINY" else each for each in command.split()]
    refused = cli(*arguments)
    assert refused.status == 2
    assert flag in refused.err
    assert cli(*arguments, flag, "cp1252").status == 0


def test_a_prm_file_need_not_share_the_encoding_of_the_trees(cli, tmp_path):
    (tmp_path / "own.prm").write_text("EQ_WORD Zoe Zoë", encoding="utf-8")
    (tmp_path / "gold").write_text("(N Zoë)", encoding="utf-16-le")
    flags = ["--params", tmp_path / "own.prm", "--encoding", "utf-16-le"]
    assert cli("score", tmp_path / "gold", *flags, stdin="(N Zoe)".encode("utf-16-le")).status == 0


def test_a_file_that_no_flag_governs_is_to_be_saved_again(tmp_path):
    (tmp_path / "own.prm").write_text("# Zoë's", encoding="cp1252")
    with pytest.raises(InputError, match="line 1: the text is not utf-8; save the file as UTF-8"):
        load_parameters(str(tmp_path / "own.prm"))
