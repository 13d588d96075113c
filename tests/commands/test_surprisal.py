"""Text as typed, and tables, through the commands and the Python API."""

import csv
import io
import json
import math
from itertools import chain

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError, LanguageModel
from chartless.models.storage import save_model
from rnng_oracle import small_rnng
from trigrams import trigram_model

MODEL = LanguageModel(trigram_model(), device="cpu")
TYPED, TOKENIZED = "\u201cThe horse didn\u2019t fall.\u201d", "`` The horse did n't fall . ''"
REGIONS = [
    {"item": "1", "cond": "+wh", "text": "The horse"},
    {"item": "1", "cond": "-wh", "text": '"The blorf'},
    {"item": "1", "cond": "+wh", "text": ""},
    {"item": "1", "cond": "+wh", "text": "didn't fall."},
    {"item": "1", "cond": "-wh", "text": 'fell,"\the said.'},
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trigrams") / "model"
    save_model(trigram_model(), folder)
    return folder


def bits(text):
    return MODEL.surprisals([text.split()], tokenized=True)[0]


def region_sums():
    one, two = bits("The horse did n't fall ."), bits("`` The blorf fell , '' he said .")
    return [sum(one[:2]), sum(two[:3]), 0, sum(one[2:]), sum(two[3:])]


def as_table(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def test_a_typed_word_gets_the_sum_of_its_parts():
    parts, (typed,) = bits(TOKENIZED), MODEL.surprisals([TYPED.split()])
    assert typed == pytest.approx([sum(parts[:2]), parts[2], sum(parts[3:5]), sum(parts[5:])])
    (reading,) = MODEL.score([TYPED.split()])
    assert reading.word_log_probs == pytest.approx([-each * math.log(2) for each in typed])
    assert MODEL.known(["fell.", "blorf."]) == [MODEL.knows("fell."), MODEL.knows("blorf.")] == [True, False]
    assert MODEL.known(["fell."], tokenized=True) == [False]


def test_the_length_limit_counts_parts():
    with pytest.raises(InputError, match="sentence 2: the sentence has 2,002 words"):
        MODEL.surprisals([["fell"], ["fell,"] * 1_001])


@pytest.mark.parametrize(
    "text",
    [
        "The horse fell. | The horses fall. | Mr. Lee fell.",
        "The horse fell . | the horses fall . | 5 fell .",
        "Who fell? | Lee did! | The end",
        '"The horse fell." | He said so. | "It did," he said.',
        '" The horse fell . " | He said so . | " It did , " he said .',
        "`` It fell . '' | He said so . | `` It did . ''",
        "\u2018It fell.\u2019 | (It did.) | He said so.",
        "He left the U.S. | The horse did not.",
        "Mr. Lee met J. Smith of the U.S. Army at 5 p.m. on Monday, e.g. for tea.",
        '"Why?" Lee asked. | "Stop!" he said. | "No!" | The horse fell.',
        "1. The horse . . . fell.",
    ],
)
def test_a_text_is_scored_sentence_by_sentence(text):
    sentences, words = [each.split() for each in text.split("|")], text.replace("|", "").split()
    assert [len(each.words) for each in MODEL.prepare(words).sentences] == [
        sum(map(len, MODEL.split(each))) for each in sentences
    ]
    assert MODEL.surprisals([words])[0] == pytest.approx(list(chain(*MODEL.surprisals(sentences))))
    assert MODEL.perplexity([words]) == pytest.approx(MODEL.perplexity(sentences))


WORDS = """The horse fell. . ? " '' Mr. U.S. 1. Lee said ... <eos> <s> fell!" I"""


@given(st.lists(st.sampled_from(WORDS.split())))
def test_no_later_word_changes_where_a_sentence_ends(words):
    whole, *prefixes = MODEL.surprisals([words, *(words[:size] for size in range(len(words)))])
    assert len(whole) == len(words)
    for prefix in prefixes:
        assert prefix == pytest.approx(whole[: len(prefix)], abs=1e-4)


def test_a_story_may_be_longer_than_a_sentence_may(cli, saved):
    story, expected = (
        "The horse fell. " * 700,
        [round(each, 4) for each in MODEL.surprisals([["The", "horse", "fell."]])[0]],
    )
    line = json.loads(cli("surprisal", saved, "--format=jsonl", stdin=story).out)
    assert line["surprisals"] == pytest.approx(expected * 700, abs=1e-3)
    table = as_table([{"story": 1, "word": word} for word in story.split()], ",")
    scored = pd.read_csv(io.StringIO(cli("surprisal", saved, "--column=word", "--group-by=story", stdin=table).out))
    assert list(scored.surprisal) == pytest.approx(expected * 700, abs=1e-3)
    totals = json.loads(cli("perplexity", saved, "--format=json", stdin=story).out)
    assert (totals["sentences"], totals["words"]) == (700, 2_800)


def test_several_sentences_trees_stand_side_by_side():
    model = LanguageModel(small_rnng(True, "in-order", max_open=3), device="cpu")
    both, first, second = model.score([["a", "b", "</s>", "b"], ["a", "b"], ["b"]])
    assert str(both.tree) == f"{str(first.tree)[:-1]} {str(second.tree).removeprefix('(TOP ')}"
    assert both.log_prob == pytest.approx(first.log_prob + second.log_prob)


@pytest.mark.parametrize("tokenized", [False, True])
@pytest.mark.parametrize("end", ["<eos>", "<EOS>", "</s>", "<|endoftext|>"])
def test_an_end_token_is_the_sentences_end(end, tokenized):
    (reading,) = MODEL.score([["The", "horse"]])
    plain, ending = bits("The horse"), (sum(reading.word_log_probs) - reading.log_prob) / math.log(2)
    words = ["<s>", "The", "horse", end, "The", f"horse{end}", end]
    assert MODEL.surprisals([words], tokenized=tokenized)[0] == pytest.approx(
        [0, *plain, ending, plain[0], plain[1] + ending, 0]
    )
    assert MODEL.perplexity([words], tokenized=tokenized) == pytest.approx(MODEL.perplexity([["The", "horse"]]))
    assert all(MODEL.known(words))


def test_a_very_long_word_is_refused_and_fails_alone(cli, saved):
    result = cli("surprisal", saved, stdin=f"The {'x' * 30_000}\nfell")
    assert (result.status, result.out.splitlines()[1].split()[:3]) == (1, ["2", "1", "fell"])
    assert "line 1: word 2 has 30,000 characters, and the limit is 1,000" in result.err


def test_the_first_results_come_before_the_input_ends():
    lines = iter([MODEL.prepare(["The", "horse", "fell."])] * 10_000)
    assert next(MODEL.stream(lines)).log_prob == pytest.approx(MODEL.score([["The", "horse", "fell."]])[0].log_prob)
    assert len(list(lines)) > 9_000


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["surprisal"], "a\nb\n"),
        (["surprisal", "--column=text", "--group-by=id"], "id,text\n1,a\n2,b\n1,c\n"),
        (["perplexity"], "a\nb\n"),
        (["pairs"], "a b\tb a\na c\tc a\n"),
    ],
)
def test_the_progress_bar_goes_to_standard_error(cli, saved, tmp_path, arguments, text):
    (tmp_path / "input").write_text(text)
    quiet, shown = (cli(*arguments, saved, tmp_path / "input", *flags) for flags in ([], ["--progress"]))
    assert (shown.out, "2/2" in shown.err, "2/2" in quiet.err) == (quiet.out, True, False)


