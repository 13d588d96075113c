"""Patterns, against the definitions in the manuals of TGrep2 and Tregex."""

from functools import cache
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chartless import InputError, Span, Tree
from chartless.trees.phrases import Nodes
from chartless.trees.search import find
from support import random_trees

TREE = Tree.from_string(
    "(S (NP-SBJ (PRP$ Her) (NN owl)) (VP (VBD saw) (NP (NP (DT a) (NN rat)) (, ,) (NP (DT a) (NN rat)))"
    " (PP-LOC (IN in) (NP (-LRB- -LRB-) (NNP Oslo)))))",
    keep_function_tags=True,
)


class Place:
    """A node of an NLTK tree, by its position. Its relations to others are spelt out as the manual defines them."""

    def __init__(self, root, path):
        self.root, self.path, self.is_word = root, path, isinstance(root[path], str)
        self.label = root[path] if self.is_word else root[path].label()
        words = [at for at, leaf in enumerate(root.treepositions("leaves")) if leaf[: len(path)] == path]
        self.start, self.end = words[0], words[-1] + 1
        self.everywhere = []

    def descent(self, other):
        """Each step down to the other as (position, number of sisters), if this node dominates it."""
        is_above = other.path[: len(self.path)] == self.path
        depths = range(len(self.path), len(other.path)) if is_above else ()
        return [(other.path[at], len(self.root[other.path[:at]])) for at in depths]

    def is_over(self, other, chain):
        """Whether it dominates the other, and every node between them has that label."""
        between = (self.root[other.path[:at]].label() for at in range(len(self.path) + 1, len(other.path)))
        return bool(self.descent(other)) and all(label == chain for label in between)

    def leads_to(self, other, chain):
        """Whether it precedes the other, and nodes with that label fill the gap."""
        following = (each for each in self.everywhere if each.start == self.end)
        return any(each is other or (each.label == chain and each.leads_to(other, chain)) for each in following)

    def gap(self, other):
        """How many places to the right the other is, if the two are sisters."""
        are_sisters = self.path and other.path and self.path[:-1] == other.path[:-1]
        return other.path[-1] - self.path[-1] if are_sisters else 0


def places_of(tree):
    root = tree.to_nltk()
    places = [Place(root, path) for path in root.treepositions()]
    for place in places:
        place.everywhere = places
    return places


def assert_found(pattern, nodes, expected):
    found = [(each.start, each.end, is_word or each.label) for each, is_word in find(pattern, nodes)]
    assert found == [(each.start, each.end, each.is_word or each.label) for each in expected], pattern


STEPS = {
    "": lambda at, size: True,
    ",": lambda at, size: at == 0,
    "`": lambda at, size: at == size - 1,
    "-": lambda at, size: at == size - 1,
    ":": lambda at, size: size == 1,
    "2": lambda at, size: at == 1,
    "-2": lambda at, size: at == size - 2,
}
LINKS = {
    ".": lambda a, b: a.end == b.start,
    ",": lambda a, b: b.end == a.start,
    "..": lambda a, b: a.end <= b.start,
    ",,": lambda a, b: b.end <= a.start,
    "$": lambda a, b: a.gap(b) != 0,
    "$.": lambda a, b: a.gap(b) == 1,
    "$,": lambda a, b: a.gap(b) == -1,
    "$..": lambda a, b: a.gap(b) > 0,
    "$,,": lambda a, b: a.gap(b) < 0,
    "=": lambda a, b: a is b,
    "~": lambda a, b: a.label == b.label,
    "<<=": lambda a, b: a is b or bool(a.descent(b)),
    "<=": lambda a, b: a is b or len(a.descent(b)) == 1,
    "<<<": lambda a, b: b.is_word and bool(a.descent(b)),
    "<<<2": lambda a, b: b.is_word and bool(a.descent(b)) and b.start == a.start + 1,
    "<<<-1": lambda a, b: b.is_word and bool(a.descent(b)) and b.end == a.end,
    "<+(NP)": lambda a, b: a.is_over(b, "NP"),
    ">+(NP)": lambda a, b: b.is_over(a, "NP"),
    ".+(a)": lambda a, b: a.leads_to(b, "a"),
    ",+(NP)": lambda a, b: b.leads_to(a, "NP"),
}
LINKS |= {
    tregex: LINKS[tgrep] for tregex, tgrep in {"$+": "$.", "$-": "$,", "$++": "$..", "$--": "$,,", "==": "="}.items()
}
for kind, step in STEPS.items():
    LINKS[f"<{kind}"] = lambda a, b, step=step: len(way := a.descent(b)) == 1 and step(*way[0])
    LINKS[f">{kind}"] = lambda a, b, kind=kind: LINKS[f"<{kind}"](b, a)
    if "2" not in kind:
        LINKS[f"<<{kind}"] = lambda a, b, step=step: bool(way := a.descent(b)) and all(step(*each) for each in way)
        LINKS[f">>{kind}"] = lambda a, b, kind=kind: LINKS[f"<<{kind}"](b, a)


