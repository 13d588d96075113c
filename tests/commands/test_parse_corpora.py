"""`chartless parse` on several files, folders and tables."""

import datetime
import json
import os
import re

import pyarrow
import pyarrow.parquet
import pytest

from chartless import Parse
from chartless.limits import MAX_WORDS
from support import DATA, cases

CELLS = ["Owls hunt.  Mice\r\nhide.", "", "NA", "Yes; no."]
CSV = '\ufeffid;Text\r\n007;"Owls hunt.  Mice\r\nhide."\r\n2;\r\n3;NA\r\n;\r\n4;"Yes; no."\r\n'


@pytest.fixture
def parse(cli, tmp_path, monkeypatch):
    """Write the files, parse with the arguments, and return the status, the JSON records and the messages."""
    monkeypatch.chdir(tmp_path)

    def run(files, *arguments, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status, out, err = cli("parse", DATA / "format-1", *arguments, "--format", "jsonl", **options)
        return status, [json.loads(line, parse_constant=pytest.fail) for line in out.splitlines()], err

    return run


def parquet(rows):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("paths", [["c"], ["c/**"], ["c/a.txt", "c/*/*.txt"]])
def test_each_sentence_has_its_own_files_name_and_offsets(parse, paths):
    texts = {"c/a.txt": "Owls hunt. Mice", "c/sub/b.txt": "\nVoles dig."}
    others = {"c/README.md": "About.", "c/a.png": b"\x89PNG\x00", "c/index.csv": "id,file\n1,a\n", "c/.hidden": "No."}
    status, records, err = parse(texts | others, *paths)
    places = [(record["file"], record["line"], record["text"]) for record in records]
    assert (status, places) == (
        0,
        [("c/a.txt", 1, "Owls hunt."), ("c/a.txt", 1, "Mice"), ("c/sub/b.txt", 2, "Voles dig.")],
    )
    assert all([texts[r["file"]][start:end] for start, end in r["offsets"]] == r["words"] for r in records)
    assert ("skipped 3 file(s)" in err) == (len(paths) == 1)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet", "-"])
def test_a_column_is_parsed_and_the_others_are_kept(parse, name):
    rows = [{"id": key, "Text": cell or None} for key, cell in zip(["007", "2", "3", "4"], CELLS, strict=True)]
    files = {"t.csv": CSV, "t.jsonl": "\n".join(map(json.dumps, rows)), "t.parquet": parquet(rows)}
    status, records, err = parse(files, name, "--column", "text", stdin=CSV)
    assert (status, err, {record.get("file", "-") for record in records}) == (0, "", {name})
    assert [(record["row_number"], record["row"], record["text"]) for record in records] == [
        (1, {"id": "007"}, "Owls hunt."),
        (1, {"id": "007"}, "Mice\r\nhide."),
        (2, {"id": "2"}, ""),
        (3, {"id": "3"}, "NA"),
        (4, {"id": "4"}, "Yes; no."),
    ]
    for record in records:
        assert [CELLS[record["row_number"] - 1][start:end] for start, end in record["offsets"]] == record["words"]
        assert Parse.from_dict(record).to_dict().items() <= record.items() or not record["words"]


def test_any_value_of_a_row_becomes_valid_json_and_a_list_is_a_tokenized_sentence(parse):
    row = {"words": ["New York", "."], "day": datetime.date(2020, 1, 2), "x": [float("nan")], "raw": b"\xff"}
    (record,) = parse({"t.parquet": parquet([row])}, "t.parquet", "--column", "words", "--tokenized")[1]
    assert (record["words"], record["row"]) == (["New York", "."], {"day": "2020-01-02", "x": [None], "raw": "/w=="})


def test_a_bad_row_or_file_loses_no_other(parse):
    long = "a " * MAX_WORDS + "ends. Owls hunt."
    files = {"c/a.csv": "id,body\n1,No.\n", "c/b.csv": f"id,text\n1,Oh, no.\n2,{long}\n", "c/notes.txt": "No."}
    status, records, err = parse(files, "c", "--column", "text")
    assert (status, [(r["row"]["id"], r.get("text")) for r in records]) == (
        2,
        [("1", None), ("2", None), ("2", "Owls hunt.")],
    )
    assert re.search(r"a.csv has no column 'text'.*\n.*b.csv, line 2: the row has 3.*\n.*line 3: the sentence has", err)
    assert parse({}, "c/b.csv", "--column", "text")[0] == 1


@pytest.mark.parametrize(("name", "status"), [("t.csv", 0), ("t.txt", 0), ("-", 0), ("t.jsonl", 0), ("t.parquet", 2)])
def test_a_table_without_a_column_gets_a_warning_that_names_them(parse, name, status):
    row = {"id": 1, "Text": "Owls hunt."}
    result = parse(
        {"t.csv": CSV, "t.txt": CSV, "t.jsonl": json.dumps(row), "t.parquet": parquet([row])}, name, stdin=CSV
    )
    assert result[0] == status
    assert re.search("the columns 'id', 'Text'.*--column", result[2])


def test_prose_is_not_taken_for_a_table(parse):
    assert parse({"a.txt": "Yes, we ran\nNo, we sat\n"}, "a.txt")[2] == ""


def test_a_folder_gives_only_its_prose_and_names_the_rest(parse):
    prose = ["c/a.TXT", "c/b.md", "c/ca01", "c/wsj.0001"]
    others = [f"c/{number}.json" for number in range(9)] + ["c/desktop.ini", "c/film.srt", "c/run.py", "c/z.7z"]
    status, records, err = parse(dict.fromkeys(prose + others, "Owls hunt."), "c")
    assert (status, [record["file"] for record in records]) == (0, prose)
    assert [name for name in others if name[2:] not in err] == []
    assert len(parse({}, "c/*.srt")[1]) == 1


@pytest.mark.parametrize("paths", [["c"], ["c", "c/sub/b.txt", "./c"], ["c/*"]])
def test_a_file_is_read_once_however_it_is_linked(parse, paths):
    parse({"c/sub/b.txt": "Owls hunt.", "far/c.txt": "Mice hide."}, "c")
    links = {"c/alias": "sub", "c/a.txt": "sub/b.txt", "c/sub/up": "..", "c/sub/top": "../..", "c/z": "../far"}
    for link, target in links.items():
        os.symlink(target, link)
    os.link("c/sub/b.txt", "c/sub/c.txt")
    status, records, _ = parse({}, *paths)
    assert (status, sorted(record["text"] for record in records)) == (0, ["Mice hide.", "Owls hunt."])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.txt", "*.absent"], "*.absent: no such file"),
        (["empty"], "found no texts"),
        (["a.txt", "--column", "x", "--constrained"], "does not go with --column"),
        (["-", "-"], "only once"),
    ],
)
def test_a_wrong_call_parses_nothing(parse, arguments, message):
    os.mkdir("empty")
    status, records, err = parse({"a.txt": "Owls hunt."}, *arguments)
    assert (status, records, message in err) == (2, [], True)


def test_the_progress_bar_goes_to_standard_error_and_counts_the_sentences(parse):
    status, records, err = parse({"a.csv": CSV, "b.csv": CSV}, "*.csv", "--column", "text", "--progress")
    assert (status, len(records)) == (0, 10)
    assert "10 sentences" in err


@cases("real-text.jsonl")
def test_text_and_tables_as_people_have_them(cli, parse, case, tmp_path):
    if "text" in case:
        records = parse({}, stdin=case["text"])[1]
        found = {"sentences": [record["text"] for record in records], "words": records[0]["words"]}
        assert all(found[key] == case[key] for key in case.keys() - {"case", "text"})
        return
    for name, content in case["files"].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content, encoding="utf-8")
    status, out, err = cli(*case["command"])
    assert status == case.get("status", 0)
    assert [text for text in case.get("contains", ()) if text not in out] == []
    assert [text for text in case.get("lacks", ()) if text in out] == []
    assert [text for text in case.get("message", ()) if text not in err] == []
