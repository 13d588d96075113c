"""The span networks, with each option that changes their computation. `../test_contract.py` has what all models do."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_lightning.plugins import MixedPrecision

from chartless import Parser
from chartless.datamodules import TreebankDataModule
from chartless.lightning_modules import GradientOptions, HeadOptions, OptimizerOptions, ParserModule, SpanClassifier
from chartless.metrics import SpanF1
from chartless.models.spans.factored_attention import FactoredAttention, FactoredAttentionOptions
from chartless.models.spans.index import SpanIndex
from chartless.models.storage import load_model, save_model
from support import DEVICE, FEW_TREES, VARIANTS, assert_well_formed, tiny_encoder, tiny_module, trainer, trees_of

TREES = trees_of(FEW_TREES)
SENTENCES = [tree.words for tree in TREES]
DECODERS = pytest.mark.parametrize("decoder", ["greedy", "confident", "cky"])
EVERY_VARIANT = pytest.mark.parametrize("variant", VARIANTS)


def untrained(variant, **changes):
    module = tiny_module(variant, **changes)
    module.adopt(module.new_model(TREES))
    return module


def in_precision(precision):
    """Return the trainer's arguments. On a CPU, Lightning would turn a plain request for fp16 into bf16."""
    if precision != "16-mixed":
        return {"precision": precision}
    # From the default scale, the first steps would overflow and be skipped.
    return {"plugins": [MixedPrecision(precision, DEVICE, torch.amp.GradScaler(DEVICE, init_scale=256))]}


def span_scores(model, sentences):
    batch = model.collator(sentences).to(next(model.network.parameters()).device)
    return model.network.head(model.network(batch).boundaries, batch.index.spans)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("few") / "few.trees"
    path.write_text(FEW_TREES)
    return lambda: TreebankDataModule(train=str(path), test=str(path))


@pytest.fixture(scope="module", params=VARIANTS)
def fitted(request, data):
    module = tiny_module(request.param, optimizer=OptimizerOptions(lr=1e-2, warmup_steps=10, schedule="linear"))
    fitter = trainer(max_steps=150, gradient_clip_val=1.0)
    fitter.fit(module, datamodule=data())
    return module, fitter


@DECODERS
def test_each_model_overfits_a_few_trees(fitted, decoder):
    assert Parser(fitted[0].model, decoder=decoder, precision="fp32").parse(SENTENCES) == TREES


def test_test_and_predict_work_in_lightnings_default_inference_mode(fitted, data):
    (figures,) = trainer().test(fitted[0], datamodule=data(), verbose=False)
    assert figures["test_f1"] == figures["test_tagging_accuracy"] == 100
    assert {tree for batch in trainer().predict(fitted[0], datamodule=data()) for tree in batch} == set(TREES)


def test_a_saved_model_reloads_to_the_same_scores(fitted, tmp_path):
    model = fitted[0].model
    save_model(model, tmp_path / "model")
    with torch.inference_mode():
        parser = Parser.from_pretrained(tmp_path / "model", precision="fp32", device="cpu")
        assert parser.parse(SENTENCES) == TREES
    model.network.cpu().eval()
    reloaded = load_model(tmp_path / "model")
    reloaded.network.eval()
    assert torch.equal(span_scores(reloaded, SENTENCES), span_scores(model, SENTENCES))
    torch.testing.assert_close(
        span_scores(parser._model, SENTENCES), span_scores(model, SENTENCES), atol=1e-4, rtol=1e-4
    )


def test_a_checkpoint_loads_safely_with_no_data(fitted, tmp_path):
    module, fitter = fitted
    fitter.save_checkpoint(tmp_path / "last.ckpt", weights_only=False)
    loaded = type(module).load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert isinstance(loaded, ParserModule)
    assert loaded.optimizer_options == module.optimizer_options
    assert Parser(loaded.model, precision="fp32").parse(SENTENCES) == TREES


def test_bf16_gives_the_same_trees_where_the_margins_are_wide(fitted):
    model, seen = fitted[0].model, set()
    with model.network.head.output.register_forward_hook(lambda _, __, scores: seen.add(scores.dtype)):
        assert Parser(model, precision="bf16").parse(SENTENCES) == TREES
    assert seen == {torch.bfloat16}


@EVERY_VARIANT
def test_a_sentence_scores_the_same_alone_and_in_a_padded_batch(variant):
    # The window is short enough for some sentences to need several.
    model = untrained(variant, encoder={"window": 18, "dropout": 0.5}).eval().model
    assert len(model.collator(SENTENCES).subwords) > len(SENTENCES)
    alone = torch.cat([span_scores(model, [words]) for words in SENTENCES])
    torch.testing.assert_close(span_scores(model, SENTENCES), alone, atol=1e-4, rtol=1e-4)


@EVERY_VARIANT
@DECODERS
def test_even_random_scores_give_well_formed_trees(variant, decoder):
    model = untrained(variant).model
    torch.nn.init.constant_(model.network.head.output.bias[1:], 20.0)
    sentences = [*SENTENCES, [], ["owl"] * 30]
    trees = Parser(model, decoder=decoder).parse(sentences)
    assert len(trees[-1].phrases) > 5
    for tree, words in zip(trees, sentences, strict=True):
        assert_well_formed(tree, words)


