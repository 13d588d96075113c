"""F1 and speed of saved models under each decoder, timed side by side from words to trees."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import get_args

import torch
from timing import rate, time_jobs

from chartless import Parser, read_trees
from chartless.decoding.decoders import Decoder
from chartless.encoding.batch import bucket
from chartless.inference.model import SpanModel
from chartless.inference.storage import load_model
from chartless.metrics import SpanF1

BATCH_TOKENS = 1024


def run_encoder(model: SpanModel, sentences: list[tuple[str, ...]]) -> None:
    """Tokenize and encode, and no more: no parser on this encoder can be faster."""
    model.network.eval()
    sizes = [model.collator.tokenizer.size(words) for words in sentences]
    with torch.no_grad():
        for numbers in bucket(range(len(sentences)), sizes, BATCH_TOKENS):
            model.network.encoder(model.collator([sentences[number] for number in numbers]))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("gold", help="a file of trees")
    arguments.add_argument("models", nargs="+", help="runs or model folders")
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    gold = list(read_trees(options.gold))
    sentences = [tree.words for tree in gold]

    jobs: dict[tuple[str, str], Callable[[], object]] = {}
    f1: dict[tuple[str, str], str] = {}
    for name in options.models:
        for decoder in get_args(Decoder):
            parser = Parser.from_pretrained(
                name, decoder=decoder, device="cpu", precision="fp32", batch_tokens=BATCH_TOKENS
            )
            jobs[name, decoder] = partial(parser.parse, sentences)
            # This pass is also the warm-up.
            f1[name, decoder] = f"{SpanF1()(parser.parse(sentences), gold)['f1']:.2f}"
        if name == options.models[0]:
            jobs[name, "encoder alone"] = partial(run_encoder, load_model(name), sentences)

    seconds = time_jobs(jobs, options.rounds)
    print(f"{len(gold)} sentences, fp32, {torch.get_num_threads()} threads, median of {options.rounds} (and range)\n")
    print("| Model | Decoder | F1 | Sentences/s |\n|---|---|--:|--:|")
    for key, times in seconds.items():
        print(f"| {key[0]} | {key[1]} | {f1.get(key, '')} | {rate(len(gold), times)} |")


if __name__ == "__main__":
    main()
