"""Serves the docs of this very version, and the API reference. Each page is made at first use."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from litestar import Request, Response, Router, get
from litestar.params import FromPath
from markupsafe import Markup

from checkout_ui.render import environment
from gateway.infra.host import docs
from gateway.web.api.openapi import openapi_document
from gateway.web.api.routes import OPERATIONS, PREFIX
from gateway.web.common.pages import payer_page, problem_page, see_other
from gateway.web.common.services import Services
from gateway.web.manual.reference import Reference

MANUAL_STATIC = Path(__file__).parent / "static"
REFERENCE = "api-reference"


@cache
def _templates() -> Environment:
    from gateway.web.manual.markdown import render_line

    templates = environment(PackageLoader("gateway.web.manual"))
    templates.filters["markdown"] = lambda text: Markup(render_line(text))
    styles = (MANUAL_STATIC / "manual.css").read_bytes()
    templates.globals["manual_version"] = hashlib.sha256(styles).hexdigest()[:10]
    return templates


def manual_router(services: Services) -> Router:
    base, public_url = services.base_path, services.settings.public_url

    @cache
    def html_of(name: str) -> str:
        from gateway.web.manual.markdown import render_page

        if name == REFERENCE:
            reference = Reference(openapi_document(OPERATIONS, PREFIX, public_url))
            values = {"reference": reference, "document_url": f"{public_url}{PREFIX}/openapi.json"}
            return _templates().get_template("reference.html").render(values, base=base)
        text = docs.read_page(name)
        template = _templates().get_template("page.html")
        return template.render(base=base, title=docs.title_of(text), page=render_page(text))

    @get("/")
    async def index() -> Response[str]:
        return see_other(f"{base}/docs/{docs.INDEX}")

    @get("/{name:str}")
    async def show(request: Request[Any, Any, Any], name: FromPath[str]) -> Response[bytes]:
        return payer_page(request, html_of(name))

    return Router(
        "/docs", route_handlers=[index, show], exception_handlers={Exception: problem_page(base)}
    )
