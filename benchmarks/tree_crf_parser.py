"""Score a trained tree CRF under each way of decoding, and time it beside a span classifier on the same encoder.

    OMP_NUM_THREADS=1 python benchmarks/tree_crf_parser.py runs/reproduce/cpu/icon-crf dev.trees

The classifier's head is untrained, so it finds no phrases and has nothing to decode. That flatters it a little.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from timing import add_rounds_and_output
from tree_crf import processor_seconds

from chartless import Parser, Tree, TreeDistribution, read_trees
from chartless.inference.batches import Batcher
from chartless.inference.hardware import Precision, describe_device
from chartless.metrics import SpanF1
from chartless.models.base import Ability
from chartless.models.spans import Batch, SpanModel
from chartless.models.spans.decoding.decoders import DecodeOptions
from chartless.models.spans.networks import ClassifierNetwork
from chartless.models.storage import load_model

CPU = torch.device("cpu")


def decodings(model: SpanModel, batch: Batch) -> dict[str, list[Tree]]:
    """Return the batch's trees by each method."""
    features, plain = model.network(batch), replace(model, selection=DecodeOptions())
    found = {each: model.trees(batch, features, each) for each in ("cky", "confident", "greedy")}
    named = {str(name): trees for name, trees in found.items()}
    named["cky, with no bonus or required root"] = plain.trees(batch, features, "cky")
    # The paper chooses a binary tree first, by its brackets' marginals or scores, and then each bracket's best label.
    scores, lengths = model.network.dense_scores(batch)
    distribution, labels = TreeDistribution(scores, lengths), F.one_hot(scores.argmax(-1), scores.shape[-1]).bool()
    for name, brackets in {"marginals": distribution.marginals().sum(-1), "scores": scores.logsumexp(-1)}.items():
        chosen = TreeDistribution(brackets, lengths).best_tree()[..., None] & labels
        trees = distribution.to_trees(chosen, batch.sentences, model.collator.vocabulary.labels)
        named[f"the paper's, from {name}"] = trees
    return named


@torch.no_grad()
def accuracy(model: SpanModel, gold: list[Tree]) -> dict[str, float]:
    metrics: dict[str, SpanF1] = defaultdict(SpanF1)
    for numbers, batch in Batcher(model, CPU).batches([tree.words for tree in gold]):
        for name, trees in decodings(model, batch).items():
            metrics[name].update(trees, [gold[number] for number in numbers])
    return {name: round(metric.finish()["f1"], 2) for name, metric in metrics.items()}


def speed(model: SpanModel, gold: list[Tree], precision: Precision, rounds: int) -> dict[str, int]:
    """Return each parser's sentences per second of processor time, from words to trees."""
    network = ClassifierNetwork.build(model.network.encoder, model.collator.vocabulary, model.network.options)
    models = {"tree CRF": model, "span classifier": replace(model, network=network.eval(), decoder="confident")}
    parsers = (Parser(each, device="cpu", precision=precision) for each in models.values())
    jobs = [partial(parser.parse, [tree.words for tree in gold]) for parser in parsers]
    for job in jobs:
        job()
    return {name: round(len(gold) / each) for name, each in zip(models, processor_seconds(jobs, rounds), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a trained tree CRF")
    parser.add_argument("trees", type=Path, help="gold trees; all are scored, and every fourth is timed")
    add_rounds_and_output(parser, 5)
    arguments = parser.parse_args()
    model, gold = load_model(arguments.model, able_to=Ability.SCORE_SPANS), list(read_trees(arguments.trees))
    precisions: tuple[Precision, ...] = ("fp32", "int8")
    record = {
        "hardware": describe_device(CPU),
        "bonus": model.selection.bonus,
        "f1": accuracy(model, gold),
        "sentences per second": {each: speed(model, gold[::4], each, arguments.rounds) for each in precisions},
    }
    print(json.dumps(record, indent=2))
    if arguments.output:
        arguments.output.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
