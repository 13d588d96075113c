"""The MiniLM-L6 encoder alone on one thread: our kernels, torch, ONNX Runtime and OpenVINO.

The others need `pip install onnxruntime onnx openvino nncf`.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import nncf
import onnxruntime
import openvino
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from reports import Grid, publish
from timing import add_rounds_and_output, rate, time_jobs

from chartless import read_trees
from chartless.cpu_features import instruction_set
from chartless.inference.hardware import has_fast_bf16
from chartless.kernels.bert import NativeBert
from chartless.kernels.compiled import fastest_linear
from chartless.models.batching import bucket
from chartless.models.spans.batch import Batch, Collator
from chartless.models.spans.encoders.hugging_face import EncoderOptions, new_encoder
from chartless.models.spans.vocabulary import Vocabulary


def session_of(path: str) -> Callable[[Batch], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda batch: session.run(None, inputs_of(batch))


def openvino_int8(path: str, calibration: list[Batch]) -> Callable[[Batch], object]:
    core, data = openvino.Core(), nncf.Dataset(calibration, inputs_of)
    model = nncf.quantize(core.read_model(path), data, model_type=nncf.ModelType.TRANSFORMER)
    # By default it would run the rest in bf16 wherever the CPU has it, which is slower without AMX.
    rest = "bf16" if has_fast_bf16(torch.device("cpu")) else "f32"
    settings = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": rest}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda batch: request.infer(inputs_of(batch), share_outputs=True)


def inputs_of(batch: Batch) -> dict[str, Any]:
    ids = batch.subwords.numpy()
    return {"input_ids": ids, "attention_mask": batch.mask.long().numpy(), "token_type_ids": 0 * ids}


@torch.no_grad()
def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trees", help="a file of trees, whose sentences are read")
    arguments.add_argument("--every", type=int, default=10, metavar="N", help="take every Nth batch (default: 10)")
    add_rounds_and_output(arguments)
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
        # Without VNNI, ONNX Runtime's sums overflow unless the weights have 7 bits.
        quantize_dynamic(exported, f"{folder}/int8.onnx", per_channel=True, reduce_range=instruction_set() != "vnni")
        runners: dict[str, Any] = {
            "transformers, fp32": lambda batch: encoder.transformer(batch.subwords, batch.mask),
            "ONNX Runtime, fp32": session_of(exported),
            "chartless, fp32": NativeBert(encoder.transformer, shape, fastest_linear(int8=False)),
            "ONNX Runtime, dynamic int8": session_of(f"{folder}/int8.onnx"),
            "OpenVINO, static int8": openvino_int8(exported, batches),
            "chartless, int8": NativeBert(encoder.transformer, shape, fastest_linear(int8=True)),
        }
    jobs = {name: partial(lambda run: [*map(run, batches)], run) for name, run in runners.items()}
    # OpenVINO compiles for each shape when it first sees it.
    time_jobs(jobs, 1)
    timed = time_jobs(jobs, options.rounds)
    rows = [[name, rate(sum(map(len, groups)), seconds)] for name, seconds in timed.items()]
    versions = {"onnxruntime": onnxruntime.__version__, "openvino": openvino.__version__}
    publish(options.output, {"encoders": Grid(["Encoder", "Sentences/s"], rows)}, **versions)


if __name__ == "__main__":
    main()
