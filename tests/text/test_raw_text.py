"""Running text: words, sentences, offsets, and the style that a model remembers."""

import html
import json
import re
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError, Parser, read_trees
from chartless.limits import MAX_WORDS
from chartless.models.provenance import record_provenance
from chartless.models.storage import load_model, save_model
from chartless.text import passages
from chartless.text.passages import SentenceSplitter
from chartless.text.raw_text import recognise_tokenization, tokenize
from chartless.text.sentence_ends import find_abbreviations
from rnng_oracle import small_rnng
from support import DATA, SHARED, assert_well_formed, cases, needs_shared, tiny_module, trees_of

PIECES = [*"\"'`.?!,:;()[]-/&@ \n\r\t\x1c\x85\xa0\ufeff\u2019\u201c\u201d\u2026\u3002", "''", "\n\n", "n't", "cannot"]
PIECES += ["Dr", "The", "a", "1", "anti", "http://x.y", "'tis", "e\u0301", "\U0001f989"]
PIECES += ["1.", "\n- ", "\n# ", "[4]", " . . .", " asked", ":)", "\u2018", "--", "$", "*", "\u200d", "goin'"]
PIECES += ["_", "**", "&amp;", "&#39;", "&no;", ".--We"]
ANY_TEXT = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=40).map("".join)
HYPHENATED = "(S (NP (JJ wild) (HYPH -) (NN type)) (VP (VB s.) (NN Abb.) (NN Abb.) (CD 2)) (. .))"


def texts(text, lines="wrapped"):
    return [words.text for words in SentenceSplitter("ptb", lines).split(text)]


@pytest.mark.parametrize(
    ("style", "sentence", "expected"),
    [
        ("ptb", "She didn't see Al's well-fed owls.", "She did n't see Al 's well-fed owls ."),
        ("ptb", "\u201cI can\u2019t\u2014really\u2026\u201d", '" I ca n\'t -- really ... "'),
        ("ptb", 'AT&T paid $1,000.50 (5%) at 3:30, "late".', 'AT&T paid $ 1,000.50 ( 5 % ) at 3:30 , " late " .'),
        ("ptb", "See https://a.org/b?c=1, or me@a.org.", "See https://a.org/b?c=1 , or me@a.org ."),
        ("hyphens", "Wild-type and anti-mouse DBA/1, 2-fold.", "Wild - type and anti-mouse DBA / 1 , 2-fold ."),
        ("hyphens", "At 37\u00b0C, n=1,000 [3,4] -- E-cadherin", "At 37 \u00b0C , n = 1,000 [ 3 , 4 ] -- E - cadherin"),
        ("ptb", "It opened in 1932.[4]", "It opened in 1932 . [ 4 ]"),
        ("ptb", '"Go." Tom said. He met Dr. Who.', '" Go . " Tom said . He met Dr. Who .'),
        (
            "hyphens",
            "I\u2019m goin\u2019\u2014it\u2019s\u2026 the \u201990s?!",
            "I 'm goin' \u2014 it 's ... the '90s ?!",
        ),
        ("hyphens", "\u2018He came in\u2019 \u2013 'twice'", "` He came in ' -- ` twice '"),
        ("hyphens", "At 8:30 on 12/6/2020, 1990-1995, 1:50", "At 8:30 on 12/6/2020 , 1990 - 1995 , 1 : 50"),
        ("hyphens", "1. Get 'em for US$5 :-) #win @al C++", "1. Get 'em for US$ 5 :-) #win @al C++"),
        ("hyphens", "Good\U0001f44d\U0001f3fd---really", "Good \U0001f44d\U0001f3fd --- really"),
        ("ptb", "She'd've gone; I shouldn\u2019t\u2019ve.", "She 'd 've gone ; I should n't 've ."),
        ("hyphens", "'HE'LL'VE won,' we'dn't've said", "` HE 'LL 'VE won , ' we 'd n't 've said"),
        ("spaces", "don't (a-b).\u00a0c", "don't (a-b). c"),
    ],
)
def test_words_follow_the_style(style, sentence, expected):
    assert tokenize(sentence, style) == expected.split()


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee (Fig. 2) met J.M. Shaw in the U.S. today.", "p53 rose 2.5-fold.", "Did it?", "Yes!"],
        ["It was shown by Li et al.", "The cells grew for 24 h.", "Mice said no.", "Cage No. 5 held E. coli."],
        ["\u201cWhy?\u201d we asked.", "\u201cGo.\u201d", "(It went.)", "So be it"],
        ["I met a friend--J. R. Shaw.", "He came 12. out of 20 at 0.1. , or so."],
        ["\u732b\u3060\u3002", "\u72ac\u3060\u3002"],
    ],
)
def test_sentences_end_where_they_should(sentences):
    assert texts(" ".join(sentences)) == sentences