def test_each_typed_word_has_one_row(cli, saved):
    rows = [line.split("\t") for line in cli("surprisal", saved, stdin="blorf fell.").out.splitlines()]
    assert [row[2::2] for row in rows] == [["word", "known"], ["blorf", "FALSE"], ["fell.", "TRUE"]]
    assert float(rows[2][3]) == pytest.approx(sum(bits("blorf fell .")[1:]), abs=1e-4)
    assert cli("surprisal", saved, "--tokenized", "--format=csv", stdin="fell.").out.endswith(",FALSE\n")


def test_typed_and_tokenized_text_have_one_perplexity(cli, saved):
    typed, tokenized = (json.loads(cli("perplexity", saved, "--format=json", stdin=x).out) for x in (TYPED, TOKENIZED))
    assert typed == tokenized
    assert typed["words"] == 8
    expected = math.exp(-MODEL.score([TOKENIZED.split()], tokenized=True)[0].log_prob / 9)
    assert MODEL.perplexity([TYPED.split(), []]) == pytest.approx(expected)
    assert typed["perplexity"] == round(expected, 2)


@pytest.mark.parametrize(("given", "printed"), [(",", ","), (";", ","), ("\t", "\t")])
def test_a_table_of_regions_comes_back_with_its_own_cells(cli, saved, given, printed):
    result = cli("surprisal", saved, "--column=TEXT", "--group-by=item,cond", stdin=as_table(REGIONS, given))
    table = pd.read_csv(io.StringIO(result.out), sep=printed, keep_default_na=False, dtype={"item": str})
    assert (result.status, list(table.columns)) == (0, ["item", "cond", "text", "surprisal", "known"])
    assert table[["item", "cond", "text"]].to_dict("records") == REGIONS
    assert list(table.surprisal) == pytest.approx(region_sums(), abs=1e-4)
    assert list(table.known) == [True, False, True, True, True]
    assert "2 sentence(s), first item '1', cond '+wh', are not adjacent" in result.err


