"""The MiniLM-L6 encoder alone on one thread: our kernels, torch, and ONNX Runtime (`pip install onnxruntime onnx`)."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from timing import rate, time_jobs

from chartless import read_trees
from chartless.encoding.batch import Batch, Collator, bucket
from chartless.encoding.vocabulary import Vocabulary
from chartless.native.bert import NativeBert
from chartless.native.int8 import Int8Linear
from chartless.native.linear import Linear
from chartless.networks.encoder import EncoderOptions, new_encoder
from chartless.reproduce.grids import Grid
from chartless.reproduce.reports import publish


def session_of(path: str) -> Callable[[Batch], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def run(batch: Batch) -> object:
        ids = batch.subwords.numpy()
        return session.run(
            None, {"input_ids": ids, "attention_mask": batch.mask.long().numpy(), "token_type_ids": 0 * ids}
        )

    return run


@torch.no_grad()
def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trees", help="a file of trees, whose sentences are read")
    arguments.add_argument("--every", type=int, default=10, metavar="N", help="take every Nth batch (default: 10)")
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--output", type=Path, help="the report, as JSON")
    options = arguments.parse_args()
    torch.set_num_threads(1)
    encoder, tokenizer = new_encoder(EncoderOptions(name="sentence-transformers/all-MiniLM-L6-v2"), (), eager=False)
    shape = encoder.eval().shape
    assert shape is not None
    collator, sentences = Collator(tokenizer, Vocabulary(("",), ())), [tree.words for tree in read_trees(options.trees)]
    groups = bucket(range(len(sentences)), list(map(collator.size, sentences)), 512)[
        options.every // 2 :: options.every
    ]
    batches = [collator([sentences[number] for number in group]) for group in groups]
    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(exported, f"{folder}/int8.onnx", per_channel=True, reduce_range=True)
        runners: dict[str, Any] = {
            "transformers, fp32": lambda batch: encoder.transformer(batch.subwords, batch.mask),
            "ONNX Runtime, fp32": session_of(exported),
            "chartless, fp32": NativeBert(encoder.transformer, shape, Linear),
            "ONNX Runtime, dynamic int8": session_of(f"{folder}/int8.onnx"),
            "chartless, int8": NativeBert(encoder.transformer, shape, Int8Linear),
        }
    timed = time_jobs(
        {name: partial(lambda run: [*map(run, batches)], run) for name, run in runners.items()}, options.rounds
    )
    rows = [[name, rate(sum(map(len, groups)), seconds)] for name, seconds in timed.items()]
    publish(options.output, {"encoders": Grid(["Encoder", "Sentences/s"], rows)}, onnxruntime=onnxruntime.__version__)


if __name__ == "__main__":
    main()
