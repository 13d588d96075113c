"""The compiled kernels, each against plain torch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless.cpu_features import instruction_set
from chartless.kernels import functions
from chartless.kernels.bert import NativeBert
from chartless.kernels.int8 import Int8Linear, WideInt8Linear
from chartless.kernels.linear import Linear, WideLinear
from chartless.kernels.llvm_builder import LANES
from chartless.kernels.modules import NativeLinear
from chartless.kernels.programs import Program
from chartless.kernels.span_filter import SpanFilter
from chartless.kernels.span_scores import NativeHead
from chartless.kernels.vnni import VnniLinear
from chartless.models.spans.batch import Collator
from chartless.models.spans.decoding.decoders import DecodeOptions, find_candidates, with_roots
from chartless.models.spans.encoders.base import at_words
from chartless.models.spans.encoders.hugging_face import HuggingFaceEncoder
from chartless.models.spans.encoders.stored_bert import StoredBert
from chartless.models.spans.encoders.unpadded import quick_dropout
from chartless.models.spans.heads import ConcatenationHead, HeadOptions
from chartless.models.spans.index import SpanIndex
from chartless.models.spans.subwords import SubwordTokenizer
from chartless.models.spans.vocabulary import BINARY, Vocabulary
from support import needs_kernels

COLLATOR = Collator(SubwordTokenizer.from_words(["a", "a", "owl", "owl", "b"], 40), Vocabulary(("",), ()))
SENTENCES = st.lists(
    st.lists(st.sampled_from(["a", "owl", "bbb", "lowbow"]), min_size=1, max_size=30), min_size=1, max_size=7
)


def linears(in_fp32, in_int8):
    """Each instruction set's layer that this CPU can run, with its tolerance."""
    vnni = pytest.param(
        VnniLinear, in_int8, marks=pytest.mark.skipif(instruction_set() != "vnni", reason="needs AVX-512 VNNI")
    )
    lacks_avx512 = pytest.mark.skipif(instruction_set() not in ("avx512", "vnni"), reason="needs AVX-512")
    # The wide fp32 layer is meant for AVX-512, but is right on any CPU.
    others = [(Linear, in_fp32), (WideLinear, in_fp32), (Int8Linear, in_int8)]
    return pytest.mark.parametrize(
        ("linear", "tolerance"), [*others, pytest.param(WideInt8Linear, in_int8, marks=lacks_avx512), vnni]
    )


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def relative_error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


@needs_kernels
@pytest.mark.parametrize(
    ("name", "oracle", "low", "high"), [("gelu", F.gelu, -30, 30), ("exp", torch.exp, -200, 0)], ids=["gelu", "exp"]
)
def test_functions_are_as_precise_as_float32(name, oracle, low, high):
    def write(code, numbers, count):
        for at in code.loop(0, count, LANES):
            numbers[at] = getattr(functions, name)(numbers.load(at))

    numbers = torch.linspace(low, high, 4_000 * LANES)
    wanted = oracle(numbers.double())
    Program(write, "floats", "count")(numbers, len(numbers))
    torch.testing.assert_close(numbers.double(), wanted, rtol=1e-6, atol=1.5e-6)


@needs_kernels
def test_the_rough_gelu_is_within_its_bound_and_exact_in_the_tails():
    def write(code, numbers, count):
        for at in code.loop(0, count, LANES):
            numbers[at] = functions.rough_gelu(numbers.load(at))

    inputs = torch.linspace(-30, 30, 4_000 * LANES)
    Program(write, "floats", "count")(outputs := inputs.clone(), len(inputs))
    errors = (outputs - F.gelu(inputs)).abs()
    assert errors.max() < 0.002
    assert errors[inputs.abs() > 6].max() < 1e-6


@needs_kernels
def test_a_kernel_refuses_a_tensor_that_it_would_misread():
    program = Program(lambda code, numbers: None, "floats")
    for wrong in (torch.zeros(4, dtype=torch.bfloat16), torch.zeros(4, 4).T, torch.zeros(4).double().numpy()):
        with pytest.raises(TypeError, match="contiguous floats"):
            program(wrong)


