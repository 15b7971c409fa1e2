"""An endpoint's URL often holds what lets a caller into the shop, which few may read."""

import re
from urllib.parse import unquote, urlsplit

from gateway.core.validation import without_login

MASK = "***"

# Shorter ones guard nothing, and would match ordinary words of a reply.
_MIN_SECRET_LENGTH = 6
_QUERY_VALUE = re.compile(r"(?:(?<=[?&])[\w.\[\]-]{1,24}=(?=[^=&])|(?<=[?&]))(?P<secret>[^&]+)")
# Chat and automation services put the token in the path: a long part that is not plain words.
_PATH_TOKEN = re.compile(r"(?<=/)(?=[^/]*[0-9A-Z])[^/]{16,}")


def masked(url: str) -> str:
    """Without its login, the values in its query, and what looks like a token in its path."""
    start, path, query = _parts(url)
    query = _QUERY_VALUE.sub(lambda pair: pair[0].removesuffix(pair["secret"]) + MASK, query)
    return start + _PATH_TOKEN.sub(MASK, path) + query


def without_secrets_of(url: str, reply: str) -> str:
    """Servers repeat the URL in their error pages and redirects."""
    _, path, query = _parts(url)
    found = [pair["secret"] for pair in _QUERY_VALUE.finditer(query)]
    found += [*_PATH_TOKEN.findall(path), urlsplit(url).password or ""]
    for secret in sorted({*found, *map(unquote, found)}, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            reply = reply.replace(secret, MASK)
    return reply


def _parts(url: str) -> tuple[str, str, str]:
    address, mark, query = without_login(url).partition("#")[0].partition("?")
    scheme, slashes, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    return scheme + slashes + host, slash + path, mark + query
