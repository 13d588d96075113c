"""Real Hugging Face encoders, cut to their first layers."""

import json
from functools import cache

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from chartless import InputError, Parser
from chartless.lightning_modules import EncoderOptions
from chartless.models.spans.encoders.hugging_face import new_encoder
from chartless.models.spans.subwords import SubwordTokenizer
from chartless.models.storage import save_model
from support import DATA, FEW_TREES, assert_well_formed, tiny_module, trees_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ENCODERS = [MINILM, "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]
TREES = trees_of(FEW_TREES)
AWKWARD = [json.loads(line)["words"] for line in (DATA / "sentences.jsonl").read_text().splitlines()]


@cache
def fetched(name):
    try:
        snapshot_download(name, allow_patterns=["config.json"])
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
def test_subwords_are_the_encoders_own_and_no_word_is_lost_or_special(name):
    original = transformers.AutoTokenizer.from_pretrained(fetched(name))
    tokenizer = SubwordTokenizer.from_transformers(original, 512)
    (window,) = tokenizer.windows(["Owls", "-LRB-", "phosphorylated", "-RRB-", "hunt", "Zoë"])
    assert window.subwords == original(" Owls ( phosphorylated ) hunt Zoë").input_ids
    special = set(original.all_special_ids) - {original.unk_token_id}
    for pieces in tokenizer.subwords([*original.all_special_tokens, "\u200b", "\u00ad", "\ufffd", "\u0301"]):
        assert pieces
        assert not special.intersection(pieces)


def test_a_pretrained_tokenizer_gets_ascii_for_the_quotes_and_dashes_that_it_lacks():
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", '"', "'", "-", ".", "\u00ab"]
    original = transformers.BertTokenizer(vocab={piece: at for at, piece in enumerate(vocabulary)})
    tokenizer = SubwordTokenizer.from_transformers(original, 512)
    (window,) = tokenizer.windows(["\u201c", "A\u2019a", "\u2014", "\u00ab", "\u2026"])
    assert window.subwords == original("\" A'a -- \u00ab ...").input_ids


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("variant", ["classifier", "gradient", "chart"])
def test_each_parser_trains_saves_and_parses_on_each_encoder(name, variant, tmp_path, monkeypatch):
    options = EncoderOptions(name=fetched(name), layers=2, dropout=0.0, attention_dropout=0.0, freeze_embeddings=True)
    module = tiny_module(variant, encoder=options)
    module.adopt(module.new_model(TREES))
    assert all(part.training for part in module.modules())
    batch = module.model.collator([tree.words for tree in TREES], TREES)
    before = module.loss(batch, module.network(batch))
    before.backward()
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    assert all(weight.grad is not None for weight in weights)
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    torch.optim.SGD(weights, lr=1e-3).step()
    assert module.loss(batch, module.network(batch)) < before

    torch.nn.init.zeros_(module.network.head.output.bias)
    save_model(module.model, tmp_path / "model")
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("loading must not use the network"))
    sentences = AWKWARD if variant == "classifier" else AWKWARD[:-1]
    trees = Parser.from_pretrained(tmp_path / "model", precision="fp32").parse(sentences)
    (tmp_path / "model/model.safetensors").unlink()
    assert trees[:-1] == Parser(module.model, precision="fp32", batch_tokens=1).parse(sentences[:-1])
    for tree, words in zip(trees, sentences, strict=True):
        assert_well_formed(tree, words)


@pytest.mark.slow
def test_a_named_encoder_can_start_from_scratch():
    encoders = [
        new_encoder(EncoderOptions(name=fetched(MINILM), pretrained=flag), [], eager=False)[0] for flag in (True, False)
    ]
    pretrained, scratch = (encoder.transformer.get_input_embeddings().weight for encoder in encoders)
    assert pretrained.shape == scratch.shape
    assert not torch.allclose(pretrained, scratch)


@pytest.mark.slow
def test_a_local_bf16_encoder_trains_in_fp32_within_its_positions(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(fetched("FacebookAI/roberta-base"))
    shape = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "max_position_embeddings": 34}
    transformers.RobertaModel(transformers.RobertaConfig(**shape)).bfloat16().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    module = tiny_module("classifier", encoder=EncoderOptions(name=str(tmp_path)))
    model = module.new_model(TREES)
    assert {weight.dtype for weight in model.network.parameters()} == {torch.float32}
    assert model.collator.tokenizer.framing.window == 32
    assert len(Parser(model).parse([["owl"] * 100])[0].tags) == 100


@pytest.mark.slow
def test_an_unusable_encoder_is_explained(tmp_path):
    with pytest.raises(InputError, match="cannot load the encoder"):
        new_encoder(EncoderOptions(name=str(tmp_path)), [], eager=False)
    with pytest.raises(InputError, match="has 6 layers, fewer than the 7"):
        new_encoder(EncoderOptions(name=fetched(MINILM), layers=7), [], eager=False)


def local_encoder(folder, kind, **shape):
    """Save a tiny model of an architecture, with a real tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(fetched(MINILM))
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3, "vocab_size": len(tokenizer)}
    config = transformers.AutoConfig.for_model(kind, **sizes, **shape)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("xlnet", {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16}),
        ("longformer", {"attention_window": [4, 8, 8], "intermediate_size": 16}),
        ("distilbert", {"hidden_dim": 16}),
        *((kind, {"intermediate_size": 16}) for kind in ("albert", "deberta-v2", "electra", "mpnet")),
    ],
)
def test_other_families_train_with_fewer_layers_and_parse_when_saved(kind, shape, tmp_path):
    name = local_encoder(tmp_path / "encoder", kind, **shape)
    module = tiny_module("classifier", encoder=EncoderOptions(name=name, layers=2))
    module.adopt(module.new_model(TREES))
    batch = module.model.collator([tree.words for tree in TREES], TREES)
    module.loss(batch, module.network(batch)).backward()
    assert module.network.encoder.transformer.get_input_embeddings().weight.grad.any()

    torch.nn.init.zeros_(module.network.head.output.bias)
    save_model(module.model, tmp_path / "model")
    sentences = [*(tree.words for tree in TREES), ["owl"] * 30]
    alone = Parser(module.model, precision="fp32", batch_tokens=1).parse(sentences)
    assert Parser.from_pretrained(tmp_path / "model", precision="fp32").parse(sentences) == alone


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "shape", "cause"),
    [
        ("gpt2", {}, "it is causal"),
        ("llama", {"intermediate_size": 16, "num_key_value_heads": 2}, "it is causal"),
        ("bert", {"intermediate_size": 16, "is_decoder": True}, "it is causal"),
        ("t5", {"d_ff": 16}, "encoder-decoder"),
    ],
)
def test_a_model_that_cannot_read_both_ways_is_refused(kind, shape, cause, tmp_path):
    with pytest.raises(InputError, match=f"cannot load the encoder .*{cause}"):
        new_encoder(EncoderOptions(name=local_encoder(tmp_path, kind, **shape)), [], eager=False)