@needs_kernels
@linears(1e-6, 0.025)
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 1), (128, 16), (304, 37), (96, 64), (64, 150)])
def test_a_linear_layer_matches_torchs_and_no_row_depends_on_another(linear, tolerance, inputs, outputs):
    layer = torch.nn.Linear(inputs, outputs, bias=outputs > 1)
    native, rows = (
        NativeLinear(layer.weight, layer.bias, linear),
        torch.randn(200, inputs) * torch.logspace(-3, 3, 200)[:, None],
    )
    whole = native(rows)
    for part in (slice(0, 60), slice(140, 200)):
        assert relative_error(whole[part], layer(rows[part])) < tolerance
    for count in (1, 5, 6, 7, 96, 97):
        assert torch.equal(native(rows[-count:]), whole[-count:])


@needs_kernels
@linears(1e-6, 0.03)
def test_int8_cannot_overflow_even_where_a_row_is_parallel_to_the_weights(linear, tolerance):
    """That is where the Cauchy-Schwarz bound is tight. Sparse rows reach the bound on single products instead."""
    sizes = torch.cat([torch.ones(1, 256), torch.rand(15, 256) ** torch.arange(15)[:, None]])
    sparse = (torch.arange(256) < torch.arange(1, 17)[:, None]).float()
    weights = torch.cat([sizes, sizes * torch.randn(16, 256).sign(), sparse, -sparse])
    layer = torch.nn.Linear(256, len(weights), bias=False)
    layer.weight.copy_(weights)
    rows = torch.cat([weights, -weights, torch.zeros(1, 256)])
    errors = (NativeLinear(layer.weight, layer.bias, linear)(rows) - layer(rows)).abs()
    assert (errors <= tolerance * rows.norm(dim=1)[:, None] * weights.norm(dim=1)).all()


@pytest.fixture(scope="module", params=["bert", "roberta"])
def encoder(request):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3, "intermediate_size": 144}
    config = transformers.AutoConfig.for_model(
        request.param, vocab_size=20, max_position_embeddings=41, pad_token_id=0, **sizes
    )
    built = HuggingFaceEncoder(transformers.AutoModel.from_config(config, add_pooling_layer=False)).eval()
    for weight in built.parameters():
        torch.nn.init.normal_(weight, float(weight.ndim == 1) / 2, 0.15)
    return built


def padded_states(encoder, batch):
    assert encoder.shape is not None
    return at_words(encoder.transformer(input_ids=batch.subwords, attention_mask=batch.mask).last_hidden_state, batch)


@settings(max_examples=15)
@given(sentences=SENTENCES)
def test_the_unpadded_encoders_match_that_of_transformers(encoder, sentences):
    batch, stored = COLLATOR(sentences), StoredBert(encoder.describe(), encoder.shape)
    stored.load_state_dict(encoder.state_dict())
    for ours in (encoder, stored):
        torch.testing.assert_close(ours(batch), padded_states(encoder, batch))


@pytest.mark.parametrize("attention_dropout", [0.0, 1e-9], ids=["fused", "written out"])
def test_unpadded_training_has_the_gradients_of_transformers(encoder, attention_dropout, monkeypatch):
    batch = COLLATOR([["owl"] * 50, ["a"], ["lowbow", "a", "bbb"], ["a"] * 11])
    monkeypatch.setattr(encoder, "training", True)
    monkeypatch.setattr(encoder.transformer.config, "hidden_dropout_prob", 0.0)
    monkeypatch.setattr(encoder.transformer.config, "attention_probs_dropout_prob", attention_dropout)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(states.sin().sum(), list(encoder.parameters()))
            for states in (encoder(batch), padded_states(encoder, batch))
        )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_in_every_place_and_keeps_the_mean(rate):
    kept = quick_dropout(torch.ones(50_001, 4), rate)
    torch.testing.assert_close((kept == 0).float().mean(0), torch.full((4,), rate), rtol=0, atol=0.01)
    torch.testing.assert_close(kept.max(), torch.tensor(1 / (1 - rate)), rtol=1e-3, atol=0)


