import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError
from chartless.experiments.pair_files import read_pairs

ROWS = "Owls hunt.\tOwls hunts.\tnumber\nI ran.\tI runned.\n"
PAIRS = [("Owls hunt.", "Owls hunts.", "number"), ("I ran.", "I runned.", "")]
HEADER = "sentence_good\tsentence_bad\tgroup\n"
SENTENCES = st.text("ab é\"',;\t", min_size=1, max_size=8).map(str.strip).filter(bool)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "pairs"

    def pairs_of(text):
        path.write_text(text, encoding="utf-8")
        return [pair[:3] for pair in read_pairs(path)]

    return pairs_of


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        (ROWS, 0),
        (HEADER + ROWS, 0),
        ("Agreement\t\t\n\t\t\nSecond draft\n" + ROWS, 2),
        ("Agreement\tsecond draft\n" + HEADER + ROWS, 1),
        ("{Agreement}\n" + ROWS, 1),
        (HEADER + ROWS.replace("\nI", f"\n{HEADER}I"), 0),
        (
            "id\tCondition\tBad sentence\tSentence-Good\t\n1\tnumber\tOwls hunts.\tOwls hunt.\n"
            "2\t\tI runned.\t I ran. \t",
            0,
        ),
        (
            '{"sentence_good": "Owls hunt.", "sentence_bad": "Owls hunts.", "UID": "number", "pairID": "0"}\n\n'
            '{"bad": "I runned.", "good": "I ran."}',
            0,
        ),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("separator", ["\t", ",", ";", ", ", " | "])
def test_layouts(read, caplog, text, titles, separator):
    assert read(text.replace("\t", separator)) == PAIRS
    assert caplog.text.count("skipped") == titles


@pytest.mark.parametrize("separator", "\t,;")
@given(st.lists(st.tuples(SENTENCES, SENTENCES, SENTENCES), min_size=1, max_size=3))
def test_what_a_spreadsheet_writes_reads_back(read, separator, rows):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    assert read(HEADER.replace("\t", separator) + text.getvalue()) == rows


@pytest.mark.parametrize(
    "text",
    [
        '"Oh, I ran; I sat.","Oh, I runned; I sat."',
        "Oh, I ran; I sat.|Oh, I runned; I sat.",
        '"Oh, I ran; I sat.";"Oh, I runned; I sat."',
    ],
)
def test_a_sentences_own_punctuation_is_no_separator(read, text):
    assert read(text) == [("Oh, I ran; I sat.", "Oh, I runned; I sat.", "")]


def test_a_markdown_tables_rule_is_no_pair(read):
    assert read("| good | bad |\n|:--|---|\n| I ran. | I runned. |") == [("I ran.", "I runned.", "")]


@pytest.mark.parametrize("pair", [('"Go," I said.', '"Go," I sayed.'), ('"I ran.', '"I runned.'), ("猫走了", "猫了走")])
def test_sentences_stay_as_they_are_typed(read, pair):
    assert read("\t".join(pair)) == [(*pair, "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no pairs"),
        (HEADER, "has no pairs"),
        (ROWS.replace("\t", " "), "with a tab, comma or semicolon between them"),
        ("Oh no, I ran.,I runned.", "line 1: a ',' may be part of a sentence"),
        ("After that, I ran.\nAfter that, I sat.", "line 1: a ',' may be part of a sentence"),
        ("I saw 1,000 owls.,I seen owls.", "line 1: a ',' may be part of a sentence"),
        ('"Go on," I said.,I go.', "line 1: a ',' may be part of a sentence"),
        ("good;bad;group\nI ran; I sat.;I runned.", "line 2: a ';' may be part of a sentence"),
        (ROWS + "No tab here.", "line 3: the bad sentence is missing"),
        (ROWS + "\tOnly bad.", "line 3: the good sentence is missing"),
        ("right\twrong\n" + ROWS, "line 1: 'right' does not look like a sentence; a header must name"),
        ("1\tI ran.\tI runned.\n2\tI am.\tI is.", "line 1: '1' does not look like a sentence"),
        ("good\tthe other one\n猫走了\t猫了走", "line 1: 'good' does not look like a sentence"),
        (ROWS + "a b\tc d\te\tf", "line 3: with over three columns"),
        (HEADER + "Owls\thunt.\tOwls hunts.\tnumber", "line 2: the row has 4 cells, and the header has 3"),
        ('I ran.\t"I\nrunned."\ttense', "line 1: a quoted cell is not closed"),
        ('good,bad\n"Oh, I\nran.",I runned.', "line 2: a quoted cell is not closed"),
        ('{"good": "a", "bad": "b"}\n[1]', "line 2: expected one JSON object on each line"),
        ('{"good": ' + "[" * 100_000, "line 1: expected one JSON object on each line"),
        ('{"good": "a", "bad": 1}', "line 1: expected text under the keys"),
        ('{"good": "a", "bad": "b", "group": "\\ud800"}', "line 1: the text is not valid Unicode"),
        ("Correct sentence\tWrong sentence\n" + ROWS, "line 1: 'Correct sentence' does not look like a sentence"),
        ("Sentence 1,Sentence 2\nI ran.,I runned.", "line 1: 'Sentence 1' does not look like a sentence"),
        ('[{"good":"I ran.","bad":"I runned."}]', "line 1: expected one JSON object on each line"),
        ('[\n{"good": "I ran.", "bad": "I runned."}\n]', "line 1: expected one JSON object on each line"),
    ],
    ids=range(25),
)
def test_a_file_that_could_be_misread_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
