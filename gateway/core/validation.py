"""Turns plain data into typed structs, and msgspec's errors into a field and a cause."""

import re
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from gateway.core.errors import Invalid

T = TypeVar("T")

_LOCATED = re.compile(r"(?P<cause>.*?)(?: - at `(?:key` in `)?\$\.?(?P<path>.*)`)?", re.DOTALL)
_ABOUT_FIELD = re.compile(r"Object (?P<fault>contains unknown|missing required) field `(.*)`")
_UNSAFE_IN_URL = re.compile(r"[\x00-\x20\x7f\\]")
_HAS_UNESCAPED_PASSWORD = re.compile(r"https?://[^:/?#]*:(?![0-9]+[/?#]).*[/?#\[\]\\ ].*@")
HOW_TO_ESCAPE = "In a password, write / as %2F, ? as %3F, # as %23, @ as %40 and % as %25"


def convert(data: object, shape: type[T], where: str = "", *, from_text: bool = False) -> T:
    """`from_text` lets "8" stand for 8, as environment variables and query strings need."""
    try:
        return msgspec.convert(data, shape, strict=not from_text)
    except msgspec.ValidationError as error:
        located = _LOCATED.fullmatch(str(error))
        cause, path = (located["cause"], located["path"]) if located else (str(error), None)
        field = None
        if about := _ABOUT_FIELD.fullmatch(cause):
            field = about[2][:100]
            cause = "is required" if about["fault"] == "missing required" else "unknown field"
        name = ".".join(part for part in (where, path, field) if part)
        raise Invalid(name or "body", cause[0].lower() + cause[1:].replace("`", "")) from None


def check_url(field: str, url: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    """The URL without surrounding spaces. Errors never repeat it, as it may hold a key."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or _UNSAFE_IN_URL.search(url):
        if _HAS_UNESCAPED_PASSWORD.match(url):
            raise Invalid(
                field, f"its password has a character that needs escaping. {HOW_TO_ESCAPE}"
            )
        beginnings = " or ".join(f"{scheme}://" for scheme in schemes)
        raise Invalid(field, f"must be a URL that begins with {beginnings} and has no spaces")
    return url


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)
