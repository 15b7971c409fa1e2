"""Errors as RFC 9457 problem documents."""

import logging
import time
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException
from msgspec import Struct

from gateway.core.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    Throttled,
    Unauthorized,
    Unavailable,
)
from gateway.infra.db.database import OUTAGE, first_line
from gateway.infra.db.unit import LostRace

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
MAX_BODY_BYTES = 64 * 1024

_TOO_LARGE = f"body: is over the limit, which for all but uploads is {MAX_BODY_BYTES} bytes"

_STATUS: dict[type[Refusal], int] = {
    Invalid: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    Throttled: 429,
    Unavailable: 503,
}


class Problem(Struct):
    type: str
    title: str
    status: int
    code: str
    detail: str


@lru_cache(maxsize=16)
def _log_once(cause: str, _second: int) -> None:
    """A line for each request would add to an overload, and fill the disk."""
    log.warning("A request was turned away: %s", cause)


def describe(error: Exception) -> tuple[Problem, dict[str, str]]:
    """The problem, and the headers that go with it."""
    headers = {}
    if isinstance(error, (*OUTAGE, LostRace)):
        _log_once(first_line(error), int(time.monotonic()))
        error = Unavailable("unavailable", "The gateway cannot answer just now. Try again.", 1)

    if isinstance(error, Refusal):
        status = next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
        code, detail = error.code, error.detail
        if error.retry_after_seconds:
            headers["Retry-After"] = str(error.retry_after_seconds)
        if status == 401:
            headers["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, HTTPException) and error.status_code == 413:
        status, code, detail = 413, "body_too_large", _TOO_LARGE
    elif isinstance(error, HTTPException) and error.status_code < 500:
        status, detail = error.status_code, error.detail
        code = HTTPStatus(status).name.lower()
        headers.update(error.headers or {})
    else:
        log.error("A request failed", exc_info=error)
        status, code, detail = 500, "internal_error", "The gateway failed. Its log says why."
    return Problem("about:blank", HTTPStatus(status).phrase, status, code, detail), headers


def problem_response(_: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    problem, headers = describe(error)
    body = msgspec.json.encode(problem)
    return Response(body, status_code=problem.status, media_type=MEDIA_TYPE, headers=headers)
