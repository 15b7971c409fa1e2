"""Talking to a node of any family, and what can go wrong. Messages never hold its URL."""

import re
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from gateway.core.validation import without_login
from gateway.infra.net.outbound import HttpClient, NoReply, Reply

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 200 * 2**20
MAX_RETRY_AFTER_SECONDS = 600
QUOTA_EXHAUSTED = "the quota of the provider's plan is exhausted"
QUOTA_PAUSE_SECONDS = 15


class NodeError(Exception):
    """It did not give a usable answer this time."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class NodeTimeout(NodeError):
    """Asking again would take as long, so another node should be tried first."""


class Throttled(NodeError):
    """The provider wants fewer calls a second."""


class QuotaExhausted(NodeError):
    def __init__(self) -> None:
        super().__init__(QUOTA_EXHAUSTED, QUOTA_PAUSE_SECONDS)


class WrongNode(NodeError):
    """It answers, but does not fit the network's settings."""


async def fetch(
    client: HttpClient, url: str, body: bytes | None, headers: Mapping[str, str]
) -> Reply:
    url, login = _login_apart(url)
    try:
        reply = await client.request(
            url,
            body,
            {"accept-encoding": "gzip", **login, **headers},
            seconds=TIMEOUT_SECONDS,
            max_bytes=MAX_REPLY_BYTES,
        )
    except NoReply as error:
        raise (NodeTimeout if error.timed_out else NodeError)(str(error)) from None
    if not reply.complete:
        raise NodeError("the answer was cut short, or is too large")
    return reply


def _login_apart(url: str) -> tuple[str, dict[str, str]]:
    """aiohttp would send it as Latin-1, where a node has its UTF-8."""
    if (bare := without_login(url)) == url:
        return url, {}
    parts = urlsplit(url)
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return bare, {"authorization": f"Basic {b64encode(login).decode()}"}


def http_error(reply: Reply, default_wait_seconds: float = 0) -> NodeError:
    asked = reply.headers.get("retry-after", "")
    wait = int(asked) if re.fullmatch("[0-9]{1,9}", asked) else default_wait_seconds
    if reply.status == 402:
        return QuotaExhausted()
    if reply.status == 401:
        return NodeError("HTTP 401: it refuses the login or the key. Write a % in one as %25")
    kind = Throttled if reply.status == 429 else NodeError
    return kind(f"HTTP {reply.status}", min(wait, MAX_RETRY_AFTER_SECONDS))


def without_secrets(message: str, url: str) -> str:
    """A provider's error may repeat the key, which can be in any part of the URL."""
    for part in re.findall(r"[^/:@?&=.]{6,}", f"{url}/{unquote(url)}"):
        message = message.replace(part, "...")
    return "".join(filter(str.isprintable, message[:160]))
