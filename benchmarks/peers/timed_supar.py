"""SuPar's CRF constituency parser, in its fastest form: CKY over the scores, with no marginals. It predicts no tags."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import Any

import nltk
import torch
import transformers
from supar import CRFConstituencyParser
from supar.utils import Config, Vocab
from supar.utils.field import ChartField, RawField, SubwordField
from supar.utils.transform import Batch, Tree, TreeSentence
from timed_parser import TimedParser, Words, Workload

# SuPar drops a node whose label ends like this, as the others do a null span.
_NULL = "|<>"
_MOST_BUCKETS = 32


class Supar(TimedParser):
    libraries = ("supar", "torch", "transformers", "tokenizers")

    def __init__(self, encoder: str, workload: Workload, device: str) -> None:
        super().__init__(encoder, workload, device)
        # `CRFConstituencyParser.build` would take a larger label set from binarised trees, so its steps are done here.
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        specials = {"pad": tokenizer.pad_token, "unk": tokenizer.unk_token}
        words = SubwordField(
            "words",
            bos=tokenizer.cls_token,
            eos=tokenizer.sep_token,
            fix_len=20,
            tokenize=tokenizer.tokenize,
            **specials,
        )
        words.vocab = tokenizer.get_vocab()
        charts = ChartField("charts")
        charts.vocab = Vocab(Counter(), specials=[_NULL, *(label.replace(" ", "::") for label in workload.labels)])
        transform = Tree(WORD=(words, None, None, None), TREE=RawField("trees"), CHART=charts)
        # SuPar can only load an encoder with its weights.
        with tempfile.TemporaryDirectory() as folder:
            transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(encoder)).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            options = Config(
                encoder="bert",
                bert=folder,
                n_words=len(words.vocab),
                n_labels=len(charts.vocab),
                pad_index=words.pad_index,
            )
            self.network = CRFConstituencyParser.MODEL(**options).to(device)
        # These start at zero, which would tie all the spans and all the labels.
        for scorer in (self.network.span_attn, self.network.label_attn):
            torch.nn.init.normal_(scorer.weight, std=1 / scorer.n_in)
        self._parser = CRFConstituencyParser(options, self.network, transform)

    def set_biases(self, null: float, labels: Sequence[float]) -> None:
        self.network.label_attn.weight.data[:, -1, -1] = torch.tensor([null, *labels], device=self.device)

    def parse(self, sentences: list[Words], precision: str, batch_tokens: int) -> list[Any]:
        # No batch spans two buckets, so larger batches need fewer of them.
        buckets = min(3 * sum(map(len, sentences)) // batch_tokens + 1, len({*map(len, sentences)}), _MOST_BUCKETS)
        parsed = self._parser.predict(sentences, buckets=buckets, batch_size=batch_tokens, mbr=False, verbose=False)
        return list(parsed.trees)

    def collate(self, trees: list[str]) -> Any:
        transform, sentences = self._parser.transform, []
        transform.train()
        for tree in map(nltk.Tree.fromstring, trees):
            # SuPar wants one phrase under the root.
            is_single = len(tree) == 1 and tree.height() > 3
            sentence = TreeSentence(transform, tree if is_single else nltk.Tree("TOP", [nltk.Tree(_NULL, tree)]))
            sentence.values[-1] = [[label and self._label(label) for label in row] for row in sentence.values[-1]]
            sentences.append(sentence)
        transform(sentences)
        return Batch(sentences)

    def _label(self, label: str) -> str:
        """Merge the labels that binarising made into the null one."""
        return "::".join(part for part in label.split("::") if not part.endswith(_NULL)) or _NULL

    def loss(self, batch: Any, precision: str) -> Any:
        words, _, charts = batch
        is_word = words.ne(self._parser.args.pad_index).any(-1)[:, 1:]
        mask = (is_word[:, None] & is_word[..., None]).triu_(1)
        return self.network.loss(*self.network(words, []), charts, mask, False)[0]
