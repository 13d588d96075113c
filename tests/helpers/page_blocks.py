"""The fenced blocks of a page of the manual. CONTRIBUTING.md says what each kind asks of a reader."""

import re
import shlex
from typing import NamedTuple

_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_SAVED_AS = re.compile(r"\b[Ss]ave\b[^.]*?\bas\s+`([^`]+)`:\s*\Z")
_NEEDS = re.compile(r"(#!.*\n)?# Needs ")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*(e[-+]?\d+)?")
VARIES = "<!-- figures vary -->"


class Block(NamedTuple):
    line: int
    language: str
    text: str
    prose: str
    """What stands between the previous block and this one."""

    @property
    def file(self):
        """The name under which the reader is told to save the block, or None."""
        return match[1] if (match := _SAVED_AS.search(self.prose)) else None

    @property
    def needs_more(self):
        """Whether it opens with a comment such as `# Needs a SLURM cluster.`"""
        return bool(_NEEDS.match(self.text))

    def commands(self):
        """Yield the arguments of each chartless command in a shell block."""
        for line in self.text.replace("\\\n", " ").splitlines():
            words = shlex.shlex(line, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            arguments = None
            for word in [*words, ";"]:
                if arguments is None:
                    arguments = [] if word == "chartless" else None
                elif set(word) <= set("|&;<>()") and word:
                    yield arguments
                    arguments = None
                else:
                    arguments.append(word)

    def shows(self, printed):
        """Whether this block is what was printed. Spacing is ignored, and `...` stands for any text."""

        def plain(text):
            return " ".join((_NUMBER.sub("0", text) if VARIES in self.prose else text).split())

        parts = (re.escape(part.strip()) for part in plain(self.text).split("..."))
        return bool(re.fullmatch(".*?".join(parts), plain(printed)))


def blocks_of(page):
    blocks, end = [], 0
    for match in _FENCED.finditer(page):
        text = re.sub(rf"(?m)^{match[1]}", "", match[3])
        blocks.append(Block(page.count("\n", 0, match.start()) + 1, match[2], text, page[end : match.start()]))
        end = match.end()
    return blocks
