"""The speed of the shipped `english` model beside benepar on T5-small, the encoder of its `benepar_en3`.

benepar has random weights, with biases set to give as many phrases as the gold trees, and none of the extra attention
layers that its published models may have. `compare.py --help` says how to make its environment.
"""

import argparse
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

# reports.py is in the folder above.
sys.path.append(str(Path(__file__).resolve().parents[1]))

import torch
from remote import Remote
from reports import Grid, publish
from workloads import make_workload

from chartless import Parser, read_trees

_BATCH_TOKENS = (256, 512, 1024, 2048)
# benepar's batch sizes are tried on only every Nth sentence.
_TRIAL_EVERY = 8


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("train", help="a file of trees, for benepar's labels")
    arguments.add_argument("dev", help="a file of trees, whose sentences are parsed")
    arguments.add_argument("--model", default="english", help="our parser (default: english)")
    arguments.add_argument("--peers-python", default=sys.executable, help="benepar's interpreter")
    arguments.add_argument("--threads", type=int, default=torch.get_num_threads(), help="threads for each parser")
    arguments.add_argument("--rounds", type=int, default=3, help="repeats of each timing (default: %(default)s)")
    arguments.add_argument("--output", type=Path, help="also save the results in this JSON file")
    options = arguments.parse_args()
    torch.set_num_threads(options.threads)
    train, dev = list(read_trees(options.train)), list(read_trees(options.dev))
    workload = make_workload(train, dev, sentences=len(dev), steps=0, batch_size=1)

    def ours() -> float:
        # A new parser has no words in its cache of subwords.
        parser, start = Parser.from_pretrained(options.model, device="cpu"), time.perf_counter()
        parser.parse(workload.sentences)
        return time.perf_counter() - start

    peer = Remote(
        "benepar", python=options.peers_python, path=None, device="cpu", threads=options.threads, patience=3600
    )
    with closing(peer):
        worker = peer.call("build", "google-t5/t5-small", workload, "cpu", options.threads)
        size = min(_BATCH_TOKENS, key=lambda size: peer.call("measure", "parsing", "fp32", size, _TRIAL_EVERY)[0])
        rounds = [(ours(), *peer.call("measure", "parsing", "fp32", size)) for _ in range(options.rounds)]
    own, theirs, phrases = zip(*rounds, strict=True)

    def row(name: str, seconds: tuple[float, ...]) -> list[str]:
        middle, low, high = (len(dev) / pick(seconds) for pick in (statistics.median, max, min))
        return [name, f"{middle:,.0f} ({low:,.0f}-{high:,.0f})", f"{middle * statistics.median(theirs) / len(dev):.1f}"]

    table = Grid(["Parser", "Sentences/s", "Times benepar"], [row("english", own), row("benepar, T5-small", theirs)])
    phrases_per_word = {"benepar": phrases[0], "gold": workload.phrases_per_word}
    publish(options.output, {"speed": table}, benepar=worker, batch_tokens=size, phrases_per_word=phrases_per_word)


if __name__ == "__main__":
    main()
