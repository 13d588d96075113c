"""Finding where sentences end. Every stop ends one, unless a rule here says that the sentence goes on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chartless.text.english import BEFORE_NUMBERS, DOTTED, INTRODUCERS, SPEECH_VERBS, STARTERS, Abbreviations
from chartless.text.list_items import NUMBER, is_next, item_boundaries
from chartless.text.marks import CITATION, DASH, EMOTICON, WEB_ADDRESS
from chartless.text.markup import PARAGRAPH_BREAK, without_markup

_QUOTES = "\"'\u00ab\u00bb\u2018\u2019\u201c\u201d"
# A place where a sentence may end: its `stop`, and the `tail` of quotes, brackets and marks that still belong to it.
_CANDIDATE = re.compile(
    r"(?<![.?!\u2026])(?P<stop>[.?!\u2026]++(?:\s{1,2}\.++(?![\w/]))*+)"
    rf"(?P<tail>(?:{CITATION}|[{_QUOTES})\]}}*_]| (?:''|[\u00bb\u201d)\]])(?!\w)| ?(?:{EMOTICON})"
    rf"|{DASH}(?=[{_QUOTES}]\s)"
    r"| \[\d[\d,\-\u2013 ]{0,20}\](?= [A-Z]|\Z))*+)"
    # The space after a sentence is sometimes left out.
    r"(?:(?=\s)|(?:(?<=[.?!])|(?<=[.?!][\"\u201d)]))"
    r"(?=(?:Mc)?[A-Z\u00c0-\u00de][a-z\u00df-\u00ff]*+(?:-[a-z]++)*+(?:[\s,;:'\u2019!?]|\.(?!\w)|\Z)))"
)
# Older books put a dash where the space between two sentences would be: `It never came.--We walked.`
_DASH_FOR_SPACE = re.compile(
    rf"((?<!\.\w)[.?!][{_QUOTES})\]]{{0,3}})({DASH})(?=\s*[{_QUOTES}(\[]*[^\W\d_a-z])"
    # A name that ends the paragraph is the author of the quotation before it.
    rf"(?! ?(?:[A-Z][\w.]*+ ){{0,3}}[A-Z]\w*+(?:\s*+\Z|\s*?\n *[\r\n{_QUOTES}]))"
)
_ADDRESS = re.compile(WEB_ADDRESS)
_LAST_WORD = re.compile(r"(?<![\w.'\u2019-])[\w.'\u2019-]*\Z")
_NEXT_WORD = re.compile(rf"\s*+[{_QUOTES}`(\[*_]*+(\w*+)")
_VISIBLE = re.compile(r"\S|\Z")
_SPEAKER = re.compile(
    r"\s+(?!The |An? )(?:[^\W\d_a-z][\w.'\u2019-]*\s+(?:(?:de|van|von)\s+)?){1,3}(?:had\s+)?(?:[a-z]+ly\s+)?"
    r"(?P<verb>wanted to know|[a-z]+)(?P<rest>.{0,12})",
    re.DOTALL,
)
# After these, the verb has an object of its own and does not report the quotation before it.
_OWN_OBJECT = re.compile(
    rf"\s+(?:that|nothing|no|if|whether|how|what|why|about|he|she|it|they|we|I)\b|[,:]\s+[{_QUOTES}][A-Z]"
)
_ATTRIBUTION = re.compile(r" (?:--?|[\u2013\u2014]) ?[A-Z]")
# Dialogue that is set with dashes: `Why? -- she asked.`
_DASH_GOES_ON = re.compile(r" (?:--|[\u2013\u2014]) ?[a-z]")
_BRACKET_CLOSES = re.compile(r"[^()]{0,200}\)(?:[,;:.]|\s+[a-z])")
# A pronoun, or a label or an aside such as `a:` and `[laughs]`.
_LOWER_CASE_START = re.compile(r"\s+(?:(?:i|it|he|she|we|they|you)\b|[a-z][:)-]|\[|\([a-z]\))")
# `24 h.`, `so do I.` and `etc.` look like an initial or an abbreviation, but introduce no name.
_FINAL = re.compile(r"(?:\d\s[a-z]|\u00b0[CF]|\b(?:am|and|as|did|do|than|was)\sI|\betc)\Z")
# After `We left at 5 p.m.`, a capitalised word starts a sentence unless it names a day or a time zone.
_AFTER_TIME = re.compile(
    r"\s+(?:[A-Z]+|\w+day|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\w*"
    r"|Eastern|Central|Mountain|Pacific|Greenwich|Christmas|New|(?:[A-Z]\w+\s){1,2}[Tt]ime)\b"
)
_TIME_IN_CLAUSE = re.compile(r"(?:\S+\s+){2}(?:at|by|until|till|after|before|around)\s+[\d:.]+\s?[ap]\.m\Z")
# What an abbreviation such as `Sec.` may name besides a plain number: `IV`, `B` or `No. 5`.
_LABEL = re.compile(r"\s+(?:(?:[IVX]{2,5}|[B-HJ-Z])\b(?![.'\u2019-]\w)|[A-Z][a-z]{1,3}\.\s\d)")
_NUMERAL = re.compile(r"(?<![^\s(:])-?\.?\d[\d,.-]*\Z")
_COUNTED = re.compile(r"\s+[\d,]+\s+(?:people|percent|was|[a-z]{3,}s)\b")
# The full stops of other scripts, and the ends of HTML's paragraphs.
_OTHER_ENDS = re.compile(f"[\u3002\uff01\uff1f\u0964\u061f]+[\u300d\u300f\uff09\u201d]*|{PARAGRAPH_BREAK}+")
_NAME_ENDINGS = ("Com", "Doc", "Edu", "Exe", "Gov", "Html", "Net", "Org", "Pdf", "Txt")
# How many characters on each side of a candidate the rules look at.
_CONTEXT = 250
# A longer word before a period is not taken for an unknown abbreviation.
_LONGEST_UNKNOWN = 5

_ABBREVIATION = re.compile(r"[^\W\d][\w.]{1,9}\.")
_MOST_ABBREVIATIONS = 500


class _Candidate(NamedTuple):
    """A possible sentence end, with the context that the rules look at.

    Attributes:
        opening: The first characters of the sentence.
        before, after: The text just before the stop, and the text just after the tail.
        stop, tail: The punctuation that may end the sentence, and the closing quotes, brackets and marks after it.
        word, following: The word that the stop is attached to, if any, and the next word.
    """

    opening: str
    before: str
    word: str
    stop: str
    tail: str
    after: str
    following: str

    @property
    def closes_quotation(self) -> bool:
        return any(each in _QUOTES for each in self.tail)

    @property
    def precedes_initial(self) -> bool:
        return len(self.following) == 1 and self.after.lstrip()[1:2] == "."

    @property
    def precedes_starter(self) -> bool:
        """Whether the next word is capitalised, and is one such as "The" that has no capital inside a sentence."""
        is_starter = self.following.istitle() and self.following.lower() in STARTERS
        return is_starter and not self.precedes_initial and not re.match(r"\s+No\.\s\d", self.after)


class SentenceEnds:
    """Finds sentence ends. `abbreviations` adds to the English ones; write them in lower case, with no period."""

    def __init__(self, abbreviations: Iterable[str] = ()) -> None:
        self._abbreviations = Abbreviations(abbreviations)

    def __call__(self, typed: str) -> list[int]:
        """Return the offsets at which the sentences end, in ascending order. The last is the end of the text."""
        plain = without_markup(typed)
        return [*(plain.ends[end - 1] for end in self._inner_ends(plain.text)), len(typed)]

    def _inner_ends(self, text: str) -> list[int]:
        text = _DASH_FOR_SPACE.sub(lambda match: match[1] + " " * len(match[2]), text)
        text = _ADDRESS.sub(lambda match: "X" * len(match.group()), text.replace("\ufeff", " "))
        certain = sorted({*item_boundaries(text), *(each.end() for each in _OTHER_ENDS.finditer(text))}, reverse=True)
        ends, opening, start = list(certain), "", _skip_space(text, 0)
        for match in _CANDIDATE.finditer(text):
            while certain and certain[-1] <= match.start():
                opening, start = text[start : start + _CONTEXT], _skip_space(text, certain.pop())
            if _is_list_number(text, start, match, opening):
                continue
            candidate = _in_context(text, start, match)
            if self._is_end(candidate):
                ends.append(match.end())
                opening, start = candidate.opening, _skip_space(text, match.end())
        # Whitespace alone is no sentence, so of the ends with nothing visible between them only the first is kept.
        first, distinct = _skip_space(text, 0), {_skip_space(text, end): end for end in sorted(ends, reverse=True)}
        return sorted(end for following, end in distinct.items() if first < following < len(text))

    def _is_end(self, candidate: _Candidate) -> bool:
        _, before, word, stop, tail, after, following = candidate
        if not before or after.lstrip().startswith((",", ")")) or _is_inside_sentence(candidate):
            return False
        if not after[0].isspace():
            return not (stop == "." and self._is_abbreviation(word.lower())) and _lacks_a_space(candidate)
        if "?" not in stop and "!" not in stop and stop != ".":
            # "I" is capitalised anywhere, so it ends an ellipsis's sentence only if there is a fourth period.
            return following[:1].isupper() and (following != "I" or stop.count(".") > 3)
        is_abbreviation = stop == "." and self._is_abbreviation(word.lower())
        if following.isalpha() and following.islower():
            return not (is_abbreviation or _goes_on_in_lower_case(candidate))
        if is_abbreviation:
            return _ends_after_abbreviation(candidate)
        return not (stop == "." and not tail and _names_a_number(candidate))

    def _is_abbreviation(self, word: str) -> bool:
        """Tell whether the word is an initial or a known abbreviation, alone or as in `ex-gov`."""
        is_initial = len(word) == 1 and word.isalpha()
        return is_initial or word in self._abbreviations or word.rpartition("-")[2] in self._abbreviations


def _skip_space(text: str, at: int) -> int:
    return next(_VISIBLE.finditer(text, at)).start()


def _in_context(text: str, start: int, match: re.Match[str]) -> _Candidate:
    before = text[max(start, match.start() - _CONTEXT) : match.start()]
    word, following = _LAST_WORD.search(before[-30:]), _NEXT_WORD.match(text, match.end())
    return _Candidate(
        opening=text[start : min(start + _CONTEXT, match.end())],
        before=before,
        word=word.group().rpartition("--")[2].lstrip("'.-") if word else "",
        stop=match["stop"],
        tail=match["tail"],
        after=text[match.end() : match.end() + _CONTEXT],
        following=following[1] if following else "",
    )


def _is_list_number(text: str, start: int, match: re.Match[str], previous: str) -> bool:
    """Tell whether the candidate is the period of `2.` in a list. `previous` is how the sentence before starts."""
    if number := NUMBER.fullmatch(text, start, match.end()):
        # In `How many? 42. Good.` the number is an answer.
        is_answer = previous.endswith("?") and text[start - 2 : start] == "? " and not NUMBER.match(previous)
        return not is_answer or number["name"] == "1"
    # A list may also run on inside a sentence: `Bring: 1. A pen, 2. Paper.`
    inline = re.search(r"(:\s+1|[,;]\s+(?:and\s+|or\s+)?(\d\d?))\.\Z", text[max(start, match.end() - 20) : match.end()])
    if not inline or not inline[2]:
        return bool(inline)
    earlier = NUMBER.finditer(text, max(start, match.start() - _CONTEXT), match.start())
    return any(is_next(each["name"], inline[2]) for each in earlier)


def _is_inside_sentence(candidate: _Candidate) -> bool:
    """Tell whether the stop belongs to a quotation or a parenthesis, and the sentence around that goes on."""
    _, before, _, stop, tail, after, _ = candidate
    if before.rfind("(") > max(before.rfind(")"), 0):
        if ")" in tail:
            return stop != "." and not candidate.precedes_starter
        if _BRACKET_CLOSES.match(after):
            return True
    if not candidate.closes_quotation:
        return stop != "." and bool(_DASH_GOES_ON.match(after))
    speaker = _SPEAKER.match(after)
    if speaker and speaker["verb"] in SPEECH_VERBS:
        # A quotation that is followed by its speaker usually ends in a comma instead of a period.
        if stop == ".":
            return speaker["verb"] in ("said", "says", "say") and speaker["rest"].startswith(".")
        return not _OWN_OBJECT.match(speaker["rest"])
    return bool(_ATTRIBUTION.match(after))


def _lacks_a_space(candidate: _Candidate) -> bool:
    """Tell `arrived.Customer` from an ellipsis, a list's `1.Open`, and names like `Amazon.Com` or `java.util.List`."""
    _, before, word, stop, _, _, following = candidate
    if ".." in stop or "\u2026" in stop or before[-1].isspace() or before.rpartition("\n")[2].strip().isdecimal():
        return False
    is_name = "." in word or _lacks_vowels(word) or len(following) < 3 or following in _NAME_ENDINGS
    is_name |= word.isdecimal() and len(word) < 3 and not before.endswith(f"${word}")
    return candidate.precedes_starter or not is_name


