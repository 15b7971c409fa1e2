"""The dashboard: sign in, and see a store's latest payments. It changes nothing."""

from typing import Any

from jinja2 import PackageLoader
from litestar import Request, Response, Router, get, post

from checkout_ui.render import environment
from gateway.core import clock
from gateway.core.errors import Unauthorized
from gateway.payments.listing import payment_ids
from gateway.payments.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores import sign_ins
from gateway.stores.stores import load_store
from gateway.web import inputs
from gateway.web.pages import page, problem_page, see_other
from gateway.web.services import Services

COOKIE = "tillwatch"
LATEST = 50

_templates = environment(PackageLoader("gateway.web"))


def dashboard_router(services: Services) -> Router:
    home = f"{services.base_path}/dashboard"

    def render(template: str, status: int = 200, **values: object) -> Response[str]:
        html = _templates.get_template(template).render(base=services.base_path, **values)
        return page(html, status)

    @get("/")
    async def overview(request: Request[Any, Any, Any]) -> Response[str]:
        async with services.database.unit() as unit:
            token = request.cookies.get(COOKIE, "")
            for store_id in await sign_ins.stores_of(unit, token, clock.now()):
                ids = await payment_ids(unit, store_id, None, LATEST)
                payments = await services.payments.show(unit, store_id, ids)
                store = await load_store(unit, store_id)
                wallets = await describe_wallets(unit, store, services.catalog)
                short = [each for each in wallets if (each.gap_limit or 0) > USUAL_GAP_LIMIT]
                return render("payments.html", store=store, payments=payments, gap_warnings=short)
        return render("sign_in.html", email="", fault=None)

    @post("/sign-in")
    async def sign_in(request: Request[Any, Any, Any]) -> Response[str]:
        form = inputs.form_fields(await request.body())
        email, password = form.get("email", ""), form.get("password", "")
        try:
            token = await sign_ins.sign_in(services.database, email, password, clock.now())
        except Unauthorized as refusal:
            return render("sign_in.html", 401, email=email, fault=refusal.detail)
        response = see_other(home)
        secure = services.settings.public_url.startswith("https")
        response.set_cookie(
            COOKIE, token, path=home, httponly=True, secure=secure, samesite="strict"
        )
        return response

    @post("/sign-out")
    async def sign_out(request: Request[Any, Any, Any]) -> Response[str]:
        async with services.database.unit() as unit:
            await sign_ins.sign_out(unit, request.cookies.get(COOKIE, ""))
        return see_other(home)

    return Router(
        "/dashboard",
        route_handlers=[overview, sign_in, sign_out],
        exception_handlers={Exception: problem_page(services.base_path)},
    )
