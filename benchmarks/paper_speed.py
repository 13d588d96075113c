"""Tables 5 and 11 of Khalighinejad et al.: models of the paper's size against CKY, from words to trees.

The weights are untrained, which changes no amount of work but the few microseconds of repairing a tree.
"""

import argparse
from itertools import islice
from pathlib import Path

from chartless.inference.hardware import choose_device, describe_device
from chartless.lightning_modules import SharedGradientDecoding, SharedLayers
from chartless.pcfg.grammar_files import read_grammar
from chartless.pcfg.sampling import samples
from chartless.speed.benchmark import BenchmarkOptions, compare
from chartless.speed.contenders import cky_contenders, model_contenders
from chartless.speed.report import as_text, write_report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grammar")
    parser.add_argument("output", type=Path, help="a folder for the table and the plot")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precisions", nargs="+", choices=("fp32", "bf16"), default=["fp32"])
    parser.add_argument("--batches", type=int, default=BenchmarkOptions.batches)
    parser.add_argument("--lengths", type=int, nargs="*", default=BenchmarkOptions.lengths)
    options = parser.parse_args()
    grammar, device = read_grammar(options.grammar), choose_device(options.device)
    sentences = [sample.tree.words for sample in islice(samples(grammar, seed=0, min_length=2), 20_000)]
    contenders = cky_contenders(grammar, device, torch_struct=True)
    for name, module in {"SL": SharedLayers(), "SL + GD": SharedGradientDecoding()}.items():
        model = module.new_grammar_model(grammar)
        for precision in options.precisions:
            (contender,) = model_contenders(model, device, precision, span_cky=False)
            contenders.append(contender._replace(name=f"{name}, {precision}"))
    timings = compare(
        contenders, sentences, grammar, BenchmarkOptions(batches=options.batches, lengths=options.lengths)
    )
    print(as_text(timings))
    write_report(timings, options.output, describe_device(device))


if __name__ == "__main__":
    main()
