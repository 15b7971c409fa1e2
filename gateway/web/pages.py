"""What all HTML answers share."""

from collections.abc import Callable
from typing import Any

from litestar import Request, Response

from checkout_ui.render import render_problem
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


def problem_page(base_path: str) -> Callable[[Request[Any, Any, Any], Exception], Response[str]]:
    def handle(_: Request[Any, Any, Any], error: Exception) -> Response[str]:
        problem, _headers = describe(error)
        return page(render_problem(base_path, problem.status), problem.status)

    return handle
