"""Tables as people and spreadsheets save them."""

import csv
import gzip
import io

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError
from chartless.text.tables import read_table

CLEAN = 'id,text\n007,"Owls hunt, mostly."\n2,NA\n3,\n'
ROWS = [{"id": "007", "text": "Owls hunt, mostly."}, {"id": "2", "text": "NA"}, {"id": "3", "text": ""}]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def table_of(content, name="t.csv", column="text", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(folder / name, column, **options)

    return table_of


def cells(table):
    rows = list(table.rows)
    assert [(row.number, row.problem) for row in rows] == [(number, None) for number in range(1, len(rows) + 1)]
    return [row.cells for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "id;text\n007;Owls hunt, mostly.\n2;NA\n3",
        "id\ttext\n007\tOwls hunt, mostly.\n2\tNA\n3\t\n",
        'id, text\n007, "Owls hunt, mostly."\n2, NA\n3, \n',
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n2", "\n\n,\n  \n2") + ",\n,\n",
        CLEAN.replace("\n2", "\nid,text\n2"),
        CLEAN.replace("id,text", "id , text "),
        "Field notes\n" + CLEAN,
        "Text,\n" + CLEAN,
        "Text\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "Exported,Monday\n\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        '{"id": "007", "text": "Owls hunt, mostly."}\n\n{"id": "2", "text": "NA"}\n{"id": "3", "text": ""}',
    ],
    ids=range(19),
)
def test_every_way_of_saving_a_table_gives_the_same_rows(opened, content):
    assert cells(opened(content, column="TEXT ")) == ROWS


@pytest.mark.parametrize("separator", ",;\t")
@given(st.lists(st.text("a é\"',;\r\n", max_size=8), min_size=1, max_size=4))
def test_what_a_spreadsheet_writes_reads_back(opened, separator, texts):
    file = io.StringIO(newline="")
    csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert [row["text"] for row in cells(opened(file.getvalue()))] == texts


@pytest.mark.parametrize("form", ["{} | {}", "| {} | {} |"])
@pytest.mark.parametrize("rule", [("---", "---"), (":-", "--:")])
def test_the_rule_under_a_markdown_header_is_no_row(opened, form, rule):
    rows = [("id", "text"), rule, ("1", "Owls hunt."), ("-", "-")]
    table = opened("".join(form.format(*row) + "\n" for row in rows))
    assert [(row.number, row.line, row.text("text").strip()) for row in table.rows] == [
        (1, 3, "Owls hunt."),
        (2, 4, "-"),
    ]


def test_a_first_row_of_single_dashes_is_data(opened):
    assert cells(opened("id|text\n-|-\n")) == [{"id": "-", "text": "-"}]


def test_a_json_key_may_change_its_case_or_be_missing(opened):
    table = opened('{"id": 1}\n{"text": "a"}\n{"Text": "b"}\n{"text": null}\n{"text": NaN}\n{"text": 7}')
    assert [row.text("text") for row in table.rows] == ["", "a", "b", "", "", "7"]


def test_a_row_knows_the_line_on_which_it_starts(opened):
    table = opened('Title\nid,text\n1,"a\n\nb"\n\n2,c\n')
    assert [table.place(row).rpartition("/")[2] for row in table.rows] == ["t.csv, line 3", "t.csv, line 7"]


def test_a_table_of_one_column_keeps_its_commas_and_empty_cells(opened):
    table = opened('text\nYes, we ran; they sat.\n""\n\n"Oh, no."\n"Go," I said.\n')
    assert [row["text"] for row in cells(table)] == ["Yes, we ran; they sat.", "", "Oh, no.", '"Go," I said.']


@pytest.mark.parametrize("texts", [['"Go on', "b", "c"], ['"Go on', "b", 'and stop"'], ['"Go," I said.', '5" long']])
def test_stray_quotes_in_a_tsv_are_text(opened, texts):
    table = opened("id\ttext\n" + "".join(f"{at}\t{text}\n" for at, text in enumerate(texts)), "t.tsv")
    assert [row["text"] for row in cells(table)] == texts


@pytest.mark.parametrize("width", [1, 2, 4])
@given(data=st.data())
def test_a_lone_quote_in_a_tsv_is_a_word(opened, width, data):
    row = st.lists(st.sampled_from(['"', "a"]), min_size=width, max_size=width)
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    content = "".join("\t".join(each) + "\n" for each in [["text", "b", "c", "d"][:width], *rows])
    assert [list(row.values()) for row in cells(opened(content, "t.tsv"))] == rows


@pytest.mark.parametrize(
    "content",
    [
        '"text"\t"note"\n"1"\t"Say \\"go\\", Al."\t""\n"2"\t"No."\t""\n',
        '"text","note"\r\n"1","Say \\"go\\", Al.",NA\r\n"2","No.",""\r\n',
        '"text"\n"1"\t"Say \\"go\\", Al."\n"2"\t"No."\n',
        '"text" "note"\n"1" "Say \\"go\\", Al." NA\n"2" "No." ""\n',
        '"text"\n"1" "Say \\"go\\", Al."\n"2" "No."\n',
        'text\tnote\n1\tSay "go", Al.\tNA\n2\tNo.\t\n',
    ],
)
def test_the_row_names_that_r_writes_are_a_column_of_their_own(opened, content):
    rows = cells(opened(content))
    assert [(row["Unnamed: 0"], row["text"]) for row in rows] == [("1", 'Say "go", Al.'), ("2", "No.")]


