"""Data, strategies and oracles that the tests share."""

import json
import random
import resource
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from pytorch_lightning import Trainer

from chartless.cpu_features import instruction_set
from chartless.lightning_modules import (
    ChartParser,
    CopyGate,
    EncoderOptions,
    FactoredAttentionOptions,
    GradientDecoding,
    HeadOptions,
    SharedGradientDecoding,
    SharedLayers,
    SpanClassifier,
    Transformer,
    TransformerOptions,
    TreeCRF,
)
from chartless.models.base import FAMILIES
from chartless.pcfg.grammar import Grammar
from chartless.trees.reading import numbered_trees
from chartless.trees.tree import Span, Tree

REPOSITORY = Path(__file__).parents[2]
DATA = REPOSITORY / "tests" / "data"
RELEASE = DATA / "release"
HELPERS = REPOSITORY / "tests" / "helpers"
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the treebanks in ../shared are absent")

CPU = torch.device("cpu")
# Where the model tests train.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")
needs_kernels = pytest.mark.skipif(instruction_set() == "off", reason="needs an x86 CPU with AVX2")

OWLS = "(TOP (S (NP (NNS Owls)) (VP (VBP hunt))))"
FEW_TREES = """\
(S (NP (NNS Owls)) (VP (VBP hunt) (NP (JJ small) (NNS mice))) (. .))
(S (NP (DT The) (NN owl)) (VP (VBZ sleeps) (PP (IN in) (NP (DT the) (NN barn)))) (. .))
(S (VP (VB Hide)))
(NP (NP (NNS mice)) (CC and) (NP (NNS voles)) (PRN (-LRB- -LRB-) (ADJP (JJ small)) (-RRB- -RRB-)))
(TOP (S (NP (NNS Voles)) (VP (VBP dig))) (S (NP (NNS mice)) (VP (VBP hide))))
(UH Yes)
"""

# Every parser, with each option that changes its computation switched on somewhere.
VARIANTS = {
    "classifier": (SpanClassifier, {}),
    "classifier-extras": (
        SpanClassifier,
        {"head": HeadOptions(width=32, length_embeddings=4, neighbours=True, capitals=True, binarize=True)},
    ),
    "gradient": (GradientDecoding, {}),
    "chart": (ChartParser, {}),
    "chart-factored": (
        ChartParser,
        {"factored_attention": FactoredAttentionOptions(layers=1, width=32, heads=2, dropout=0.0)},
    ),
    "tree-crf": (TreeCRF, {}),
    "transformer": (Transformer, {}),
    "shared-relative": (SharedLayers, {"encoder": {"positions": "relative"}}),
    "gate-geometric": (CopyGate, {"encoder": {"positions": "both", "attention": "geometric"}}),
    "shared-gradient": (SharedGradientDecoding, {"encoder": {"positions": "both"}}),
}
TINY = {"layers": 2, "width": 32, "heads": 2, "dropout": 0.0, "attention_dropout": 0.0}


def slow_case(case):
    """Return a case of a parametrised test, marked so that only `make test-all` runs it."""
    return pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow)


def slow_after_first(cases):
    """Return the cases of a costly matrix, of which `make test` runs only the first."""
    first, *others = cases
    return [first, *map(slow_case, others)]


def tiny_encoder(**changes):
    return EncoderOptions(**{**TINY, **changes})


def tiny_module(variant, **changes):
    """`encoder` may be the options themselves, or a dictionary of changes to the variant's."""
    kind, options = VARIANTS[variant]
    encoder = changes.pop("encoder", {})
    if isinstance(encoder, dict):
        encoder = (TransformerOptions if kind.encoder_type else EncoderOptions)(
            **TINY | options.get("encoder", {}) | encoder
        )
    torch.manual_seed(0)
    return kind(**{"head": HeadOptions(width=32), **options, **changes, "encoder": encoder})


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(**{"accelerator": DEVICE, "devices": 1, "enable_model_summary": False, **quiet, **options})


def as_rank(data, rank, ranks, start=(0, 0)):
    """Have a datamodule make the batches of one rank, from an epoch and a batch on."""
    data.trainer = SimpleNamespace(global_rank=rank, world_size=ranks, strategy=SimpleNamespace(root_device=CPU))
    data.start = start
    return data


def forget_variants():
    """Undo importing the released manual's two variants, so that they are as unknown as in a new process."""
    FAMILIES.pop("recurrent", None)
    for name in ("focal", "recurrent"):
        sys.modules.pop(name, None)


def trees_of(text, **options):
    return [tree for _, tree in numbered_trees(enumerate(text.split("\n"), 1), "text", **options)]


def tree_of(text):
    (tree,) = trees_of(text)
    return tree