def _goes_on_in_lower_case(candidate: _Candidate) -> bool:
    """Tell whether a word in lower case continues the sentence. Some people start their sentences with one."""
    word = candidate.word
    if candidate.closes_quotation or ")" in candidate.tail:
        return True
    if candidate.stop == "." and (word.lower() in BEFORE_NUMBERS - {"no"} or _lacks_vowels(word)):
        return True
    if candidate.stop == "." and _NUMERAL.search(candidate.before[-30:]):
        return True
    is_capitalised = next(filter(str.isalpha, candidate.opening), "").isupper()
    if not (is_capitalised and word) or _LOWER_CASE_START.match(candidate.after):
        return False
    may_be_abbreviation = word.lower() not in STARTERS and (len(word) <= _LONGEST_UNKNOWN or word.istitle())
    return candidate.stop != "." or may_be_abbreviation or bool(re.search(r"\d in\Z", candidate.before))


def _ends_after_abbreviation(candidate: _Candidate) -> bool:
    word, following = candidate.word, candidate.following
    if word.lower() in INTRODUCERS or (word in ("Dr", "Ms") and following in ("An", "Do", "He", "No", "So", "Who")):
        return False
    is_final = bool(_FINAL.search(candidate.before[-8:])) or bool(candidate.tail and ")" not in candidate.tail)
    is_final |= bool(_TIME_IN_CLAUSE.search(candidate.before[-60:])) and not _AFTER_TIME.match(candidate.after)
    is_name = following[:1].isalpha() and not following.islower() and not candidate.precedes_initial
    return candidate.precedes_starter or (is_final and is_name)


