"""The RNNG's speed in training and in search, on a treebank.

`train` is the setting in which rnng-pytorch was measured: stack-only, width 256, two layers, batches of 64 sentences of
up to 60 words, one core. It did 14 sentences/s where fp32 matrix products ran at 70 GFLOP/s.
"""

import argparse
import random
import resource
import statistics
import time
from functools import partial
from itertools import chain, cycle, islice

import torch
from timing import rate, time_jobs

from chartless import Parser, read_trees
from chartless.lightning_modules import GenerativeOptions, GenerativeRNNG
from chartless.trees.tree import Tree

PEER_RATE, PEER_GFLOPS = 14, 70
BATCH, LONGEST, MATRIX = 64, 60, 2_048


def training(trees: list[Tree], options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    trees = sorted((tree for tree in trees if len(tree.words) <= LONGEST), key=lambda tree: len(tree.words))
    module = GenerativeRNNG(network=GenerativeOptions(history=False, words=False))
    module.adopt(module.new_model(trees))
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    # Evenly spaced over the lengths, so that a few batches cost what an epoch's do.
    starts = [(2 * number + 1) * len(trees) // (2 * options.batches) - BATCH // 2 for number in range(options.batches)]
    batches = [trees[start : start + BATCH] for start in starts]

    def train() -> None:
        for batch in batches:
            optimizer.zero_grad()
            module.training_loss(module.model.collator([tree.words for tree in batch], batch)).backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 5)
            optimizer.step()

    matrix = torch.randn(MATRIX, MATRIX)
    seconds = time_jobs({"train": train, "matmul": partial(torch.mm, matrix, matrix)}, options.rounds)
    gflops, count = 2 * MATRIX**3 / min(seconds["matmul"]) / 1e9, sum(map(len, batches))
    peer = PEER_RATE * gflops / PEER_GFLOPS
    print(f"{statistics.mean(len(tree.words) for tree in chain(*batches)):.1f} words a sentence, {gflops:.0f} GFLOP/s")
    print(f"{rate(count, seconds['train'])} sentences/s, collation and the optimiser included")
    print(f"{count / statistics.median(seconds['train']) / peer:.1f} times rnng-pytorch's scaled {peer:.1f}")


def search(trees: list[Tree], options: argparse.Namespace) -> None:
    parser = Parser.from_pretrained(options.model, proposal=options.proposal, device="cpu")
    sentences = [tree.words for tree in random.Random(0).sample(trees, options.sentences)]
    if options.words:
        sentences = [tuple(islice(cycle(chain(*sentences)), options.words))]
    start = time.perf_counter()
    parser.parse(sentences)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{parser.decoder}, {torch.get_num_threads()} thread(s), {statistics.mean(map(len, sentences)):.1f} words:")
    print(f"{seconds:.1f} s, {len(sentences) / seconds:.2f} sentences/s, peak {peak:.2f} GB in the whole process")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", help="a file of trees")
    jobs = parser.add_subparsers(required=True)
    train, parse = jobs.add_parser("train"), jobs.add_parser("parse")
    train.add_argument("--batches", type=int, default=10)
    train.add_argument("--rounds", type=int, default=3)
    train.set_defaults(job=training)
    parse.add_argument("model")
    parse.add_argument("--proposal")
    parse.add_argument("--sentences", type=int, default=100, help="drawn at random")
    parse.add_argument("--words", type=int, help="join them into one sentence of so many words")
    parse.set_defaults(job=search)
    options = parser.parse_args()
    options.job(list(read_trees(options.trees)), options)


if __name__ == "__main__":
    main()
