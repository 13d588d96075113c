"""Which child an English RNNG's gated attention picks in MASC's dev trees, beside Collins's head rules."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from reports import Grid, publish

from chartless.experiments.headedness import attention, draw, headedness
from chartless.models.base import Ability
from chartless.models.storage import load_model
from chartless.trees.corpora import read_split
from chartless.trees.heads import collins

LABELS, TREES_AT_ONCE = 8, 200


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default="english-rnng")
    arguments.add_argument("--masc", help="a copy of MASC (default: download it)")
    arguments.add_argument("--picture", type=Path, help="also draw the heat map in this file")
    arguments.add_argument("--output", type=Path, help="also save the results in this JSON file")
    options = arguments.parse_args()
    model = load_model(options.model, able_to=Ability.DERIVE)
    trees = [tree for tree in read_split("masc", options.masc, "dev") if not model.actions.obstacle(tree)]
    # For each phrase: whether the attention picks Collins's head, and the chance that a random pick would.
    agreement = defaultdict[str, list[tuple[bool, float]]](list)
    for start in range(0, len(trees), TREES_AT_ONCE):
        for label, children, weights in attention(model, trees[start : start + TREES_AT_ONCE]):
            if len(children) > 1:
                agrees = weights.index(max(weights)) == collins().head_of(label, children)
                for name in (label, "All"):
                    agreement[name].append((agrees, 1 / len(children)))

    def shares(label: str) -> str:
        return "{:.0%} ({:.0%})".format(*map(fmean, zip(*agreement[label], strict=True)))

    heads, rows = headedness(model, trees), []
    for label in list(heads)[:LABELS]:
        found = heads[label].summary()
        child, share = next(iter(found["picked"].items()))
        picked = f"{child} {share:.0f}% ({found['chance'][child]:.0f}%)"
        rows.append([label, f"{found['phrases']:,}", f"{found['perplexity']:.2f}", picked, shares(label)])
    phrases = len(agreement["All"])
    perplexity = sum(each.perplexities for each in heads.values()) / phrases
    rows.append(["All", f"{phrases:,}", f"{perplexity:.2f}", "", shares("All")])
    header = ["Label", "Phrases", "Attention's perplexity", "Picked most (by chance)", "Collins's head (by chance)"]
    publish(options.output, {"heads": Grid(header, rows)}, trees=len(trees))
    if options.picture:
        draw(heads, options.picture)


if __name__ == "__main__":
    main()
