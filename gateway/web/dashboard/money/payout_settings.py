"""The hot wallet's limits, and the address book."""

from decimal import Decimal

from gateway.clearing.payouts import checks, hot_wallet
from gateway.clearing.sending.signers import signer_of
from gateway.core.errors import Invalid
from gateway.core.money import ZERO, parse_amount
from gateway.web.dashboard.frame.visit import Confirmation, Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/settings/payouts", "owner")
async def payout_settings(visit: Visit) -> View:
    unit, store = visit.unit, visit.store
    return View(
        "money/settings.html",
        limits=await hot_wallet.limits_of(unit, store.id),
        signer=await signer_of(unit, store.id, "hot"),
        used_usd=await hot_wallet.signed_today_usd(unit, store.id, visit.now),
        book=await hot_wallet.address_book(unit, store.id),
        networks=visit.services.payments.offers.networks_of(store),
    )


@pages.post("/settings/payouts", "owner", payout_settings)
async def set_limits(visit: Visit) -> Redirect:
    limits = hot_wallet.Limits(_usd(visit, "daily_limit"), _usd(visit, "approval_above"))
    await visit.confirm_password()
    await hot_wallet.change_limits(visit.unit, visit.store, limits, visit.actor, visit.now)
    return Redirect("/settings/payouts", "saved")


@pages.post("/settings/payees", "owner", payout_settings)
async def add_payee(visit: Visit) -> Redirect:
    await visit.confirm_password()
    catalog, label = visit.services.catalog, visit.required("name", 100)
    network = catalog.named(visit.required("network"))
    payee = await checks.read_payee(visit.unit, catalog, network, visit.required("address"))
    await hot_wallet.add_payee(
        visit.unit, visit.store, network, payee.address, label, visit.actor, visit.now
    )
    return Redirect("/settings/payouts", "saved")


@pages.post("/settings/payees/{id}/remove", "owner", payout_settings)
async def remove_payee(visit: Visit) -> Redirect:
    payee = await hot_wallet.remove_payee(visit.unit, visit.store, visit.id, visit.actor, visit.now)
    network = visit.services.catalog.get(payee.network)
    title = network.title if network else payee.network
    facts = {"Name": payee.label, "Network": title, "Address": payee.address}
    follows = "A payout from the hot wallet to that address then needs approval."
    visit.confirm(Confirmation("Remove this payee?", facts, follows, "Remove", asks_password=True))
    return Redirect("/settings/payouts", "removed")


def _usd(visit: Visit, name: str) -> Decimal:
    usd = visit.number(name, "USD", "$")
    try:
        return parse_amount(usd, 2, "USD") if usd else ZERO
    except Invalid as refusal:
        raise Invalid(name.replace("_", " "), refusal.detail.partition(": ")[2]) from None
