"""The speed of chartless, benepar and SuPar's CRF parser, side by side on the same encoders and labels.

benepar needs transformers 4, so the peers get an environment of their own, with the same torch. spaCy and Stanza,
which they declare, are not needed:

    python -m venv peers
    peers/bin/pip install "torch==$(python -c 'import torch; print(torch.__version__.split("+")[0])')"
    peers/bin/pip install "transformers==4.57.*" torch-struct nltk dill
    peers/bin/pip install --no-deps benepar==0.2.0 supar==1.1.4
    chartless treebank --name craft --split train > train.trees
    chartless treebank --name craft --split dev > dev.trees
    python benchmarks/peers/compare.py train.trees dev.trees --peers-python peers/bin/python --output peers.json

Parsing is timed from words to trees, each parser at the fastest of a few batch sizes. Training is timed from collated
batches through AdamW's step, in one plain loop for all. Rounds alternate their order, and only one parser runs at once.

Weights are random, so an encoder needs only its configuration and tokenizer. The cost of decoding and of building trees
depends on how many phrases come out, so each parser's label biases are set to give about as many as the gold trees.
One cost remains, and falls on chartless: random scores cross often, so its decoder weighs about three spans for each
phrase that it keeps.
"""

import argparse
import os
import platform
import shutil
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

# reports.py is in the folder above.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from remote import Remote, WorkerError
from reports import save_tables
from results import Row, table
from timed_parser import Workload
from workloads import make_workload

from chartless import read_trees
from chartless.cpu_features import instruction_set
from chartless.inference.hardware import choose_device, choose_precision

ENCODERS = ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"]
PEERS = ["benepar", "supar"]
BATCH_TOKENS = {"cpu": [256, 512, 1024, 2048], "cuda": [4096, 8192, 16384]}


def read_options() -> argparse.Namespace:
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = arguments.add_argument
    add("train", help="a file of trees, for the labels and the training batches")
    add("dev", help="a file of trees, whose sentences are parsed")
    add("--output", type=Path, required=True, help="the JSON file, rewritten after every round")
    add("--device", choices=list(BATCH_TOKENS), default="cpu", help="where to run (default: cpu)")
    add("--encoders", nargs="+", default=ENCODERS, help="Hugging Face ids or folders")
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="the other parsers to time (default: both)")
    add("--peers-python", default=sys.executable, help="the peers' interpreter (default: this one)")
    add("--peers-path", help="the peers' PYTHONPATH")
    add("--precisions", nargs="+", choices=["fp32", "bf16", "int8"], help="for chartless (default: fp32 and fastest)")
    add("--sentences", type=int, default=sys.maxsize, help="parse only this many, spread over all lengths")
    add("--batch-tokens", nargs="+", type=int, help="the batch sizes to try for parsing")
    add("--trial-every", type=int, default=1, metavar="N", help="try the batch sizes on every Nth sentence only")
    add("--steps", type=int, default=8, help="training steps in a pass; 0 leaves training out")
    add("--batch-size", type=int, default=32, help="sentences in a training step")
    add("--threads", type=int, default=os.cpu_count(), help="threads for each parser (default: one per core)")
    add("--rounds", type=int, default=5, help="repeats of each timing (default: %(default)s)")
    add("--time-limit", type=float, default=float("inf"), help="seconds; skip later rounds that would end after it")
    add("--patience", type=float, default=3600, help="seconds to wait for a worker's answer")
    options = arguments.parse_args()
    options.batch_tokens = options.batch_tokens or BATCH_TOKENS[options.device]
    device = choose_device(options.device)
    fastest = choose_precision(
        "auto", device, prefers_fp32=False, has_int8=device.type == "cpu" and instruction_set() != "off"
    )
    options.precisions = options.precisions or list(dict.fromkeys(["fp32", fastest]))
    counts = (options.sentences, options.batch_size, options.trial_every, options.threads, options.rounds)
    if min(*counts, *options.batch_tokens) < 1:
        arguments.error("every count and size but --steps must be positive")
    if not shutil.which(options.peers_python):
        arguments.error(f"there is no interpreter {options.peers_python}")
    return options


def start_worker(parser: str, options: argparse.Namespace) -> Remote:
    python, path = (options.peers_python, options.peers_path) if parser in PEERS else (sys.executable, None)
    return Remote(
        parser, python=python, path=path, device=options.device, threads=options.threads, patience=options.patience
    )


def plan_rows(workload: Workload, options: argparse.Namespace) -> list[Row]:
    parsers = [("chartless", precision) for precision in options.precisions]
    parsers += [(peer, "fp32") for peer in options.peers]
    parsed, trained = len(workload.sentences), sum(map(len, workload.batches))
    entries = [(encoder, parser, precision) for encoder in options.encoders for parser, precision in parsers]
    rows = [Row("parsing", *entry, sentences=parsed) for entry in entries]
    # Training in int8 needs VNNI.
    untrainable = () if instruction_set() == "vnni" else ("int8",)
    learners = [entry for entry in entries if trained and entry[1] != "supar" and entry[2] not in untrainable]
    return rows + [Row("training", *entry, sentences=trained) for entry in learners]


