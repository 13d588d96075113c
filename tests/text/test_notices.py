"""The warnings about input that is not the prose that the parser takes it for. The examples are model-labelled."""

import pickle
import textwrap

import pytest

from chartless import Parser
from chartless.text.notices import Notices

ENGLISH = (
    "Jos\u00e9 Mart\u00ednez left S\u00e3o Paulo for Los Angeles, and opened a caf\u00e9 near the Rue de la Paix. "
    "It was a success, although nobody who ate there could say why <name> or x < y was painted on the door."
)
GERMAN = "Die Eule jagt in der Nacht. Die M\u00e4use verstecken sich unter der alten Scheune."
HEADLINES = "Storm closes schools across the north\nMayor resigns after audit\nPrices rise again in March\n"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (GERMAN, "English"),
        ("Le hibou chasse la nuit et les souris se cachent.", "English"),
        ("\u0421\u043e\u0432\u044b \u043d\u0435 \u0441\u043f\u044f\u0442 \u043d\u043e\u0447\u044c\u044e.", "English"),
        ("\u732b\u304c\u597d\u304d\u3067\u3059\u3002", "English"),
        ("1\n00:00:01,000 --> 00:00:02,500\nHello.\n", "subtitles"),
        ("<doc><s>Owls hunt.</s></doc>", "XML"),
        ("\\section{Owls}\nThey hunt.", "LaTeX"),
        ("See [this](https://a.org).", "Markdown"),
        ("(TOP (S (NP (NNS Owls)) (VP (VBP hunt))))", "trees"),
        (HEADLINES, "--lines"),
        (f"Owls\n{ENGLISH}\nMice\n{ENGLISH}\n", "--lines"),
        ("i love my phone\nthe screen is ok\nnot worth it tho\nbroke in a week\n", "--lines"),
    ],
    ids=range(12),
)
def test_each_surprise_is_reported_once(caplog, text, says):
    notices = Notices(expects_english=True)
    for _ in range(2):
        notices.check(text, is_wrapped=True)
    assert [says in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("width", [30, 50, 72, 1_000])
def test_english_prose_gets_no_warning(caplog, width):
    for text in (f"Title\n\n{textwrap.fill(ENGLISH, width)}", "Owls hunt.\nMice hide.\nVoles dig.<br />Bats fly.", ""):
        Notices(expects_english=True).check(text, is_wrapped=True)
    assert caplog.messages == []


def test_citations_are_not_another_language(caplog):
    Notices(expects_english=True).check("Mice grew (Li et al., Wu et al., Xu et al.).", is_wrapped=True)
    assert caplog.messages == []


def test_only_a_model_that_is_known_to_be_english_minds_the_language(cli, runs, caplog):
    assert cli("parse", runs(), stdin=GERMAN).err == ""
    parser = Parser.from_pretrained("english", precision="fp32")
    before = pickle.dumps(parser)
    caplog.clear()
    list(parser.parse_texts([ENGLISH, GERMAN, GERMAN]))
    assert [message[:18] for message in caplog.messages] == ["the text 'Die Eule"]
    assert pickle.dumps(parser) == before


@pytest.mark.parametrize(("flags", "count"), [([], 1), (["--lines", "wrapped"], 0), (["--tokenized"], 0)])
def test_the_command_warns_once_and_not_of_what_it_was_told(cli, runs, tmp_path, flags, count):
    for name in "ab":
        (tmp_path / name).write_text(HEADLINES)
    result = cli("parse", runs(), tmp_path, *flags)
    assert (result.status, result.err.count("has lines with no full stop")) == (0, count)
