"""Whether syntax helps: an RNNG, an LSTM and a 5-gram on SyntaxGym, BLiMP and the "anybody" pairs.

Each model that is given is scored, and its result on every item is saved as a record. The tables are then made from
the records of all three, so the models can be scored in separate runs.
"""

import argparse
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from reports import Grid, publish

from chartless import LanguageModel, score_syntaxgym
from chartless.experiments.negative_polarity import anybody_pairs
from chartless.experiments.pair_files import Pair, read_pairs
from chartless.experiments.pairs import credit, judge
from chartless.experiments.syntaxgym import CIRCUITS
from chartless.files import write_text
from chartless.inference.split_text import SplitSentence, SplitText
from chartless.trees.corpora import read_split

MODELS = {"ngram": "5-gram", "lstm": "LSTM", "rnng": "RNNG"}
RESAMPLES = 10_000
# The models are compared without fgd_hierarchy. It predicts that surprisals are equal within 0.001 bits, which tells
# nothing about syntax.
SUITES = {circuit: [name for name in names if name != "fgd_hierarchy"] for circuit, names in CIRCUITS.items()}
# A record has one character for each item.
MARKS = {0.0: "0", 0.5: "=", 1.0: "1"}
CREDITS = {mark: value for value, mark in MARKS.items()}

Records = dict[str, dict[str, Any]]


def judged(model: LanguageModel, pairs: Sequence[Pair], target: str | None = None) -> dict[str, str]:
    marks = defaultdict[str, str](str)
    for pair, verdict in zip(pairs, judge(model, pairs, target), strict=True):
        marks[pair.group] += MARKS[credit(verdict)]
    return marks


def perplexity(model: LanguageModel, masc: str | None) -> float:
    # Each tree's words are one sentence, whatever their punctuation says.
    texts = [SplitText([SplitSentence(tree.words)]) for tree in read_split("masc", masc, "dev")]
    log_prob = sum(each.log_prob or 0 for each in model.stream(texts))
    return math.exp(-log_prob / sum(len(each.words) + 1 for each in texts))


def measure(source: str, suites: Path, blimp: Sequence[Pair], masc: str | None) -> dict[str, Any]:
    model, started = LanguageModel.from_pretrained(source, device="cpu"), time.process_time()
    scored = score_syntaxgym(model, suites)
    print(f"{source}: SyntaxGym {scored['score']:.1f} after {time.process_time() - started:.0f} s", flush=True)
    results = {name: suite["items"] for name, suite in scored["suites"].items()}
    return {
        "decoder": model.decoder,
        "syntaxgym": {
            name: "".join(MARKS[all(item["predictions"])] for item in items) for name, items in results.items()
        },
        "anybody": judged(model, list(anybody_pairs()), "anybody"),
        "blimp": judged(model, blimp),
        "perplexity": perplexity(model, masc),
    }


def interval(leads: Sequence[np.ndarray], *, resample_sets: bool) -> str:
    """Return a paired bootstrap's 95% interval for the mean over sets of the mean lead on a set's items."""
    random = np.random.default_rng(0)
    sets = np.arange(len(leads))
    drawn = random.choice(sets, (RESAMPLES, len(sets))) if resample_sets else np.tile(sets, (RESAMPLES, 1))
    means = np.zeros(drawn.shape)
    for at, items in enumerate(leads):
        means[drawn == at] = random.choice(items, ((drawn == at).sum(), len(items))).mean(1)
    return "{:+.1f} to {:+.1f}".format(*np.percentile(means.mean(1), [2.5, 97.5]))


def row(records: Records, title: str, test: str, sets: Iterable[str], *, resample_sets: bool = False) -> list[str]:
    """Return each model's mean accuracy over the sets, and the RNNG's lead over the LSTM."""
    sets = list(sets)
    credits = {
        name: [100 * np.array([CREDITS[mark] for mark in record[test][each]]) for each in sets]
        for name, record in records.items()
    }
    means = {name: fmean(each.mean() for each in found) for name, found in credits.items()}
    leads = [ours - theirs for ours, theirs in zip(credits["rnng"], credits["lstm"], strict=True)]
    lead = f"{means['rnng'] - means['lstm']:+.1f} ({interval(leads, resample_sets=resample_sets)})"
    return [title, *(f"{mean:.1f}" for mean in means.values()), lead]


def tables(records: Records, blimp: Sequence[Pair]) -> dict[str, Grid]:
    suites = [name for names in SUITES.values() for name in names]
    phenomena = defaultdict[str, dict[str, None]](dict)
    for pair in blimp:
        term = (pair.row or {})["linguistics_term"]
        # The BLiMP paper counts these two sets under argument structure.
        phenomena["argument_structure" if term == "s-selection" else term][pair.group] = None

    def grid(title: str, rows: Iterable[Sequence[str]]) -> Grid:
        return Grid([title, *MODELS.values(), "RNNG - LSTM (95% interval)"], list(rows))

    overall = [
        row(records, f"SyntaxGym, {len(suites)} suites", "syntaxgym", suites, resample_sets=True),
        row(
            records,
            f"BLiMP, {len(records['rnng']['blimp'])} sets",
            "blimp",
            records["rnng"]["blimp"],
            resample_sets=True,
        ),
        row(records, "anybody, 3 groups", "anybody", records["rnng"]["anybody"]),
        ["Perplexity on MASC dev", *(f"{each['perplexity']:.1f}" for each in records.values()), ""],
    ]
    circuits = (row(records, name.capitalize(), "syntaxgym", names) for name, names in SUITES.items())
    kinds = (row(records, name.replace("_", " ").capitalize(), "blimp", phenomena[name]) for name in sorted(phenomena))
    return {
        "overall": grid("Test", overall),
        "circuits": grid("Circuit", circuits),
        "blimp": grid("Phenomenon", kinds),
        "anybody": grid("Group", (row(records, f"`{name}`", "anybody", [name]) for name in records["rnng"]["anybody"])),
    }


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    for name, title in MODELS.items():
        arguments.add_argument(f"--{name}", metavar="MODEL", help=f"the {title} to score (default: use its record)")
    arguments.add_argument("--syntaxgym", type=Path, required=True, help="the folder of Hu et al.'s suites")
    arguments.add_argument("--blimp", type=Path, required=True, help="the folder of BLiMP's JSONL files")
    arguments.add_argument("--masc", help="a copy of MASC (default: download it)")
    arguments.add_argument("--results", type=Path, required=True, help="the folder for syntax.json and the records")
    options = arguments.parse_args()
    blimp = [pair for file in sorted(options.blimp.glob("*.jsonl")) for pair in read_pairs(file)]
    files = {name: options.results / "syntax" / f"{name}.json" for name in MODELS}
    for name, file in files.items():
        if source := getattr(options, name):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_text(file, json.dumps(measure(source, options.syntaxgym, blimp, options.masc)) + "\n")
    if missing := [f"--{name}" for name, file in files.items() if not file.exists()]:
        print(f"The tables need a record of every model; run again with {' and '.join(missing)}")
        return
    records = {name: json.loads(file.read_bytes()) for name, file in files.items()}
    publish(options.results / "syntax.json", tables(records, blimp))


if __name__ == "__main__":
    main()