@needs_kernels
@linears(1e-5, 0.04)
@settings(max_examples=15)
@given(sentences=SENTENCES)
def test_the_compiled_encoder_matches_transformers_whatever_the_batch(encoder, linear, tolerance, sentences):
    native, batch = NativeBert(encoder.transformer, encoder.shape, linear), COLLATOR(sentences)
    states = native(batch)
    assert relative_error(states, padded_states(encoder, batch)) < tolerance
    assert torch.equal(states, torch.cat([native(COLLATOR([words])) for words in sentences]))


@needs_kernels
@linears(1e-5, 0.04)
@pytest.mark.parametrize("threads", [2, 3])
def test_a_team_of_threads_gives_what_one_thread_does(encoder, linear, tolerance, threads, monkeypatch):
    # There are several groups of sentences, and windows, and fewer heads than three threads.
    native, batch = NativeBert(encoder.transformer, encoder.shape, linear), COLLATOR([["owl", "bbb"] * 45, ["a"]] * 3)
    alone = native(batch)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert batch.mask.sum() > 600
    assert relative_error(alone, padded_states(encoder, batch)) < tolerance
    assert torch.equal(native(batch), alone)


@needs_kernels
@linears(1e-5, 0.02)
@pytest.mark.parametrize(("labels", "lengths"), [(3, 0), (17, 5), (40, 64)])
@pytest.mark.parametrize(
    "selection", [DecodeOptions(), DecodeOptions(bonus=0.7, single_root=True)], ids=["plain", "rooted"]
)
def test_the_filter_finds_the_heads_own_candidates_and_counts_as_it_does(linear, tolerance, labels, lengths, selection):
    head = ConcatenationHead(32, labels, HeadOptions(width=48, length_embeddings=lengths))
    for weight in head.parameters():
        torch.nn.init.normal_(weight, 0, 0.4)
    vocabulary = Vocabulary(("", BINARY, *(" ".join("X" * (n % 3 + 1)) for n in range(labels - 2))), ())
    index, sizes = SpanIndex(torch.tensor([1, 30, 7])), list(map(len, vocabulary.chains))
    boundaries = head.project(torch.randn(38, 32), index)
    score = partial(head, boundaries)
    # Most spans are null, and the label of binarisation is often the best other one, which a root cannot take.
    head.output.bias[1] += 3
    head.output.bias[0] += (score(index.spans)[:, 1:].amax(1) - score(index.spans)[:, 0]).quantile(0.9)
    wanted = find_candidates(score, index, selection.bonus)
    wanted = with_roots(wanted, score, index, vocabulary) if selection.single_root else wanted
    wanted = wanted.select(wanted.number.argsort())

    exact = NativeHead(head, WideLinear if linear.is_wide else Linear)
    found = SpanFilter(NativeHead(head, linear, margins=True), exact, sizes, selection).find(boundaries, [1, 30, 7])
    first, last = index.spans.select(wanted.number)
    assert found.spans.tolist() == [each.tolist() for each in (index.sentence[first], first, last, wanted.label)]
    margins, probabilities = torch.from_numpy(found.scores)
    torch.testing.assert_close(probabilities, wanted.log_probability.exp(), atol=1e-5, rtol=0)
    is_optional = wanted.margin.isfinite()
    torch.testing.assert_close(margins[is_optional], wanted.margin[is_optional], atol=1e-4, rtol=0)
    torch.testing.assert_close(exact(boundaries, index.spans), score(index.spans), atol=1e-4, rtol=0)
    counts = score(index.spans).softmax(1) @ torch.tensor(sizes).float()
    counts = torch.zeros(3).index_add(0, index.sentence[index.spans.first], counts)
    assert relative_error(torch.tensor(found.expected), counts) < tolerance