@EVERY_VARIANT
def test_every_weight_gets_a_gradient_with_dropout_off(variant):
    module = untrained(variant)
    batch = module.model.collator(SENTENCES, TREES)
    module.loss(batch, module.network(batch)).backward()
    assert [name for name, weight in module.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@EVERY_VARIANT
def test_training_with_clipping(variant, precision, data):
    module = tiny_module(variant, optimizer=OptimizerOptions(lr=1e-2, warmup_steps=0))
    (before,) = trainer().test(untrained(variant), datamodule=data(), verbose=False)
    trainer(max_steps=8, gradient_clip_val=1.0, **in_precision(precision)).fit(module, datamodule=data())
    (after,) = trainer().test(module, datamodule=data(), verbose=False)
    assert after["test_loss"] < before["test_loss"]


def test_a_subclass_may_add_a_metric(data):
    class Own(SpanClassifier):
        def new_metrics(self):
            return super().new_metrics() | {"gold": SpanF1("spmrl")}

        def update_metrics(self, metrics, batch):
            super().update_metrics(metrics, batch)
            metrics["gold"].update(batch.trees, batch.trees)

        def compute_metrics(self, metrics):
            return super().compute_metrics(metrics) | {"gold_f1": metrics["gold"].compute()["f1"]}

    (figures,) = trainer().test(Own(encoder=tiny_encoder()).build(TREES), datamodule=data(), verbose=False)
    assert figures["test_gold_f1"] == 100 > figures["test_f1"]


def test_a_model_without_tags_prints_xx():
    parser = Parser(untrained("classifier", head=HeadOptions(tags=False)).model)
    assert str(parser.parse([["Owls"]])[0]) == "(TOP (XX Owls))"


def test_the_factorised_head_is_equation_1():
    model = untrained("classifier").eval().model
    head, words = model.network.head, SENTENCES[0]
    states = model.network.encoder(model.collator([words]))
    joined = [torch.cat([states[i, :16], states[j, 16:]]) for i in range(len(words)) for j in range(i, len(words))]
    hidden = F.linear(torch.stack(joined), torch.cat([head.first.weight, head.last.weight], 1), head.first.bias)
    torch.testing.assert_close(span_scores(model, [words]), head.output(head.norm(F.gelu(hidden))))


def test_the_chart_head_reads_differences_of_fenceposts():
    model = untrained("chart").eval().model
    head, words = model.network.head, SENTENCES[0]
    states = F.pad(model.network.encoder(model.collator([words])), (0, 0, 1, 1))
    posts = torch.cat([states[:-1, 0::2], states[1:, 1::2]], 1)
    differences = [posts[end] - posts[start] for start in range(len(words)) for end in range(start + 1, len(posts))]
    hidden = F.linear(torch.stack(differences), torch.cat([head.before.weight, head.after.weight], 1))
    scores = span_scores(model, [words])
    torch.testing.assert_close(scores[:, 1:], head.output(head.norm(hidden).relu()), atol=1e-5, rtol=1e-5)
    assert not scores[:, 0].any()


def test_factored_attention_adds_a_content_score_and_a_position_score():
    torch.manual_seed(0)
    attention = FactoredAttention(8, FactoredAttentionOptions(layers=1, width=8, heads=2, dropout=0.0))
    layer, seen = attention.layers[0], {}
    layer.register_forward_pre_hook(lambda _, inputs: seen.update(states=inputs[0][0]))
    layer.output.register_forward_pre_hook(lambda _, inputs: seen.update(attended=inputs[0][0]))
    attention(torch.randn(5, 8), SpanIndex(torch.tensor([5])))
    query, key, value = (linear(seen["states"]) for linear in (layer.query, layer.key, layer.value))
    for content, position in (([0, 1], [4, 5]), ([2, 3], [6, 7])):
        scores = query[:, content] @ key[:, content].T + query[:, position] @ key[:, position].T
        torch.testing.assert_close(
            seen["attended"][:, content + position], (scores / 2).softmax(-1) @ value[:, content + position]
        )


@pytest.mark.parametrize("include_embeddings", [False, True])
def test_gradient_features_match_finite_differences(include_embeddings):
    options = GradientOptions(include_embeddings=include_embeddings, normalize=False)
    model = untrained("gradient", gradient=options, encoder=tiny_encoder(freeze_embeddings=True)).double().eval().model
    network, batch = model.network, model.collator(SENTENCES[:2])
    transformer = network.encoder.transformer
    places = [transformer.embeddings] * include_embeddings + list(transformer.encoder.layer)
    features, _ = network.word_states(batch)

    def score_with(place, word, nudge):
        change = torch.zeros(batch.subwords.numel(), 32, dtype=torch.double)
        change[batch.word_positions[word]] = nudge
        with place.register_forward_hook(lambda _, __, output: output + change.view_as(output)):
            return network.sentence_scores(network.encoder(batch), batch)[batch.index.sentence[word]]

    for word in (0, 3, 7):
        direction = torch.randn(32, dtype=torch.double)
        slopes = [
            (score_with(p, word, 1e-6 * direction) - score_with(p, word, -1e-6 * direction)) / 2e-6 for p in places
        ]
        torch.testing.assert_close(features[word] @ direction, torch.stack(slopes).mean(), atol=1e-7, rtol=1e-5)


def test_the_loss_is_differentiated_through_the_gradient():
    module = untrained("gradient", head=HeadOptions(width=32, tags=False)).double()
    batch = module.model.collator(SENTENCES, TREES)
    weight = module.network.encoder.transformer.encoder.layer[1].attention.self.value.weight
    (gradient,) = torch.autograd.grad(module.loss(batch, module.network(batch)), weight)
    direction, losses = torch.randn_like(weight), []
    for step in (1e-6, -2e-6):
        weight.data += step * direction
        losses.append(module.loss(batch, module.network(batch)))
    torch.testing.assert_close((gradient * direction).sum(), (losses[0] - losses[1]) / 2e-6, atol=1e-7, rtol=1e-4)
