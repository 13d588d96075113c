"""The perplexity, F1 and speed of a generative RNNG's searches on gold trees, in processor time on one thread."""

import argparse
import math
import time

import torch

from chartless import LanguageModel, SearchOptions, read_trees
from chartless.inference.split_text import SplitSentence, SplitText
from chartless.text.printing import markdown_table
from chartless.trees.evalb import count_brackets, total
from chartless.trees.parameters import load_parameters
from chartless.trees.tree import Tree


def measure(model: LanguageModel, trees: list[Tree]) -> list[str]:
    # Each tree's words are one sentence, whatever their punctuation says.
    texts, scoring = [SplitText([SplitSentence(tree.words)]) for tree in trees], load_parameters("collins")
    start = time.process_time()
    readings = list(model.stream(texts))
    seconds, words = time.process_time() - start, sum(len(tree.words) for tree in trees)
    parses = [each.tree for each in readings if each.tree]
    counts = total(count_brackets(gold, tree, scoring) for gold, tree in zip(trees, parses, strict=True))
    perplexity = math.exp(-sum(each.log_prob or 0 for each in readings) / (words + len(trees)))
    return [f"{perplexity:.1f}", f"{counts.summary()['f1']:.1f}", f"{words / seconds:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("trees", help="a file of gold trees")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth tree")
    parser.add_argument("--particles", type=int, nargs="*", default=[20, 100, 400])
    parser.add_argument("--beams", type=int, nargs="*", default=[], help="the word beam is a tenth of each")
    options = parser.parse_args()
    torch.set_num_threads(1)
    trees = list(read_trees(options.trees))[options.every - 1 :: options.every]
    searches = {f"{size} particles": SearchOptions(particles=size) for size in options.particles}
    searches |= {f"A beam of {size}": SearchOptions(beam=size, word_beam=max(1, size // 10)) for size in options.beams}
    rows = [
        [name, *measure(LanguageModel.from_pretrained(options.model, device="cpu", search=search), trees)]
        for name, search in searches.items()
    ]
    print(markdown_table([f"Search, on {len(trees)} sentences", "Perplexity", "F1", "Words/s"], rows))


if __name__ == "__main__":
    main()
