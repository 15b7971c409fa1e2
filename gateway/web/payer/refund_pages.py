"""A refund's claim link, where the payer says which address it goes to."""

from typing import Any
from urllib.parse import urlencode

from litestar import Request, Response, Router, get, post
from litestar.params import FromPath

from checkout_ui.render import render_refund
from gateway.clearing.payouts.checks import check_payable, read_payee
from gateway.clearing.payouts.model import Payout
from gateway.core import clock
from gateway.core.errors import Invalid, Unavailable
from gateway.infra.db.unit import Unit
from gateway.stores.stores import load_store
from gateway.web.common import inputs
from gateway.web.common.pages import page, problem_page, reader_of, see_other
from gateway.web.common.services import Services
from gateway.web.payer.checkout_view import refund_view
from gateway.web.payer.public_limits import PublicLimits

# The causes that the page has words for in each language, and how a network's refusal puts them.
_FAULTS = {
    "other_network": ("another network", "for chain"),
    "private_key": ("private key",),
    "not_a_wallet": ("not a wallet", "can spend", "gateway's own"),
    "mweb": ("MWEB",),
    "expired": ("has expired",),
}


def _fault_of(refusal: Invalid) -> str:
    fits = (name for name, marks in _FAULTS.items() if any(m in refusal.detail for m in marks))
    return next(fits, "mistyped")


def refund_router(services: Services, limits: PublicLimits) -> Router:
    payouts, catalog = services.payouts, services.catalog

    async def checked(unit: Unit, refund: Payout, typed: str) -> str:
        network = catalog.named(refund.network)
        if alias := network.read_alias(typed):
            return alias
        address = (await read_payee(unit, catalog, network, typed)).address
        check_payable(network, address, refund.amount)
        return address

    async def claim_by_alias(token: str, refund: Payout, alias: str) -> dict[str, str]:
        """No lock is held while its host is asked, and a failed attempt counts too."""
        await services.database.run(lambda unit: limits.count_alias(unit, refund.id, clock.now()))
        try:
            address = await catalog[refund.network].address_from(alias, refund.amount)
            await services.database.run(
                lambda unit: payouts.claim(unit, token, address, clock.now())
            )
        except Invalid:
            return {"fault": "no_invoice"}
        return {}

    @get("/{token:str}")
    async def show(request: Request[Any, Any, Any], token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        token, query = inputs.path_id(token), inputs.form_fields(request.scope["query_string"])
        async with services.database.unit() as unit:
            stored = await payouts.find_claim(unit, token)
            (refund,) = await payouts.show(unit, [stored])
            view = refund_view(refund, await load_store(unit, stored.store_id), catalog)
            view.fault = query.get("fault")
            if (given := query.get("address")) and view.situation == "asking":
                try:
                    view.address = await checked(unit, stored, given)
                    view.situation = "reviewing"
                except Invalid as refusal:
                    view.fault = _fault_of(refusal)
            view.came_second = given not in (None, view.address)
        # Not compressed, as it has both the link's secret and what was typed.
        return page(render_refund(services.base_path, token, view, reader_of(request)))

    @post("/{token:str}")
    async def claim(request: Request[Any, Any, Any], token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        token, form = inputs.path_id(token), inputs.form_fields(await request.body())

        async def take_address() -> dict[str, str]:
            async with services.database.unit() as unit:
                refund = await payouts.find_claim(unit, token)
                address = await checked(unit, refund, form.get("address", ""))
            if "review" not in form and refund.is_open and not refund.address:
                if catalog[refund.network].read_alias(address):
                    return await claim_by_alias(token, refund, address)
                await services.database.run(
                    lambda unit: payouts.claim(unit, token, address, clock.now())
                )
            return {"address": address}

        # What was refused stays out of the URL, as it may be a private key.
        try:
            outcome = await take_address()
        except Invalid as refusal:
            outcome = {"fault": _fault_of(refusal)}
        except Unavailable:
            outcome = {"fault": "not_now"}
        return see_other(f"{services.base_path}/refund/{token}?{urlencode(outcome)}")

    return Router(
        "/refund",
        route_handlers=[show, claim],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )
