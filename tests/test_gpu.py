"""What only a CUDA GPU can show. The model and PCFG tests also run there when there is one."""

import pytest
import torch

from support import FEW_TREES, VARIANTS, needs_gpu, tiny_module, trees_of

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
