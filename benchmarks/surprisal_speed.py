"""How many words a second `english-rnng` gives surprisals for, beside GPT-2 in plain transformers.

Both read the same sentences, each alone, and neither's start-up is timed. GPT-2 gets batches of similar lengths. One
thread is timed by the processor's clock too, which other programs disturb less than they do the wall clock.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from chartless import LanguageModel
from chartless.inference.hardware import describe_device
from chartless.models.batching import bucket
from chartless.text.printing import markdown_table

BATCH_TOKENS = 512

Sentences = list[list[str]]


def gpt2(name: str) -> Callable[[Sentences], object]:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def surprisals(sentences: Sentences) -> list[torch.Tensor]:
        ids, found = tokenizer([tokenizer.bos_token + " ".join(words) for words in sentences]).input_ids, []
        for numbers in bucket(range(len(ids)), list(map(len, ids)), BATCH_TOKENS):
            # Padding follows the words, so a causal model needs no mask for it.
            batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids[at]) for at in numbers], batch_first=True)
            logits = model(batch[:, :-1], use_cache=False).logits
            found.append(F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="none"))
        return found

    return surprisals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file with a sentence on each line")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth sentence")
    parser.add_argument("--threads", type=int, nargs="*", default=[2], help="the numbers to compare with one thread")
    parser.add_argument("--peer", default="openai-community/gpt2")
    options = parser.parse_args()
    sentences = [line.split() for line in options.text.read_text(encoding="utf-8").splitlines() if line.strip()]
    sentences = sentences[:: options.every]
    words, rows = sum(map(len, sentences)), []
    torch.set_num_threads(1)
    print(f"{len(sentences):,} sentences, {words:,} words; {describe_device(torch.device('cpu'))}")
    models = {"english-rnng": LanguageModel.from_pretrained(device="cpu").surprisals, "GPT-2": gpt2(options.peer)}
    for name, surprisals in models.items():
        surprisals([["It", "starts.", "It", "ends."]])
        seconds = []
        for threads in [1, *options.threads]:
            torch.set_num_threads(threads)
            wall, processor = time.perf_counter(), time.process_time()
            surprisals(sentences)
            seconds.append((time.perf_counter() - wall, time.process_time() - processor))
        (alone, processor), *others = seconds
        shared = [f"{words / wall:,.0f} ({alone / wall:.2f} times)" for wall, _ in others]
        rows.append([name, f"{words / processor:,.0f}", f"{words / alone:,.0f}", *shared])
    header = ["Words/s", "1 thread, processor time", "1 thread", *(f"{each} threads" for each in options.threads)]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
