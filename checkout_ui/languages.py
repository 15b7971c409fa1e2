"""Which language a browser gets, and the words of each."""

import re
from collections.abc import Iterator
from pathlib import Path

from babel.messages.pofile import read_po

CATALOGUE_FOLDER = Path(__file__).parent / "translations"
# The templates are written in the first.
LANGUAGES = ("en", "de", "es", "fr", "pt", "zh")

_WISH = re.compile(
    r"(?P<language>[a-z]{2,3})(-[a-z]{4})?(-(?P<region>[a-z]{2}|[0-9]{3}))?(-[a-z0-9]+)*"
    r"(;q=(?P<weight>[01](\.[0-9]*)?))?"
)


def choose_language(accept_language: str) -> tuple[str, str | None]:
    """The language, and the region that the browser asked for with it."""
    best = max(_wishes(accept_language), key=lambda wish: wish[0], default=None)
    return (LANGUAGES[0], None) if best is None else best[1:]


def _wishes(header: str) -> Iterator[tuple[float, str, str | None]]:
    for part in "".join(header.lower().replace("_", "-").split()).split(","):
        wish = _WISH.fullmatch(part)
        if wish and wish["language"] in LANGUAGES and (weight := float(wish["weight"] or 1)):
            yield weight, wish["language"], wish["region"] and wish["region"].upper()


def read_catalogue(language: str) -> dict[str, str]:
    """Straight from the .po file, so that there is nothing to compile."""
    if language == LANGUAGES[0]:
        return {}
    with (CATALOGUE_FOLDER / f"{language}.po").open("rb") as file:
        messages = read_po(file)
    return {str(each.id): str(each.string) for each in messages if each.id and each.string}
