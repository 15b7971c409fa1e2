"""The hosted checkout's routes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp, Receive, Scope, Send

from checkout_ui.qr import QrCodes
from checkout_ui.render import render_checkout, render_receipt, render_report
from checkout_ui.situation import situation_of
from gateway.chain.poll_requests import YOUNG_FOR, note_open_checkouts
from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, NotFound, Throttled, Unavailable
from gateway.infra.db.cache import BriefCache
from gateway.infra.db.unit import Unit
from gateway.payments.follow_ups.likely_payments import PayerReport, take_report
from gateway.payments.follow_ups.service import Records, load_records
from gateway.payments.receipts import note_locale, receipt_of, storefront_of
from gateway.payments.records.loading import ShownToPayer, shown_to_payer_by_id
from gateway.stores.stores import Store, load_store
from gateway.web.common import inputs
from gateway.web.common.pages import payer_page, problem_page, reader_of, see_other
from gateway.web.common.services import Services
from gateway.web.payer import x402_messages
from gateway.web.payer.checkout_view import checkout_view, payment_options, shared_networks_of
from gateway.web.payer.public_limits import PublicLimits
from gateway.web.payer.streams import Streams
from gateway.web.payer.x402 import X402, is_from_program


def checkout_router(services: Services, limits: PublicLimits, streams: Streams) -> Router:
    stores, qr_codes, payments = BriefCache(load_store), QrCodes(), services.payments
    x402 = X402(services, limits)

    async def find(unit: Unit, reference_id: str) -> tuple[ShownToPayer, Store]:
        shown = await unit.read_shared(shown_to_payer_by_id, inputs.path_id(reference_id))
        if shown and (store := await stores.get(unit, shown.payment.store_id)):
            return shown, store
        raise NotFound("payment")

    @get("/{reference_id:str}")
    async def show(request: Request[Any, Any, Any]) -> Response[bytes]:
        client, found = limits.admit(request.scope), None
        if is_from_program(request):
            async with services.database.unit() as unit:
                shown, store = found = await find(unit, request.path_params["reference_id"])
            if answer := await x402.answer(request, client, store, shown.payment):
                return answer
        return await page(request, inputs.form_fields(request.scope["query_string"]), found=found)

    async def page(
        request: Request[Any, Any, Any],
        query: Mapping[str, str],
        status: int = 200,
        found: tuple[ShownToPayer, Store] | None = None,
    ) -> Response[bytes]:
        now = clock.now()
        async with services.database.unit() as unit:
            shown, store = found or await find(unit, request.path_params["reference_id"])
            records = Records([], [])
            if shown.has_records:
                records = await load_records(unit, shown.payment.id)
            checkout = checkout_view(payments.presenter, shown, records, store, now)
            # A page with no script has no stream. In a quote's first minutes, none is needed.
            if shown.payment.is_open and now - shown.payment.event_at > YOUNG_FOR / 2:
                await note_open_checkouts(unit, [shown.payment.id], now)
            checkout.is_choosing = "choose" in query
            situation = situation_of(checkout)
            if situation.goes_by_options:
                checkout.options = await payment_options(unit, payments, store, shown.payment, now)
            elif situation.view == "send" and store.takes_signatures:
                offer = await x402.signatures.offer_as_chosen(unit, store, shown.payment)
                checkout.signing = x402_messages.for_checkout(offer) if offer else None
        checkout.chosen_asset = query.get("choose", "").upper()
        checkout.choice_failed = query.get("failed", "")
        checkout.is_over_limit = status == 429
        checkout.wants_full_qr = query.get("qr") == "full"
        if situation.view == "send" and (quote := checkout.quote):
            is_joined = quote.invoice not in (None, quote.address)
            text = quote.uri if checkout.wants_full_qr or is_joined else quote.qr_text
            checkout.qr_code = await qr_codes.of(text)
        html = render_checkout(services.base_path, checkout, reader_of(request))
        return payer_page(request, html, status, store.modal_origins)

    @get("/{reference_id:str}/receipt")
    async def receipt(
        request: Request[Any, Any, Any], reference_id: FromPath[str]
    ) -> Response[Any]:
        limits.admit(request.scope)
        async with services.database.unit() as unit:
            shown, store = await find(unit, reference_id)
            found = await receipt_of(unit, shown.payment, store, services.catalog)
        if found is None:
            return see_other(f"{services.base_path}/pay/{shown.payment.id}")
        html = render_receipt(services.base_path, storefront_of(store), found, reader_of(request))
        return payer_page(request, html)

    @post("/{reference_id:str}")
    async def choose(request: Request[Any, Any, Any], reference_id: FromPath[str]) -> Response[Any]:
        client = limits.admit(request.scope)
        form = inputs.form_fields(await request.body())
        path = f"{services.base_path}/pay/{inputs.path_id(reference_id)}"

        async def quote(unit: Unit) -> None:
            (shown, store), now = await find(unit, reference_id), clock.now()
            payment, network = shown.payment, services.catalog.named(form.get("network", ""))
            asset = form.get("asset", "").strip().upper()
            await limits.count_choice(unit, client, payment, network, asset, now)
            await note_locale(unit, payment, reader_of(request).locale)
            await payments.quote(unit, store, payment.id, network.name, asset, now)

        try:
            # A payment that has closed meanwhile says so on its own page.
            with suppress(Conflict):
                await services.database.run(quote)
        except (Invalid, Unavailable) as refusal:
            return see_other(f"{path}?choose=any&failed={refusal.code}")
        except Throttled as refusal:
            # Another coin may do, or the address that they have already.
            response = await page(request, {"choose": "any"}, 429)
            response.set_header("Retry-After", str(refusal.retry_after_seconds))
            return response
        return see_other(path)

    @get("/{reference_id:str}/report")
    async def ask(request: Request[Any, Any, Any], reference_id: FromPath[str]) -> Response[bytes]:
        limits.admit(request.scope)
        outcome = inputs.form_fields(request.scope["query_string"]).get("outcome", "")
        async with services.database.unit() as unit:
            shown, store = await find(unit, reference_id)
        checkout = checkout_view(payments.presenter, shown, Records([], []), store, clock.now())
        if not checkout.takes_reports:
            raise NotFound("page")
        html = render_report(services.base_path, checkout, outcome, reader_of(request))
        return payer_page(request, html, framed_by=store.modal_origins)

    @post("/{reference_id:str}/report")
    async def report(request: Request[Any, Any, Any], reference_id: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        text, outcome = inputs.form_fields(await request.body()).get("tx_hash", ""), "invalid"
        async with services.database.unit() as unit:
            payment = (await find(unit, reference_id))[0].payment
            for network in shared_networks_of(payment, services.catalog):
                try:
                    told = PayerReport(network.name, network.read_tx_hash(text[:300]), clock.now())
                except Invalid:
                    continue
                outcome = "taken" if await take_report(unit, payment, told) else "too_many"
                break
        return see_other(f"{services.base_path}/pay/{payment.id}/report?outcome={outcome}")

    @get("/{reference_id:str}/events")
    async def events(request: Request[Any, Any, Any], reference_id: FromPath[str]) -> ASGIApp:
        client, payment_id = limits.admit(request.scope), inputs.path_id(reference_id)

        async def stream(_: Scope, receive: Receive, send: Send) -> None:
            await streams.serve(payment_id, client, receive, send)

        return stream

    return Router(
        "/pay",
        route_handlers=[show, ask, report, receipt, choose, events],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )
