"""What a saved model's weights go through: 8 bits, the checksum, and checkpoints as models."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from chartless import InputError, Parser, read_trees
from chartless.models.storage import load_model, save_model
from support import DATA, FEW_TREES, VARIANTS, tiny_module, trees_of


@pytest.fixture
def folder(runs, tmp_path):
    return shutil.copytree(runs() / "model", tmp_path / "model")


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_span_parser_saves_in_8_bits_to_within_half_a_step(variant, tmp_path):
    model = tiny_module(variant, encoder={"width": 128, "layers": 1}).new_model(trees_of(FEW_TREES))
    for name in ("full", "small"):
        Parser(model, precision="fp32").save_pretrained(tmp_path / name, int8=name == "small")
    full, small = ((tmp_path / name / "model.safetensors").stat().st_size for name in ("full", "small"))
    assert small < 0.5 * full
    loaded = load_model(tmp_path / "small").network.state_dict()
    for name, weight in model.network.state_dict().items():
        step = weight.abs().amax(-1, keepdim=True) / 127 if weight.ndim == 2 else 0
        assert loaded[name].dtype == weight.dtype
        assert ((loaded[name] - weight).abs() <= 0.51 * step).all(), name


def test_export_takes_a_checkpoint_and_never_replaces_its_input_or_other_files(cli, runs, toy, folder, tmp_path):
    assert cli("export", runs() / "checkpoints/last.ckpt", tmp_path / "new", "--int8").status == 0
    assert len(Parser.from_pretrained(tmp_path / "new").parse([["the", "owl"]])[0].tags) == 2
    assert "is the model itself" in cli("export", folder, folder, "--int8").err
    assert "but no model" in cli("export", folder, toy).err
    assert cli("export", DATA / "format-3", tmp_path / "rnng", "--int8").status == 0
    assert Parser.from_pretrained(tmp_path / "rnng").parse([["the", "owl"]])[0].words == ("the", "owl")


def test_a_checkpoint_parses_as_its_module_does(runs, toy):
    from chartless.lightning_modules import SpanClassifier

    path, sentences = runs() / "checkpoints/last.ckpt", [tree.words for tree in read_trees(toy / "dev.trees")]
    wanted = Parser(SpanClassifier.load_from_checkpoint(path).model, precision="fp32").parse(sentences)
    assert Parser.from_pretrained(path, precision="fp32").parse(sentences) == wanted


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", None])
def test_a_file_that_is_no_checkpoint_of_ours_is_refused(tmp_path, content):
    path = tmp_path / "last.ckpt"
    torch.save({"state_dict": {}}, path) if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=r"cannot load the model in .*last\.ckpt"):
        Parser.from_pretrained(path)


@pytest.mark.parametrize("part", [slice(-2_000, None), slice(-5, -4), slice(-20_000, -19_000)])
def test_any_changed_weight_is_noticed(cli, folder, part):
    data = bytearray((folder / "model.safetensors").read_bytes())
    data[part] = bytes(0 if byte else 1 for byte in data[part])
    (folder / "model.safetensors").write_bytes(data)
    result = cli("parse", folder, "--tokenized", stdin="the owl")
    assert (result.status, result.out) == (2, "")
    assert "model.safetensors does not match the checksum" in result.err


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_weights_that_are_not_finite_are_neither_loaded_nor_saved(tmp_path, value):
    old = shutil.copytree(DATA / "format-1", tmp_path / "old")
    assert "checksum" not in json.loads((old / "chartless.json").read_text())
    model = load_model(old)
    model.network.head.output.weight.data[1, 2] = value
    with pytest.raises(InputError, match=r"head\.output\.weight are not finite"):
        save_model(model, tmp_path / "new")
    safetensors.torch.save_file(model.network.state_dict(), old / "model.safetensors")
    with pytest.raises(InputError, match=r"damaged \(the weights head\.output\.weight are not finite"):
        Parser.from_pretrained(old)
