"""The parser's fast paths against the plain one."""

import json
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from chartless import Constraints, InputError, Parser, read_trees
from chartless.inference.threads import share
from chartless.kernels.compiled import compile_model
from chartless.metrics import SpanF1
from chartless.models.storage import load_model, save_model
from support import FEW_TREES, needs_kernels, tiny_module, toy_treebank, trees_of

pytestmark = needs_kernels
SENTENCES = [tree.words for tree in trees_of(toy_treebank(150, 7))]


def load(run, **options):
    return Parser.from_pretrained(run, device="cpu", **options)


@pytest.fixture
def plain():
    """Give a parser that runs `transformers` on padded batches, and scores every span in torch."""

    def make(run, **options):
        model = load_model(run)
        model.network.encoder.transformer.register_forward_hook(lambda *_: None)
        return Parser(model, device="cpu", precision="fp32", **options)

    return make


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("model", ["SpanClassifier", "ChartParser"])
@pytest.mark.parametrize("decoder", ["greedy", "confident", "cky"])
def test_compiled_fp32_gives_the_plain_trees_and_probabilities(runs, plain, model, decoder):
    sentences = [*SENTENCES, [], ["the", "old", "owl"] * 200]
    fast, slow = load(runs(model), precision="fp32", decoder=decoder), plain(runs(model), decoder=decoder)
    assert (fast._compiled is None, slow._compiled is None) == (False, True)
    for one, other in zip(fast.parse(sentences), slow.parse(sentences), strict=True):
        assert one == other
        assert one.probabilities == (other.probabilities and pytest.approx(other.probabilities, abs=1e-4))
        assert one.confidence == (other.confidence and pytest.approx(other.confidence, abs=1e-4))


@pytest.mark.parametrize("model", ["SpanClassifier", "ChartParser"])
def test_int8_gives_nearly_the_plain_trees_and_the_same_in_any_batch(runs, plain, model):
    trees, agreement = load(runs(model), precision="int8").parse(SENTENCES), SpanF1()
    agreement.update(trees, plain(runs(model)).parse(SENTENCES))
    assert agreement.compute()["f1"] > 98
    assert trees == load(runs(model), precision="int8", batch_tokens=1).parse(SENTENCES)


def test_every_search_sees_the_same_scores_in_int8(runs):
    def probabilities(trees):
        return torch.tensor([each for tree in trees for each in tree.probabilities])

    parser, sentences = load(runs(), precision="int8", decoder="cky"), SENTENCES[:20]
    trees = parser.parse(sentences)
    # Empty constraints would take the path of `parse`. These ask for a phrase that the tree has, and so change nothing.
    wishes = [Constraints(required=tree.phrases[:1]) for tree in trees]
    ranked, exact = parser.parse_k_best(sentences, 2), load(runs(), precision="fp32", decoder="cky")
    for found in ([best for best, _ in ranked], parser.parse(sentences, constraints=wishes)):
        assert found == trees
        assert None not in [tree.score for tree in found], "only the exact search gives a score"
        torch.testing.assert_close(probabilities(found), probabilities(trees), atol=1e-5, rtol=0)
    # Scores in fp32 give nearly the same trees, so only the probabilities show which scores a search saw.
    in_fp32 = exact.parse(sentences, constraints=[Constraints(required=tree.phrases) for tree in trees])
    gaps = [abs(one.confidence - other.confidence) for one, other in zip(in_fp32, trees, strict=True)]
    assert max(gaps) > 1e-4


def test_a_wide_head_runs_in_int8_too(tmp_path):
    trees = trees_of(FEW_TREES)
    module = tiny_module("classifier-extras", encoder={"width": 128})
    save_model(module.new_model(trees), tmp_path / "model")
    exact, rough = (load(tmp_path / "model", precision=each) for each in ("fp32", "int8"))
    assert [each._compiled.network._shapes["neighbours"].is_int8 for each in (exact, rough)] == [False, True]
    one, other = (torch.tensor(each.span_chart(trees[1].words).probabilities) for each in (exact, rough))
    assert not torch.equal(one, other)
    torch.testing.assert_close(one, other, rtol=0.1, atol=0)


@pytest.mark.usefixtures("two_threads")
def test_threads_change_no_tree_and_leave_torchs_setting_alone(runs, plain):
    parser, wanted = load(runs(), precision="fp32", batch_tokens=100), plain(runs()).parse(SENTENCES)
    assert parser.parse(SENTENCES) == wanted
    with ThreadPoolExecutor(1) as pool:
        assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (2, 2)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(parser.parse, [SENTENCES] * 3)) == [wanted] * 3


