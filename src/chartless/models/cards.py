"""The model card: a saved model's README, in the form that the Hugging Face Hub shows."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from chartless import __version__
from chartless.files import latest_file
from chartless.models.base import Ability, Model
from chartless.models.locations import CARD, MANIFEST
from chartless.models.provenance import GRAMMAR

_LICENSED = "It is distributed under a licence agreement. Check that yours lets you share a model trained on it."
_CREDITS = {
    "craft": (
        "the [CRAFT](https://github.com/UCDenver-ccp/CRAFT) treebank of English biomedical articles, made by the CRAFT "
        "project at the University of Colorado. Its annotations are under "
        "[CC BY 3.0](https://creativecommons.org/licenses/by/3.0/). The text of six articles is for non-commercial use."
    ),
    "icon": (
        "the [ICON](https://github.com/aisingapore/seacorenlp-data) treebank of Indonesian, made by Lim et al. (2023). "
        "It is under [CC BY-SA 4.0](https://creativecommons.org/licenses/by-sa/4.0/)."
    ),
    "masc": (
        "[MASC](https://anc.org/data/masc/), the Manually Annotated Sub-Corpus of the American National Corpus "
        "project at Vassar College (Ide et al. 2008). It is under "
        "[CC BY 3.0 US](https://creativecommons.org/licenses/by/3.0/us/)."
    ),
    # The unlabelled text that the shipped models learned from. A model made from one of them must keep the credit.
    "english-text": (
        "the Open American National Corpus, public-domain novels and speeches, and OpenStax's *Principles of "
        "Economics* ([CC BY 3.0](https://creativecommons.org/licenses/by/3.0/)), as labelled by a parser."
    ),
    "english-law-and-dialogue": (
        "public-domain US court opinions, VetClaims-JSON by Hofstra's LLT Lab (MIT), and CaSiNo by Chawla et al. "
        "(2021; [CC BY 4.0](https://creativecommons.org/licenses/by/4.0/)), as labelled by a parser."
    ),
    "ptb": f"the Penn Treebank (Marcus et al. 1993), from the Linguistic Data Consortium. {_LICENSED}",
    "ctb": f"the Penn Chinese Treebank (Xue et al. 2005), from the Linguistic Data Consortium. {_LICENSED}",
    "spmrl": f"a treebank of the SPMRL shared task (Seddah et al. 2013). {_LICENSED}",
    GRAMMAR: "sentences sampled from a probabilistic context-free grammar. It knows no natural language.",
}
_UNCREDITED = "a treebank that is not recorded here. **Before sharing the model, add the data's credit and licence.**"
_COMMANDS = {
    Ability.PARSE: "chartless parse MODEL text.txt",
    Ability.PREFIX_PROBABILITIES: "chartless surprisal MODEL sentences.txt",
}
_STYLES = {
    "ptb": "punctuation is split off, and hyphenated words stay whole",
    "hyphens": "punctuation is split off, and words are split at hyphens and slashes",
    "spaces": "words are split at whitespace only",
}
_ENGLISH = " Clitics such as *n't* are words of their own."
_OTHER_LANGUAGES = (
    " The rules for running text were made for English. For another language, split the words as the training data"
    " does, and pass `--tokenized`."
)


def model_card(model: Model) -> str:
    """Return the card, as Markdown under YAML metadata."""
    origin, family, style = model.provenance, model.family, model.tokenization
    task = "constituency-parsing" if model.can(Ability.PARSE) else "language-modeling"
    corpora = (origin.corpus or "").split("+")
    credits = [_CREDITS.get(name, _UNCREDITED) for name in corpora]
    data = credits[0] if len(credits) == 1 else "several sources:\n\n" + "\n".join(f"- {each}" for each in credits)
    metadata = {"library_name": "chartless", "language": origin.language, "base_model": origin.encoder}
    rules = "" if style == "spaces" else _ENGLISH if origin.language == "en" else _OTHER_LANGUAGES
    count = f"{origin.trees:,} trees of " if origin.trees else ""
    encoder = f"\n\nIts encoder comes from `{origin.encoder}`, whose own licence applies too." if origin.encoder else ""
    weights = sum(each.numel() for each in model.network.state_dict().values())
    header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in metadata.items() if value)
    return f"""\
---
{header}tags: [{task}]
---

# A chartless model

This is {model.network.summary} (family `{family}`), with {weights:,} stored weights.
chartless {__version__} wrote it as JSON and safetensors, so loading it runs no code.

## Use

`MODEL` is this folder, or its id on the Hugging Face Hub.

```sh
{_usage(model)}
```

Its tokenization is `{style}`: {_STYLES[style]}.{rules}

## Data and licences

It was trained on {count}{data}{encoder}

Expect lower accuracy on text that is unlike the training data.
"""


def card_checksum(card: bytes) -> str:
    """Return a hash that tells whether a card has been edited. Line endings do not count, since Git may change them."""
    return hashlib.sha256(card.replace(b"\r\n", b"\n")).hexdigest()[:16]


def stored_card(folder: Path) -> tuple[bytes | None, str | None]:
    """Return the card in a model's folder, and the checksum that it had as generated. Either may be missing."""
    card = generated = None
    with suppress(FileNotFoundError, NotADirectoryError):
        card = latest_file(folder / CARD).read_bytes()
        with suppress(ValueError, AttributeError):
            generated = json.loads(latest_file(folder / MANIFEST).read_bytes()).get("card_checksum")
    return card, generated


def _usage(model: Model) -> str:
    commands = [command for ability, command in _COMMANDS.items() if model.can(ability)]
    return "\n".join(commands) or "chartless fit --config CONFIG --model.encoder.pretrained MODEL"
