"""Language models to compare the generative RNNG with. They have its vocabulary, and count words as it does."""

from chartless.errors import InputError
from chartless.lightning_modules.optimization import AdamOptions
from chartless.lightning_modules.options import as_options
from chartless.lightning_modules.word_modules import WordModule
from chartless.models import Model
from chartless.models.rnng.batch import WordBatch
from chartless.models.rnng.kneser_ney import KneserNeyNetwork, NGramOptions
from chartless.models.rnng.lstm import LSTMNetwork, LSTMOptions
from chartless.pcfg.grammar import Grammar


class LSTMLanguageModel(WordModule):
    """An LSTM language model with dropout. It learns from the words of the training trees, and ignores their phrases.

    Args:
        network: The network's size and dropout.
        min_count: A word that occurs less often in training is replaced by an unknown-word class.
        optimizer: The optimiser and its schedule.
    """

    network_type = LSTMNetwork

    def __init__(
        self, *, network: LSTMOptions = LSTMOptions(), min_count: int = 2, optimizer: AdamOptions = AdamOptions()
    ) -> None:
        super().__init__(min_count=min_count, optimizer=optimizer, network=as_options(LSTMOptions, network))


class KneserNey(WordModule):
    """An interpolated Kneser-Ney n-gram model. `fit` counts the n-grams as it starts, validates once, and ends.

    Args:
        order: The length of the n-grams, so 3 predicts a word from the two before it.
        subwords: The size of an open vocabulary, in which every word has a probability of its own. `order` then counts
            subwords.
        min_count: A word that occurs less often in training is replaced by an unknown-word class.
    """

    network_type = KneserNeyNetwork

    def __init__(self, *, order: int = NGramOptions.order, subwords: int | None = None, min_count: int = 2) -> None:
        super().__init__(min_count=min_count, optimizer=None, **vars(NGramOptions(order=order, subwords=subwords)))

    def new_grammar_model(self, grammar: Grammar) -> Model:
        return self.blueprint.build(list(self.data_info.train_trees()), grammar)

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer.world_size > 1:
            raise InputError("KneserNey has no weights to train, and counts in one process; use --trainer.devices 1")
        if stage == "fit" and self.is_trained:
            raise InputError("KneserNey counts its words only once, so it cannot be fine-tuned; fit a new one")
        super().setup(stage)

    def training_step(self, batch: WordBatch, batch_idx: int) -> None:
        self.trainer.should_stop = True
