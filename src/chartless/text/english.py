"""The English words that sentence and word splitting need to know. All are in lower case, with no final period."""

import re
from collections.abc import Iterable


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Abbreviations that introduce what follows them, so that they never end a sentence.
INTRODUCERS = _words(
    "adm amb capt cdr cf cmdr comdr cpl e.g fr hon i.e insp lieut lt maj messrs mlle mme mr mrs msgr mx p.p.s p.s pfc "
    "pres prof pvt sgt sra supt viz vs"
)
# Abbreviations that end a sentence only before one of the `STARTERS`.
ABBREVIATIONS = INTRODUCERS | _words(
    "al approx apr assn assoc asst atty aug ave bldg blvd brig bros ca calif ch co col corp dec dept dr drs ed eds eq "
    "eqs esp esq etc feb fig figs fla ft gen gov govt inc intl jan jr jul jun ltd mfg ms mt natl nos nov oct ph.d pp "
    "rd ref refs rep reps rev sen sens sep sept sp spp sr st ste suppl univ vol vols "
    "mon tue tues thu thur thurs fri"
)
# Abbreviations that are also words, or that often end a sentence. Before a number they do not end one.
BEFORE_NUMBERS = _words(
    "app apt art avg c chap def est ex ext max min no op p par para prop pt reg rm sec sect stat tab tel ver"
)
# Words that are capitalised only when they start a sentence.
STARTERS = _words(
    "a about according after afterwards again all also although an and another any anyone anyway are as at because "
    "before besides both but by can could despite did do does during each even eventually every everybody everyone "
    "everything few finally for fortunately from furthermore had has have he hence her here his how however i if in "
    "indeed instead is it its just last later let like many maybe meanwhile more moreover most much my neither never "
    "nevertheless next no nobody none nor not nothing now of oh on once one only or other others otherwise our "
    "perhaps please several she should since so some somebody someone something sometimes soon still such suddenly "
    "thank thanks that the their then there therefore these they this those though thus to today tomorrow "
    "unfortunately unless unlike until was we well were what when where whether which while who why with within "
    "without would yes yesterday yet you your"
)
# Words that fill English text, and their like in other languages that are written in ASCII letters.
COMMONEST = _words("and are be but by from have it not of she that the they this to was were which with you")
FOREIGN = _words(
    "af ang att auf av avec bir che com con dan dans das de dei del della dem den der des det di die du een ei ein "
    "eine el elle en es est et het ich ik il ile ini ist itu ja je jest kwa la las le les los mga mit na ne ng nicht "
    "nie niet och og oli ovat para pas per por pour que qui sa se sich sie som sont su sur um uma un una und une "
    "untuk van ve voor von wird ya yang za ze zijn zu"
)
# The stems of verbs that report speech, as in `"Why?" Tom asked`.
_SPEECH_STEMS = (
    "add admit admitt agree announce answer ask bark begg bellow blurt breathe call challenge chuckle complain "
    "continue counter crie declare demand echo enquire exclaim explain gasp giggle groan growl grumble grunt hiss "
    "holler howl inquire insist interject interrupt joke laugh moan mumble murmur muse mutter object observe offer "
    "order pant persist plead press prompt protest querie question recall remark repeat replie respond retort roar "
    "scoff scream shout shriek sigh snap snapp snarl sneer sobb squeal stammer suggest tease urge venture wail warn "
    "whimper whine whisper wonder yell bawl boom croak quipp screech snort splutter sputter squeak yelp"
)
SPEECH_VERBS = (
    _words("began cry reply said say says thinks thought told wrote writes")
    | {"wanted to know"}
    | {form for stem in _SPEECH_STEMS.split() for form in (stem, f"{stem}s", f"{stem.removesuffix('e')}ed")}
)
# Letters with periods between them, as in `U.S` and `e.g`.
DOTTED = re.compile(r"[^\W\d](?:\.-?[^\W\d])+")


class Abbreviations(frozenset[str]):
    """The English abbreviations, any dotted form such as `u.s`, and the given words."""

    def __new__(cls, words: Iterable[str] = ()) -> "Abbreviations":
        return super().__new__(cls, [*ABBREVIATIONS, *words])

    def __contains__(self, word: object) -> bool:
        return super().__contains__(word) or bool(DOTTED.fullmatch(str(word)))
