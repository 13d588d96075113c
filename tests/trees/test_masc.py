"""MASC by name, and each rule of its cleaning. The trees here are made up, in MASC's notation."""

import csv
import re
import shutil

import pytest

from chartless import InputError
from chartless.trees.corpora import read_split
from chartless.trees.download import masc_documents
from chartless.trees.masc import PHRASE_LABELS, clean_masc
from support import SHARED, assert_well_formed, needs_shared, trees_of

ROOT = SHARED / "treebanks/masc"
PENN_TAGS = (
    "CC CD DT EX FW IN JJ JJR JJS LS MD NN NNS NNP NNPS PDT POS PRP PRP$ RB RBR RBS RP SYM TO UH VB VBD VBG VBN VBP "
    "VBZ WDT WP WP$ WRB HYPH $ . , : `` '' -LRB- -RRB-"
)
RULES = {
    "markup": ("(NP (CODE <TURN>) (NN owl) (CODE {TEXT:owel}) (SU /))", "(NP (NN owl))"),
    "only markup": ("(CODE {COM:header_omitted})", ""),
    "speaker": ("(S (REF (NP (NNP OWL))) (: :) (VP (VB Hoot)))", "(S (VP (VB Hoot)))"),
    "reference": ("(S (VP (VB See) (REF (NP (ADD a.org$$b)))))", "(S (VP (VB See) (NP (NN a.org/b))))"),
    "false start": ("(S (EDITED (NP (PRP I))) (, -) (NP (PRP we)) (VP (VBD ran)))", "(S (NP (PRP we)) (VP (VBD ran)))"),
    "spellings": (
        "(NP (NN owl) (POS RSQUOs) (RB n?t) (POS ?) (SYM XTILDE) ($ &#163;))",
        "(NP (NN owl) (POS 's) (RB n't) (POS ') (SYM ~) ($ £))",
    ),
    "punctuation": ("(X (, ?) (, ;) (. ...) (NFP --) (NFP |) (. ,))", "(X (. ?) (: ;) (: ...) (: --) (SYM |) (, ,))"),
    "stray tags and labels": (
        "(EQUA (CC-1 both) (PRO$ its) (JJ (BES 's)))",
        "(X (CC both) (PRP$ its) (VBZ 's))",
    ),
    "quotes": ('(NP (" ") (" \') (NN a) (" \') (NN b) (" "))', "(NP (`` ``) (`` `) (NN a) ('' ') (NN b) ('' ''))"),
    "a quote that closes first": ('(X (UH no) (, ,) (" ") (PRP he))', "(X (UH no) (, ,) ('' '') (PRP he))"),
    "hyphens": (
        "(NP (JJ long-eared) (JJ non-native) (NN barn-owl))",
        "(NP (ADJP (JJ long) (HYPH -) (JJ eared)) (JJ non-native) (NN barn) (HYPH -) (NN owl))",
    ),
    "parenthetical": (
        "(S (NP (NP (NNS Owls)) (CODE -LRB-) (ADJP (JJ old))) (CODE -RRB-) (VP (VBP hunt)))",
        "(S (NP (NP (NNS Owls)) (PRN (-LRB- -LRB-) (ADJP (JJ old)) (-RRB- -RRB-))) (VP (VBP hunt)))",
    ),
    "a sentence in brackets": (
        "(S (CODE <bracket>) (VP (VBZ exits)) (CODE <$$bracket>))",
        "(S (-LRB- -LSB-) (VP (VBZ exits)) (-RRB- -RSB-))",
    ),
    "one root": ("( (NP (NN owl)) (. .))", "(FRAG (NP (NN owl)) (. .))"),
}

