"""spaCy, `datasets`, other processes and the Hub's cache."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint

import datasets
import pytest
import spacy
from spacy.tokens import Doc, DocBin

from chartless import InputError, Parser, SearchOptions
from chartless.integrations.spacy_component import make_component
from chartless.limits import MAX_WORDS
from rnng_oracle import small_rnng
from support import REPOSITORY

TEXT = " The owl  sees\nthe barn. The mouse hears the old owl.\n"
SENTENCES = [["The", "owl", "sees", "the", "barn", "."], ["The", "mouse", "hears", "the", "old", "owl", "."]]


@pytest.fixture(scope="module")
def nlp(runs):
    nlp = spacy.blank("en")
    nlp.add_pipe("chartless", config={"model": str(runs())})
    return nlp


def test_spacy_finds_the_component_by_its_entry_point():
    points = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["entry-points"]["spacy_factories"]
    assert EntryPoint("chartless", points["chartless"], "spacy_factories").load() is make_component


def test_the_component_gives_the_parsers_trees_over_spacys_tokens(nlp, runs):
    parser, fresh = Parser.from_pretrained(runs()), nlp(TEXT)
    (stored,) = DocBin().from_bytes(DocBin(docs=[fresh], store_user_data=True).to_bytes()).get_docs(nlp.vocab)
    expected = parser.parse_text(TEXT)
    for doc in (fresh, stored):
        assert doc._.trees == [sentence._.tree for sentence in doc.sents] == parser.parse(SENTENCES)
        assert [tree.to_dict() for tree in doc._.trees] == [tree.to_dict() for tree in expected]
        assert [(span.start_char, span.end_char, span.label_) for span in doc.spans["phrases"]] == [
            (*offsets, phrase.label)
            for tree in expected
            for offsets, phrase in zip(tree.span_offsets(), tree.phrases, strict=True)
        ]
        assert doc[1:3]._.tree is doc[2:8]._.tree is doc[:1]._.tree is None


def test_the_component_keeps_given_sentences_and_survives_odd_documents(nlp, caplog):
    given = Doc(nlp.vocab, words=["a", "b", "c"], sent_starts=[True, False, True])
    docs = nlp.pipe([given, "", " \n", "a", "a " * (MAX_WORDS + 1) + "ends. Owls hunt."])
    words = [["".join(tree.words) for tree in doc._.trees] for doc in docs]
    assert words == [["ab", "c"], [], [], ["a"], ["Owlshunt."]]
    assert "gets no tree: the sentence has 2,003 words" in caplog.text


def test_pipe_parses_a_batch_of_documents_in_one_call(nlp, monkeypatch):
    parser, sizes = nlp.get_pipe("chartless").parser, []
    parse = parser.parse
    monkeypatch.setattr(parser, "parse", lambda given: sizes.append(len(found := parse(given))) or found)
    assert len(list(nlp.pipe([TEXT] * 5, batch_size=3))) == 5
    assert sizes == [6, 4]


def test_a_saved_pipeline_holds_its_own_model(runs, tmp_path):
    nlp = spacy.blank("xx")
    nlp.add_pipe("chartless", config={"model": str(shutil.copytree(runs() / "model", tmp_path / "model"))})
    for _ in range(2):
        nlp.to_disk(tmp_path / "pipeline")
    shutil.rmtree(tmp_path / "model")
    loaded = spacy.load(tmp_path / "pipeline")
    shutil.rmtree(tmp_path / "pipeline")
    assert loaded(TEXT)._.trees == nlp(TEXT)._.trees != []


def test_a_pipeline_in_bytes_holds_its_own_model(nlp, runs):
    other = spacy.blank("en")
    other.add_pipe("chartless", config={"model": "no/such/model"})
    other.from_bytes(nlp.to_bytes())
    assert [tree.to_dict() for tree in other(TEXT)._.trees] == [tree.to_dict() for tree in nlp(TEXT)._.trees] != []


@pytest.mark.parametrize("merge_first", [True, False])
def test_entities_can_be_merged_before_or_after_parsing(runs, merge_first):
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "ANIMAL", "pattern": "old owl"}])
    nlp.add_pipe("merge_entities")
    nlp.add_pipe("chartless", config={"model": str(runs())}, **{"after" if merge_first else "before": "merge_entities"})
    doc = nlp("The old owl sees the old owl. The mouse hears the barn.")
    assert [len(tree.words) for tree in doc._.trees] == [6 if merge_first else 8, 6]
    assert [sentence._.tree for sentence in doc.sents] == doc._.trees


@pytest.mark.parametrize(
    ("given", "first_words"),
    [({3: True}, ["Dear", "The", "We"]), ({8: False}, ["Dear"]), ({0: True}, ["Dear", "We"])],
)
def test_the_sentence_starts_that_are_not_given_are_found(nlp, given, first_words):
    doc = nlp.make_doc("Dear all\nThe hall is closed. We meet outside.")
    for at, starts in given.items():
        doc[at].is_sent_start = starts
    assert [tree.words[0] for tree in nlp(doc)._.trees] == first_words


def test_spacy_and_datasets_work_in_two_processes_after_the_parent_has_used_its_threads(runs):
    script = f"""
