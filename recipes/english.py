"""Train the shipped `english` parser again. If it is interrupted, the same command goes on where it stopped."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from chartless.files import read_lines, write_text
from chartless.text.raw_text import tokenize

# The configs' `max_train_words`. Spans grow with the square of a sentence's length.
_MOST_WORDS = 120
# One sentence in so many keeps its hyphenated words whole, since many users' tokenizers do.
_WHOLE_EVERY = 4


def tokenized(paths: list[str]) -> Iterator[str]:
    for path in paths:
        for number, line in read_lines(path, nameable=False):
            words = tokenize(line, "hyphens" if number % _WHOLE_EVERY else "ptb")
            if 0 < len(words) <= _MOST_WORDS:
                yield " ".join(words) + "\n"


def config_file(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.yaml")


def chartless(*arguments: object) -> None:
    if status := subprocess.run([sys.executable, "-m", "chartless", *map(str, arguments)]).returncode:
        sys.exit(status)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__, epilog="Any other flag is passed on to every fit.")
    arguments.add_argument("text", nargs="+", help="files of English with one sentence a line, which may be gzipped")
    arguments.add_argument("--masc", help="a copy of MASC (default: download it)")
    arguments.add_argument("--output", type=Path, required=True, help="a folder for the three runs and the model")
    options, flags = arguments.parse_known_args()
    folder, root = options.output, ["--data.root", options.masc] if options.masc else []
    # This comes first, so that an unreadable file is reported before hours of training.
    write_text(folder / "text.txt", "".join(tokenized(options.text)))

    def fit(config: str, *own: object) -> None:
        chartless("fit", "--config", config_file(config), "--output", folder / config, "--resume", *own, *flags)

    fit("english-teacher", *root)
    fit("english-warm-up", *root)
    gold = json.dumps([{"name": "masc", "root": options.masc, "weight": 3}])
    sources = ["--init", folder / "english-warm-up", "--model.teacher", folder / "english-teacher"]
    fit("english", *sources, "--data.treebanks", gold, "--data.unlabelled", folder / "text.txt")
    chartless("export", folder / "english", folder / "model", "--int8")


if __name__ == "__main__":
    main()
