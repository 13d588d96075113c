"""Recurrent neural network grammars (Dyer et al. 2016; Kuncoro et al. 2017)."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from chartless.errors import InputError, check_choice
from chartless.limits import MAX_DEPTH, MAX_WORDS
from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.composition import BiLSTMComposition, GatedAttention
from chartless.models.rnng.plans import NT, Plan
from chartless.models.rnng.pool import Pool
from chartless.models.rnng.recurrent import Forest, Recurrent, check_sizes
from chartless.models.rnng.subwords import Spellings, check_subwords
from chartless.models.rnng.word_layers import Speller, WordSoftmax, embedding
from chartless.trees.transitions import Order

CompositionName = Literal["bilstm", "gated"]


@dataclass(frozen=True, kw_only=True)
class RNNGOptions:
    """An RNNG's shape. The defaults are those of the original discriminative model.

    Args:
        width: Of every embedding and state.
        layers: In the LSTMs of the three summaries.
        dropout: On the input of each LSTM layer, and on the state.
        stack: Summarise the stack. Phrases are composed only for this.
        history: Summarise the actions so far.
        words: Summarise the words that remain or, in a generative model, those so far.
        composition: `bilstm`, or `gated` attention over the children.
        max_open: The most phrases that are open at once.
        int8_training: Round the operands of the LSTMs' matrix products to int8 in training steps, which is faster on a
            CPU with AVX-512 VNNI. Elsewhere it has no effect. The weights stay in fp32.
    """

    width: int = 128
    layers: int = 2
    dropout: float = 0.2
    stack: bool = True
    history: bool = True
    words: bool = True
    composition: CompositionName = "bilstm"
    max_open: int = 100
    int8_training: bool = False

    def __post_init__(self) -> None:
        check_choice("network.composition", self.composition, CompositionName)
        check_sizes(self.width, self.layers, self.dropout)
        if not 0 < self.max_open < MAX_DEPTH - 1:
            raise InputError(f"network.max_open must be from 1 to {MAX_DEPTH - 2:,}, not {self.max_open}")
        if not (self.stack or self.history or self.words):
            raise InputError("one of network.stack, network.history and network.words must stay on")
        if self.composition == "gated" and not self.stack:
            raise InputError("network.composition gated needs network.stack, without which no phrase is composed")


@dataclass(frozen=True, kw_only=True)
class GenerativeOptions(RNNGOptions):
    """An RNNG's shape. The defaults are those of the original generative model.

    Args:
        max_words: After so many words only REDUCE is legal, so a longer sentence has no probability.
        order: When a phrase opens: `top-down` before its first child, or `in-order` after it. An in-order model is far
            easier to search word by word, so its surprisals are more accurate.
        subwords: The size of an open vocabulary, in which every word has a probability of its own. If unset, a rare or
            new word is replaced by its class.
    """

    width: int = 256
    dropout: float = 0.3
    max_words: int = MAX_WORDS
    order: Order = "top-down"
    subwords: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("network.order", self.order, Order)
        check_subwords(self.subwords)
        if not 0 < self.max_words <= MAX_WORDS:
            raise InputError(f"network.max_words must be from 1 to {MAX_WORDS:,}, not {self.max_words}")


class Summary(nn.Module):
    """An LSTM, and its part of the state's linear map."""

    def __init__(self, options: RNNGOptions) -> None:
        super().__init__()
        self.lstm = Recurrent(options.width, options.layers, options.dropout, int8=options.int8_training)
        self.projection = nn.Linear(options.width, options.width)


