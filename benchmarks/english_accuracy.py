"""An English parser's F1 on MASC, and on the five domains of MCTB beside the BERT parser of that corpus's authors."""

import argparse
from pathlib import Path
from statistics import fmean

from reports import Grid, publish

from chartless import Parser, Tree, read_trees
from chartless.metrics import SpanF1
from chartless.trees.corpora import read_split

_FIGURES = ("f1", "precision", "recall", "tagging_accuracy")


def figures(trees: list[Tree], gold: list[Tree]) -> list[float]:
    metric = SpanF1()
    metric.update(trees, gold)
    found = metric.compute()
    assert not found["errors"], "some sentences were not scored"
    return [float(found[name]) for name in _FIGURES]


def without_nml(tree: Tree) -> Tree:
    return Tree(tree.words, tree.tags, (each for each in tree.phrases if each.label != "NML"))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default="english", help="the parser to score (default: english)")
    arguments.add_argument("--masc", help="a copy of MASC (default: download it)")
    arguments.add_argument("--mctb", type=Path, required=True, help="a folder of DOMAIN.gold and DOMAIN.bert files")
    arguments.add_argument("--output", type=Path, help="also save the results in this JSON file")
    options = arguments.parse_args()
    parser, masc, domains = Parser.from_pretrained(options.model), [], {}
    for split in ("dev", "test"):
        gold = list(read_split("masc", options.masc, split))
        found = figures([*parser.parse(tree.words for tree in gold)], gold)
        masc.append([f"MASC {split}", *(f"{each:.2f}" for each in found)])
    for file in sorted(options.mctb.glob("*.gold")):
        gold, bert = list(read_trees(file)), list(read_trees(file.with_suffix(".bert")))
        # MCTB does not use this label.
        ours = list(map(without_nml, parser.parse(tree.words for tree in gold)))
        domains[file.stem.capitalize()] = [*figures(ours, gold)[:3], figures(bert, gold)[0]]
    domains["Mean"] = list(map(fmean, zip(*domains.values(), strict=True)))
    tables = {
        "masc": Grid(["Split", "F1", "Precision", "Recall", "Tagging"], masc),
        "mctb": Grid(
            ["MCTB domain", "F1", "Precision", "Recall", "The BERT parser's F1"],
            [[name, *(f"{each:.2f}" for each in row)] for name, row in domains.items()],
        ),
    }
    publish(options.output, tables, precision=parser.precision)


if __name__ == "__main__":
    main()