def cases(name):
    records = [json.loads(line) for line in (DATA / name).read_text(encoding="utf-8").splitlines()]
    return pytest.mark.parametrize("case", records, ids=[record["case"] for record in records])


def toy_treebank(count, seed):
    """Sentences whose prepositional phrases attach at random, so that no parser gets them all right."""
    choose = random.Random(seed)

    def noun_phrase(depth):
        noun = choose.choice(["owl", "mouse", "barn", "field", "5\u200amg"])
        phrase = f"(NP (DT the) {choose.choice(['', '(JJ old) '])}(NN {noun}))"
        return f"(NP {phrase} {preposition(depth - 1)})" if depth and choose.random() < 0.4 else phrase

    def preposition(depth):
        return f"(PP (IN {choose.choice(['in', 'near'])}) {noun_phrase(depth)})"

    def sentence():
        extra = preposition(0) if choose.random() < 0.5 else ""
        return f"(S {noun_phrase(1)} (VP (VBZ {choose.choice(['sees', 'hears'])}) {noun_phrase(2)} {extra}) (. .))\n"

    return "".join(sentence() for _ in range(count))


def crosses(one, other):
    (a, b), (c, d) = sorted([tuple(one[:2]), tuple(other[:2])])
    return a < c < b < d


def assert_well_formed(tree, words):
    assert list(tree.words) == list(words)
    assert len(tree.tags) == len(words)
    assert all(0 <= start < end <= len(words) for start, end, _ in tree.phrases)
    if words:
        assert tree_of(str(tree)).phrases == tree.phrases


@cache
def binary_trees(start, end):
    """Enumerate the span sets of all binary trees over `words[start:end]`."""
    if end - start == 1:
        return [((start, end),)]
    return [
        ((start, end), *left, *right)
        for middle in range(start + 1, end)
        for left in binary_trees(start, middle)
        for right in binary_trees(middle, end)
    ]


ANY_WORD = st.text(st.characters(codec="utf-8", exclude_characters="\x00"), min_size=1, max_size=6)


@st.composite
def random_trees(draw, words=ANY_WORD, length=None):
    sentence = draw(st.lists(words, min_size=length or 1, max_size=length or 9))
    phrases = []

    def grow(start, end):
        phrases.extend(
            Span(start, end, label) for label in draw(st.lists(st.sampled_from(["S", "NP", "P+D"]), max_size=2))
        )
        if end - start > 1:
            middle = draw(st.integers(start + 1, end - 1))
            grow(start, middle)
            grow(middle, end)

    grow(0, len(sentence))
    return Tree(tuple(sentence), tuple(draw(st.sampled_from(["NN", "VB", ","])) for _ in sentence), tuple(phrases))


AMBIGUOUS = "0.3 S -> A A\n0.2 S -> S A\n0.5 S -> a\n0.2 A -> A A\n0.1 A -> S S\n0.3 A -> a\n0.4 A -> b"


def small_grammar(seed):
    """Three symbols and three words, with about half of the possible rules."""
    draw = np.random.default_rng(seed)
    binary = draw.random((3, 3, 3)) * (draw.random((3, 3, 3)) < 0.4)
    lexicon = draw.random((3, 3)) * (np.eye(3) + (draw.random((3, 3)) < 0.3))
    totals = binary.sum((1, 2)) + lexicon.sum(0)
    binary /= totals[:, None, None]
    return Grammar(("S", "A", "B"), ("a", "b", "c"), np.argwhere(binary), binary[binary > 0], lexicon / totals)


def all_parses(grammar, words, like=None):
    """Enumerate a sentence's trees with their probabilities; with `like`, only those made of that tree's nodes."""
    allowed = like and {*like.phrases, *((at, at + 1, tag) for at, tag in enumerate(like.tags))}
    rules = list(zip(grammar.rules.tolist(), grammar.probabilities.tolist(), strict=True))

    @cache
    def derive(start, end, symbol):
        name = grammar.symbols[symbol]
        if allowed and (start, end, name) not in allowed:
            return []
        if end - start == 1:
            probability = grammar.lexicon[grammar.words.index(words[start]), symbol]
            return [(f"({name} {words[start]})", probability)] if probability else []
        return [
            (f"({name} {one} {other})", probability * p * q)
            for (parent, left, right), probability in rules
            if parent == symbol
            for middle in range(start + 1, end)
            for one, p in derive(start, middle, left)
            for other, q in derive(middle, end, right)
        ]

    return {tree_of(text): probability for text, probability in derive(0, len(words), 0)}


@contextmanager
def full_disk(room=100):
    """Let no file grow past `room` bytes. Python ignores the signal, so the write fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
