"""F1 against speed, as a table and a plot: trained parsers in fp32 and at their default precision, and the peers."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from reports import Grid, publish
from timing import rate

from chartless import Parser, Tree, read_trees
from chartless.metrics import SpanF1

# After the first round, which gives the F1, a slow model is timed on a sample that takes about this long.
_SECONDS = 4


class Point(NamedTuple):
    name: str
    precision: str
    f1: float
    seconds_a_sentence: list[float]

    @property
    def speed(self) -> float:
        return 1 / statistics.median(self.seconds_a_sentence)


def f1_of(trees: list[Any], gold: list[Tree]) -> float:
    metric = SpanF1()
    metric.update(trees, gold)
    return float(metric.compute()["f1"])


def measure(models: dict[str, str], gold: list[Tree], rounds: int) -> list[Point]:
    points: dict[tuple[str, Any], Point] = {}
    order: list[tuple[str, Any]] = [(name, precision) for name in models for precision in ("fp32", "auto")]
    for number in range(rounds):
        for name, precision in order[:: -1 if number % 2 else 1]:
            parser, point = Parser.from_pretrained(models[name], precision=precision), points.get((name, precision))
            sample = gold[:: 1 if point is None else max(1, round(len(gold) / point.speed / _SECONDS))]
            start = time.perf_counter()
            trees = parser.parse([tree.words for tree in sample])
            seconds = (time.perf_counter() - start) / len(sample)
            point = point or points.setdefault((name, precision), Point(name, parser.precision, f1_of(trees, gold), []))
            point.seconds_a_sentence.append(seconds)
    return list(points.values())


def peer_points(trees: dict[str, str], timings: Path, gold: list[Tree]) -> list[Point]:
    rows = [row for row in json.loads(timings.read_bytes())["results"] if row["work"] == "parsing"]
    seconds = {row["parser"]: [each / row["sentences"] for each in row["seconds"]] for row in rows}
    return [Point(name, "fp32", f1_of(list(read_trees(file)), gold), seconds[name]) for name, file in trees.items()]


def draw(points: list[Point], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(point.name for point in points):
        own = [point for point in points if point.name == name]
        (line,) = axes.plot([point.speed for point in own], [point.f1 for point in own], "-o", markerfacecolor="white")
        axes.plot([point.speed for point in own[1:]], [point.f1 for point in own[1:]], "o", color=line.get_color())
        axes.annotate(name, (own[0].speed, own[0].f1), (-4, 6), textcoords="offset points", parse_math=False)
    axes.set(xscale="log", xlabel="Sentences a second (hollow: fp32; filled: the default precision)", ylabel="Dev F1")
    axes.margins(0.08)
    axes.grid(alpha=0.3, which="both")
    figure.savefig(path, dpi=110)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trees", help="a file of gold trees")
    arguments.add_argument("models", nargs="+", metavar="NAME=MODEL", help="the parsers, each with its label")
    arguments.add_argument("--peers", nargs="+", default=[], metavar="PEER=TREES", help="output of peers/accuracy.py")
    arguments.add_argument("--peer-timings", type=Path, help="the report of peers/compare.py on the peers' encoder")
    arguments.add_argument("--rounds", type=int, default=3, help="repeats of each timing (default: %(default)s)")
    arguments.add_argument("--output", type=Path, required=True, help="the JSON file to write; the plot goes beside it")
    options = arguments.parse_args()
    if any("=" not in each for each in (*options.models, *options.peers)) or (
        options.peers and not options.peer_timings
    ):
        arguments.error("give each model as NAME=MODEL, and each peer as PEER=TREES with --peer-timings")
    gold, (models, peers) = (
        list(read_trees(options.trees)),
        (dict(each.split("=", 1) for each in given) for given in (options.models, options.peers)),
    )
    points = (peer_points(peers, options.peer_timings, gold) if peers else []) + measure(models, gold, options.rounds)
    rows = [[point.name, point.precision, f"{point.f1:.2f}", rate(1, point.seconds_a_sentence)] for point in points]
    publish(options.output, {"frontier": Grid(["Parser", "Precision", "F1", "Sentences/s"], rows)}, points=points)
    draw(points, options.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