def test_a_data_frame_of_regions_or_of_words():
    frame = pd.read_csv(io.StringIO(as_table(REGIONS, ",")))
    scored = pd.DataFrame(MODEL.surprisal_table(frame.to_dict("records"), "text", group_by=["item", "cond"]))
    assert scored[frame.columns].equals(frame)
    assert list(scored.surprisal) == pytest.approx(region_sums())
    words = MODEL.surprisal_table([{"id": 0, "word": word} for word in TYPED.split()], "word", group_by="id")
    assert [row["surprisal"] for row in words] == pytest.approx(MODEL.surprisals([TYPED.split()])[0])
    with pytest.raises(InputError, match="to_dict"):
        MODEL.surprisal_table(frame, "text")


def test_a_sentence_a_row_and_a_faulty_row_fails_alone(cli, saved):
    rows = [{"s": "The horse fell.", "surprisal": [1]}, {"s": ["The"], "late": True}]
    result = cli("surprisal", saved, "--column=s", stdin="\n".join(map(json.dumps, rows)))
    assert list(map(json.loads, result.out.splitlines())) == [
        rows[0] | {"surprisal_2": round(sum(bits("The horse fell .")), 4), "known_2": True},
        rows[1] | {"surprisal_2": None, "known_2": None},
    ]
    assert result.status == 1
    assert "line 2: the column 's' holds a list" in result.err
    assert "the new ones are surprisal_2 and known_2" in result.err


def test_a_blank_cell_in_a_grouping_column_is_reported(caplog):
    MODEL.surprisal_table([REGIONS[0], REGIONS[3] | {"item": None}], "text", group_by=["item", "cond"])
    assert "some rows have no item" in caplog.text


def test_a_table_that_r_wrote(cli, saved):
    result = cli("surprisal", saved, "--column=text", "--group-by=item", stdin='"","item","text"\n"1",1,NA\n')
    assert result.out == ",item,text,surprisal,known\n1,1,NA,0.0000,TRUE\n"


@pytest.mark.parametrize(
    ("flags", "table", "message"),
    [
        ("--group-by=item", "", "--group-by needs --column"),
        ("--column=text --group-by=set", "item,text\n1,a", "no column 'set'"),
        ("--column=text --group-by=text", "item,text\n1,a", "holds its text"),
        ("--column=text --group-by=item", "item,text\n1,a\n,b", "line 3: the row has no item"),
        ("--column=text --group-by=item", "item,text\n1,a\n1,b, c", "line 3: the row has 3 cells"),
    ],
)
def test_a_table_that_would_give_wrong_values_is_refused(cli, saved, flags, table, message):
    result = cli("surprisal", saved, *flags.split(), stdin=table)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("text", "identifier", "others"),
    [
        ('{"good": "It fell.", "bad": "It fall.", "pairID": 7, "field": "x"}', 7, {"pairID": 7, "field": "x"}),
        ("Item,good,bad\n007,It fell.,It fall.", "007", {"Item": "007"}),
        ("It fell.\tIt fall.", None, {}),
    ],
)
def test_each_pair_keeps_its_id(cli, saved, text, identifier, others):
    record = json.loads(cli("pairs", saved, "--each", stdin=text).out)
    assert list(record)[:5] == ["sentence_good", "sentence_bad", "group", "log_prob_good", "log_prob_bad"]
    assert (record["id"], record["row"]) == (identifier, others)


def test_a_target_is_split_like_any_word(cli, saved):
    result = cli("pairs", saved, "--each", "--target=didn't", stdin="The horse didn't.\tThe didn\u2019t fall.")
    expected = [sum(bits(f"{start} did n't")[-2:]) * -math.log(2) for start in ("The horse", "The")]
    assert [json.loads(result.out)[f"log_prob_{each}"] for each in ("good", "bad")] == pytest.approx(expected)
