"""Setting a wallet: first see what it stands for, then confirm that with the password."""

import asyncio

from gateway.core.errors import Invalid
from gateway.payments.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores.wallets import MAX_START_INDEX, WalletChoice, change_wallet
from gateway.web.dashboard.visit import Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/settings/wallets", "owner")
async def wallet_list(visit: Visit) -> View:
    store, catalog = visit.store, visit.services.catalog
    return View(
        "wallets.html",
        wallets=await describe_wallets(visit.unit, store, catalog),
        networks=[each for each in catalog.values() if each.livemode == store.livemode],
        usual_gap_limit=USUAL_GAP_LIMIT,
    )


@pages.post("/settings/wallets", "owner", wallet_list)
async def preview_wallet(visit: Visit) -> View:
    store, choice = visit.store, await _choice(visit)
    (network,) = choice.networks
    current = store.wallet_for(network)
    return View(
        "confirm_wallet.html",
        network=network,
        choice=choice,
        addresses=network.addresses_to_check(choice.destination),
        replaced=current if current and current.destination != choice.destination else None,
        siblings=[
            each
            for each in visit.services.catalog.values()
            if each is not network
            and (each.scope, each.livemode) == (network.scope, store.livemode)
        ],
    )


@pages.post("/settings/wallets/confirm", "owner", preview_wallet)
async def confirm_wallet(visit: Visit) -> Redirect:
    await visit.confirm_password()
    choice = await _choice(visit)
    for sibling in map(visit.services.catalog.named, visit.ticked("also")):
        if sibling.scope == choice.networks[0].scope:
            sibling.read_wallet(choice.destination)
            choice.networks.append(sibling)
    await change_wallet(visit.unit, visit.store, choice, visit.actor, visit.now)
    return Redirect("/settings/wallets", "wallet")


async def _choice(visit: Visit) -> WalletChoice:
    network = visit.services.catalog.named(visit.required("network"))
    text, start = visit.required("wallet", 20_000), visit.form.get("start_index", "0")
    if not (
        start.isascii() and start.isdigit() and len(start) < 12 and int(start) <= MAX_START_INDEX
    ):
        raise Invalid("addresses to skip", f"must be a whole number up to {MAX_START_INDEX:,}")
    script_type = visit.form.get("script_type") if network.needs_gapless_addresses else None
    # Looking through a long text for secrets takes a moment.
    destination = await asyncio.to_thread(network.read_wallet, text, script_type)
    return WalletChoice([network], destination, int(start))
