"""Splitting a sentence as it is written into a treebank's words."""

from nltk.tokenize import NLTKWordTokenizer

_TOKENIZER = NLTKWordTokenizer()


def tokenize(sentence: str) -> list[str]:
    """Split off punctuation and clitics, as the Penn Treebank does."""
    return list(_TOKENIZER.tokenize(sentence))