@cases("running-text.jsonl")
def test_awkward_running_text(case):
    assert texts(case["text"]) == case["sentences"]


# In each line, `|` stands between two sentences. The examples are model-labelled.
@pytest.mark.parametrize("line", (DATA / "sentence-ends.txt").read_text(encoding="utf-8").splitlines())
def test_other_forms_of_awkward_running_text(line):
    text = line.replace("|\\n", "\n").replace("|", " ")
    assert texts(text) == line.replace("\\n", "").split("|")


def test_wrapping_makes_no_list_and_a_missing_space_hides_no_end():
    expected = ["It was late.", "We left.", "The count was\n12.", "Then it fell\n- a lot."]
    assert texts("It was late.We left. The count was\n12. Then it fell\n- a lot.") == expected


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "It never came.",
            "--We walked.",
            '--"Why?"',
            "--She did not say!",
            "\u2014\u201cGo.\u201d",
            "\u2014Tom went.",
        ],
        ["It never came.", "--\nWe walked."],
        ["It arrived.", "Pros: none.", "Well-made box.", "McDonald paid $5.", "\u00c9mile left.", "Caf\u00e9s shut."],
        ["It never arrived.", "Customer service shut in 2019.", "Terrible!!", "Never again (ever).", "It's over."],
    ],
)
def test_a_sentence_ends_with_no_space_after_it(sentences):
    assert texts("".join(sentences)) == sentences


@pytest.mark.parametrize("style", ["ptb", "hyphens"])
@pytest.mark.parametrize("around", ["See {} now", "See {}.", "({})", "[a]({}), b", "<{}>", '"{}"', "{}.[4]"])
@pytest.mark.parametrize(
    "address",
    [
        "https://en.wikipedia.org/wiki/Owl_(bird)",
        "https://a.org/Acme_(Inc._(US))/x",
        "HTTP://a.org/?a[]=1&b={c}",
        "http://[::1]:80/",
        "my-site.com/a-b_(c)",
        "doi:10.1016/S0140-6736(05)67-1",
    ],
)
def test_a_web_address_stays_whole(style, around, address):
    (words,) = SentenceSplitter(style).split(around.format(address))
    assert address in words


def test_what_a_line_break_means():
    text = "Title\r\n \r\nOwls\r\nhunt. Mice hide.\n"
    assert texts(text) == ["Title", "Owls\r\nhunt.", "Mice hide."]
    assert texts(text, "paragraphs") == ["Title", "Owls", "hunt.", "Mice hide."]
    assert texts(text, "sentences") == ["Title", "", "Owls", "hunt. Mice hide."]


@pytest.mark.parametrize("style", ["ptb", "hyphens", "spaces"])
@pytest.mark.parametrize("lines", ["wrapped", "paragraphs", "sentences"])
@given(text=ANY_TEXT, window=st.sampled_from([7, 10_000]))
def test_every_character_of_any_text_is_in_one_word_at_its_offset(style, lines, text, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passages, "_WINDOW", window)
        patch.setattr(passages, "_LONGEST", 3 * window)
        sentences = list(SentenceSplitter(style, lines).split(text))
    places = [at for words in sentences for start, end in words.offsets for at in range(start, end)]
    assert places == [at for at, each in enumerate(text) if not each.isspace() and each != "\ufeff"]
    for words in filter(None, sentences):
        start, end = words.offsets[0][0], words.offsets[-1][1]
        assert words == [text[slice(*each)] for each in words.offsets]
        assert (words.text, words.line) == (text[start:end], 1 + text.count("\n", 0, start))