@settings(max_examples=30)
@given(random_trees(st.sampled_from("abc")))
def test_every_link_means_what_the_manual_says(tree):
    places, nodes = places_of(tree), Nodes(tree)
    for target in ("NP", "TOP", tree.tags[-1], tree.words[0]):
        targets = [each for each in places if each.label == target]
        for link, holds in LINKS.items():
            for sign in ("", "!"):
                expected = [a for a in places if any(holds(a, b) for b in targets) != bool(sign)]
                assert_found(f'__ {sign}{link} "{target}"', nodes, expected)


# Each pattern as a formula of its first node, its two named ones and its four links, and which of the nodes it prints.
FORMULAS = {
    "__ {} __=b {} (__=c {} =b) {} =c": (lambda a, b, c, p, q, r, s: p(a, b) and q(a, c) and r(c, b) and s(a, c), 0),
    "__=a {} (__=b {} (__=c !{} =a !{} =b))": (
        lambda a, b, c, p, q, r, s: p(a, b) and q(b, c) and not r(c, a) and not s(c, b),
        0,
    ),
    "__ [{} __=b | {} __=b] {} (`__ !{} =b)": (
        lambda a, b, c, p, q, r, s: (p(a, b) or q(a, b)) and r(a, c) and not s(c, b),
        2,
    ),
    "__ {} `__=b {} (__ {} =b) | {} __": (lambda a, b, c, p, q, r, s: p(a, b) and q(a, c) and r(c, b), 1),
}


@pytest.mark.parametrize("pattern", FORMULAS)
@settings(max_examples=40)
@given(random_trees(st.sampled_from("abc"), length=3), st.lists(st.sampled_from(sorted(LINKS)), min_size=4, max_size=4))
def test_names_and_print_marks_agree_with_every_choice_of_nodes_enumerated(pattern, tree, links):
    (formula, printed), places, relations = FORMULAS[pattern], places_of(tree), [cache(LINKS[each]) for each in links]
    expected = {chosen[printed] for chosen in product(places, repeat=3) if formula(*chosen, *relations)}
    assert_found(pattern.format(*links), Nodes(tree), [each for each in places if each in expected])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("NP", "3-8 3-5 6-8 9-11"),
        ("NP-SBJ|PP-LOC", "0-2 8-11"),
        ("@PP", "8-11"),
        ("/^NP/ > S", "0-2"),
        ("i@her; /^oslo$/i", "0-1 10-11"),
        # The word "," is a node too, under the tag ",".
        ('__ < PRP$ | < "," | < IN', "0-2 3-8 5-6 8-11"),
        ('"("', "9-10"),
        ("NP < !DT|NN", "3-8 9-11"),
        # Two links of one node, and a link of a link.
        ("VP < NP < VBD", "2-11"),
        ("VP < (NP < VBD)", ""),
        ("NP [< DT | < NNP] & !, VBD", "6-8 9-11"),
        ("NP ![< DT | < NNP] ?< JJ", "3-8"),
        # Equal subtrees are different nodes.
        ("NP >>, NP", "3-5"),
        ("NP >- NP", "6-8"),
        # A name needs backtracking: the first NP under VP is not the one that fits.
        ("VP << NP=a << (IN . =a)", "2-11"),
        ("NP=a < (NP < NN=b) : =b . (/,/ > =a)", "3-8"),
        ("NN=a .. (NN < rat ~ =a)", "1-2 4-5"),
        ("NP !< (NP=a $.. (NP !=  =a)) < NN", "3-5 6-8"),
        ("@ N /^NN/; @ D DT|PRP$ ; @N $ @D", "1-2 4-5 7-8"),
        ("__ <<# saw !< saw", "0-11 0-11 2-11"),
        ("NP ># NP", "3-5"),
        ("__ >># NP-SBJ", "1-2"),
        ("NP <# NNP", "9-11"),
        ("NP$+PP-LOC", "3-8"),
        ("NP <-LRB-", "9-11"),
        ("@PP|NP > S|VP", "0-2 3-8 8-11"),
        ("@/^PP$/", "8-11"),
        ("!@NP|PP|VBD > S|VP", "2-11"),
        ("S > ROOT; VP !> _ROOT_; VBD >> /^ROOT$/", "0-11 2-11 2-3"),
        ("VP <+(!@NP) IN <+[@PP|NP] NNP <+/^N/ DT", "2-11"),
        ("VP <+(NP) NNP", ""),
        ("NP <... { DT ; (NN < rat) }", "3-5 6-8"),
        ("NP <...{NP;/,/}", ""),
        ("/^O/ <... {}", "10-11"),
        ("NP (< NNP | < DT) !($- VBD | $- /,/)", "3-5 9-11"),
        ("NP < DT | VP < VBD", "2-11 3-5 6-8"),
        ("(NP < NNP) | IN | (VBD)", "2-3 8-9 9-11"),
        ("IN | VBD", "2-3 8-9"),
        ("NP [< NNP | DT]", "3-5 6-8 9-11"),
        ("IN : (NP < NNP)", "8-9"),
        ("IN : JJ", ""),
        ("NP = a < ~a", "3-8"),
        ("/^(r|O)/#1%first .. /^(.)/#1%first", "4-5"),
        ("/^[[:upper:]][[:lower:]]/; /^\\p{Punct}$/", "0-1 5-6 10-11"),
        ("/^[a-z&&[^r]]a/", "2-3"),
        ("VP < `VBD < (NP < `NP)", "2-3 3-5 6-8"),
        ("NP ?< `DT", "3-4 6-7"),
        ("# it's a /comment\nNP  # \"another\n  # a third\n< NNP !< #", "9-11"),
    ],
)
def test_patterns(pattern, expected):
    assert " ".join(f"{each.start}-{each.end}" for each in TREE.search(pattern)) == expected