import datasets, spacy, torch
import chartless.integrations.spacy_component
torch.set_num_threads(2)
nlp = spacy.blank("xx")
parser = nlp.add_pipe("chartless", config={{"model": {str(runs())!r}, "device": "cpu"}}).parser
texts = ["the owl sees the barn " * size for size in (40, 2, 30, 1)]
expected = [str(doc._.trees[0]) for doc in nlp.pipe(texts)]
assert [str(doc._.trees[0]) for doc in nlp.pipe(texts, n_process=2, batch_size=1)] == expected
def add_trees(rows, parser):
    return {{"parse": [tree.to_dict() for tree in parser.parse(rows["words"])]}}
table = datasets.Dataset.from_dict({{"words": [text.split() for text in texts]}})
table = table.map(add_trees, batched=True, num_proc=2, fn_kwargs={{"parser": parser}})
assert [each["tree"] for each in table["parse"]] == expected
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            errors = process.communicate(timeout=180)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, errors.decode()


@pytest.mark.parametrize("family", ["GradientDecoding", "ChartParser", "rnng"])
def test_a_pickled_parser_keeps_its_model_and_options(runs, family):
    if family == "rnng":
        model = small_rnng(True)
        model.propose_with(small_rnng(False))
        parser, sentences = Parser(model, search=SearchOptions(samples=2, seed=3)), [["a", "b"], ["b"]]
    else:
        parser, sentences = Parser.from_pretrained(runs(family), decoder="greedy"), SENTENCES
    copy, trees = pickle.loads(pickle.dumps(parser)), parser.parse(sentences)
    assert (copy.decoder, copy._search) == (parser.decoder, parser._search)
    for same in (copy.parse(sentences), pickle.loads(pickle.dumps(trees))):
        assert [tree.to_dict() for tree in same] == [tree.to_dict() for tree in trees]


def test_the_fingerprint_for_datasets_depends_on_the_weights_and_options_alone(runs):
    parser, digest = Parser.from_pretrained(runs()), datasets.fingerprint.Hasher.hash
    before = digest(parser)
    parser.parse(SENTENCES)
    assert digest(parser) == digest(Parser.from_pretrained(runs())) == before
    assert digest(Parser.from_pretrained(runs(), decoder="cky")) != before
    parser._model.network.head.output.bias.data += 1
    assert digest(parser) != before


def test_a_hub_id_and_revision_load_offline_from_the_hubs_cache(runs, tmp_path, monkeypatch):
    repository = tmp_path / "models--some-lab--parser"
    (repository / "refs").mkdir(parents=True)
    for name, commit, model in [("main", "a" * 40, "SpanClassifier"), ("v1", "b" * 40, "ChartParser")]:
        shutil.copytree(runs(model) / "model", repository / "snapshots" / commit)
        (repository / "refs" / name).write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert [Parser.from_pretrained(f"some-lab/parser{at}").decoder for at in ("", "@v1")] == ["confident", "cky"]
    with pytest.raises(InputError, match="nor a chartless model on the Hugging Face Hub"):
        Parser.from_pretrained("some-lab/other")