@pytest.mark.parametrize(
    ("typed", "words", "read"),
    [
        ("I _never_ sell _any_body's.", "I _never_ sell _any_body 's .", "I never sell anybody 's ."),
        ("_Go, Mrs._ Lee, *go on* **now**!", "_Go , Mrs._ Lee , *go on* **now** !", "Go , Mrs. Lee , go on now !"),
        ('**"Go"** for _$5_ *(now)*', '**" Go "** for _$ 5_ *( now )*', '" Go " for $ 5 ( now )'),
        ("tea &amp; AT&amp;T&nbsp;caf&eacute;", "tea &amp; AT&amp;T caf&eacute;", "tea & AT&T caf\u00e9"),
        ("&amp;quot;I don&#39;t&#x22;", "&amp;quot; I do n&#39;t &#x22;", '" I do n\'t "'),
        ('<i>Up</i>\'s <a href="/b?c=1">un<b>real</b></a>,<br>ok', "Up 's un<b>real , ok", "Up 's unreal , ok"),
        ("<del>No</del> <ins>fine</ins> <mark>owl</mark>", "No fine owl", "No fine owl"),
        ("2*3*4 a_b ^_^ ___ R&D; <me> a<b c>", *["2 * 3 * 4 a_b ^_^ ___ R&D ; < me > a < b c >"] * 2),
    ],
)
def test_words_stay_as_typed_and_the_model_reads_them_without_markup(typed, words, read):
    (found,) = SentenceSplitter("ptb").split(typed)
    assert (found, found.as_trained()) == (words.split(), read.split())


@pytest.mark.parametrize(
    "tag", ["<br /><br />", "<BR>", "<br/>\n", "</p><p class='a'>", "&lt;br /&gt;", "</li> <li>", "</header><section>"]
)
def test_an_html_line_break_ends_a_sentence_and_is_no_word(tag):
    assert texts(f"{tag}It was superb.{tag}The plot{tag}Thin.{tag}") == ["It was superb.", "The plot", "Thin."]


PROSE = ["The", "owl", "don't", "Dr.", "U.S.", "hunts.", "Why?", '"Go."', "(it)", "a&b", "caf\u00e9,", "--", "1.", "<3"]


@pytest.mark.parametrize("style", ["ptb", "hyphens"])
@given(st.lists(st.tuples(st.sampled_from(PROSE), st.sampled_from(["{}", "_{}_", "<em>{}</em>"]), st.booleans())))
def test_markup_changes_nothing_that_the_model_reads(style, pieces):
    typed = " ".join(
        (form if word[0].isalpha() else "{}").format(html.escape(word) if escapes else word)
        for word, form, escapes in pieces
    )
    plain, marked = (list(SentenceSplitter(style).split(each)) for each in (" ".join(p[0] for p in pieces), typed))
    assert [words.as_trained() for words in marked] == [words.as_trained() for words in plain]
    assert all(words == [typed[start:end] for start, end in words.offsets] for words in marked)


@pytest.mark.parametrize("window", [5, 37, 200])
def test_the_window_changes_no_sentence(window, monkeypatch):
    sentences = [f"Dr. Lee saw\n{number} owls, e.g. in Fig. 2." for number in range(30)]
    monkeypatch.setattr(passages, "_WINDOW", window)
    assert texts(" ".join(sentences)) == sentences


@pytest.mark.parametrize("line", ["Owl {} hunts.", "title number {}"])
def test_endless_text_with_no_blank_line_streams(line):
    splitter, numbers = SentenceSplitter("spaces"), count()
    stream = (words.text for number in numbers for words in splitter.feed(line.format(number)))
    assert list(islice(stream, 50)) == [line.format(number) for number in range(50)]
    assert next(numbers) < 5_000


