"""What all HTML answers share."""

import gzip
import mimetypes
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from litestar import Request, Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath

from checkout_ui.reader import ENGLISH, Reader, reader_for
from checkout_ui.render import render_problem
from gateway.core.errors import NotFound
from gateway.core.text import harmless
from gateway.web.common.problems import describe

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    # A checkout's address is all it takes to see it, so other sites must not learn it.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)


def _policy_with(*directives: str) -> str:
    """Each takes the place of any with its name."""
    return "; ".join({d.split()[0]: d for d in (*_POLICY.split("; "), *directives)}.values())


def page(html: str, status: int = 200, also_allowed: Sequence[str] = ()) -> Response[str]:
    headers = {**HEADERS, "Content-Security-Policy": _policy_with(*also_allowed)}
    return Response(harmless(html), status_code=status, media_type="text/html", headers=headers)


def payer_page(
    request: Request[Any, Any, Any], html: str, status: int = 200, framed_by: Sequence[str] = ()
) -> Response[bytes]:
    """Compressed, which would leak from a page that had both a secret and a stranger's text."""
    body = harmless(html).encode()
    headers = {**HEADERS, "Vary": "Accept-Encoding, Accept-Language"}
    if framed_by:
        headers["Content-Security-Policy"] = _policy_with(f"frame-ancestors {' '.join(framed_by)}")
    if _takes_gzip(request):
        body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1, mtime=0), "gzip"
    return Response(body, status_code=status, media_type="text/html", headers=headers)


def reader_of(request: Request[Any, Any, Any]) -> Reader:
    return reader_for(_header(request, b"accept-language"))


def see_other(path: str) -> Response[str]:
    return Response("", status_code=303, headers={**HEADERS, "Location": path})


def static_files(*folders: Path) -> HTTPRouteHandler:
    """They are listed at the start and read once each, so no request's path reaches the disk."""
    files = {path.name: path for folder in folders for path in folder.glob("*")}

    @cache
    def content(name: str, packed: bool) -> bytes:
        plain = files[name].read_bytes()
        return gzip.compress(plain, compresslevel=6, mtime=0) if packed else plain

    @get("/static/{name:str}")
    async def static(request: Request[Any, Any, Any], name: FromPath[str]) -> Response[bytes]:
        if name not in files:
            raise NotFound("file")
        headers = {"Cache-Control": "max-age=86400", "Vary": "Accept-Encoding"}
        if packed := _takes_gzip(request):
            headers["Content-Encoding"] = "gzip"
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return Response(content(name, packed), media_type=media_type, headers=headers)

    return static


def problem_page(
    base_path: str, *, translated: bool = False
) -> Callable[[Request[Any, Any, Any], Exception], Response[str]]:
    def handle(request: Request[Any, Any, Any], error: Exception) -> Response[str]:
        problem, headers = describe(error)
        reader = reader_of(request) if translated else ENGLISH
        response = page(render_problem(base_path, problem.status, reader), problem.status)
        if wait := headers.get("Retry-After"):
            response.set_header("Retry-After", wait)
        if translated and problem.status >= 500:
            # With no script, a payer's page that was waiting would otherwise stop here for good.
            response.set_header("Refresh", "10")
        return response

    return handle


def _takes_gzip(request: Request[Any, Any, Any]) -> bool:
    return bool(_GZIP.search(_header(request, b"accept-encoding")))


def _header(request: Request[Any, Any, Any], wanted: bytes) -> str:
    """Cut short, as what is made of it is cached."""
    for name, value in request.scope["headers"]:
        if name == wanted:
            return value[:200].decode("latin-1")
    return ""