def prepare(remote: Remote, rows: Sequence[Row], workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    """Build and warm up the worker of these rows, and return its description."""
    name = {"parser": rows[0].parser, "encoder": rows[0].encoder}
    try:
        description = remote.call("build", rows[0].encoder, workload, options.device, options.threads)
    except WorkerError as error:
        for row in rows:
            row.error = str(error)
        return name
    for row in rows:
        # A failure that lasts is recorded by the timed passes.
        with suppress(WorkerError):
            if row.work == "training":
                remote.call("measure", row.work, row.precision, None)
            # A GPU loads kernels and reserves memory for each new shape.
            for size in options.batch_tokens if row.work == "parsing" and options.device == "cuda" else ():
                remote.call("measure", row.work, row.precision, size)
    return {**name, **description}


def choose_batch_size(remote: Remote, row: Row, sizes: Sequence[int], every: int) -> None:
    for size in sizes:
        try:
            row.trials[size] = remote.call("measure", row.work, row.precision, size, every)[0]
        except WorkerError as error:
            row.trials[size] = str(error)
    if timed := [(seconds, size) for size, seconds in row.trials.items() if isinstance(seconds, float)]:
        row.batch_tokens = min(timed)[1]
    else:
        row.error = str(row.trials[sizes[0]])


def time_pass(remote: Remote, row: Row) -> None:
    try:
        seconds, row.phrases_per_word = remote.call("measure", row.work, row.precision, row.batch_tokens)
        row.seconds.append(seconds)
    except WorkerError as error:
        row.error = str(error)


def describe(workload: Workload, dev_sentences: int, options: argparse.Namespace) -> dict[str, Any]:
    cpu = platform.processor()
    with suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    return {
        "hardware": {"cpu": cpu, "cores": os.cpu_count(), "device": options.device, "threads": options.threads},
        "workload": {
            "weights": "random, with calibrated label biases",
            "dev_sentences": dev_sentences,
            "parsed_sentences": len(workload.sentences),
            "parsed_words": sum(map(len, workload.sentences)),
            "longest_sentence": max(map(len, workload.sentences)),
            "gold_phrases_per_word": workload.phrases_per_word,
            "labels": len(workload.labels) + 1,
            "training_steps": len(workload.batches),
            "training_batch_size": options.batch_size,
        },
    }


def save(path: Path, report: dict[str, Any], rows: Sequence[Row]) -> None:
    results = [{**asdict(row), "sentences_per_second": row.rate, "ratios": row.ratios(rows)} for row in rows]
    peers = [name for name in PEERS if any(row.parser == name for row in rows)]
    save_tables(path, {"peers": table(rows, peers)}, **report, results=results)


def main() -> None:
    options = read_options()
    began = time.perf_counter()

    def progress(stage: str) -> float:
        elapsed = time.perf_counter() - began
        print(f"{elapsed:.0f} s: {stage}", file=sys.stderr)
        return elapsed

    with ExitStack() as stack:
        remotes = {
            (parser, encoder): stack.enter_context(closing(start_worker(parser, options)))
            for encoder in options.encoders
            for parser in ["chartless", *options.peers]
        }
        train, dev = list(read_trees(options.train)), list(read_trees(options.dev))
        workload = make_workload(
            train, dev, sentences=options.sentences, steps=options.steps, batch_size=options.batch_size
        )
        rows, report = plan_rows(workload, options), describe(workload, len(dev), options)
        save(options.output, report, rows)

        def prepare_one(key: tuple[str, str]) -> dict[str, Any]:
            return prepare(remotes[key], [row for row in rows if (row.parser, row.encoder) == key], workload, options)

        # On a CPU, workers that ran at once would spend their time waiting for each other's threads.
        with ThreadPoolExecutor(len(remotes) if options.device == "cuda" else 1) as pool:
            report["workers"] = list(pool.map(prepare_one, remotes))
        progress("warmed up")
        for row in rows:
            if row.work == "parsing" and not row.error:
                choose_batch_size(remotes[row.parser, row.encoder], row, options.batch_tokens, options.trial_every)
        save(options.output, report, rows)
        start = progress("chose the batch sizes")
        for number in range(1, options.rounds + 1):
            for row in rows[:: 1 if number % 2 else -1]:
                if not row.error:
                    time_pass(remotes[row.parser, row.encoder], row)
            save(options.output, report, rows)
            now = progress(f"round {number}")
            if now + (now - start) / number > options.time_limit:
                break

    hardware = next((worker["gpu"] for worker in report["workers"] if worker.get("gpu")), report["hardware"]["cpu"])
    print(
        f"{hardware}, {options.threads} thread(s), {len(workload.sentences):,} of {len(dev):,} sentences with "
        f"{workload.phrases_per_word:.2f} gold phrases a word, median of {number} (and range)\n"
    )
    print(table(rows, options.peers))
    for row in rows:
        if row.error:
            print(f"{row.parser} failed ({row.work}, {row.encoder}, {row.precision}): {row.error}")


if __name__ == "__main__":
    main()
