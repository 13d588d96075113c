"""What only a CUDA GPU can show. The model and PCFG tests also run there when there is one."""

import pytest
import torch

from chartless import Parser
from chartless.networks.replayed_loss import ReplayedLoss
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.sampling import samples
from support import FEW_TREES, VARIANTS, needs_gpu, small_grammar, tiny_module, trees_of

pytestmark = needs_gpu
TREES = trees_of(FEW_TREES)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_loss_and_its_gradients_equal_the_cpus(variant):
    module = tiny_module(variant)
    module.adopt(module.new_model(TREES))
    batch, results = module.model.collator([tree.words for tree in TREES], TREES), []
    for device in ("cpu", "cuda"):
        loss = module.to(device).training_loss(batch.to(torch.device(device)))
        results.append([each.cpu() for each in (loss, *torch.autograd.grad(loss, list(module.parameters())))])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_replayed_graph_gives_the_plain_calls_trees_for_new_words(pcfg, pcfg_runs, precision):
    replaying, plain = (Parser.from_pretrained(pcfg_runs(), device="cuda", precision=precision) for _ in range(2))
    plain._model.network.encoder.replayer = None
    drawn = {n: samples(read_grammar(pcfg / "g.pcfg"), seed=1, min_length=n, max_length=n) for n in (5, 8, 9)}
    for lengths in [(5, 9), (8, 8, 8)] * 6:
        sentences = [next(drawn[length]).tree.words for length in lengths]
        for ours, theirs in zip(replaying.parse(sentences), plain.parse(sentences), strict=True):
            assert ours == theirs
            assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-5)
    assert len(replaying._model.network.encoder.replayer.recordings) == 2


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("variant", [name for name, (kind, _) in VARIANTS.items() if kind.wiring])
def test_a_replayed_step_has_the_plain_ones_gradients_as_words_and_weights_change(variant, precision):
    grammar, module = small_grammar(1), tiny_module(variant)
    module.adopt(module.new_grammar_model(grammar))
    weights = list(module.cuda().parameters())
    replayed = ReplayedLoss(module.network, module.training_loss)
    drawn = {n: samples(grammar, seed=1, min_length=n, max_length=n) for n in (4, 7)}
    for length in (4, 7) * 4:
        trees = [next(drawn[length]).tree for _ in range(5)]
        batch, results = module.model.collator([tree.words for tree in trees], trees).to(torch.device("cuda")), []
        for compute in (module.training_loss, replayed):
            with torch.autocast("cuda", torch.bfloat16, enabled=precision == torch.bfloat16):
                loss = compute(batch) / 2
            results.append(torch.cat([each.flatten() for each in (loss, *torch.autograd.grad(loss, weights))]).detach())
        assert (results[0] - results[1]).norm() < (1e-4 if precision == torch.float32 else 0.05) * results[0].norm()
        for weight in weights:
            weight.data += 0.05 * torch.randn_like(weight)
    assert len(replayed.recordings) == 2
