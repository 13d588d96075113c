"""Speed of the exact PCFG algorithms, from words to results, on sentences sampled from the grammar."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from timing import rate, time_jobs

from chartless.decoding.pcfg_charts import TorchCharts
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.sampling import samples

TORCH_BATCH = 32


def in_batches(charts: TorchCharts, sentences: list[tuple[str, ...]]) -> None:
    ordered = sorted(sentences, key=len)
    for offset in range(0, len(ordered), TORCH_BATCH):
        charts.parse(ordered[offset : offset + TORCH_BATCH])


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("grammar")
    arguments.add_argument("--count", type=int, default=5_000, help="sentences; the torch path gets a tenth of them")
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    grammar = read_grammar(options.grammar)
    sentences = [sample.tree.words for sample in islice(samples(grammar, seed=0), options.count)]
    few = sentences[: options.count // 10]
    torch.set_num_threads(1)
    one, two = ExactParser(grammar, threads=1), ExactParser(grammar, threads=2)
    jobs: dict[tuple[str, int, int], Callable[[], object]] = {
        ("Compiled CKY, with trees", 1, len(sentences)): partial(one.parse, sentences),
        ("Compiled CKY, with trees", 2, len(sentences)): partial(two.parse, sentences),
        ("Compiled inside", 1, len(sentences)): partial(one.log_inside, sentences),
        ("Torch CKY as a subgradient, with trees", 1, len(few)): partial(in_batches, TorchCharts(grammar), few),
    }
    # Compile, or load what was compiled.
    one.parse(few)
    one.log_inside(few)
    print("| Algorithm | Threads | Sentences/s |\n|---|--:|--:|")
    for (name, threads, count), seconds in time_jobs(jobs, options.rounds).items():
        print(f"| {name} | {threads} | {rate(count, seconds)} |")


if __name__ == "__main__":
    main()
