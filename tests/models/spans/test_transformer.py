"""The transformer variants, against BERT and against their papers' formulas."""

from types import SimpleNamespace

import pytest
import torch
import transformers

from chartless import InputError
from chartless.lightning_modules import CopyGate, SharedGradientDecoding, SharedLayers, Transformer, TransformerOptions
from chartless.models.spans.encoders.attention import RelativeBias, geometric_weights
from chartless.models.spans.encoders.transformer import built_in_encoder
from support import TINY

SUBWORDS = torch.tensor([[3, 1, 4, 1, 5], [2, 7, 1, 0, 0]])
MASK = SUBWORDS > 0
BERT_NAMES = {
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "feedforward.0": "intermediate.dense",
    "feedforward.2": "output.dense",
    "output_norm": "output.LayerNorm",
}


def encoder(*, shared_layers=False, copy_gate=False, **changes):
    torch.manual_seed(0)
    kind = built_in_encoder(shared_layers=shared_layers, copy_gate=copy_gate)
    return kind(8, TransformerOptions(**TINY | changes)).double().eval()


def states(network, subwords):
    return network.layer_states(SimpleNamespace(subwords=subwords, mask=subwords > 0))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shared_layers", [False, True])
def test_it_computes_what_bert_does_with_the_same_weights(shared_layers, training):
    ours = encoder(shared_layers=shared_layers, layers=3).train(training)
    for weight in ours.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    shape = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=8, layer_norm_eps=1e-5, **shape)).double().eval()
    bert.embeddings.word_embeddings, bert.embeddings.position_embeddings = ours.embeddings, ours.positions
    bert.embeddings.LayerNorm = ours.embedding_norm
    bert.embeddings.token_type_embeddings.weight.data.zero_()
    for depth, theirs in enumerate(bert.encoder.layer):
        layer = ours.layers[0 if shared_layers else depth]
        for our_name, their_name in BERT_NAMES.items():
            theirs.set_submodule(their_name, layer.get_submodule(our_name))
        for part, name in enumerate(("query", "key", "value")):
            parts = {key: value.chunk(3)[part] for key, value in layer.attention.inputs.state_dict().items()}
            getattr(theirs.attention.self, name).load_state_dict(parts)
    expected = bert(SUBWORDS, MASK, output_hidden_states=True).hidden_states
    for one, other in zip(states(ours, SUBWORDS), expected, strict=True):
        torch.testing.assert_close(one[MASK], other[MASK])


def test_the_copy_gate_starts_nearly_closed_and_mixes_the_update_with_the_input():
    (layer,) = encoder(shared_layers=True, copy_gate=True).layers
    states, bias = torch.randn(2, 5, 32, dtype=torch.double), torch.zeros(1, 1, dtype=torch.double)
    attended = layer.attention_norm(states + layer.attention(states, bias))
    gate, update = layer.gate(attended).sigmoid(), layer.output_norm(layer.feedforward(attended))
    assert 0.03 < gate.mean() < 0.07
    torch.testing.assert_close(layer(states, bias), gate * update + (1 - gate) * states)


def test_geometric_attention_is_the_chance_of_being_the_nearest_match():
    torch.manual_seed(0)
    scores = 3 * torch.randn(2, 6, 6, dtype=torch.double)
    expected = torch.zeros_like(scores)
    for query in range(6):
        unmatched = 1
        for key in (query + side * step for step in range(1, 6) for side in (1, -1)):
            if 0 <= key < 6:
                expected[:, query, key] = unmatched * scores[:, query, key].sigmoid()
                unmatched = unmatched - expected[:, query, key]
    torch.testing.assert_close(geometric_weights(scores), expected)


def test_the_relative_bias_depends_on_distance_alone_and_starts_on_the_neighbours():
    bias = RelativeBias(4)(60)
    assert torch.equal(bias[:, :-7, :-7], bias[:, 7:, 7:])
    assert bias[:, 30].argmax(-1).tolist() == [31, 29, 31, 29]


@pytest.mark.parametrize(("positions", "same"), [("relative", True), ("absolute", False), ("both", False)])
def test_only_relative_positions_ignore_where_a_sentence_starts(positions, same):
    network, shifted = encoder(positions=positions), SUBWORDS.roll(2, 1)
    one, other = states(network, SUBWORDS)[-1], states(network, shifted)[-1]
    assert torch.allclose(one[1, :3], other[1, 2:]) == same


@pytest.mark.parametrize(
    ("kind", "millions"), [(Transformer, 89.6), (SharedLayers, 11.1), (CopyGate, 11.9), (SharedGradientDecoding, 11.7)]
)
def test_the_default_sizes_are_near_table_8(kind, millions):
    grammar = SimpleNamespace(symbols=tuple(f"NT{n}" for n in range(20)), words=[f"w{n}" for n in range(3_200)])
    with torch.device("meta"):
        network = kind().new_grammar_model(grammar).network
    assert sum(weight.numel() for weight in network.parameters()) / 1e6 == pytest.approx(millions, abs=1.1, rel=0)


@pytest.mark.parametrize("options", [{"layers": 0}, {"heads": 7}, {"heads": 0}, {"dropout": 1.0}])
def test_an_impossible_shape_is_refused(options):
    with pytest.raises(InputError, match="must be"):
        TransformerOptions(**options)
