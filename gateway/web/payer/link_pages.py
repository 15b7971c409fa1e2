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
from gateway.infra.db.unit import Unit
from gateway.infra.requests.idempotency import IdempotentRequest
from gateway.payments.links import Link, find_link
from gateway.payments.orders import MAX_LIFETIME_SECONDS, decimals_of
from gateway.payments.records.loading import load_shown
from gateway.payments.rules.quoting import still_owed
from gateway.stores.accounts import clean_email
from gateway.stores.stores import Store, load_store
from gateway.stores.tokens import digest_of
from gateway.web.common import inputs
from gateway.web.common.pages import payer_page, problem_page, reader_of, see_other
from gateway.web.common.services import Services
from gateway.web.payer.checkout_view import link_view
from gateway.web.payer.public_limits import PublicLimits

# The payment that a link last made for this browser.
COOKIE = "tillwatch_payment"


def link_router(services: Services, limits: PublicLimits) -> Router:
    # In the modal it is a third party's cookie, which a browser keeps only on these terms.
    is_secure = services.settings.public_url.startswith("https")
    reach = "Secure; SameSite=None; Partitioned" if is_secure else "SameSite=Lax"
    cookie_terms = f"Max-Age={MAX_LIFETIME_SECONDS}; HttpOnly; {reach}"

    async def find(unit: Unit, link_id: str) -> tuple[Link, Store]:
        link = await find_link(unit, inputs.path_id(link_id))
        return link, await load_store(unit, link.store_id)

    async def read_amount(
        unit: Unit, request: Request[Any, Any, Any], link: Link, store: Store, typed: str
    ) -> Decimal:
        if link.amount:
            return link.amount
        currency = link.currency
        amount = read_typed("amount", typed, currency, reader_of(request).sign_of(currency))
        decimals = await decimals_of(unit, services.payments.offers, store, currency)
        return parse_amount(amount, decimals, currency)

    async def unfinished(unit: Unit, request: Request[Any, Any, Any], link: Link) -> str | None:
        """The path of the payment that this browser has paid part of, and can still finish."""
        payment_id = request.cookies.get(COOKIE, "")
        for shown in await load_shown(unit, [payment_id]) if payment_id.isidentifier() else ():
            payment = shown.payment
            is_begun = payment.invoice_id == link.id and (payment.filled or payment.confirming)
            is_payable = payment.is_open and clock.now() < payment.expires_at
            if is_begun and is_payable and still_owed(payment):
                return f"/pay/{payment.id}"
        return None

    @get("/{link_id:str}")
    async def show(request: Request[Any, Any, Any], link_id: FromPath[str]) -> Response[Any]:
        limits.admit(request.scope)
        query = inputs.form_fields(request.scope["query_string"])
        async with services.database.unit() as unit:
            link, store = await find(unit, link_id)
            if path := await unfinished(unit, request, link):
                return see_other(services.base_path + path)
            view = link_view(link, store)
            if "refused" in query:
                view.typed_amount = typed = query.get("amount", "")
                view.typed_email = query.get("email", "")
                try:
                    _read_email(link, view.typed_email)
                except Invalid:
                    view.is_email_refused = True
                try:
                    await read_amount(unit, request, link, store, typed)
                except Invalid as refusal:
                    view.refused_amount = typed
                    if isinstance(refusal, TwoReadings):
                        view.readings = refusal.thousands, refusal.fraction
        is_refused = view.refused_amount is not None or view.is_email_refused
        status = 410 if not link.active else 400 if is_refused else 200
        html = render_link(services.base_path, view, reader_of(request))
        return payer_page(request, html, status, store.modal_origins)

    @post("/{link_id:str}")
    async def start(request: Request[Any, Any, Any], link_id: FromPath[str]) -> Response[str]:
        client, form = limits.admit(request.scope), inputs.form_fields(await request.body())
        here = f"/link/{inputs.path_id(link_id)}"
        typed, email = form.get("amount", ""), form.get("email", "")
        # With what was typed, as a payer who goes back and changes that wants a new payment.
        key = "key" in form and digest_of(f"{here} {form['key']} {typed} {email}")

        async def create(unit: Unit) -> str:
            """The path to go on to."""
            (link, store), now = await find(unit, link_id), clock.now()
            if path := await unfinished(unit, request, link):
                return path
            once = IdempotentRequest(services.vault, store.id, key, here) if key else None
            if once and (first := await once.first_answer(unit, now)):
                return first.decode()
            if not link.active:
                return here
            amount = await read_amount(unit, request, link, store, typed)
            order = link.order(store, amount, _read_email(link, email))
            await limits.count_payment(unit, client, link.id, now)
            path = f"/pay/{(await services.payments.create(unit, store, order, now)).reference_id}"
            if once:
                once.remember(unit, path.encode(), now)
            return path

        try:
            path = await services.database.run(create)
        except Invalid as refusal:
            if not refusal.detail.startswith(("amount:", "email:")):
                # The store has stopped taking the link's currency, which the payer cannot mend.
                raise Unavailable("unavailable", refusal.detail) from None
            kept = {"refused": 1, "amount": typed[:101], "email": email[:255]}
            path = f"{here}?{urlencode(kept)}"
        response = see_other(services.base_path + path)
        if path.startswith("/pay/"):
            cookie = f"{COOKIE}={path.removeprefix('/pay/')}; Path={services.base_path}{here}"
            response.set_header("Set-Cookie", f"{cookie}; {cookie_terms}")
        return response

    return Router(
        "/link",
        route_handlers=[show, start],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )


def _read_email(link: Link, typed: str) -> str | None:
    return clean_email(typed) if link.asks_email else None
