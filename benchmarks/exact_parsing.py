"""Speed of the exact PCFG algorithms, from words to results, on sentences of 2 to 30 words sampled from the grammar."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from reports import Grid, publish
from timing import add_rounds_and_output, rate, time_jobs

from chartless.experiments.speed.benchmark import typical_batches
from chartless.pcfg.arrays import Sentences
from chartless.pcfg.charts import ExactParser
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.sampling import samples
from chartless.pcfg.tensors import torch_struct_cky
from chartless.pcfg.tensors.charts import TorchCharts

TORCH_BATCH = 32
TORCH_STRUCT_BATCHES = (4, 8, 16)
# The command reads the sentences so many times over, so that its start-up is a small part of its time.
FILE_COPIES = 30


def in_batches(parse: Callable[[Sentences], object], batches: Sequence[Sentences]) -> None:
    for batch in batches:
        parse(batch)


def file_to_file(grammar: str, sentences: Path) -> None:
    with sentences.with_suffix(".trees").open("w") as trees:
        command = [sys.executable, "-m", "chartless", "cky", grammar, str(sentences), "--threads=1"]
        subprocess.run(command, stdout=trees, check=True)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("grammar", help="a PCFG file")
    arguments.add_argument("--count", type=int, default=10_000, help="sentences to parse (default: %(default)s)")
    arguments.add_argument("--torch-count", type=int, default=128, help="the same for torch (default: %(default)s)")
    add_rounds_and_output(arguments, rounds=5)
    options = arguments.parse_args()
    grammar = read_grammar(options.grammar)
    drawn = (sample.tree.words for sample in samples(grammar, seed=0))
    sentences = list(islice((words for words in drawn if 2 <= len(words) <= 30), options.count))
    folder = tempfile.TemporaryDirectory()
    (file := Path(folder.name, "sentences.txt")).write_text(
        "".join(f"{' '.join(w)}\n" for w in sentences) * FILE_COPIES
    )
    torch.set_num_threads(1)
    one, two = ExactParser(grammar, threads=1), ExactParser(grammar, threads=2)
    jobs: dict[tuple[str, int, int], Callable[[], object]] = {
        ("Compiled CKY, with trees", 1, len(sentences)): partial(one.parse, sentences),
        ("Compiled CKY, with trees", 2, len(sentences)): partial(two.parse, sentences),
        ("`chartless cky`, file to file", 1, len(sentences) * FILE_COPIES): partial(
            file_to_file, options.grammar, file
        ),
        ("Compiled inside", 1, len(sentences)): partial(one.log_inside, sentences),
    }
    batched = [("Torch CKY as a subgradient, with trees", TorchCharts(grammar).parse, TORCH_BATCH)]
    if torch_struct_cky.is_available():
        baseline = torch_struct_cky.TorchStructCKY(grammar, torch.device("cpu"))
        batched += [(f"torch-struct, batch {size}, with trees", baseline.parse, size) for size in TORCH_STRUCT_BATCHES]
    for name, parse, size in batched:
        batches = typical_batches(sentences, size, max(1, options.torch_count // size))
        jobs[name, 1, sum(map(len, batches))] = partial(in_batches, parse, batches)
        parse(batches[0])
    # Compile, or load what was compiled.
    for method in (one.parse, one.brackets, one.log_inside):
        method(sentences)
    with folder:
        timed = time_jobs(jobs, options.rounds)
    rates = {key: key[2] / statistics.median(seconds) for key, seconds in timed.items()}
    best = max((each for (name, *_), each in rates.items() if name.startswith("torch-struct")), default=None)
    rows = [
        [name, str(threads), rate(count, seconds), f"{rates[name, threads, count] / best:,.1f}" if best else "-"]
        for (name, threads, count), seconds in timed.items()
    ]
    publish(options.output, {"cky": Grid(["Algorithm", "Threads", "Sentences/s", "Times torch-struct"], rows)})


if __name__ == "__main__":
    main()
