import gzip
import json
import re
from contextlib import suppress
from itertools import count, islice

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from chartless import InputError, read_trees
from chartless.limits import MAX_LINE
from chartless.trees.reading import numbered_trees
from support import OWLS, SHARED, assert_well_formed, cases, needs_shared, random_trees, tree_of, trees_of

ACCENTED = "(TOP (NP (NNP Zoë)))"


@cases("trees.jsonl")
def test_awkward_treebanks(cli, tmp_path, case):
    path = tmp_path / "input.trees"
    path.write_bytes(case["text"].encode())
    result = cli("treebank", path)
    if "trees" in case:
        assert (result.status, result.out.splitlines()) == (0, case["trees"])
    else:
        assert result.status == 2
        assert f"{path}, line {case['error_line']}:" in result.err


@pytest.mark.parametrize(
    "data",
    [
        ACCENTED.encode("utf-8-sig"),
        ACCENTED.encode("utf-16"),
        b"\xfe\xff" + ACCENTED.encode("utf-16-be"),
        ACCENTED.encode("utf-32"),
        gzip.compress(ACCENTED.encode("utf-16")),
        ACCENTED.replace(" ", "\r").encode(),
    ],
    # Gzip data holds the time, and parallel workers must agree on the tests' names.
    ids=range(6),
)
def test_files_as_people_save_them(cli, tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert cli("treebank", tmp_path / "file").out == cli("treebank", stdin=data).out == ACCENTED + "\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{OWLS}\n{ACCENTED}".encode("latin-1"), "line 2: the text is not utf-8; name its encoding with --encoding"),
        (OWLS.encode("utf-16-le"), "line 1: the text is not utf-8"),
        (gzip.compress(OWLS.encode())[:-9], "gzip data is damaged"),
        (b"", "no tree found"),
        (b"just some words\n", "no tree found"),
        (b"(NP the (NN owl))", "line 1: the word 'the' in (NP ...) has no tag"),
        (b"(NP (DT the)\nowl)", "line 2: the word 'owl' in (NP ...) has no tag"),
        (b"(NNP New York)", "holds more than one word"),
        (b"\n( (S (NN a))\n( (S (NN b)))\n( (S (NN c))))", "line 2: the tree is never closed"),
        (b"(TOP (S (NN a))\n(TOP (S (NN b))))", "line 1: the tree is never closed"),
        (b"(S (N a))\nS (N a) (V b))", "line 2: a ')' closes nothing"),
        (b"(NN " + b"a" * MAX_LINE + b")", "line 1: the line is longer than 1,000,000"),
    ],
    ids=range(12),
)
def test_a_malformed_file_is_refused_by_name(cli, tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    result = cli("treebank", tmp_path / "bad")
    assert result.status == 2
    assert message in result.err
    assert str(tmp_path / "bad") in result.err


def test_the_encoding_can_be_named(cli):
    assert cli("treebank", "--encoding", "latin-1", stdin=ACCENTED.encode("latin-1")).out == ACCENTED + "\n"
    assert "no text encoding called 'klingon'" in cli("treebank", "--encoding", "klingon", stdin=OWLS).err


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"Owls (part 1) :)\n{OWLS}", "outside any tree on 1 line(s), first line 1"),
        (f"<S ID=1>\n{OWLS}\n</S>", "outside any tree on 2 line(s)"),
        (f"# note (see (x y))\n{OWLS}", "outside any tree"),
        (f"7\t{OWLS}", "outside any tree"),
        (f"{OWLS}\n( (S (-NONE- *)))", "skipped 1 tree(s) made only of empty elements or metadata, first on line 2"),
        (OWLS.replace("(VBP", "(SYM \u2009) (VBP"), "line 1: dropped a word made only of whitespace"),
    ],
)
def test_nothing_is_dropped_silently(cli, text, warning):
    result = cli("treebank", stdin=text)
    assert (result.status, result.out) == (0, OWLS + "\n")
    assert warning in result.err


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("(S (N a) (V b))\n(S (N c) (V d)\n(S (N e) (V f)))", 3),
        ("  (S\n    (NP (N a)\n    (V b))\n\n  (S\n    (N c)\n    (V d)))", 5),
        ("(S\n  (NP (N a))\n  (V b))\n(S (N c)\n  (V d))", None),
        ("(TOP (S (N a)\n(V b)))", None),
    ],
)
def test_bracket_errors_that_cancel_across_rootless_trees_are_reported(cli, text, line):
    result = cli("treebank", stdin=text)
    assert result.status == 0
    assert re.findall(r"first line (\d+).*the one above lacks a '\)'", result.err) == ([str(line)] if line else [])