# MASC's bracketing, and the Penn Treebank's. `None` stands for a look-alike that must stay as it is.
BRACKETING = {
    "adjective's complement": ("(ADJP (ADJP proud/JJ) (PP of/IN it/PRP))", "(ADJP proud/JJ (PP of/IN it/PRP))"),
    "adverb's complement": ("(ADVP (ADVP far/RB) (PP from/IN it/PRP))", "(ADVP far/RB (PP from/IN it/PRP))"),
    "comparison": ("(ADJP (ADJP older/JJR) (PP than/IN it/PRP))", None),
    "shared complement": ("(ADJP (ADJP fond/JJ and/CC proud/JJ) (PP of/IN it/PRP))", None),
    "noun's that-clause": (
        "(NP (NP the/DT fact/NN) (SBAR that/IN (S go/VB)))",
        "(NP the/DT fact/NN (SBAR that/IN (S go/VB)))",
    ),
    "noun's infinitive": ("(NP (NP a/DT plan/NN) (S to/TO go/VB))", "(NP a/DT plan/NN (S to/TO go/VB))"),
    "relative clause": ("(NP (NP the/DT owl/NN) (SBAR (WHNP that/WDT) (S flew/VBD)))", None),
    "stacked modifiers": (
        "(NP (NP (NP books/NNS) (PP on/IN it/PRP)) (VP read/VBN))",
        "(NP (NP books/NNS) (PP on/IN it/PRP) (VP read/VBN))",
    ),
    "apposition": ("(NP (NP (NP books/NNS) (PP on/IN it/PRP)) ,/, (NP mine/PRP))", None),
    "partitive": ("(NP (QP a/DT lot/NN of/IN) owls/NNS)", "(NP (NP a/DT lot/NN) (PP of/IN (NP owls/NNS)))"),
    "partitive with a number": (
        "(NP (QP about/IN 20/CD of/IN) (NP them/PRP))",
        "(NP (NP (QP about/IN 20/CD)) (PP of/IN (NP them/PRP)))",
    ),
    "vague amount": ("(NP (QP a/DT few/JJ) owls/NNS)", "(NP a/DT few/JJ owls/NNS)"),
    "number": ("(NP (QP about/IN 20/CD) owls/NNS)", None),
    "in order to": ("(PP in/IN (NP order/NN (S to/TO go/VB)))", "(SBAR in/IN order/NN (S to/TO go/VB))"),
    "in order": ("(PP in/IN (NP order/NN))", None),
    "of course": ("(ADVP of/IN course/NN)", "(PP of/IN (NP course/NN))"),
    "and then": ("(VP go/VB (CONJP and/CC then/RB) eat/VB)", "(VP go/VB and/CC (ADVP then/RB) eat/VB)"),
    "but also": ("(VP go/VB (CONJP but/CC also/RB) eat/VB)", None),
    "joined clauses": (
        "(SBAR if/IN (UCP (S go/VB) and/CC (FRAG now/RB)))",
        "(SBAR if/IN (S (S go/VB) and/CC (FRAG now/RB)))",
    ),
    "unlike phrases": ("(UCP (ADJP old/JJ) and/CC (PP in/IN pain/NN))", None),
    "root with a clause": ("(UCP (NP owls/NNS) and/CC (S go/VB))", "(S (NP owls/NNS) and/CC (S go/VB))"),
    "root with no conjunction": ("(UCP (NP owls/NNS) ,/, (ADJP old/JJ))", "(FRAG (NP owls/NNS) ,/, (ADJP old/JJ))"),
    "so first": ("(S (ADVP So/RB) (VP go/VB))", "(S So/RB (VP go/VB))"),
    "so between clauses": (
        "(S (S eat/VB) ,/, (S (ADVP so/RB) (VP go/VB)))",
        "(S (S eat/VB) ,/, so/RB (S (VP go/VB)))",
    ),
    "so after the subject": ("(S (NP we/PRP) (ADVP so/RB) (VP vote/VBP))", None),
    "so in an inversion": ("(S (S eat/VB) and/CC (SINV so/RB do/VBP (NP we/PRP)))", None),
    "function tags": ("(ADVP-PRD of/IN course/NN)", "(PP-PRD of/IN (NP course/NN))"),
}


@pytest.mark.parametrize("rule", BRACKETING)
def test_each_bracketing_rule(rule):
    masc, penn = BRACKETING[rule]
    published, cleaned = (re.sub(r"([^\s/]+)/([^\s)]+)", r"(\2 \1)", each) for each in (masc, penn or masc))
    (tree,) = trees_of(published, dialect="penn", keep_function_tags=True)
    assert clean_masc(tree).brackets() == cleaned


@pytest.mark.parametrize("rule", RULES)
def test_each_cleaning_rule(rule):
    published, cleaned = RULES[rule]
    (tree,) = trees_of(published, dialect="penn")
    assert clean_masc(tree).brackets() == cleaned


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("split", "count"), [("train", 28_856), ("dev", 1_724), ("test", 1_994)])
def test_every_tree_has_one_root_and_only_penn_labels_and_tags(split, count):
    with (ROOT / "documents.tsv").open() as file:
        listed = [row for row in csv.DictReader(file, delimiter="\t") if row.pop("genre") and row["split"] == split]
    assert masc_documents(split) == listed
    trees = list(read_split("masc", str(ROOT), split))
    assert len(trees) == count
    assert {tag for tree in trees for tag in tree.tags} <= {*PENN_TAGS.split()}
    assert {phrase.label for tree in trees for phrase in tree.phrases} <= PHRASE_LABELS
    for tree in trees:
        assert tree.phrases[0][:2] == (0, len(tree.words))
        if "-LRB-" in tree.tags or "HYPH" in tree.tags:
            assert_well_formed(tree, tree.words)


@pytest.mark.slow
@needs_shared
def test_it_is_downloaded_and_verified_or_read_from_a_clone(tmp_path, monkeypatch):
    for row in masc_documents("dev"):
        for copy in (tmp_path / "host/oanc/masc" / row["upstream"], tmp_path / "clone" / row["upstream"][41:]):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / "penn" / f"{row['document']}.mrg", copy)
    monkeypatch.setenv("CHARTLESS_MIRROR", (tmp_path / "host").as_uri())
    monkeypatch.setenv("CHARTLESS_CACHE", str(tmp_path / "cache"))
    wanted = list(read_split("auto", str(ROOT), "dev"))
    assert list(read_split("masc", None, "dev")) == list(read_split("masc", str(tmp_path / "clone"), "dev")) == wanted

    (tmp_path / "host/oanc/masc" / row["upstream"]).write_text("(NP (NN owl))")
    (tmp_path / "cache/masc/penn" / f"{row['document']}.mrg").write_text("(NP (NN owl))")
    with pytest.raises(InputError, match="does not match its checksum"):
        read_split("masc", None, "dev")