@pytest.mark.parametrize("separator", ",\t ")
def test_a_cell_after_a_row_name_may_hold_line_breaks(opened, separator):
    content = '"text"|"n"\n"1"|"Say\n\\"go\\""|5\n"2"|"No."|6\n'.replace("|", separator)
    assert [(row["text"], row["n"]) for row in cells(opened(content))] == [('Say\n"go"', "5"), ("No.", "6")]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ('id\ttext\n"1"\t"Say \\"go\\", Al."\n', 'Say "go", Al.'),
        ('id,text\n1,"Say \\"go\\", Al."\n', 'Say "go", Al.'),
        ('"id" "text"\n1 "It is 5\\""\n', 'It is 5"'),
        ('id,text\n"C:\\","D:\\"\n', "D:\\"),
        ('id,text\n1,"Say \\""go\\"" now"\n', 'Say \\"go\\" now'),
        ('text\n1\tSay \\"go\\"\n', 'Say \\"go\\"'),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_the_quoting_needs_it(opened, content, text):
    assert [row["text"] for row in cells(opened(content))] == [text]


@pytest.mark.parametrize(
    "content",
    ["id,text\n1,Oh, no.\n2,Ah, yes.\n", "id\ttext\n1\tOh\t\n2\tAh\t\n", '"id","text"\n"1","Oh",\n"2","Ah",\n'],
)
def test_rows_that_are_all_too_long_have_no_row_names(opened, content):
    assert ["has 3 cells" in row.problem for row in opened(content).rows] == [True, True]


@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_a_short_row_gets_a_warning_with_its_line(opened, caplog, end):
    rows = cells(opened("id,who,text\n1,Ann,Go.\n2,Stop.\n3,Al,\n".replace("\n", end)))
    assert [row["text"] for row in rows] == ["Go.", "", ""]
    assert [message.count("line 3: the row has") for message in caplog.messages] == [1]


def test_columns_without_a_name_of_their_own_get_one(opened):
    assert cells(opened(",a,a,a.1,Text,text,\n0,1,2,3,4,5,6\n")) == [
        {"Unnamed: 0": "0", "a": "1", "a.2": "2", "a.1": "3", "Text": "4", "text": "5", "Unnamed: 6": "6"}
    ]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("id,text\n1,Oh, no.\n2,fine\n", "3 cells, and the header has 2"),
        ("id,text,note\n1,Oh, no.,\n2,fine,\n", "4 cells, and the header has 3"),
        ("id,text,\n1,Oh, no.,\n2,fine,\n", "4 cells, and the header has 3"),
        ('id,text\n1,"Oh no\n2,fine\n', "a quoted cell is not closed"),
        (b'id,text\n1,"caf\xe9\nau lait"\n2,fine\n', "the text is not utf-8"),
        ('{"text": "a",}\n{"text": "fine"}', "one JSON object"),
        ('{"text": "a", "id": "\\ud800"}\n{"text": "fine"}', "not valid Unicode"),
        ('{"text": ["a"]}\n{"text": "fine"}', "holds a list value"),
    ],
)
def test_a_faulty_row_says_why_and_loses_no_other(opened, content, problem):
    bad, good = opened(content).rows
    with pytest.raises(InputError, match=problem):
        bad.text("text")
    assert good.text("text") == "fine"
    assert "\\ud" not in repr(bad.cells)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "the table is empty"),
        ("Notes\nid;body\n1;a\n", "t.csv", "no column 'text'; its columns are 'id', 'body'"),
        ("id,kind,body\n1,text,Owls hunt.\n", "t.csv", "the columns 'id', 'kind', 'body'"),
        ("text,text\na,b\n", "t.csv", "could be any of the columns"),
        ('[\n{"text": "a"},\n{"text": "b"}\n]', "t.json", "line 1: .*JSON array"),
        ('{"body": "a"}', "t.jsonl", "its columns are 'body'"),
        (b"PK\x03\x04\x00\x00", "t.xlsx", "save the table as CSV"),
        (CLEAN.encode("utf-16-le"), "t.csv", "zero bytes"),
        (CLEAN, "t.parquet", "cannot read it as Parquet"),
    ],
    ids=range(9),
)
def test_a_file_that_could_be_misread_is_refused(opened, content, name, message):
    with pytest.raises(InputError, match=message):
        opened(content, name)


@pytest.mark.parametrize("name", ["t.parquet", "part-0"])
def test_parquet_keeps_its_types(opened, name):
    file, rows = io.BytesIO(), [{"id": at, "Text": None if at == 1 else "a", "tags": ["x"]} for at in range(2_000)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    table = opened(file.getvalue(), name)
    read = list(table.rows)
    assert (table.found, [row.cells for row in read]) == (["Text"], rows)
    assert [read[1].text("Text"), table.place(read[1]).endswith("row 2")] == ["", True]
