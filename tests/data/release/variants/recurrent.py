from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from chartless.lightning_modules import EncoderOptions, HeadOptions, OptimizerOptions, ParserModule
from chartless.models import FAMILIES
from chartless.models.spans import ConcatenationHead, Decoder, SpanNetwork


@dataclass(frozen=True)
class RecurrentOptions:
    width: int = 128


class RecurrentNetwork(SpanNetwork):
    family = "recurrent"
    option_types = {"head": HeadOptions, "lstm": RecurrentOptions}

    def __init__(self, encoder, vocabulary, *, head, lstm):
        span_head = ConcatenationHead(2 * lstm.width, len(vocabulary.labels), head)
        super().__init__(encoder, span_head, encoder.width, vocabulary)
        self.lstm = torch.nn.LSTM(encoder.width, lstm.width, bidirectional=True)

    def word_states(self, batch):
        """Return the vectors for the span head, and those for the tagger. Each has a row for every word."""
        states = self.encoder(batch)
        sentences = pack_sequence(states.float().split(batch.lengths.tolist()), enforce_sorted=False)
        return torch.cat(unpack_sequence(self.lstm(sentences)[0])), states


FAMILIES[RecurrentNetwork.family] = RecurrentNetwork


class RecurrentParser(ParserModule):
    network_type = RecurrentNetwork

    def __init__(
        self,
        *,
        encoder: EncoderOptions = EncoderOptions(),
        head: HeadOptions = HeadOptions(),
        lstm: RecurrentOptions = RecurrentOptions(),
        optimizer: OptimizerOptions = OptimizerOptions(),
        decoder: Decoder | None = None,
    ):
        options = {"head": head, "lstm": lstm}
        super().__init__(encoder=encoder, optimizer=optimizer, decoder=decoder, network_options=options)
