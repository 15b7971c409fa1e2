"""A payment link's page. Only its button makes a payment, so a link preview makes none."""

from typing import Any

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath

from checkout_ui.render import render_link
from gateway.core import clock
from gateway.core.errors import Invalid, Unavailable
from gateway.core.money import TwoReadings, read_typed
from gateway.infra.database import Unit
from gateway.payments.links import Link, find_link
from gateway.stores.stores import Store, load_store
from gateway.web import inputs
from gateway.web.checkout_view import link_view
from gateway.web.pages import payer_page, problem_page, reader_of, see_other
from gateway.web.public_limits import PublicLimits
from gateway.web.services import Services


def link_router(services: Services, limits: PublicLimits) -> Router:
    async def find(link_id: str) -> tuple[Link, Store]:
        async with services.database.unit() as unit:
            link = await find_link(unit, inputs.path_id(link_id))
            return link, await load_store(unit, link.store_id)

    def form_page(
        request: Request[Any, Any, Any],
        link: Link,
        store: Store,
        refused: str | None = None,
        fault: Invalid | None = None,
    ) -> Response[bytes]:
        view = link_view(link, store)
        view.refused_amount = refused
        if isinstance(fault, TwoReadings):
            view.readings = fault.thousands, fault.fraction
        status = 410 if not link.active else 200 if refused is None else 400
        html = render_link(services.base_path, view, reader_of(request))
        return payer_page(request, html, status)

    @get("/{link_id:str}")
    async def show(request: Request[Any, Any, Any], link_id: FromPath[str]) -> Response[bytes]:
        limits.admit(request.scope)
        return form_page(request, *await find(link_id))

    @post("/{link_id:str}")
    async def start(request: Request[Any, Any, Any], link_id: FromPath[str]) -> Response[Any]:
        client = limits.admit(request.scope)
        typed = inputs.form_fields(await request.body()).get("amount", "")
        link, store = await find(link_id)
        if not link.active:
            return form_page(request, link, store)
        units = link.currency, reader_of(request).sign_of(link.currency)

        async def create(unit: Unit) -> str:
            now = clock.now()
            order = link.order(link.amount or read_typed("amount", typed, *units))
            await limits.count_payment(unit, client, link.id, now)
            return (await services.payments.create(unit, store, order, now)).reference_id

        try:
            return see_other(f"{services.base_path}/pay/{await services.database.run(create)}")
        except Invalid as refusal:
            if link.amount is None and refusal.detail.startswith("amount:"):
                return form_page(request, link, store, typed, refusal)
            # The store has stopped taking the link's currency, which the payer cannot mend.
            raise Unavailable("unavailable", refusal.detail) from None

    return Router(
        "/link",
        route_handlers=[show, start],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )
