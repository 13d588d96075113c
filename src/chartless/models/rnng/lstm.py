"""The sequential baseline of an RNNG: an LSTM language model with dropout."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from chartless.models.batching import unpadded_places
from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.recurrent import Recurrent, check_sizes
from chartless.models.rnng.subwords import check_subwords
from chartless.models.rnng.word_layers import Speller, WordSoftmax, embedding


@dataclass(frozen=True, kw_only=True)
class LSTMOptions:
    """The defaults are the generative RNNG's.

    Args:
        width: Of the embeddings and the states.
        layers: In the LSTM.
        dropout: On the input of each layer, and on the output.
        subwords: The size of an open vocabulary, in which every word has a probability of its own. If unset, a rare or
            new word is replaced by its class.
        int8_training: Round the operands of the LSTM's matrix products to int8 in training steps, which is faster on a
            CPU with AVX-512 VNNI. Elsewhere it has no effect. The weights stay in fp32.
    """

    width: int = 256
    layers: int = 2
    dropout: float = 0.3
    subwords: int | None = None
    int8_training: bool = False

    def __post_init__(self) -> None:
        check_sizes(self.width, self.layers, self.dropout)
        check_subwords(self.subwords)


class LSTMNetwork(nn.Module):
    """Predicts each word of a sentence, and then its end. Sentences are independent, as they are for an RNNG."""

    family = "lstm"
    summary = "an LSTM language model"

    def __init__(self, words: int, options: LSTMOptions) -> None:
        super().__init__()
        self.options = options
        self.speller = Speller(options.width, words) if options.subwords else None
        if not self.speller:
            self.embeddings = embedding(words + 1, options.width)
        self.lstm = Recurrent(options.width, options.layers, options.dropout, int8=options.int8_training)
        self.dropout = nn.Dropout(options.dropout)
        if not self.speller:
            self.word_softmax = WordSoftmax(options.width, words + 1)

    def forward(self, batch: WordBatch) -> Tensor:
        """Return the log-probability of each word and of the end, padded with 0, `(sentences, longest + 1)`."""
        tokens, real = with_edges(batch.words, batch.mask)
        ends = np.cumsum(list(map(len, batch.sentences)))
        places = unpadded_places(batch.lengths + 1, int(ends[-1]) + len(ends))
        host_words = batch.words[batch.mask].cpu().numpy() if batch.host_words is None else batch.host_words
        if self.speller and batch.spellings:
            # The empty word, whose row is 0, starts and ends each sentence.
            states = self.lstm(F.embedding(F.pad(batch.words, (1, 0)), self.speller.embed(batch.spellings)))
            log_probs = self.speller(self.dropout(states[places]), np.insert(host_words, ends, 0), batch.spellings)
        else:
            states, host_tokens = self.lstm(self.embeddings(tokens[:, :-1])), np.insert(host_words + 1, ends, 0)
            log_probs = self.word_softmax(self.dropout(states[places]), tokens[:, 1:][places], host_tokens)
        padded: Tensor = log_probs.new_zeros(real.shape).index_put(places, log_probs)
        return padded


def with_edges(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ids plus 1, with 0 before and after each sentence, and which of all but the first are predicted."""
    return F.pad((ids + 1) * mask, (1, 1)), F.pad(mask, (1, 0), value=True)
