"""Time sentences that come one at a time, as a server gets them, beside the same sentences in batches."""

import argparse
import statistics
from functools import partial

import torch
from reports import Grid, publish
from timing import add_rounds_and_output, time_jobs

from chartless import Parser, read_trees


def parse(parser: Parser, calls: list[list[tuple[str, ...]]], threads: int) -> None:
    torch.set_num_threads(threads)
    for sentences in calls:
        parser.parse(sentences)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trees", help="a file of trees, whose sentences are parsed")
    arguments.add_argument("models", nargs="+", metavar="NAME=MODEL", help="span parsers, each with a name to show")
    arguments.add_argument("--every", type=int, default=10, metavar="N", help="parse every Nth sentence (default: 10)")
    add_rounds_and_output(arguments, 5)
    options = arguments.parse_args()
    sentences = [tree.words for tree in read_trees(options.trees)][:: options.every]
    alone, rows = [[words] for words in sentences], []
    for name, _, source in (each.partition("=") for each in options.models):
        run = partial(parse, Parser.from_pretrained(source or name, device="cpu"))
        jobs = {"batch": partial(run, [sentences], 1), "one": partial(run, alone, 1), "two": partial(run, alone, 2)}
        jobs["batch"]()
        timed = time_jobs(jobs, options.rounds)
        batch, one, two = (1e3 * statistics.median(seconds) / len(sentences) for seconds in timed.values())
        rows.append([name, *(f"{each:.2f}" for each in (batch, one, one / batch, two))])
    header = ["Milliseconds a sentence", "In a batch", "Alone", "Alone, times its batch cost", "Alone, on two threads"]
    publish(options.output, {"latency": Grid(header, rows)})


if __name__ == "__main__":
    main()
