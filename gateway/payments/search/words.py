"""What is looked for, given what a person has typed or pasted. No I/O."""

import re
import unicodedata
from functools import cache

MAX_LENGTH = 2000
INVISIBLE = "\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"

_UNSEEN = re.compile(f"[\x00{INVISIBLE}]")
_SPACES = re.compile("[\t ]{2,}|\t")
_AROUND = " #\"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb()[]<>.,;:\u2026"
# Each has the word that is meant as its group. The first that fits is taken.
_WRAPPINGS = [
    re.compile(pattern)
    for pattern in (
        r"[^<]*<([^<> ]+@[^<> ]+)",
        r"mailto:([^? ]+)\S*",
        # A token's payment link begins with the token's own address.
        r"[a-z]+:\S*[?&]address=(\w{20,})\S*",
        r"[a-z]+:(?:pay-)?(\w{20,})\S*",
        # A checkout's, the dashboard's or an explorer's link.
        r"(?:https?://|[\w.-]+\.[a-z]+/)\S*(?<!\w)(\w{26,})(?:[/?#&]\S*)?",
        r"(?:order|invoice|payment)(?: no\.?| number)?:? #?(?=\S*\d)(\S{4,})",
    )
]
# As wallets and explorers shorten an address or a hash.
_SHORTENED = re.compile(r"(\w{3,}) ?(?:\u2026|\.\.\.) ?(\w{3,})")


def folded(text: str) -> str:
    """In the one letter case that is searched, whatever the database's locale is."""
    return text.lower() if text.isascii() else text.translate(_foldings())


def as_searched(text: str) -> str:
    """The one form of both what is stored and what is typed. `finding` has it in SQL too."""
    return _SPACES.sub(" ", _UNSEEN.sub("", folded(unicodedata.normalize("NFC", text))))


def pieces_of(typed: str) -> list[str]:
    """What a payment's text must have, in this order. Each is a part of what was typed, so
    whatever has the whole of that is found too."""
    text = " ".join(as_searched(typed).split())
    text = text[:MAX_LENGTH].strip(_AROUND) or text[:MAX_LENGTH]
    text = next((found[1] for each in _WRAPPINGS if (found := each.fullmatch(text))), text)
    shortened = _SHORTENED.fullmatch(text)
    # Some networks write their hashes with 0x and some without, and explorers do as they please.
    pieces = shortened.groups() if shortened else [text]
    return [re.sub("^0x(?=[0-9a-f]{6,}$)", "", piece) for piece in pieces if piece]


def other_cases(text: str) -> dict[str, str]:
    """The letters outside ASCII that are folded to one in `text`."""
    return {other: letter for letter in set(text) for other in _unfoldings().get(letter, "")}


@cache
def _foldings() -> dict[int, str]:
    table = {}
    for letter in map(chr, range(0x10000)):
        upper = letter.upper()
        if (lower := (upper if len(upper) == 1 else letter).lower()[0]) != letter:
            table[ord(letter)] = lower
        elif letter.isspace() and not letter.isascii():
            table[ord(letter)] = " "
    return table


@cache
def _unfoldings() -> dict[str, str]:
    table: dict[str, str] = {}
    for code, letter in _foldings().items():
        if code > 0x7F:
            table[letter] = table.get(letter, "") + chr(code)
    return table
