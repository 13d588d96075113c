"""Train the shipped `english-rnng` again, or its baselines. The same command resumes an interrupted run."""

import argparse
import json
from pathlib import Path

from english import chartless, config_file

from chartless import Parser
from chartless.files import read_lines, write_text
from chartless.text.raw_text import tokenize

# The config leaves longer sentences out of training.
_MOST_WORDS = 120


def parse_text(paths: list[str], trees: Path) -> None:
    """Write the shipped parser's tree for each line of the files."""
    sentences = (tokenize(line, "hyphens") for path in paths for _, line in read_lines(path, nameable=False))
    parsed = Parser.from_pretrained("english").parse([words for words in sentences if 0 < len(words) <= _MOST_WORDS])
    write_text(trees, "".join(f"{tree}\n" for tree in parsed))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__, epilog="Any other flag is passed on to fit.")
    arguments.add_argument("text", nargs="+", help="files of English with one sentence a line, which may be gzipped")
    arguments.add_argument("--masc", help="a copy of MASC (default: download it)")
    arguments.add_argument("--output", type=Path, required=True, help="a folder for the trees, the run and the model")
    arguments.add_argument("--kind", choices=("rnng", "lstm", "ngram"), default="rnng", help="the model to train")
    options, flags = arguments.parse_known_args()
    config = f"english-{options.kind}"
    trees, run = options.output / "text.trees", options.output / config
    if not trees.exists():
        parse_text(options.text, trees)
    treebanks = json.dumps([{"name": "masc", "root": options.masc}, {"train": str(trees), "label": "text"}])
    chartless("fit", "-c", config_file(config), "--output", run, "--resume", "--data.treebanks", treebanks, *flags)
    if options.kind == "rnng":
        chartless("export", run, options.output / "model", "--int8")


if __name__ == "__main__":
    main()
