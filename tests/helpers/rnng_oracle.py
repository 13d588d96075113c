"""A plain RNNG that takes one action of one sentence at a time, and small models whose trees can be enumerated."""

import math
from itertools import product

import torch

from chartless.models.rnng.lexicon import UNKNOWN, Lexicon
from chartless.models.rnng.model import RNNGModel
from chartless.models.rnng.network import GenerativeOptions, RNNGOptions
from chartless.trees.transitions import REDUCE, SHIFT, Action, actions_to_tree, tree_to_actions

# Each summary is switched off somewhere, and used alone somewhere.
SHAPES = {
    "whole": {},
    "stack-only": {"history": False, "words": False},
    "no-stack": {"stack": False},
    "history-only": {"stack": False, "words": False},
    "words-only": {"stack": False, "history": False},
    "gated": {"composition": "gated", "layers": 1},
}
# Only a generative model has an order to choose.
IN_ORDER = {
    "in-order": {"order": "in-order"},
    "in-order-no-stack": {"order": "in-order", "stack": False},
    "in-order-gated": {"order": "in-order", "composition": "gated", "history": False, "words": False},
}


def small_rnng(generative, shape="whole", *, words=("a", "b"), labels=("NP", "P+D", "S"), seed=0, **options):
    """An untrained model in float64, with weights so large that its choices are far from uniform."""
    torch.manual_seed(seed)
    kind = GenerativeOptions if generative else RNNGOptions
    model = RNNGModel.new(
        Lexicon((*words, UNKNOWN)),
        labels,
        kind(**{"width": 8, "dropout": 0.0, **(SHAPES | IN_ORDER)[shape], **options}),
    )
    with torch.no_grad():
        for weight in model.network.double().eval().parameters():
            weight.mul_(2)
    return model


def fast_log_probs(model, trees):
    return model.network(model.collator([tree.words for tree in trees], trees))


def legal_actions(model, opened, previous, taken, length, height):
    """The rules, as the method states them. `opened` counts `TOP`, and `height` is that of the stack's top item."""
    generative = model.network.generative
    has_word = taken < (model.actions.max_words if generative else length)
    legal = [SHIFT] if has_word else []
    if model.actions.order == "in-order":
        if previous.kind != "NT" and opened - 1 + height < model.actions.max_open:
            legal += [Action("NT", label) for label in model.actions.labels]
        return legal + [REDUCE] * (taken > 0)
    if has_word and opened - 1 < model.actions.max_open:
        legal += [Action("NT", label) for label in model.actions.labels]
    if previous.kind != "NT" and (generative or opened > 1 or not has_word):
        legal.append(REDUCE)
    return legal


def plain_log_prob(model, tree):
    """Every LSTM is run afresh over its whole sequence for each action."""
    network, labels = model.network, model.actions.labels
    ids = [REDUCE, SHIFT, *(Action("NT", label) for label in labels), Action("NT", "TOP")]
    words = model.collator.lexicon.encode(tree.words)

    def read(recurrent, vectors):
        return recurrent.lstm(torch.stack(vectors)[None])[0][0, -1]

    def summary(part, vectors):
        return part.projection(read(part.lstm, vectors))

    def compose(label, children):
        layer = network.composition
        own = layer.labels.weight[label]
        if network.options.composition == "bilstm":
            both = [read(layer.forwards, [own, *children]), read(layer.backwards, [own, *children[::-1]])]
            return torch.relu(layer.output(torch.cat(both)))
        children = torch.stack(children)
        mean = (children @ layer.similarity.weight @ layer.queries.weight[label]).softmax(0) @ children
        gate = torch.sigmoid(layer.gate(torch.cat([own, mean])))
        return gate * own + (1 - gate) * mean

    stack = [network.label_embeddings.weight[-1]] if network.stack else []
    history, opened, taken, total = [ids[-1]], [(None, 0)], 0, 0
    in_order, heights = model.actions.order == "in-order", [0]
    for action in tree_to_actions(tree, model.actions.order):
        parts = []
        if network.stack:
            parts.append(summary(network.stack, stack))
        if network.history:
            parts.append(summary(network.history, [network.action_embeddings.weight[ids.index(a)] for a in history]))
        if network.words:
            seen = words[:taken] if network.generative else words[taken:][::-1]
            parts.append(summary(network.words, [network.word_embeddings.weight[word] for word in [-1, *seen]]))
        state = torch.relu(sum(parts))
        legal = legal_actions(model, len(opened), history[-1], taken, len(words), heights[-1])
        total += network.action_layer(state)[[ids.index(each) for each in legal]].log_softmax(0)[legal.index(action)]
        history.append(action)
        if action == SHIFT:
            if network.generative:
                total += network.word_softmax.distribution(state[None])[0, words[taken]]
            if network.stack:
                stack.append(network.word_embeddings.weight[words[taken]])
            taken, heights = taken + 1, [*heights, 0]
        elif action == REDUCE:
            label, at = opened.pop()
            start = at - in_order
            heights[start:] = [max(heights[start:]) + 1]
            if network.stack and opened:
                stack[start:] = [compose(label, stack[start:at] + stack[at + 1 :])]
        else:
            opened.append((labels.index(action.label), len(heights)))
            heights.append(0)
            if network.stack:
                stack.append(network.label_embeddings.weight[opened[-1][0]])
    return total


def all_trees(model, words):
    """Enumerate the sentence's trees that nest at most `max_open` phrases."""

    def forests(length, depth):
        if not length:
            yield []
            return
        yield from ([SHIFT, *rest] for rest in forests(length - 1, depth))
        for size, label in product(range(1, length + 1) if depth else (), model.actions.labels):
            for inner, rest in product(forests(size, depth - 1), forests(length - size, depth)):
                yield [Action("NT", label), *inner, REDUCE, *rest]

    return [actions_to_tree([*actions, REDUCE], words) for actions in forests(len(words), model.actions.max_open)]


def all_sentences(model):
    """`z` stands for the unknown word."""
    known = [*model.collator.lexicon.words[:-1], "z"]
    return [list(each) for size in range(model.actions.max_words) for each in product(known, repeat=size + 1)]


@torch.no_grad()
def enumerated(model, words):
    """Return each tree's probability."""
    trees = all_trees(model, words)
    return dict(zip(trees, map(math.exp, fast_log_probs(model, trees).tolist()), strict=True))