@given(random_trees(), st.data())
def test_layout_does_not_matter(tree, data):
    gaps = st.sampled_from([" ", "\n", "\t", " \n  ", " \u2003 "])
    tokens = re.findall(r"[()]|[^ ()]+", str(tree))
    assert tree_of("".join(token + data.draw(gaps) for token in tokens)) == tree_of(str(tree))


@given(
    st.lists(st.sampled_from(["(", "(", ")", ")", " ", "\n", "(A b)", "A", "-NONE-", "(ID 1)", "*", "\u2009", "##"]))
)
@example(["(", "A", "(A b)", "(A b)", ")"])
def test_any_text_gives_trees_or_a_clear_error(tokens):
    trees = []
    with suppress(InputError):
        trees = trees_of("".join(tokens))
    # Outside the block, because a tree that cannot be read back raises `InputError` too.
    for tree in trees:
        assert_well_formed(tree, tree.words)


def test_reading_is_streamed():
    endless = ((number, OWLS) for number in count(1))
    assert [line for line, _ in islice(numbered_trees(endless, "endless"), 3)] == [1, 2, 3]


def test_corpussearch_lemmas_metadata_and_empties():
    text = """( (IP-MAT (CODE {COM:dash}) (NP-SBJ *con*) (C 0) (VBDI sá-sjá) (META (SPEAKER x))
        (NP;*OB1* (N-A e-mail-e-mail) (N-D mynda--mynd) (NUM 0-0)) (ADVP *T*-1) (, -) (. .-.)
        (N a-a) (N b-b)) (ID 1))"""
    assert str(tree_of(text)) == ("(TOP (IP (VBDI sá) (NP (N-A e-mail) (N-D mynda-) (NUM 0)) (, -) (. .) (N a) (N b)))")


def test_the_dialect_can_be_forced():
    text = "(IP (NP *pro*) (VB go) (NUM 0))"
    assert tree_of(text).words == ("*pro*", "go", "0")
    assert trees_of(text, dialect="corpussearch")[0].words == ("go", "0")
    assert trees_of(f"({text} (ID 1))", dialect="penn")[0].words == ("*pro*", "go", "0", "1")


def test_folders_and_globs(cli, tmp_path):
    (tmp_path / "b").mkdir()
    for name, word in {"a.mrg": "a", "b/no-suffix": "b", "c.txt": "c", ".hidden": "x", "LICENSE": "x"}.items():
        (tmp_path / name).write_text(f"(NP (NN {word}))")
    (tmp_path / "ids.txt").write_text("1\n2\n")
    result = cli("treebank", "--words", tmp_path)
    assert result.out == "a\nb\nc\n"
    assert "LICENSE, ids.txt" in result.err
    assert cli("treebank", tmp_path / "[bc]*", "--words", tmp_path / "a.mrg").out == "b\nc\na\n"
    assert "no such file or folder" in cli("treebank", tmp_path / "*.psd").err


def test_statistics_and_binarising(cli):
    counts = json.loads(cli("treebank", "--stats", "--json", stdin=OWLS * 2).out)
    assert counts == {"trees": 2, "words": 4, "phrases": 6, "labels": 3, "tags": 2, "longest": 2}
    assert "(@X (A b) (A c))" in cli("treebank", "--binarize", stdin="(X (A a) (A b) (A c))").out


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("split", "counts"), [("train", (18951, 493380, 361394)), ("dev", (2780, 67652, 49677))])
def test_craft_has_its_published_counts(cli, split, counts):
    result = cli(
        "treebank", "--name", "craft", "--root", SHARED / "treebanks/craft", "--split", split, "--stats", "--json"
    )
    assert tuple(json.loads(result.out)[key] for key in ("trees", "words", "phrases")) == counts


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("pattern", "opening"), [("icon/*.txt", r"^\("), ("samples/*/*.p[st][db]", r"^\((ROOT| \()")])
def test_published_treebanks_load_whole(pattern, opening, caplog):
    paths = sorted((SHARED / "treebanks").glob(pattern))
    assert len(paths) >= 3
    for path in paths:
        caplog.clear()
        trees = list(read_trees(path))
        assert "unindented" not in caplog.text
        skipped = sum(map(int, re.findall(r"skipped (\d+) tree", caplog.text)))
        assert len(trees) + skipped == len(re.findall(opening, path.read_text(encoding="utf-8"), re.MULTILINE))
        if path.suffix == ".psd":
            assert not {"ID", "CODE"} & {tag for tree in trees for tag in tree.tags}
            assert not [word for tree in trees for word in tree.words if word.startswith("*")]
