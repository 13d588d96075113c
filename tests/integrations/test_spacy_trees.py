"""benepar's attributes on spaCy's spans, and trees in documents that are saved, merged or cut up."""

import pickle

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc, DocBin

from chartless import Parse, Tree
from chartless.integrations.spacy_component import ConstituencyComponent
from chartless.integrations.spacy_extensions import NonConstituentException

TEXT = "The  owl sees [it].\nGo\n\nThe  owl sees [it]. Oh no!"
TREES = {
    "The": "(S (NP (DT The) (NN owl)) (VP (VBZ sees) (NP (-LRB- -LSB-) (PRP it) (-RRB- -RSB-))) (. .))",
    "Go": "(S (VP (VB Go)))",
    "Oh": "(TOP (INTJ (UH Oh) (UH no)) (. !))",
}


@pytest.fixture(scope="module")
def nlp():
    """The real component, with known trees in place of a model's."""

    class KnownTrees:
        tokenization = "ptb"

        def check(self, words):
            pass

        def parse(self, sentences):
            trees = [(Tree.from_string(TREES[words[0]]), words) for words in sentences]
            return [Parse(Tree(t.words, t.tags, t.phrases, [0.5] * len(t.phrases)), words, 0.9) for t, words in trees]

    nlp = spacy.blank("en")
    component = nlp.add_pipe("chartless")
    assert isinstance(component, ConstituencyComponent)
    component._parser = KnownTrees()
    return nlp


def unparsed(nlp, text=TEXT):
    words = ["The", " ", "owl", "sees", "[", "it", "]", ".", "\n", "Go", "\n\n"]
    words += [*words[:8], "Oh", "no", "!"]
    words, spaces = spacy.util.get_words_and_spaces(words, text)
    return Doc(nlp.vocab, words=words, spaces=spaces, sent_starts=[word in TREES for word in words])


def strings(doc):
    assert all(doc.text[slice(*phrase.offsets)] == phrase.text for tree in doc._.trees for phrase in tree.root.walk())
    return [sentence._.parse_string for sentence in doc.sents]


def test_spans_and_tokens_answer_as_benepars_do(nlp):
    doc = nlp(unparsed(nlp))
    first, go, _, last = doc.sents
    subject, verb_phrase, stop = first._.children
    assert strings(doc) == [TREES[word] for word in ("The", "Go", "The", "Oh")]
    assert [span._.labels for span in (first, subject, stop, go, last)] == [("S",), ("NP",), (), ("S", "VP"), ("TOP",)]
    assert [span.text for span in verb_phrase._.constituents] == ["sees [it]", "sees", "[it]", "[", "it", "]"]
    assert (next(first._.constituents), subject._.parent, first._.parent, go._.parent) == (first, first, None, None)
    assert (list(stop._.children), list(go._.children), len(list(go._.constituents))) == ([], [], 1)
    assert (doc[2]._.labels, doc[2]._.parse_string, doc[2]._.parent) == ((), "(NN owl)", subject)
    assert (go[0]._.labels, doc[1]._.labels, doc[1]._.parse_string) == (("S", "VP"), (), "")
    with pytest.raises(NonConstituentException, match="not a constituent: owl sees"):
        _ = doc[2:4]._.labels
    with pytest.raises(NonConstituentException, match="has no trees"):
        _ = unparsed(nlp)[:1]._.parent


def test_given_tags_go_into_the_trees_and_only_empty_ones_are_filled(nlp):
    doc = unparsed(nlp)
    doc[0].tag_ = "MINE"
    assert [token.tag_ for token in nlp(doc)[:4]] == ["MINE", "", "NN", "VBZ"]
    assert (doc[0]._.parse_string, doc._.trees[0].tags[:2]) == ("(MINE The)", ("MINE", "NN"))


def saved(doc, **options):
    return next(DocBin().from_bytes(DocBin(docs=[doc], **options).to_bytes()).get_docs(doc.vocab))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("in_full", [True, False])
