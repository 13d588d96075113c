"""Notations that are read, notations that are refused by name, and going on after malformed trees."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartless import InputError, read_trees
from chartless.trees.corpora import read_split
from support import OWLS, cases, random_trees, tree_of, trees_of

BARE = "(S (NP (NNS Owls)) (VP (VBP hunt)))"


@cases("files.jsonl")
def test_awkward_files(cli, tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    for name, text in case["files"].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    result = cli(*case["command"].split())
    assert result.status == case["status"]
    if "json" in case:
        assert json.loads(result.out).items() >= case["json"].items()
    else:
        assert result.out == case["output"]


@pytest.mark.parametrize(
    "text",
    [
        "(S (NP (NNS Owls=owl)) (VP (VBP hunt=hunt)))",
        "( (S (NP (NNS Owls|owl)) (VP (VBP hunt|hunt))) (ID 1))",
        "(S (NP (NNS Owls (lemma owl))) (VP (VBP hunt\n  (LEMMA hunt) (exp_seg hu-nt))))",
        f"( (META (AUTHOR Jo Doe) (COMMENT )) {BARE})",
        f"(ROOT (META (ID 7)) {BARE})",
        f"( (ID 7) {BARE})",
        f"(TOP {BARE} (ID 7))",
        f"( (CODE (SYM SpeakerA1) (. .)) )\n( {BARE})",
        "( (S (RM (-DFL- \\[)) (NP (NNS Owls)) (IP (-DFL- \\+)) (VP (VBP hunt)) (-DFL- E_S)))",
        f"(CODE <P_1>)\n( (CODE a new page))\n{BARE}",
        "(S (CODE <TURN>) (NP (NNS Owls)) (CODE {COM:a note}) (VP (VBP hunt)))",
    ],
)
@pytest.mark.parametrize("skip_bad", [False, True])
def test_lemmas_and_notes_are_not_words(text, skip_bad):
    assert list(map(str, trees_of(text, skip_bad=skip_bad))) == [OWLS]


def test_a_corpussearch_file_may_leave_foreign_words_without_lemmas():
    tree = tree_of("( (IP (NP (D Der=d) (N Hundt=Hund)) (VB bellet=bellen) (FW et) (FW cetera)) (ID 1))")
    assert " ".join(tree.words) == "Der Hundt bellet et cetera"


def test_a_meta_phrase_beside_mere_punctuation_is_the_sentence():
    assert str(tree_of("( (META (NN Applause)) (. .))")) == "(TOP (META (NN Applause)) (. .))"


def test_leaves_with_lemma_nodes_may_hold_several_words_and_escaped_brackets():
    text = r"( (META (ID-CORPUS 1)) (NP (grm \() (person Jo Doe (lemma Jo Doe)) (grm \) (lemma \)))))"
    assert str(tree_of(text)) == "(TOP (NP (grm -LRB-) (person Jo_Doe) (grm -RRB-)))"


@pytest.mark.parametrize(
    "text",
    [
        "(TOP (S (META (-LRB- -LRB-) (NN Applause) (-RRB- -RRB-)) (VB Go)))",
        "(TOP (META (NN Applause)))",
        "(TOP (S (VB Call) (NP (CODE printf) (ID x))))",
        "(TOP (S (NN 0=x) (VBZ holds) (IN if) (NN n=2)))",
        "(TOP (CD 1=1))",
        "(TOP (NP (NN x=1) (NN y=2)))",
        "(TOP (NP (CD 0) (CD 1) (CD 1)))",
    ],
)
def test_real_words_that_resemble_annotations_stay(text):
    assert str(tree_of(text)) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(NN 0=Kuchen)", "line 1: each word carries its position as an index.*discontinuous"),
        (f"{OWLS}\n(S (VP (NN 0=Kuchen) (VV 2=essen)) (VM 1=will))", "line 2: .*discontinuous"),
        ("(S (VP (NN 0) (VV 2)) (VM 1))\tKuchen will essen", "word positions.*discontinuous"),
        ("(S (NN (word)))", r"'word' has brackets of its own; if it is the word, write \(NN word\)"),
        ("( (NP (N (ORTHO hus) (META (CASE nom)))) (ID 1))", "deep format"),
        ("(S (NP The/DT owl/NN) hunts/VBZ)", "word/TAG"),
        ("(S (NP Owls/NNS) (VP hunt/VBP))", "word/TAG"),
        ("(<T S 0 2> (<L NP NNS NNS Owls NP>) (<L S VBP VBP hunt S>))", "CCGbank"),
        ("doc 0 0 Owls NNS (TOP(S(NP*) -\ndoc 0 1 hunt VBP (VP*))) -", "CoNLL"),
        ("# text = Owls\n1\tOwls\towl\tNOUN\tNNS\t_\t0\troot\t_\t_", "CoNLL"),
        ("#BOS 1\nEulen\tNN\t--\tSB\t500\n#EOS 1", "NEGRA"),
        ("%% word tag\n#FORMAT 3\n#BOS 1 0\n(\t$(\t--\t--\t0\nEulen\tNN\t--\tSB\t500\n)\t$(\t--\t--\t0", "NEGRA"),
        ("; 새가 운다.\n(S\t(NP_SBJ 새/NNG + 가/JKS)\n\t(VP 울/VV + ㄴ다/EF + ./SF))", "Sejong"),
        ("<body>\n" * 60 + "; 새 (참새)\n(NP\t(NP 새/NNG)\n\t(NP_PRN (/SS + 참새/NNG + )/SS))", "Sejong"),
        ("(S (NP_SBJ 새/NNG+가/JKS) (VP 울/VV+ㄴ다/EF))", "Sejong"),
        ("( @0a0011sx-a-1/CD )\n( END_OF_TEXT_UNIT )\n( (S (VP List/VB\n (NP fares/NNS ))))", "ATIS"),
        ("( (S\n  (NP-SBJ */XXX )\n  (VP List/VB\n    (NP fares/NNS ))))", "ATIS"),
        ('<?xml version="1.0"?>\n<corpus/>', "XML"),
        ("[S [NP [NNS Owls]] [VP [VBP hunt]]]", "square brackets"),
        (json.dumps({"tree": "(NP (NNP Zo\u00eb))"}), "JSON"),
    ],
)
def test_a_notation_that_is_not_read_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        trees_of(text)


@pytest.mark.parametrize(
    ("text", "is_treebank"),
    [
        ("(Applause.)\nThank you.", False),
        ("(1) Owls hunt.\n(2) Mice hide.", False),
        ("We won.\n(as shown (Lee 2001) before)", False),
        ("(A note)\nWe won.", False),
        ("print(len(set(words)))", False),
        ("We won.\n(NASA (US agency))", False),
        ("We won.\n((laughs softly))", False),
        ("He said ((quietly then)) no.", False),
        ("We won.\n(NOTE (see above) is key)", False),
        ("# A comment\n(np (n b))", True),
        ("A title\n(np (-NONE- *) (n b))", True),
        ("(NN b)", True),
        ("(np (n b))", True),
        ("A title\n7\t(NP (NN b))", True),
        ("(\n  (NP\n    (NN b)))", True),
    ],
)
def test_a_folders_prose_is_told_from_its_trees(cli, tmp_path, text, is_treebank):
    (tmp_path / "a.mrg").write_text("(NP (NN a))")
    (tmp_path / "b.txt").write_text(text)
    result = cli("treebank", "--words", tmp_path)
    assert (result.status, result.out) == (0, "a\nb\n" if is_treebank else "a\n")
    assert ("no treebank: b.txt" in result.err) != is_treebank


def laid_out(tree, root, gap):
    """The tree under a root of that label or none, with `gap` before each phrase."""
    text = f"(S {tree.brackets()})"
    return re.sub(r" (?=\(\S+ \()", gap, text if root is None else f"({root} {text})")


@pytest.mark.parametrize(
    ("root", "gap", "between"),
    [
        ("TOP", " ", "\n"),
        ("", "\n  ", "\n\n"),
        ("ROOT", "\n", "\n"),
        ("TOP", " ", " "),
        (None, " ", "\n"),
        (None, "\n ", "\n"),
    ],
)
@given(st.lists(random_trees(st.sampled_from("abc")), min_size=3, max_size=4), st.data())
def test_skipping_loses_exactly_the_damaged_trees(root, gap, between, trees, data):
    texts = [laid_out(tree, root, gap) for tree in trees]
    expected = trees_of(between.join(texts))
    assert trees_of(between.join(texts), skip_bad=True) == expected
    damaged = data.draw(st.sets(st.integers(0, len(trees) - 1), min_size=1, max_size=2))
    for number in damaged:
        leaf = data.draw(st.sampled_from(list(re.finditer(r" [abc]\)", texts[number]))))
        fault = data.draw(st.sampled_from([" a", " a))", " )", " a b)", " (a))"]))
        texts[number] = texts[number][: leaf.start()] + fault + texts[number][leaf.end() :]
    assert trees_of(between.join(texts), skip_bad=True) == [t for n, t in enumerate(expected) if n not in damaged]


@pytest.mark.parametrize("bad", ["(S", "(TOP", "(NP (NN a)", "S (N a) (V b))", "(())", "(NP (NN ))"])
@pytest.mark.parametrize("good", [OWLS, f"7\t{OWLS}", f"# a note (\n{OWLS}"])
def test_the_trees_around_a_bad_line_are_kept(good, bad):
    assert list(map(str, trees_of(f"{good}\n{bad}\n{good}\n{good}", skip_bad=True))) == [OWLS] * 3


def test_skipping_keeps_a_whole_tree_with_no_root_and_no_indentation():
    text = "(S\n(S (N a))\n(CC and)\n(S (N b)))\n(S (N a)\n(V b))"
    assert trees_of(text, skip_bad=True) == trees_of(text)


def test_each_skipped_tree_is_named(cli, tmp_path, caplog):
    (tmp_path / "train-a.mrg").write_text(f"{OWLS}\n(TOP (S\n  (NN a)\n{OWLS}\n(NP (NN ))")
    (tmp_path / "train-b.mrg").write_text("(NP the owl)")
    (tmp_path / "train-c.mrg").write_text("")
    assert cli("treebank", tmp_path).status == 2
    result = cli("treebank", "--skip-bad", tmp_path)
    assert (result.status, result.out) == (0, f"{OWLS}\n" * 2)
    assert re.findall(r"train-(.)\.mrg.*skipped the (.*)", result.err) == [
        ("a", "tree on lines 2 to 3"),
        ("a", "tree on line 5"),
        ("b", "tree on line 1"),
        ("c", "file"),
    ]
    assert cli("treebank", "--skip-bad", tmp_path / "train-b.mrg").status == 2
    assert len(list(read_trees(tmp_path / "train-a.mrg", skip_bad=True))) == 2
    assert len(list(read_split("auto", str(tmp_path), "train", skip_bad=True))) == 2
