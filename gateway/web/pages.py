"""What all HTML answers share."""

import mimetypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from litestar import Request, Response, get
from litestar.handlers import HTTPRouteHandler

from checkout_ui.render import render_problem
from gateway.core.errors import NotFound
from gateway.web.problems import describe

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # A checkout's address is all it takes to see it, so other sites must not learn it.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def page(html: str, status: int = 200) -> Response[str]:
    return Response(html, status_code=status, media_type="text/html", headers=HEADERS)


def see_other(path: str) -> Response[str]:
    return Response("", status_code=303, headers={**HEADERS, "Location": path})


def static_files(*folders: Path) -> HTTPRouteHandler:
    """They are few and small, so they are read once, and no request's path reaches the disk."""
    files = {path.name: path.read_bytes() for folder in folders for path in folder.iterdir()}

    @get("/static/{name:str}")
    async def static(name: str) -> Response[bytes]:
        if name not in files:
            raise NotFound("file")
        headers = {"Cache-Control": "max-age=86400"}
        return Response(files[name], media_type=mimetypes.guess_type(name)[0], headers=headers)

    return static


def problem_page(base_path: str) -> Callable[[Request[Any, Any, Any], Exception], Response[str]]:
    def handle(_: Request[Any, Any, Any], error: Exception) -> Response[str]:
        problem, _headers = describe(error)
        return page(render_problem(base_path, problem.status), problem.status)

    return handle