class RNNG(nn.Module):
    """The model of Dyer et al. (2016). The generative one derives a sentence `x` and its tree `y` by actions `a`:

        p(x, y)           = Π_t p(a_t | a_<t)
        p(a_t | a_<t)     = exp(r_{a_t} · u_t + b_{a_t}) / Σ_{legal a} exp(r_a · u_t + b_a)
        u_t               = ReLU(W [o_t; s_t; h_t] + c)
        p(GEN(w) | a_<t)  = p(SHIFT | a_<t) p(w | u_t)

    `o_t`, `s_t` and `h_t` are LSTMs' summaries of the words so far, of the stack and of the actions so far.
    The discriminative model gives `p(y | x)`: its `o_t` summarises the words that remain, and SHIFT predicts no word.

    Attributes:
        stand_ins: What a discriminative model reads for each word, half the time in training: a singleton's class.
        proposal: A frozen discriminative model that is stored with a generative one.
    """

    stand_ins: Tensor

    def __init__(self, words: int, labels: int, options: RNNGOptions) -> None:
        super().__init__()
        self.options, self.label_count, width = options, labels, options.width
        self.generative = isinstance(options, GenerativeOptions)
        self.family = "generative-rnng" if self.generative else "discriminative-rnng"
        self.summary = f"a {self.family.removesuffix('-rnng')} recurrent neural network grammar"
        self.max_words: int = getattr(options, "max_words", MAX_WORDS)
        self.order: Order = getattr(options, "order", "top-down")
        self.speller = Speller(width, words) if getattr(options, "subwords", None) else None
        self.stack, self.history, self.words = (
            Summary(options) if used else None for used in (options.stack, options.history, options.words)
        )
        # The last row of each is where its sequence starts: the sentence's edge, `TOP`, and no action yet.
        self.edge = 0 if self.speller else words
        if (self.stack or self.words) and not self.speller:
            self.word_embeddings = embedding(words + 1, width)
        if self.stack:
            self.label_embeddings = embedding(labels + 1, width)
            self.composition = (
                GatedAttention(labels, width)
                if options.composition == "gated"
                else BiLSTMComposition(labels, width, options.dropout, int8=options.int8_training)
            )
        if self.history:
            self.action_embeddings = embedding(NT + labels + 1, width)
        self.dropout = nn.Dropout(options.dropout)
        self.action_layer = nn.Linear(width, NT + labels)
        if not self.generative:
            self.register_buffer("stand_ins", torch.arange(words))
        elif not self.speller:
            self.word_softmax = WordSoftmax(width, words)
        self.proposal: RNNG | None = None

    def forward(self, batch: WordBatch) -> Tensor:
        """Return the log-probability of each gold derivation, `(sentences,)`."""
        plan, words = batch.plan, batch.words
        assert plan is not None
        if self.training and not self.generative:
            words = torch.where(torch.rand(words.shape, device=words.device) < 0.5, self.stand_ins[words], words)
        # The first action has no NT before it, but `TOP` has just opened.
        previous = plan.actions.roll(1).masked_fill(plan.step == 0, NT + self.label_count)
        unpadded, parts = words[plan.sentence[plan.shifts], plan.position[plan.shifts]], []
        table = self.word_table(batch.spellings)
        if self.stack:
            items = self.items(F.embedding(unpadded, table), plan).select(plan.items)
            stacks = self.stack.lstm.over_forest(items, Forest(plan.below, plan.depths, plan.continued))
            parts.append(self.stack.projection(stacks.index_select(0, plan.node)))
        if self.history:
            padded = previous.new_zeros(len(words), plan.longest)
            padded[plan.sentence, plan.step] = previous
            histories = self.history.lstm(self.action_embeddings(padded))
            parts.append(self.history.projection(_pick(histories, plan.sentence, plan.step)))
        if (summaries := self.word_summaries(table, words, batch.lengths)) is not None:
            parts.append(_pick(summaries, plan.sentence, plan.position))
        states = self.state(parts)
        room = (self.max_words if self.generative else batch.lengths[plan.sentence]) - plan.position
        reduce, shift, nt = self.legal_actions(plan.nesting, previous >= NT, room)
        legal = torch.cat([reduce[:, None], shift[:, None], nt[:, None].expand(-1, self.label_count)], 1)
        scores = self.action_layer(states).to(self.action_layer.weight.dtype).masked_fill(~legal, -math.inf)
        log_probs: Tensor = scores.log_softmax(1).gather(1, plan.actions[:, None]).squeeze(1)
        if self.generative:
            generated = self.word_log_probs(states.index_select(0, plan.shifts), unpadded, batch, batch.host_words)
            log_probs = log_probs.index_add(0, plan.shifts, generated)
        return log_probs.new_zeros(len(words)).index_add(0, plan.sentence, log_probs)

    def word_table(self, spellings: Spellings | None) -> Tensor:
        """Return the vectors that a batch's `words` index. A model with only the history reads no words."""
        if self.speller:
            assert spellings is not None
            return self.speller.embed(spellings)
        return self.word_embeddings.weight if self.stack or self.words else torch.empty(0)

    def word_log_probs(
        self, states: Tensor, words: Tensor, batch: WordBatch, host_words: NDArray[np.int64] | None = None
    ) -> Tensor:
        """Return the log-probability of one of the batch's words after each state, given that the action is SHIFT."""
        if not self.speller:
            return self.word_softmax.forward(states, words, host_words)
        assert batch.spellings is not None
        return self.speller.forward(states, words.cpu().numpy() if host_words is None else host_words, batch.spellings)

    def items(self, words: Tensor, plan: Plan) -> Pool:
        """Return the plan's items, `(items, width)`, from its words' vectors. Phrases of one height go together."""
        items = Pool(self.label_embeddings.weight, self.label_count + 1 + len(words) + len(plan.sizes))
        items.append(words)
        groups = [plan.sizes[start:end] for start, end in pairwise(accumulate(plan.heights, initial=0))]
        phrase = child = 0
        for sizes, layout in zip(groups, self.composition.layouts(groups, words.device), strict=True):
            labels = plan.labels[phrase : phrase + len(sizes)]
            children = items.select(plan.children[child : child + sum(sizes)])
            items.append(self.composition(labels, children, sizes, layout))
            phrase, child = phrase + len(sizes), child + len(children)
        return items

    def word_summaries(self, table: Tensor, words: Tensor, lengths: Tensor) -> Tensor | None:
        """Return the words' part of the state when 0, 1, ... have been taken, `(sentences, longest + 1, width)`."""
        if not self.words:
            return None
        remaining = (lengths[:, None] - torch.arange(words.shape[1] + 1, device=words.device)).clamp(min=0)
        if not self.generative:
            words = words.gather(1, (remaining[:, :-1] - 1).clamp(min=0))
        read = self.words.lstm(F.embedding(F.pad(words, (1, 0), value=self.edge), table))
        summaries: Tensor = self.words.projection(read)
        if self.generative:
            return summaries
        return _pick(summaries, torch.arange(len(words), device=words.device)[:, None], remaining)

    def state(self, parts: list[Tensor]) -> Tensor:
        """Return `u` from the projected summaries."""
        states: Tensor = self.dropout(torch.relu(sum(parts[1:], parts[0])))
        return states

    def legal_actions(self, nesting: Any, opening: Any, room: Any) -> tuple[Any, Any, Any]:
        """Tell for each state whether REDUCE, SHIFT and NT are legal. All are tensors, or all NumPy arrays.

        Args:
            nesting: How many phrases are open besides `TOP`. In order, those nested in the last child count too.
            opening: Whether the last action opened a phrase. At the start, `TOP` has just opened.
            room: The words left in the buffer or, in a generative model, until `max_words`.
        """
        shift = room > 0
        if self.order == "in-order":
            nt, reduce = ~opening, ~opening | (nesting > 0)
        else:
            nt, reduce = shift, ~opening if self.generative else ~opening & ((nesting > 0) | ~shift)
        return reduce, shift, nt & (nesting < self.options.max_open)


def _pick(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return `table[rows, columns]`, by the indexing that has the faster gradient."""
    index = rows * table.shape[1] + columns
    return table.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, -1)