@pytest.mark.parametrize(
    ("capabilities", "chosen"), [({}, "int8"), ({"avx512_bf16": True}, "int8"), ({"amx_bf16": True}, "bf16")]
)
def test_the_default_is_picked_from_the_hardware(runs, monkeypatch, capabilities, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert load(runs()).precision == chosen
    assert load(runs("GradientDecoding")).precision == "fp32"


def test_without_the_kernels_int8_falls_back_to_fp32_and_other_models_refuse_it(cli, runs, pcfg_runs, monkeypatch):
    for run, cause in ((runs("GradientDecoding"), "a span classifier"), (pcfg_runs(), "a BERT or RoBERTa")):
        result = cli("parse", run, "--precision", "int8", "--device", "cpu", stdin="owl")
        assert (result.status, f"int8 needs {cause}" in result.err) == (2, True)
    pickled, wanted = pickle.dumps(load(runs(), precision="int8")), load(runs(), precision="fp32").parse(SENTENCES)
    monkeypatch.setenv("CHARTLESS_KERNELS", "off")
    moved = pickle.loads(pickled)
    assert (moved.precision, moved.parse(SENTENCES)) == ("fp32", wanted)
    result = cli("parse", runs(), "--precision", "int8", "--device", "cpu", stdin="owl")
    assert (result.status, "so the precision is fp32" in result.err) == (0, True)


@pytest.mark.parametrize("limit", ["off", "AVX2", "avx512"])
def test_the_environment_limits_the_instructions_and_changes_no_tree(runs, plain, limit, monkeypatch):
    monkeypatch.setenv("CHARTLESS_KERNELS", limit)
    parser, wanted = load(runs(), precision="fp32"), plain(runs()).parse(SENTENCES)
    assert (parser._compiled is None, parser.parse(SENTENCES)) == (limit == "off", wanted)
    assert (load(runs()).precision == "int8") <= (limit != "off")
    agreement = SpanF1()
    agreement.update(load(runs(), precision="int8").parse(SENTENCES), wanted)
    assert agreement.compute()["f1"] > 98


def test_a_mistyped_limit_is_refused(runs, monkeypatch):
    monkeypatch.setenv("CHARTLESS_KERNELS", "of")
    with pytest.raises(InputError, match=r"CHARTLESS_KERNELS.*off"):
        load(runs())


def test_a_failure_to_compile_falls_back_to_torch_with_a_warning(runs, plain, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("LLVM is out of sorts")

    monkeypatch.setattr("chartless.kernels.bert._program", fail)
    assert load(runs(), precision="fp32").parse(SENTENCES) == plain(runs()).parse(SENTENCES)
    assert "could not be compiled (LLVM is out of sorts)" in caplog.text


@pytest.mark.parametrize("name", ["classifier-extras", "classifier"])
def test_the_compiled_classifier_gives_the_plain_features_and_scores(name):
    trees = trees_of(FEW_TREES)
    model = tiny_module(name).build(trees).model
    for weight in model.network.head.parameters():
        torch.nn.init.normal_(weight, 0, 0.3)
    batch = model.collator([["The", "OWL", "Saw", "it"], ["a"], *[tree.words for tree in trees] * 20])
    with torch.no_grad():
        networks = model.network.eval(), compile_model(model, int8=False).network
        wanted, found = ((own := each(batch), each.head(own.boundaries, batch.index.spans)) for each in networks)
    assert len(wanted[0].tags) > 96
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_an_int8_parser_saves_its_exact_weights(runs, tmp_path):
    load(runs(), precision="int8").save_pretrained(tmp_path / "copy")
    for name in ("model.safetensors", "encoder.json"):
        assert (tmp_path / "copy" / name).read_bytes() == (runs() / "model" / name).read_bytes()


def test_a_vocabulary_beyond_the_weights_raises_and_never_reaches_a_kernel(runs):
    parser = load(runs(), precision="int8")
    parser._model.collator.tokenizer._cache["owl"] = [10**6]
    with pytest.raises(IndexError):
        parser.parse([["owl"]])


def test_parsing_with_a_bert_imports_neither_transformers_nor_numba(runs, toy):
    code = (
        "import json, sys, chartless; "
        "parser = chartless.Parser.from_pretrained(sys.argv[1], device='cpu', precision='int8'); "
        "print(json.dumps([str(parser.parse([sys.argv[2:]])[0]), [*{'transformers', 'numba'} & {*sys.modules}]]))"
    )
    words = next(read_trees(toy / "dev.trees")).words
    printed = subprocess.run([sys.executable, "-c", code, runs(), *words], capture_output=True, check=True).stdout
    assert json.loads(printed) == [str(load(runs(), precision="int8").parse([words])[0]), []]


@pytest.mark.usefixtures("two_threads")
def test_shared_jobs_run_on_one_core_each_and_an_error_ends_them():
    seen = []

    def run(job):
        with ThreadPoolExecutor(1) as pool:
            seen.append((torch.get_num_threads(), pool.submit(torch.get_num_threads).result()))
        time.sleep(0.01)
        if job == 9:
            raise KeyError(job)

    with pytest.raises(KeyError, match="9"):
        share(run, iter(range(1_000)), 2)
    assert seen[9] == (1, 2)
    assert len(seen) < 500


def test_jobs_can_be_shared_after_the_main_thread_has_ended():
    code = (
        "import threading; from chartless.inference.threads import share; "
        "threading.Thread(target=lambda: (threading.main_thread().join(), share(print, iter('aa'), 2))).start()"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.count("a") == 2


def test_a_changed_encoder_runs_as_it_is_in_training_and_parsing(runs):
    class Adapted(torch.nn.Linear):
        def forward(self, states):
            return super().forward(states) + self.extra

    model = load_model(runs())
    layers = model.network.encoder.transformer.encoder.layer
    query = layers[0].attention.self.query
    query.__class__, query.extra = Adapted, torch.nn.Parameter(torch.zeros(32))
    model.network.encoder(model.collator(SENTENCES[:2])).square().sum().backward()
    assert query.extra.grad.any()
    # Ask for int8 by name, since some CPUs would not choose it even for a plain BERT.
    with pytest.raises(InputError, match="int8 needs"):
        Parser(model, device="cpu", precision="int8")
    query.__class__ = torch.nn.Linear
    assert Parser(model, device="cpu", precision="int8").precision == "int8"
    del layers[1]
    with pytest.raises(InputError, match="int8 needs"):
        Parser(model, device="cpu", precision="int8")


@pytest.mark.parametrize("change", [{"num_attention_heads": 0}, {"num_attention_heads": 5}, {"hidden_size": "32"}])
def test_a_damaged_shape_is_refused_on_loading(runs, tmp_path, change):
    file = shutil.copytree(runs() / "model", tmp_path / "model") / "encoder.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match="damaged"):
        load(file.parent)
