"""A payment link's page. Only its button makes a payment, so a link preview makes none."""

from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath

from checkout_ui.render import render_link
from gateway.core import clock
from gateway.core.errors import Invalid, Unavailable
from gateway.core.money import TwoReadings, parse_amount, read_typed
from gateway.infra.db.database import Unit
from gateway.infra.requests.idempotency import IdempotentRequest
from gateway.payments.links import Link, find_link
from gateway.payments.orders import decimals_of
from gateway.stores.stores import Store, load_store
from gateway.stores.tokens import digest_of
from gateway.web.common import inputs
from gateway.web.common.pages import payer_page, problem_page, reader_of, see_other
from gateway.web.common.services import Services
from gateway.web.payer.checkout_view import link_view
from gateway.web.payer.public_limits import PublicLimits


def link_router(services: Services, limits: PublicLimits) -> Router:
    async def find(unit: Unit, link_id: str) -> tuple[Link, Store]:
        link = await find_link(unit, inputs.path_id(link_id))
        return link, await load_store(unit, link.store_id)

    async def read_amount(
        unit: Unit, request: Request[Any, Any, Any], link: Link, store: Store, typed: str
    ) -> Decimal:
        currency = link.currency
        amount = read_typed("amount", typed, currency, reader_of(request).sign_of(currency))
        decimals = await decimals_of(unit, services.payments.offers, store, currency)
        return parse_amount(amount, decimals, currency)

    @get("/{link_id:str}")
    async def show(request: Request[Any, Any, Any], link_id: FromPath[str]) -> Response[bytes]:
        limits.admit(request.scope)
        query = inputs.form_fields(request.scope["query_string"])
        async with services.database.unit() as unit:
            link, store = await find(unit, link_id)
            view, typed = link_view(link, store), query.get("amount", "")
            if "refused" in query and link.amount is None:
                try:
                    await read_amount(unit, request, link, store, typed)
                except Invalid as refusal:
                    view.refused_amount = typed
                    if isinstance(refusal, TwoReadings):
                        view.readings = refusal.thousands, refusal.fraction
        status = 410 if not link.active else 200 if view.refused_amount is None else 400
        html = render_link(services.base_path, view, reader_of(request))
        return payer_page(request, html, status)

    @post("/{link_id:str}")
    async def start(request: Request[Any, Any, Any], link_id: FromPath[str]) -> Response[str]:
        client, form = limits.admit(request.scope), inputs.form_fields(await request.body())
        here, typed = f"/link/{inputs.path_id(link_id)}", form.get("amount", "")
        # With the amount, as a payer who goes back and types another wants a new payment.
        key = "key" in form and digest_of(f"{here} {form['key']} {typed}")

        async def create(unit: Unit) -> str:
            """The path to go on to."""
            (link, store), now = await find(unit, link_id), clock.now()
            once = IdempotentRequest(services.vault, store.id, key, here) if key else None
            if once and (first := await once.first_answer(unit, now)):
                return first.decode()
            if not link.active:
                return here
            order = link.order(link.amount or await read_amount(unit, request, link, store, typed))
            await limits.count_payment(unit, client, link.id, now)
            path = f"/pay/{(await services.payments.create(unit, store, order, now)).reference_id}"
            if once:
                once.remember(unit, path.encode(), now)
            return path

        try:
            path = await services.database.run(create)
        except Invalid as refusal:
            if not refusal.detail.startswith("amount:"):
                # The store has stopped taking the link's currency, which the payer cannot mend.
                raise Unavailable("unavailable", refusal.detail) from None
            path = f"{here}?{urlencode({'refused': 1, 'amount': typed[:101]})}"
        return see_other(services.base_path + path)

    return Router(
        "/link",
        route_handlers=[show, start],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )
