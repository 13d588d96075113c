"""Regular expressions for tokens that contain punctuation: addresses, dashes, citation marks and emoticons."""

_IN_ADDRESS = r"""[^\s<>()\[\]{}"\u00ab\u00bb\u2014\u201c\u201d\u2026\u3001\u3002\uff0c]"""
# A bracket belongs to an address if it is closed there, as in `/wiki/Owl_(bird)`, unless it is a citation mark.
_BRACKETED = (
    rf"\((?:{_IN_ADDRESS}|\({_IN_ADDRESS}{{0,200}}+\)){{0,200}}+\)"
    rf"|(?<![.,;])\[{_IN_ADDRESS}{{0,200}}+\]|\{{{_IN_ADDRESS}{{0,200}}+\}}"
)
_HOST = r"(?:[a-z\d][a-z\d-]{0,62}\.){1,6}(?:com|org|net|edu|gov|info|io|[a-z]{2}(?=/[a-z\d]))\b"
_REST = rf"(?:{_IN_ADDRESS}|{_BRACKETED}){{0,2000}}(?:[\w/=+~]|(?<!-)-(?!-)|{_BRACKETED})"
WEB_ADDRESS = rf"\b(?i:[a-z]{{2,10}}://|www\.|doi:|mailto:){_REST}|(?<![\w.@-]){_HOST}(?:/(?:{_REST})?)?"
MAIL_ADDRESS = r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64}){1,8}"
DASH = r"(?:--++|[\u2013-\u2015]++)"

# What may follow a sentence's period: `[4]`, `[citation needed]`, a dagger, superscript digits, or plain digits that
# were superscripts before the text lost its formatting.
CITATION = (
    r"\[[^\[\]\n]{1,30}\](?::\s?\d{1,4})?|\(\d[\d,\-\u2013 ]{0,20}\)"
    r"|[\u2020\u2021]|[\u00b2\u00b3\u00b9\u2070\u2074-\u2079][,\u207b]?"
    r"|(?:(?<=[a-z]{4}\.)|(?<=\.[\"\u201d]))\d{1,3}(?:[,\-\u2013]\d{1,3}){0,9}(?= [A-Z]|\Z)"
)
_PICTURE = r"[\u2600-\u2668\u2670-\u27bf\u2b50\U0001f300-\U0001faff]"
EMOTICON = (
    r"(?<![^\s.?!])(?:[:;]-?[()DPp]|<3)(?![\w()])"
    # Joiners, skin tones and variation selectors make one emoji of several characters.
    rf"|{_PICTURE}(?:[\ufe0f\U0001f3fb-\U0001f3ff]|\u200d{_PICTURE})*+"
)