def test_trees_survive_saving_merging_and_cutting(nlp, in_full):
    doc = nlp(unparsed(nlp))
    expected = strings(doc)
    loaded = saved(doc, store_user_data=in_full)
    assert strings(loaded) == strings(pickle.loads(pickle.dumps(doc))) == strings(doc.copy()) == expected
    assert loaded._.trees[0].confidence == (0.9 if in_full else None)
    assert strings(saved(Doc.from_docs([doc, loaded, doc]), store_user_data=in_full)) == expected * 3
    for source in (doc, loaded):
        parts = [sentence.as_doc(copy_user_data=in_full) for sentence in source.sents]
        assert [strings(part) for part in parts] == [[each] for each in expected]
        assert strings(source[3:7].as_doc(copy_user_data=in_full)) == [source[3:7]._.parse_string]
        assert strings(source[9:].as_doc(copy_user_data=in_full)) == expected[1:]


def test_sentences_that_were_cut_out_merge_in_any_order(nlp):
    sentences = list(nlp(unparsed(nlp)).sents)
    for order in ([0, 3], [3, 2, 1, 0], [1, 1, 2]):
        merged = Doc.from_docs([sentences[at].as_doc(copy_user_data=True) for at in order])
        assert strings(merged) == [sentences[at]._.parse_string for at in order]


def test_merged_and_split_tokens_keep_the_constituents_around_them(nlp):
    doc = nlp(unparsed(nlp))
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[:3])
        retokenizer.merge(doc[4:6])
    with doc.retokenize() as retokenizer:
        retokenizer.split(doc[1], ["see", "s"], [(doc[1], 0)] * 2)
    assert (doc[0]._.labels, list(doc[:1]._.children), doc[0]._.parent._.labels) == (("NP",), [], ("S",))
    assert [(token.text, token._.labels, token._.parent.text) for token in (doc[2], doc[3])] == [
        ("s", (), "sees"),
        ("[it", (), "[it]"),
    ]


def phrases(doc):
    return [(span.start_char, span.end_char, span.label_) for span in doc.spans["phrases"]]


@given(st.sets(st.integers(0, 19), max_size=6), st.booleans(), st.sampled_from([None, True, False]))
def test_any_retokenizing_leaves_the_trees_and_the_phrases_that_still_fit(nlp, starts, split, in_full):
    doc = nlp(unparsed(nlp))
    trees, before = doc._.trees, phrases(doc)
    # Parse again, so that nothing has been read before the tokens change.
    doc = nlp(unparsed(nlp))
    with doc.retokenize() as retokenizer:
        for pair in spacy.util.filter_spans(doc[start : start + 2] for start in starts):
            if not any(token.is_space for token in pair) and not pair[1].is_sent_start:
                retokenizer.merge(pair)
    if split and doc[0].text == "The":
        with doc.retokenize() as retokenizer:
            retokenizer.split(doc[0], ["Th", "e"], [(doc[0], 0)] * 2)
    if in_full is not None:
        doc = saved(doc, store_user_data=in_full)
    fitting = [phrase for phrase in before if doc.char_span(*phrase[:2])]
    assert phrases(doc) == phrases(doc.copy()) == phrases(Doc.from_docs([doc])) == fitting
    assert [tree.text.strip() for tree in doc._.trees] == [tree.text.strip() for tree in trees]
    if in_full is not False:
        assert doc._.trees == trees
        assert [sentence.as_doc()._.trees for sentence in doc.sents] == [[tree] for tree in trees]
    assert all(token._.parent is None or token.idx >= token._.parent.start_char for token in doc)


def test_a_document_that_the_first_release_saved_keeps_its_tree(nlp):
    doc = nlp.make_doc("Now Go")
    doc.user_data["chartless"] = {"4": ("Go", [(4, 6)], ["VB"], [[0, 1, "VP"]], [0.5], 0.9)}
    assert saved(doc, store_user_data=True)[1]._.parse_string == "(VP (VB Go))"