@pytest.mark.parametrize("word", ["'s", "n't", "''", "``", "0", "-LRB-"])
@pytest.mark.parametrize("pattern", ["X < {}", "X<{}", "X < (a|{})"])
def test_words_that_tregex_takes_without_quotes(pattern, word):
    tree = Tree(["s", word], "XX", [])
    assert [each.start for each in tree.search(pattern.format(word))] == [1]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("/^NP-/", "NP"), (r"/^NP\-/", "NP"), ("/^(PP|S)=/", "S"), ("/ADV$/", "S"), ("/^-/", ""), ("/^NP(?=X)/", "")],
)
def test_an_expression_that_names_a_function_tag_or_its_dash_sees_whole_labels(pattern, expected):
    nodes = Nodes(Tree.from_string("(S (NP (NNS Owls)) (VP (VBP hunt) (NP (NNS mice))))"))
    found = find(pattern, nodes, ["TOP", "S=1-ADV", "NP-SBJ", "VP", "NP"])
    assert " ".join(each.phrase.label for each in found) == expected


def test_a_phrase_is_searched_within_its_tree():
    assert [each.text for each in TREE.search("PP-LOC")[0].search("NP >> VP")] == ["-LRB- Oslo"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("", "character 1: expected a label"),
        ("NP <", "character 5: expected a label"),
        ("NP < ,", "character 6: .* double quotes"),
        ("NP >>> VP", "character 6: expected a label"),
        ("NP VP", "character 4: expected a link"),
        ("NP < DT &", "expected a link"),
        ("NP < (VP", r"expected '\)'"),
        ("NP [< VP", "expected ']'"),
        ("NP < VP)", "nothing opens"),
        ("/NP", "/ is never closed"),
        ("/(/", "regular expression is malformed"),
        ("NP < =a", "'a' is unknown"),
        ("NP !< DT=a < =a", "cannot be used outside"),
        ("NP=a < NP=a", "each name"),
        ("NP [< DT=a | < JJ] < =a", "cannot be used outside"),
        ("NP : VP < VB", "in brackets"),
        ("NP < DT | JJ", "labels or whole patterns"),
        ("NP | VP < CC", "labels or whole patterns"),
        ("NP <+VP", "chain's label in brackets"),
        ("NP <<+VP", "no link is written like this"),
        ("NP .-VP", "no link is written like this"),
        ("NP{DT", "expected a link"),
        ("'NP < PP'", "backquote"),
        ("NP !< `DT", "cannot be marked"),
        ("NP < (-NONE- < *)", "any node in TGrep2, and a trace in Tregex"),
        ("/a/#1%x", "no group 1"),
        ("/(a{999}){999}/", "counts multiply"),
        ("@ M0 NP;" + "".join(f"@ M{at + 1} @M{at}|@M{at};" for at in range(60)) + "@M60", "100,000 characters"),
        ("NP" + " < (NP" * 5_000, "more than 100 nodes"),
        (None, "a pattern is a string"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_wrong_pattern_is_named_with_its_place(pattern, message):
    with pytest.raises(InputError, match=message):
        TREE.search(pattern)


def test_a_pattern_that_would_take_exponential_time_is_refused(monkeypatch):
    monkeypatch.setattr("chartless.trees.search._MOST_STEPS", 300_000)
    monkeypatch.setattr("chartless.trees.descriptions._SECONDS_FOR_A_LABEL", 0.05)
    tree, names = Tree([*"aaaaaaaaaa", "a" * 60 + "!"], ["NN"] * 11, []), "abcdefghijkl"
    named = "TOP" + "".join(f" < NN={name}" for name in names)
    is_named = " | ".join(f"== ={name}" for name in names)
    assert tree.search(f"{named} < (NN ![{is_named}])")
    # Only the last step shows that a choice for the twelve names fails.
    with pytest.raises(InputError, match="too many ways"):
        tree.search(f"{named} !< (NN [{is_named} | > TOP])")
    with pytest.raises(InputError, match="takes too long"):
        tree.search("/^(a|aa)+$/")


def test_no_depth_of_tree_recurses_nor_does_the_largest_pattern():
    depth = 5_000
    tree = Tree("a" * depth, ["NN"] * depth, (Span(at, depth, "NP") for at in range(depth)))
    assert len(tree.search("NP << (NP >>` TOP ,, a) <<# a")) == depth - 1
    assert TREE.search("S" + " [!< (NP" * 24 + ")]" * 24) == TREE.search("S" + " = (S" * 49 + ")" * 49) != []
