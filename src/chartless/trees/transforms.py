"""Reshaping trees into a parser's targets: unary chains as single labels, and binarisation."""

from chartless.trees.tree import ROOT, Span, Tree, in_bracket_order


def join_chains(tree: Tree) -> dict[tuple[int, int], str]:
    """Return one label for each `(start, end)`: a unary chain's labels, outermost first, joined by spaces.

    No label can hold a space, so `label.split()` gives the chain back.
    """
    chains: dict[tuple[int, int], str] = {}
    for start, end, label in tree.phrases:
        outer = chains.get((start, end))
        chains[start, end] = label if outer is None else f"{outer} {label}"
    return chains


def binarizing_spans(tree: Tree) -> list[Span]:
    """Return the spans that make the tree right-branching binary, each labelled `@` and its parent's label."""
    nodes = [Span(0, len(tree.words), ROOT), *tree.phrases]
    children: list[dict[int, int]] = [{} for _ in nodes]
    ancestors = [0]
    for index, (start, end, _) in enumerate(tree.phrases, 1):
        while nodes[ancestors[-1]].end < end:
            ancestors.pop()
        children[ancestors[-1]][start] = end
        ancestors.append(index)
    added = []
    for (position, end, label), child_ends in zip(nodes, children, strict=True):
        starts = []
        while position < end:
            starts.append(position)
            position = child_ends.get(position, position + 1)
        added += [Span(start, end, f"@{label}") for start in starts[1:-1]]
    return added


def binarize(tree: Tree) -> Tree:
    """Return the tree with no node of more than two children. Unary chains stay."""
    return Tree(tree.words, tree.tags, in_bracket_order([*tree.phrases, *binarizing_spans(tree)]))
