"""Time and peak memory for one sentence of the longest length allowed, each decoder in a process of its own."""

import argparse
import multiprocessing
import resource
import sys
import time
from itertools import islice

from chartless import Parser, read_trees
from chartless.decoding.decoders import Decoder
from chartless.limits import MAX_WORDS

DECODERS: tuple[Decoder, ...] = ("confident", "cky")


def measure(model: str, decoder: Decoder, words: list[str]) -> tuple[float, float]:
    """Return the seconds of parsing, and the process's peak memory in GB."""
    parser = Parser.from_pretrained(model, decoder=decoder, device="cpu", precision="fp32")
    start = time.perf_counter()
    parser.parse([words])
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trees", help="a file of trees, whose first words make the sentence")
    arguments.add_argument("models", nargs="+", help="runs or model folders")
    options = arguments.parse_args()
    words = list(islice((word for tree in read_trees(options.trees) for word in tree.words), MAX_WORDS))
    print(f"{len(words)} words\n\n| Model | Decoder | Seconds | Peak GB |\n|---|---|--:|--:|")
    for model in options.models:
        for decoder in DECODERS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, memory = pool.apply(measure, (model, decoder, words))
            print(f"| {model} | {decoder} | {seconds:.1f} | {memory:.2f} |")


if __name__ == "__main__":
    main()
