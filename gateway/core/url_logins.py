"""Reads a URL into which an operator has pasted a password as it is."""

import re
from urllib.parse import quote, unquote, urlsplit

from gateway.core.errors import Invalid
from gateway.core.validation import HOW_TO_ESCAPE, check_url

# A host has no @, so the password runs to the last one.
_WITH_LOGIN = re.compile(r"(?P<user>[\w+]+://[^:/?#\[]*:)(?P<password>.*)(?P<host>@.*)", re.DOTALL)
_IN_A_QUERY = re.compile(r"\?\w+=")
_LIKE_A_HOST = re.compile(r"@(localhost|[^/?#]*[.:])")


def check_own_url(field: str, url: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    return check_url(field, with_password_escaped(field, url), schemes)


def with_password_escaped(field: str, url: str) -> str:
    """One that is escaped already stays as it is."""
    url = url.strip()
    if not (parts := _WITH_LOGIN.fullmatch(url)):
        return url
    password = parts["password"]
    if not re.search("[/?#]", password):
        password = _unescaped(password)
    elif _has_a_host(url):
        # As in http://node:8545/key@a.b, where the login may as well be node:8545/key.
        if _LIKE_A_HOST.match(parts["host"]) and not _IN_A_QUERY.search(password):
            raise Invalid(field, f"it is not clear where the password ends. {HOW_TO_ESCAPE}")
        return url
    return f"{parts['user']}{quote(password, safe='', errors='surrogateescape')}{parts['host']}"


def _unescaped(password: str) -> str:
    try:
        return unquote(password, errors="strict")
    except UnicodeDecodeError:
        return password


def _has_a_host(url: str) -> bool:
    """When read by the standard, for which a /, a ? or a # ends the host."""
    try:
        parts = urlsplit(url)
        return bool(parts.hostname and (parts.port or parts.password is not None))
    except ValueError:
        return False
