import torch

from support import FEW_TREES, tiny_module, trees_of


def test_a_span_modules_forward_gives_differentiable_scores_over_fenceposts():
    trees = trees_of(FEW_TREES)
    module = tiny_module("classifier").build(trees).eval()
    scores, lengths = module([tree.words for tree in trees])
    assert lengths.tolist() == [len(tree.words) for tree in trees]
    batch, head = module.collate(trees[:1]), module.network.head
    logits = head(module.network(batch).boundaries, batch.index.spans)
    torch.testing.assert_close(scores[batch.index.locate(batch.index.spans)], logits - logits[:, :1], atol=1e-4, rtol=0)
    assert torch.autograd.grad(scores.sum(), head.output.weight)[0].any()
