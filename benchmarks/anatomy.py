"""Measure where one thread spends its parsing time, how near the peak it runs, and how time grows with length."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import torch
from llvmlite import ir
from timing import add_rounds_and_output, time_jobs

from chartless import Parser, read_trees
from chartless.cpu_features import instruction_set
from chartless.experiments.reproduce.grids import Grid
from chartless.experiments.reproduce.reports import publish
from chartless.kernels.compiled import fastest_linear
from chartless.kernels.int8 import INSTRUCTIONS
from chartless.kernels.llvm_builder import BYTE, FLOATS, INTS, LANES, SHORT, Array, Code, Value
from chartless.kernels.programs import Program

LENGTHS = (10, 25, 50, 100, 250, 500, 1_000)
_STEPS, _WORDS_AT_EACH_LENGTH = 2_000_000, 2_000


def _float_loop(code: Code, numbers: Array) -> None:
    _accumulate(code, numbers, FLOATS, lambda total, factor: factor.times_plus(factor, total))


def _vnni_loop(code: Code, numbers: Array) -> None:
    _accumulate(
        code, numbers, INTS, lambda total, four: code.call("llvm.x86.avx512.vpdpbusd.512", INTS, total, four, four)
    )


def _accumulate(code: Code, numbers: Array, kind: Any, add_product: Callable[[Value, Value], Value]) -> None:
    sums = [code.variable(numbers.load(LANES * number, kind), kind) for number in range(_sums(code.is_wide))]
    factor = numbers.load(len(sums) * LANES, kind)
    for _ in code.loop(0, _STEPS):
        for each in sums:
            each.value = add_product(each.value, factor)
    for number, each in enumerate(sums):
        numbers[LANES * number] = each.value


def _sums(is_wide: bool) -> int:
    """Return how many running sums fill the registers, as in the kernels."""
    return 24 if is_wide else 6


def _byte_loop(code: Code, numbers: Array) -> None:
    lanes = LANES if code.is_wide else LANES // 2
    shorts, small = ir.VectorType(SHORT, 2 * lanes), ir.VectorType(BYTE, 4 * lanes)
    products = [code.variable(numbers.load(lanes * number, shorts), shorts) for number in range(12)]
    factor = numbers.load(12 * lanes, small)
    for _ in code.loop(0, _STEPS):
        for each in products:
            each.value = code.call(INSTRUCTIONS[lanes][0], shorts, each.value.bits_as(small), factor)
    for number, each in enumerate(products):
        numbers[lanes * number] = each.value


def peaks() -> dict[str, float]:
    """Measure the CPU's peak operations per second, with loops of multiply-adds in registers. Each counts as two."""
    is_wide = fastest_linear(int8=False).is_wide
    loops = {"fp32": (_float_loop, _sums(is_wide) * LANES), "int8": (_byte_loop, 12 * (64 if is_wide else 32))}
    if instruction_set() == "vnni":
        loops["int8"] = (_vnni_loop, _sums(is_wide) * 4 * LANES)
    jobs = {
        name: partial(Program(loop, "floats", is_wide=is_wide), torch.zeros(512)) for name, (loop, _) in loops.items()
    }
    return {name: 2 * _STEPS * loops[name][1] / min(seconds) for name, seconds in time_jobs(jobs, 20).items()}


def encoder_operations(parser: Any, sentences: list[list[str]]) -> float:
    """Count the operations in the encoder's matrix products. Its last layer finishes only each word's last subword."""
    shape, tokenizer = parser._model.network.encoder.shape, parser._model.collator.tokenizer
    rows = [len(row.subwords) for words in sentences for row in tokenizer.windows(words)]
    before, after = 3 * shape.width**2, shape.width**2 + 2 * shape.width * shape.feedforward
    each_layer = sum(rows) * (before + after) + 2 * shape.width * sum(row**2 for row in rows)
    return float(2 * (shape.layers * each_layer - (sum(rows) - sum(map(len, sentences))) * after))


def one_pass(load: Callable[[], Any], sentences: list[list[str]]) -> tuple[float, float]:
    """Return the seconds that a new parser, with an empty cache, takes in all and in its encoder."""
    parser, marks = load(), []
    parser._compiled.network.encoder.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter()))
    parser._compiled.network.encoder.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    start = time.perf_counter()
    "\n".join(map(str, parser.parse(sentences)))
    return time.perf_counter() - start, sum(marks)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trees", help="a file of trees, whose sentences are parsed")
    arguments.add_argument("model", help="a span parser on a BERT encoder")
    arguments.add_argument(
        "--every", type=int, default=1, metavar="N", help="parse only every Nth sentence (default: 1)"
    )
    add_rounds_and_output(arguments)
    options = arguments.parse_args()
    torch.set_num_threads(1)
    sentences = [list(tree.words) for tree in read_trees(options.trees)][:: options.every]
    text = list(islice((word for words in sentences for word in words), _WORDS_AT_EACH_LENGTH))
    shares, growth = [], []
    for precision, peak in peaks().items():
        load = partial(Parser.from_pretrained, options.model, device="cpu", precision=precision)  # type: ignore[arg-type]
        whole, encoder = map(
            statistics.median, zip(*(one_pass(load, sentences) for _ in range(options.rounds)), strict=True)
        )
        rate = encoder_operations(parser := load(), sentences) / encoder
        figures = [f"{len(sentences) / whole:,.0f}", f"{1 - encoder / whole:.1%}", f"{rate / 1e9:.0f}"]
        shares.append([precision, *figures, f"{peak / 1e9:.0f}", f"{rate / peak:.0%}"])
        cuts = {size: [text[at : at + size] for at in range(0, len(text) - size + 1, size)] for size in LENGTHS}
        timed = time_jobs({size: partial(parser.parse, cuts[size]) for size in LENGTHS}, options.rounds)
        each_word = [statistics.median(timed[size]) / (size * len(cuts[size])) for size in LENGTHS]
        growth.append([precision, *(f"{1e3 * seconds:.2f}" for seconds in each_word)])
    header = ["Precision", "Sentences/s", "Outside the encoder", "Encoder, GOP/s", "Peak, GOP/s", "Share of peak"]
    lengths = ["Milliseconds a word, at", *(f"{size:,} words" for size in LENGTHS)]
    publish(options.output, {"shares": Grid(header, shares), "growth": Grid(lengths, growth)})


if __name__ == "__main__":
    main()