def _names_a_number(candidate: _Candidate) -> bool:
    """Tell whether the word is an abbreviation such as that of `Apt. 4`, rather than the end of a sentence."""
    word = candidate.word
    if not candidate.following[:1].isdigit():
        return word.istitle() and word.lower() in BEFORE_NUMBERS - {"no"} and bool(_LABEL.match(candidate.after))
    if word == "no" and _COUNTED.match(candidate.after):
        return False
    if NUMBER.match(candidate.after.lstrip()) and "\n" in candidate.after[:2]:
        return False
    is_short_name = word.istitle() and word.isalpha() and len(word) <= 4
    return word.lower() in BEFORE_NUMBERS or (
        (_lacks_vowels(word) or is_short_name) and not _COUNTED.match(candidate.after)
    )


def _lacks_vowels(word: str) -> bool:
    return bool(re.fullmatch(r"[B-DF-HJ-NP-TV-Zb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]+", word))


def find_abbreviations(sentences: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return a treebank's abbreviations: the words that occur repeatedly with a period, and less often without."""
    kept, bare = Counter[str](), Counter[str]()
    for words in sentences:
        kept.update(word[:-1].lower() for word in words[:-1] if word[-1] == "." and _ABBREVIATION.fullmatch(word))
        bare.update(map(str.lower, words))
    common = [word for word, count in kept.most_common() if count > max(1, bare[word]) and not DOTTED.fullmatch(word)]
    return tuple(sorted(common[:_MOST_ABBREVIATIONS]))
