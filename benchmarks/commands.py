"""Seconds for the commands that need no model, each in a new process: `--help`, and `score` on 10,000 trees."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from chartless import read_trees


def seconds(arguments: list[str]) -> tuple[float, float]:
    """Return the elapsed and the CPU time of one run."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-m", "chartless", *arguments], check=True, stdout=subprocess.DEVNULL)
    elapsed, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", help="a file of trees, repeated as often as needed")
    parser.add_argument("predicted", help="a parser's trees for the same sentences")
    parser.add_argument("--trees", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/gold", f"{folder}/predicted"]
        for source, file in zip((options.gold, options.predicted), files, strict=True):
            trees = list(islice(cycle(read_trees(source)), options.trees))
            Path(file).write_text("".join(f"{tree}\n" for tree in trees), encoding="utf-8")
        print(f"{len(trees):,} trees of {statistics.fmean(len(tree.words) for tree in trees):.1f} words")
        jobs = {
            "--help": ["--help"],
            "score": ["score", *files],
            "score --by label": ["score", *files, "--by", "label"],
            "score --against": ["score", *files, "--against", files[0]],
        }
        for name, arguments in jobs.items():
            elapsed, cpu = zip(*(seconds(arguments) for _ in range(options.rounds)), strict=True)
            print(
                f"{name:<18}{statistics.median(elapsed):6.2f} s elapsed, "
                f"{statistics.median(cpu):.2f} s of CPU ({min(cpu):.2f}-{max(cpu):.2f})"
            )


if __name__ == "__main__":
    main()
