"""A refund's claim link, where the payer says which address it goes to."""

from typing import Any

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath

from checkout_ui.render import render_refund
from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.stores.stores import load_store
from gateway.web import inputs
from gateway.web.checkout_view import refund_view
from gateway.web.pages import page, problem_page, reader_of, see_other
from gateway.web.public_limits import PublicLimits
from gateway.web.services import Services


def _sentence(detail: str) -> str:
    """From "address: is mistyped", or "address: the address has ..."."""
    cause = detail.partition(": ")[2]
    return (
        f"It {cause}." if cause.startswith(("is ", "has ", "must ")) else f"{cause.capitalize()}."
    )


def refund_router(services: Services, limits: PublicLimits) -> Router:
    payouts = services.payouts

    async def claim_page(
        request: Request[Any, Any, Any], token: str, typed: str = "", fault: str | None = None
    ) -> Response[str]:
        async with services.database.unit() as unit:
            stored = await payouts.find_claim(unit, token)
            (refund,) = await payouts.show(unit, [stored])
            view = refund_view(refund, await load_store(unit, stored.store_id), services.catalog)
        view.typed, view.fault = typed, fault
        # Not compressed, as it has both the link's secret and what was typed.
        html = render_refund(services.base_path, token, view, reader_of(request))
        return page(html, 400 if fault else 200)

    @get("/{token:str}")
    async def show(request: Request[Any, Any, Any], token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        return await claim_page(request, inputs.path_id(token))

    @post("/{token:str}")
    async def claim(request: Request[Any, Any, Any], token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        token, typed = (
            inputs.path_id(token),
            inputs.form_fields(await request.body()).get("address", ""),
        )
        try:
            await services.database.run(lambda unit: payouts.claim(unit, token, typed, clock.now()))
        except Invalid as refusal:
            return await claim_page(request, token, typed, _sentence(refusal.detail))
        return see_other(f"{services.base_path}/refund/{token}")

    return Router(
        "/refund",
        route_handlers=[show, claim],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )
