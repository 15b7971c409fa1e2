"""The hosted checkout's routes. Only what a payer may see is handed to the page."""

import asyncio
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from litestar import Request, Response, Router, get, post

from checkout_ui import model
from checkout_ui.qr import qr_code
from checkout_ui.render import render_checkout
from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, NotFound, Unavailable
from gateway.infra.cache import BriefCache
from gateway.infra.database import Unit
from gateway.networks.catalog import Catalog
from gateway.payments.loading import Shown, load_shown
from gateway.payments.quoting import quote_in_force
from gateway.payments.view import DepositObject, QuoteObject
from gateway.stores.stores import Store, load_store
from gateway.web import inputs
from gateway.web.pages import page, problem_page, see_other
from gateway.web.services import Services


def checkout_router(services: Services) -> Router:
    stores = BriefCache(load_store)

    async def find(unit: Unit, reference_id: str) -> tuple[Shown, Store]:
        for shown in await load_shown(unit, [inputs.path_id(reference_id)]):
            if store := await stores.get(unit, shown.payment.store_id):
                return shown, store
        raise NotFound("payment")

    @get("/{reference_id:str}")
    async def show(request: Request[Any, Any, Any], reference_id: str) -> Response[str]:
        query, now = inputs.form_fields(request.scope["query_string"]), clock.now()
        async with services.database.unit() as unit:
            checkout = await _checkout(services, unit, *await find(unit, reference_id), now)
        checkout.is_choosing = "choose" in query
        checkout.chosen_asset = query.get("choose", "").upper()
        checkout.choice_failed = "failed" in query
        if checkout.situation == "send" and checkout.quote:
            checkout.qr_code = await asyncio.to_thread(qr_code, checkout.quote.qr_text)
        return page(render_checkout(services.base_path, checkout))

    @post("/{reference_id:str}")
    async def choose(request: Request[Any, Any, Any], reference_id: str) -> Response[str]:
        form = inputs.form_fields(await request.body())
        path = f"{services.base_path}/pay/{inputs.path_id(reference_id)}"

        async def quote(unit: Unit) -> None:
            shown, store = await find(unit, reference_id)
            network, asset = form.get("network", ""), form.get("asset", "")
            await services.payments.quote(
                unit, store, shown.payment.id, network, asset, clock.now()
            )

        try:
            # A payment that has closed meanwhile says so on its own page.
            with suppress(Conflict):
                await services.database.run(quote)
        except (Invalid, Unavailable):
            return see_other(f"{path}?choose=any&failed=1")
        return see_other(path)

    return Router(
        "/pay",
        route_handlers=[show, choose],
        exception_handlers={Exception: problem_page(services.base_path)},
    )


async def _checkout(
    services: Services, unit: Unit, shown: Shown, store: Store, now: datetime
) -> model.Checkout:
    payment = services.payments.presenter.show(shown.payment, shown.tip_heights)
    is_open = shown.payment.is_open
    offers = services.payments.offers
    networks = await offers.open_networks(unit, store, now) if is_open else []
    options: dict[str, list[model.NetworkOption]] = {}
    for network in networks:
        wait_seconds = network.confirmations * network.block_seconds
        for symbol in filter(store.accepts, network.assets):
            option = model.NetworkOption(network.name, network.title, wait_seconds)
            options.setdefault(symbol, []).append(option)
    for symbol in list(options):
        is_quoted = quote_in_force(shown.payment, symbol, now)
        if not is_quoted and not await offers.can_quote(unit, symbol, payment.currency, now):
            del options[symbol]
    return model.Checkout(
        reference_id=payment.reference_id,
        store_name=store.name,
        livemode=payment.livemode,
        description=payment.description,
        amount=payment.amount,
        currency=payment.currency,
        status=payment.status,
        closed_reason=payment.closed_reason,
        is_unsettled=shown.payment.shipping == "hold",
        filled_amount=payment.filled_amount,
        remaining_amount=payment.remaining_amount,
        seconds_left=_seconds_until(payment.expires_at, now),
        return_url=payment.return_url,
        options=options,
        quote=_quote(payment.quote, services.catalog, now),
        deposits=[_deposit(each, services.catalog) for each in payment.deposits if not each.dust],
    )


def _quote(quote: QuoteObject | None, catalog: Catalog, now: datetime) -> model.Quote | None:
    if quote is None or quote.uri is None:
        return None
    network = catalog[quote.network]
    return model.Quote(
        network=network.name,
        network_title=network.title,
        asset=quote.asset,
        address=quote.address,
        amount=quote.amount,
        uri=quote.uri,
        qr_text=network.qr_text(quote.address, network.assets[quote.asset], Decimal(quote.amount)),
        seconds_left=_seconds_until(quote.expires_at, now),
    )


def _deposit(deposit: DepositObject, catalog: Catalog) -> model.Deposit:
    network = catalog.get(deposit.network)
    explorer = network.explorer_tx_url if network else None
    return model.Deposit(
        amount=deposit.amount,
        asset=deposit.asset,
        network_title=network.title if network else deposit.network,
        status=deposit.status,
        confirmations=min(deposit.confirmations, deposit.required_confirmations),
        required_confirmations=deposit.required_confirmations,
        explorer_url=explorer + deposit.tx_hash if explorer and deposit.tx_hash else None,
    )


def _seconds_until(moment: datetime, now: datetime) -> int:
    return max(int((moment - now).total_seconds()), 0)
