import pytest
import torch

from chartless.lightning_modules import OptimizerOptions
from chartless.lightning_modules.optimization import built_in_optimizer


def network():
    torch.manual_seed(0)
    sizes = [(8, 24), (24, 8), (8, 24)]
    return torch.nn.Sequential(torch.nn.Embedding(5, 8), *(torch.nn.Linear(*each) for each in sizes))


def train(model, optimizers, steps):
    for _ in range(steps):
        model.zero_grad()
        (model(torch.arange(5)).square().mean() + sum(each.sin().sum() for each in model.parameters())).backward()
        for each in optimizers:
            each.step()


@pytest.mark.parametrize(("bf16", "tolerance"), [(True, 0.05), (False, 1e-3)])
def test_it_steps_as_torchs_muon_and_adamw_do_together_and_resumes_exactly(monkeypatch, bf16, tolerance):
    # Ours orthogonalises in bf16 only where that is fast, and torch's always does. Give both the same precision.
    monkeypatch.setattr("chartless.lightning_modules.optimization.has_fast_bf16", lambda device: bf16)
    if not bf16:
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    options, ours, theirs = OptimizerOptions(algorithm="muon", lr=0.01, weight_decay=0.1), network(), network()
    table, matrices, biases = (
        theirs[0].weight,
        *([getattr(each, name) for each in theirs[1:]] for name in ("weight", "bias")),
    )
    groups = [{"params": [table], "lr": 0.05, "weight_decay": 0.1}, {"params": biases, "weight_decay": 0}]
    muon = torch.optim.Muon(matrices, lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    train(theirs, [muon, torch.optim.AdamW(groups, lr=0.01, betas=options.betas)], 4)
    train(ours, [first := built_in_optimizer(ours, ours, options, fused=True)], 2)
    (second := built_in_optimizer(ours, ours, options, fused=True)).load_state_dict(first.state_dict())
    train(ours, [second], 2)
    for start, one, other in zip(network().parameters(), ours.parameters(), theirs.parameters(), strict=True):
        assert (one - other).norm() < tolerance * (start - other).norm()
    train(whole := network(), [built_in_optimizer(whole, whole, options, fused=True)], 4)
    torch.testing.assert_close(whole.state_dict(), ours.state_dict(), atol=0, rtol=0)