def test_trees_carry_offsets_and_the_model_reads_plain_quotes(runs):
    parser, text = Parser.from_pretrained(runs()), "\ufeff  The owl sees\nthe barn.  \U0001f989 \u201cowl\u201d\n"
    first, second = parser.parse_text(text)
    assert [first] == parser.parse([["The", "owl", "sees", "the", "barn", "."]])
    for span, (start, end) in zip(first.phrases, first.span_offsets(), strict=True):
        assert tokenize(text[start:end]) == list(first.words[span.start : span.end])
    assert (second.text, second.offsets[0]) == ("\U0001f989 \u201cowl\u201d", (27, 28))
    read = []
    (parser._compiled or parser._model).network.register_forward_pre_hook(
        lambda _, inputs: read.extend(inputs[0].sentences)
    )
    (alternatives,) = parser.parse_k_best(parser.split_text(text)[1:], 2)
    assert (read, alternatives[1].offsets) == ([["\U0001f989", '"', "owl", '"']], second.offsets)
    assert_well_formed(second, ["\U0001f989", "\u201c", "owl", "\u201d"])
    assert parser.parse_text(" \n") == []


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (["Owls hunt."], {}, "one string"),
        ("a", {"tokenization": "craft"}, "choose from ptb, hyphens, spaces"),
        ("a", {"lines": "x"}, "choose from wrapped"),
        ("Owls hunt. A \ud800.", {}, "sentence 2: word 2"),
        ("a " * (MAX_WORDS + 1), {}, "2,001 words"),
    ],
    ids=range(5),
)
def test_bad_text_is_explained(runs, text, options, message):
    with pytest.raises(InputError, match=message):
        Parser.from_pretrained(runs()).parse_text(text, **options)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_commands_offsets_index_the_file_as_python_reads_it(cli, runs, tmp_path, encoding):
    path = tmp_path / "text"
    path.write_bytes("Zo\u00eb\r\n\r\nThe owl sees\r\nthe (old) barn. The mouse hides.".encode(encoding))
    text, records = path.read_text(encoding), cli("parse", runs(), path, "--format", "jsonl").out.splitlines()
    expected = Parser.from_pretrained(runs()).parse_text(text)
    assert cli("parse", runs(), path).out.splitlines() == list(map(str, expected))
    for record, line in zip(map(json.loads, records), [1, 3, 4], strict=True):
        assert (record["line"], [text[start:end] for start, end in record["offsets"]]) == (line, record["words"])
        for span in record["spans"]:
            words = "".join(record["words"][span["start"] : span["end"]])
            assert re.sub(r"\s", "", text[span["start_char"] : span["end_char"]]) == words


@pytest.mark.parametrize("lines", ["wrapped", "paragraphs", "sentences"])
def test_the_command_goes_on_past_what_it_cannot_read_or_parse(cli, runs, lines):
    result = cli("parse", runs(), "--lines", lines, stdin=b"An owl\ncaf\xe9\n" + b"a " * (MAX_WORDS + 1) + b"\nThe end")
    assert (result.status, [bool(line) for line in result.out.splitlines()]) == (1, [True, False, False, True])
    assert re.search(r"line 2: the text is not utf-8.*\n.*line 3: the sentence has 2,001 words", result.err)


def test_the_flag_overrides_the_models_style_and_is_refused_for_tokenized_input(cli, runs):
    def words(*flags):
        return json.loads(cli("parse", runs(), "--format", "jsonl", *flags, stdin="barn-owl").out)["words"]

    assert (words(), words("--tokenization", "hyphens")) == (["barn-owl"], ["barn", "-", "owl"])
    assert cli("parse", runs(), "--tokenized", "--lines", "sentences").status == 2


@pytest.mark.parametrize("family", ["span", "rnng"])
def test_a_saved_model_splits_text_as_its_treebank_does(family, tmp_path):
    trees = trees_of(HYPHENATED)
    model = small_rnng(False) if family == "rnng" else tiny_module("classifier").new_model(trees)
    save_model(record_provenance(model, trees, "auto"), tmp_path / "model")
    assert load_model(tmp_path / "model").provenance == model.provenance
    found = Parser.from_pretrained(tmp_path / "model").parse_text("Abb. X2-a. Abc. B")
    assert [tree.words for tree in found] == [("Abb.", "X2", "-", "a", "."), ("Abc", "."), ("B",)]


def test_the_style_comes_from_training_or_else_from_the_vocabularies(runs, pcfg_runs):
    stored = [json.loads((run / "model/chartless.json").read_text()) for run in (runs(), pcfg_runs())]
    assert [each["tokenization"] for each in stored] == ["ptb", "spaces"]
    assert Parser.from_pretrained(DATA / "format-1").tokenization == "ptb"
    assert Parser(tiny_module("classifier").new_model(trees_of(HYPHENATED))).tokenization == "hyphens"


def test_a_common_word_is_no_abbreviation():
    assert find_abbreviations([["No.", "5", "Dr.", "no", "Once.", "U.S.", "."]] * 2 + [["Dr.", "Rare.", "x"]]) == (
        "dr",
        "once",
    )


@pytest.mark.slow
@needs_shared
def test_real_treebanks_are_recognised():
    for path in ("craft/penn/11532192.tree", "icon/dev.txt"):
        assert recognise_tokenization(tree.words for tree in read_trees(SHARED / "treebanks" / path)) == "hyphens"


@pytest.mark.parametrize("address", ["https://youtu.be/dQw4w9WgXc-", "https://en.wikipedia.org/wiki/C++"])
def test_a_web_address_may_end_in_a_sign(address):
    assert tokenize(f"See {address}.", "hyphens") == ["See", address, "."]
