"""How a learned chart with `chart.growth` trades accuracy for operations, at growing lengths, beside exact CKY.

A matrix product counts as two operations for each multiplication, and any other step as one for each number it writes.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cky_samples import cky_trees, f1_of
from reports import Grid, publish
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from chartless import Parser
from chartless.models.base import Ability
from chartless.models.charts.splits import SplitChooser
from chartless.models.charts.tables import TableNetwork
from chartless.models.spans.model import SpanModel
from chartless.models.storage import load_model
from chartless.pcfg.grammar import Grammar
from chartless.pcfg.grammar_files import read_grammar

# The shortest and longest sentences of each dev set, and its size.
SETS = ((2, 30, 300), (41, 60, 100), (100, 100, 30))
GROWTHS = (2, 4, 6)
LENGTHS = (20, 50, 100, 200, 400)


class Writes(TorchDispatchMode):
    """Counts the numbers that torch's operations write."""

    total = 0

    def __torch_dispatch__(self, step: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        results = step(*arguments, **(options or {}))
        name = step.overloadpacket.__name__
        if name in ("index_add_", "index_put_"):
            self.total += [each for each in arguments if isinstance(each, torch.Tensor)][-1].numel()
        elif not step.is_view:
            self.total += sum(each.numel() for each in tree_leaves(results) if isinstance(each, torch.Tensor))
        return results


@torch.no_grad()
def operations(model: SpanModel, words: list[str]) -> int:
    batch = model.collator([words])
    network = model.network.train()
    assert isinstance(network, TableNetwork)
    with FlopCounterMode(display=False) as products, Writes() as writes:
        network.head(network(batch).boundaries, batch.index.spans)
        network.best_nodes(batch)
    return int(products.get_total_flops() + writes.total)


def cky_operations(grammar: Grammar, length: int) -> int:
    """Count an addition and a comparison for each split and pair of children, and for each span and rule."""
    return 2 * (math.comb(length + 1, 3) * len(grammar.pairs[0]) + math.comb(length, 2) * len(grammar.rules))


def share_tried(chooser: SplitChooser, length: int) -> float:
    tried = sum((length - width + 1) * chooser.count(width) for width in range(2, length + 1))
    return tried / math.comb(length + 1, 3)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", type=Path, help="a run that was trained with --model.chart.growth")
    arguments.add_argument("--output", type=Path, help="also save the results in this JSON file")
    options = arguments.parse_args()
    grammar, model = read_grammar(options.run / "grammar.pcfg"), load_model(options.run, able_to=Ability.SCORE_SPANS)
    chooser = model.network.get_submodule("chooser")
    assert isinstance(chooser, SplitChooser)
    counts = [(operations(model, [grammar.words[0]] * n), cky_operations(grammar, n)) for n in LENGTHS]
    costs = [
        [str(length), f"{share_tried(chooser, length):.0%}", f"{ours / 1e6:,.1f}", f"{exact / 1e6:,.1f}"]
        for length, (ours, exact) in zip(LENGTHS, counts, strict=True)
    ]
    # CKY's operations over ours grow with the length, so the length at which they are equal is interpolated.
    even = np.interp(1, [exact / ours for ours, exact in counts], LENGTHS, right=math.nan)
    sets, rows = [cky_trees(grammar, "dev", count, shortest, longest) for shortest, longest, count in SETS], []
    for chooser.growth in GROWTHS:
        parser = Parser(model, precision="fp32")
        scores = (f1_of(parser.parse([tree.words for tree in gold]), gold) for gold in sets)
        rows.append([str(chooser.growth), *(f"{score:.1f}" for score in scores)])
    tables = {
        "accuracy": Grid(["Dev F1 with `growth`", "2-30 words", "41-60 words", "100 words"], rows),
        "costs": Grid(["Words", "Splits tried", "Millions of operations", "Those of exact CKY"], costs),
    }
    publish(options.output, tables, cheaper_than_cky_from=None if math.isnan(even) else round(even))
    if math.isnan(even):
        print(f"Not cheaper than exact CKY at up to {LENGTHS[-1]} words")
    else:
        print(f"Cheaper than exact CKY from {even:.0f} words")


if __name__ == "__main__":
    main()
