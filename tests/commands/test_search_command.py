"""`chartless search`. The patterns themselves are tested in tests/trees."""

import json

import pytest

from support import DATA, cases

TREEBANK = "( (S (NP-SBJ-1 (DT The) (NN owl))\n  (VP (VBZ sees) (NP (NNS mice)))) )\n(S (VP (VB Hide)))\n"


@pytest.fixture
def search(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank").mkdir()
    for name, text in {"a.mrg": TREEBANK, "b.mrg": "(INTJ (UH Oh))", "README": "Trees."}.items():
        (tmp_path / "bank" / name).write_text(text)
    return lambda *arguments, **options: cli("search", *arguments, **options)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["NP"], "(NP (DT The) (NN owl))\n(NP (NNS mice))\n"),
        (["NP", "--words"], "The owl\nmice\n"),
        (["NP", "--count"], "bank/a.mrg\t2\nbank/b.mrg\t0\n"),
        (["__ > VB|UH"], "Hide\nOh\n"),
        (["NP-SBJ", "--keep-function-tags"], "(NP-SBJ (DT The) (NN owl))\n"),
        (["PP"], ""),
        (["NP-SBJ"], "(NP (DT The) (NN owl))\n"),
        (["NP-SBJ-1; /-2$/; /TMP/", "--words"], "The owl\n"),
        (["/^[A-Z]+[0-9J]$/"], "(INTJ (UH Oh))\n"),
    ],
)
def test_a_treebank_is_searched(search, arguments, expected):
    assert search(*arguments, "bank")[:2] == (0, expected)


TRACES = """(VROOT (SBARQ (WHNP-1 (WP What)) (SQ (VBD was) (NP-SBJ-2 (PRP she))
  (VP (VBN told) (NP (-NONE- *-2)) (NP (-NONE- *T*-1)) (SBAR (-NONE- 0) (S (VB go)))))))"""
CORPUSSEARCH = "( (IP-MAT (NP-SBJ *T*-1) (C 0) (VB fer-fara) (ADV svo-svo)) (ID a,.1))"


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        (TRACES, "NP", ["she"]),
        (TRACES, "/N/ > VP", ["told"]),
        (TRACES, "/^NP.+/", ["she"]),
        (TRACES, "/^WHNP./", ["What"]),
        (TRACES, "VBN . VB", ["told"]),
        (TRACES, "NP < -NONE-", ["*-2", "*T*-1"]),
        (TRACES, "-NONE-", ["*-2", "*T*-1", "0"]),
        (TRACES, "NP !< /^-NONE/", ["she"]),
        (TRACES, "SBAR <<, 0", ["0 go"]),
        (TRACES, "NP << *T*-1", ["*T*-1"]),
        (TRACES, r"/-(\d+)$/#1%index .. /^\*T\*-(\d+)$/#1%index", ["What"]),
        (TRACES, r"NP-SBJ .. /^\*-/", ["she"]),
        (TRACES, "WHNP >> VROOT >> ROOT >> TOP >> _ROOT_ !>> S1", ["What"]),
        (TRACES, "/^V/ < SBARQ", []),
        (CORPUSSEARCH, "IP", ["fer svo"]),
        (CORPUSSEARCH, r"IP << /^\*T/", ["*T*-1 0 fer svo"]),
    ],
)
def test_a_pattern_sees_what_cleaning_removes_only_if_it_names_it(search, text, pattern, expected):
    assert search(pattern, "--words", stdin=text).out.splitlines() == expected


@pytest.mark.parametrize(("pattern", "root"), [("ROOT", "ROOT"), ("TOP", "TOP"), ("__ < UH", "TOP")])
def test_the_root_is_printed_as_it_is_asked_for(search, pattern, root):
    assert search(pattern, stdin="(ROOT (UH Oh))").out == f"({root} (UH Oh))\n"


def test_k_best_output_counts_once_for_each_sentence(cli, search, tmp_path):
    def parsed(*flags):
        return cli("parse", DATA / "format-1", "--tokenized", *flags, stdin="The owl sees the barn\n" * 2).out

    best = parsed("--k-best", 1)
    assert parsed("--k-best", 3).count("(TOP ") == 6
    for form in ("ptb", "jsonl"):
        assert search("TOP", stdin=parsed("--k-best", 3, "--format", form)).out == best
    (tmp_path / "best").write_text(best)
    assert json.loads(cli("score", "best", "--json", stdin=parsed("--k-best", 3)).out)["exact_match"] == 100
    assert search("TOP", "--words", stdin="(TOP (NN a))\t(TOP (NN b))").out == "a\nb\n"


def test_json_names_the_line_and_the_head_by_any_rules(search, tmp_path):
    (tmp_path / "rules").write_text("* right")
    first, second = map(json.loads, search("VP", "bank/a.mrg", "--format", "jsonl").out.splitlines())
    assert first.items() >= {"file": "bank/a.mrg", "line": 1, "start": 2, "end": 4, "head": "sees"}.items()
    assert (second["line"], second["sentence"]) == (3, "Hide")
    assert search("VP <<# mice", "--words", "--head-rules", "rules", stdin=TREEBANK).out == "sees mice\n"


def test_parses_output_is_searched_in_either_format(cli, search, tmp_path):
    text = "The owl sees the barn.  The (old) mouse hides."
    (tmp_path / "t.csv").write_text(f"id,text\n1,\n2,Oh, no\n007,{text}\n")
    (tmp_path / "out").mkdir()
    for form in ("ptb", "jsonl"):
        parsed = cli("parse", DATA / "format-1", "t.csv", "--column", "text", "--format", form)
        (tmp_path / "out" / form).write_text(parsed.out)
    assert search("NP|NN", "out/jsonl").out * 2 == search("NP|NN", "out").out != ""
    records = list(map(json.loads, search("NP", "out/jsonl", "--format", "jsonl").out.splitlines()))
    assert {(r["file"], r["line"], r["row_number"], r["row"]["id"]) for r in records} == {("t.csv", 4, 3, "007")}
    assert all(text[r["start_char"] : r["end_char"]] == r["text"] and 0 < r["probability"] <= 1 for r in records)
    assert search("NP", "--count", stdin=parsed.out).out == f"t.csv\t{len(records)}\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "message"),
    [
        (["NP < (DT", "absent"], "", 2, "character 9: expected ')'\n  NP < (DT\n          ^"),
        (["NP", "absent"], "", 2, "absent: no such file"),
        (["NP"], "Owls hunt.", 2, "no tree found"),
        (["NP"], '{"text": "Owls hunt."}', 2, 'line 1: expected an object with a bracketed "tree"'),
        (["NP"], '{"tree": "(NP (NN a))", "words": ["b"]}', 2, "does not agree"),
        (["NP", "--skip-bad"], '{"tree": "(NP (NN a))"}\n{"tree', 0, "line 2: expected one JSON object"),
        (["NP-SBJ"], TREEBANK, 0, "--keep-function-tags"),
    ],
)
def test_a_mistake_is_named(search, arguments, stdin, status, message):
    result = search(*arguments, stdin=stdin)
    assert (result.status, message in result.err) == (status, True)


@cases("reported-trees.jsonl")
def test_reported_cases(cli, tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    for name, text in case["files"].items():
        (tmp_path / name).write_text(text)
    assert cli(*case["command"])[:2] == (case["status"], case["output"])
