"""Compare a span parser's speed with that of CKY, in sentences per second from words to trees.

A model that was trained on a PCFG is timed against exact CKY under that grammar. Any other is timed against itself with
the CKY span decoder.
"""

import argparse
import json
import logging
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from chartless.commands.options import add_encoding, add_hardware, add_model
from chartless.errors import InputError
from chartless.files import check_not_input, source_name
from chartless.runs import Run
from chartless.text.sentences import read_sentences

if TYPE_CHECKING:
    from chartless.pcfg.grammar import Grammar

logger = logging.getLogger(__name__)


def main(command: str, arguments: list[str]) -> int:
    options = _parse(command, arguments)
    from chartless.experiments.speed.benchmark import BenchmarkOptions, benchmark_model
    from chartless.experiments.speed.report import COLUMNS, PLOT, TABLE, as_text, write_report
    from chartless.inference.hardware import choose_device, choose_precision, describe_device
    from chartless.kernels.compiled import is_compilable
    from chartless.models.base import Ability
    from chartless.models.storage import load_model
    from chartless.pcfg.grammar_files import read_grammar

    for name in (TABLE, PLOT) if options.output else ():
        check_not_input(Path(options.output, name), [options.file, options.grammar])
    given = {name: getattr(options, name) for name in ("batch_sizes", "batches", "rounds", "lengths", "torch_struct")}
    settings = BenchmarkOptions(**{name: value for name, value in given.items() if value is not None})
    model, device = load_model(options.model, able_to=Ability.SCORE_SPANS), choose_device(options.device)
    run = Run.holding(options.model)
    grammar = None
    if options.grammar:
        grammar = read_grammar(options.grammar, options.encoding)
    elif run.grammar.is_file():
        grammar = read_grammar(run.grammar, run.data.get("encoding"))
    elif model.collator.vocabulary.normal_form:
        raise InputError(f"{options.model} was trained on a grammar but does not hold it; give it as --grammar")
    sentences = _sentences(options, run, grammar)
    if grammar is not None and model.can(Ability.READ_GRAMMAR):
        model.use_grammar(grammar)
    has_int8 = is_compilable(model, device)
    precision = choose_precision(options.precision, device, prefers_fp32=model.prefers_fp32(), has_int8=has_int8)
    title = f"{describe_device(device)}, model in {precision}"
    logger.info("timing on %s", title)
    timings = benchmark_model(model, sentences, grammar, settings, device=device, precision=precision)
    print(json.dumps([dict(zip(COLUMNS, each, strict=True)) for each in timings]) if options.json else as_text(timings))
    if options.output:
        write_report(timings, Path(options.output), title)
    return 0


def _parse(command: str, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"chartless {command}", description=__doc__)
    add_model(parser)
    add = parser.add_argument
    file = "tokenized sentences, one per line (default: samples from the grammar, or else the run's dev split)"
    add("file", metavar="FILE", nargs="?", help=file)
    add("--grammar", help="the PCFG for CKY to parse with (default: the run's, if it was trained on one)")
    add("--batch-sizes", type=int, nargs="+", metavar="N", help="sentences in a batch (default: 32 64 128)")
    add("--batches", type=int, metavar="N", help="batches of each size to parse in a round (default: 4)")
    add("--rounds", type=int, metavar="N", help="rounds of timing, of which the median is reported (default: 5)")
    add("--lengths", type=int, nargs="*", metavar="N", help="also time sentences of N words (default: 10 20 40 80)")
    add(
        "--no-torch-struct", dest="torch_struct", action="store_false", help="skip torch-struct, which is slow on a CPU"
    )
    add("--output", metavar="FOLDER", help="also write benchmark.csv and benchmark.png in this folder")
    add("--json", action="store_true", help="print the timings as JSON instead of a table")
    add_hardware(parser)
    add_encoding(parser)
    return parser.parse_intermixed_args(arguments)


def _sentences(options: argparse.Namespace, run: Run, grammar: "Grammar | None") -> list[list[str]]:
    from chartless.experiments.speed.benchmark import SENTENCES

    if options.file is None and grammar is not None:
        from chartless.pcfg.sampling import samples

        shortest, longest = run.data.get("min_length", 2), run.data.get("max_length", 30)
        drawn = samples(grammar, seed=0, min_length=shortest, max_length=longest)
        return [list(sample.tree.words) for sample in islice(drawn, SENTENCES)]
    if options.file is None:
        return _dev_sentences(run)
    sentences = []
    for number, words, error, _ in islice(read_sentences(options.file, options.encoding), SENTENCES):
        try:
            if error:
                raise InputError(error)
            if grammar is not None and words:
                grammar.parsable_ids(words)
        except InputError as problem:
            raise InputError(f"{source_name(options.file)}, line {number}: {problem}") from None
        sentences += [words] if words else []
    if not sentences:
        raise InputError(f"{source_name(options.file)} has no sentence")
    return sentences


def _dev_sentences(run: Run) -> list[list[str]]:
    from chartless.datamodules import TreebankDataModule
    from chartless.experiments.speed.benchmark import dev_sentences

    try:
        return dev_sentences(TreebankDataModule(**run.data))
    except (InputError, TypeError) as error:
        cause = f"the run's own data cannot be read ({error})" if run.data else "it is not a run"
        raise InputError(f"give a FILE of sentences to time: {cause}") from None
