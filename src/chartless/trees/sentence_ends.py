"""Where sentences end, by NLTK's Punkt rules. They get their abbreviations from here, and so need no download."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_ENGLISH = (
    "al approx apr assn aug ave blvd ca capt cf ch co col corp dec dept dr drs ed eds eq eqs esp etc feb fig figs ft "
    "gen gov inc jan jr jul jun lt ltd messrs mr mrs ms mt nos nov oct ph.d pp prof ref refs rep rev sen sep sept sgt "
    "sp spp sr st suppl univ viz vol vols vs"
)
# After an abbreviation, only one of these starts a new sentence.
_STARTERS = "after although an but he however if in it our she the there these they this thus we when while"
_DOTTED = re.compile(r"[^\W\d](?:\.-?[^\W\d])+")
_ABBREVIATION = re.compile(r"[^\W\d][\w.]{1,9}\.")
_MOST_ABBREVIATIONS = 500
# Punkt reads a stand-in with the same characters' places.
_STAND_INS = [
    (re.compile(r"[\s\ufeff]"), " "),
    (re.compile("[\u201c\u201d\u00ab\u00bb]"), '"'),
    (re.compile("[\u2018\u2019]"), "'"),
    # The sentence goes on after `"Why?" we asked` and `(abbr.), and`.
    (re.compile(r"""[?!](?=["')\]]{1,3} [a-z])|[.?!](?=["')\]]{0,3}[,:;])"""), "x"),
    # The unit of `24 h.` is no initial.
    (re.compile(r"(?<=\d )[a-z](?=\.)"), "0"),
    # These words end sentences too, but not before a number.
    (re.compile(r"(?:(?<=\b[Nn]o)|(?<=\b[cp]))\.(?= \d)"), "x"),
]
# The full stops of other scripts, which Punkt does not know.
_OTHER_ENDS = re.compile("[\u3002\uff01\uff1f\u0964\u061f]+[\u300d\u300f\uff09\u201d]*")


class _Abbreviations(frozenset[str]):
    def __contains__(self, word: object) -> bool:
        return super().__contains__(word) or bool(_DOTTED.fullmatch(str(word)))


class SentenceEnds:
    """Finds sentence ends, knowing English abbreviations and the given ones, which are in lower case with no period."""

    def __init__(self, abbreviations: Iterable[str] = ()) -> None:
        # Imported here, so that tokenized input never waits for NLTK.
        from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

        parameters = PunktParameters()
        parameters.abbrev_types = _Abbreviations([*_ENGLISH.split(), *abbreviations])
        parameters.sent_starters = set(_STARTERS.split())
        self._punkt = PunktSentenceTokenizer(parameters)

    def __call__(self, text: str) -> list[int]:
        """Return the rising ends of the sentences. The last is the text's end."""
        masked = text
        for pattern, stand_in in _STAND_INS:
            masked = pattern.sub(stand_in, masked)
        ends = {end for _, end in self._punkt.span_tokenize(masked)} | {
            each.end() for each in _OTHER_ENDS.finditer(text)
        }
        last = len(masked.rstrip())
        return [*sorted(end for end in ends if end < last), len(text)]


def find_abbreviations(sentences: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return the words that a treebank keeps with their period repeatedly, and more often than it has them without."""
    kept, bare = Counter[str](), Counter[str]()
    for words in sentences:
        kept.update(word[:-1].lower() for word in words[:-1] if word[-1] == "." and _ABBREVIATION.fullmatch(word))
        bare.update(map(str.lower, words))
    common = [word for word, count in kept.most_common() if count > max(1, bare[word]) and not _DOTTED.fullmatch(word)]
    return tuple(sorted(common[:_MOST_ABBREVIATIONS]))
