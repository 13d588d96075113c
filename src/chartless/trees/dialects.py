"""Treebank notations other than `(TAG word)`. One is converted, and the others get an error that names them."""

import re
from collections.abc import Iterable, Iterator, Sequence

from chartless.trees.recovery import NumberedLine

_ANNOTATED = re.compile(r"\((?:lemma|LEMMA|ID-CORPUS)\s")
_ANNOTATION = re.compile(r"\((?:lemma|LEMMA|exp_seg|exp_abbrev)\s[^()]*\)")
_LEAF_WORDS = re.compile(r"(\([^\s()]+\s+)([^\s()][^()]*+)(?!\()")
_LEAF = re.compile(r" ([^\s()]+) ?\)")
_INDEXED_WORD = re.compile(r"\d+=.+")
_TAGGED_WORD = re.compile(r".+/[A-Z$.,:]{1,4}")
_DISCONTINUOUS = "the discbracket format for discontinuous trees"

# Formats that one line gives away. Their files hold brackets, and parts of them could be misread as trees.
_CERTAIN_FORMATS = {
    r"^#(?:BOS\s+\d|FORMAT\s+\d|BOT\s+[A-Z]+\s*$)": "the NEGRA export format",
    r"/[A-Z]{2,3} \+ [\u1100-\u11ff\u3130-\ud7a3]+/[A-Z]{2,3}": "the Sejong treebank's morpheme/TAG + morpheme/TAG",
    r"^\(\s*(?:END_OF_TEXT_UNIT|@\w+-\w+-\d+/CD)\s*\)": "the word/TAG notation of the Penn Treebank's ATIS files",
}
# Other formats, recognised so that the error about a line that is not a tree can name them.
_OTHER_FORMATS = {
    r"\(<[TL] |^ID=\S+ PARSER=": "a CCGbank derivation",
    r"(?:^|\s)(?:\([A-Z]+)+\*\)*(?:\s|$)": "CoNLL columns with a piece of the tree in each row",
    r"^\d+(?:\t[^\t]+){7}": "CoNLL columns",
    r"^\s*<(?:\?xml|corpus|alpino_ds|graph|terminals)\b": "XML",
    r"^\s*\[?\s*\{\s*(?:\"|$)": "JSON",
    r"^\s*(?:\\Tree\s*)?\[[^\s\[\]]*\s*\[": "a tree in square brackets",
    r"[\uac00-\ud7a3]/[A-Z]{2,3}[ )]|^; .*[\uac00-\ud7a3]": "the Sejong treebank's notation",
    r"\S/[A-Z$]{2,4}\)* [^\s()/]+/[A-Z$.,]{1,4}(?:[\s)]|$)": "words written as word/TAG, as in ATIS",
    r"^the word '\S+/[A-Z$]{2,4}' in": "words written as word/TAG, as in ATIS",
}


def without_lemma_nodes(lines: Iterable[NumberedLine]) -> Iterator[NumberedLine]:
    r"""Rewrite leaves such as GreynirCorpus's `(tag New York (lemma New York))` as `(tag New_York)`.

    Such files also write a bracket in the text as `\(`. Elsewhere a backslash is an ordinary character, so nothing is
    rewritten before the first sign of this notation.
    """
    is_annotated = False
    for number, line in lines:
        # A regular expression would try to match at every bracket, which slows all reading by 5%.
        if not is_annotated and ("lemma" in line or "LEMMA" in line or "ID-CORPUS" in line):
            is_annotated = bool(_ANNOTATED.search(line))
        if is_annotated:
            line = _ANNOTATION.sub("", line.replace("\\(", "-LRB-").replace("\\)", "-RRB-"))
            line = _LEAF_WORDS.sub(lambda leaf: leaf[1] + "_".join(leaf[2].split()), line)
        yield number, line


def best_of_k(line: str) -> str:
    """Return the first tree of a line of `chartless parse --k-best`, and any other line as it is."""
    first, *others = line.split("\t(TOP ")
    leaves = (_LEAF.findall(each) for each in others)
    return first if others and first.startswith("(TOP ") and all(map(_LEAF.findall(first).__eq__, leaves)) else line


def format_hint(line: str, *, certain: bool = False) -> str:
    """Return a clause for an error message that names the format of the line, or `""` if it is not recognised."""
    formats = _CERTAIN_FORMATS if certain else _CERTAIN_FORMATS | _OTHER_FORMATS
    name = next((name for pattern, name in formats.items() if re.search(pattern, line[:1000])), None)
    return f"; this looks like {name}, which chartless does not read" if name else ""


def unread_notation(sentences: Sequence[Sequence[str]], tags: Iterable[str]) -> str | None:
    """Return why a file whose first trees have these words and tags would be misread, or `None` if it would not."""
    words = [word for sentence in sentences for word in sentence]
    if "ORTHO" in tags:
        return "the words are in (ORTHO word) nodes, as in CorpusSearch's deep format"
    if len(words) < 2:
        return None
    if all(map(_INDEXED_WORD.fullmatch, words)):
        return _indexed(words[0])
    if all(map(_TAGGED_WORD.fullmatch, words)):
        return f"the words are written word/TAG, such as {words[0]!r}, as in ATIS and the Sejong treebank"
    if all(map(_are_positions, sentences)):
        return f"the leaves are word positions, as in {_DISCONTINUOUS}"
    return None


def unread_leaves(words: Sequence[str]) -> str | None:
    """Return why one tree would be misread, even among ordinary ones, or `None` if it would not."""
    if words and "=" in words[0] and all(map(_INDEXED_WORD.fullmatch, words)):
        return _indexed(words[0]) if _are_positions([word.partition("=")[0] for word in words]) else None
    return None


def _indexed(word: str) -> str:
    return f"each word carries its position as an index, such as {word!r}, as in {_DISCONTINUOUS}"


def _are_positions(leaves: Sequence[str]) -> bool:
    return set(leaves) == set(map(str, range(len(leaves))))
