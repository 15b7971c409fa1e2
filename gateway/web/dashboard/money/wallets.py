"""Setting a wallet: first see what it stands for, then confirm that with the password."""

from gateway.core.errors import Invalid
from gateway.infra.db.heavy_work import read_aside
from gateway.payments.old_wallets import cancel_payments_of
from gateway.payments.records.loading import open_payments_paying
from gateway.payments.reports.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores.wallets import (
    MAX_START_INDEX,
    WalletChoice,
    change_wallet,
    keep_only,
    stores_sharing,
)
from gateway.web.dashboard.frame.answers import without
from gateway.web.dashboard.frame.visit import NextStep, Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/settings/wallets", "owner")
async def wallet_list(visit: Visit) -> View:
    store, catalog = visit.store, visit.services.catalog
    networks = [each for each in catalog.values() if each.livemode == store.livemode]
    return View(
        "money/wallets.html",
        wallets=await describe_wallets(visit.unit, store, catalog),
        networks=networks,
        hints=dict.fromkeys(each.wallet_hint for each in networks),
        kinds={
            each.wallet_kinds.field: each.wallet_kinds for each in networks if each.wallet_kinds
        },
        with_options=[e.title for e in networks if e.wallet_kinds or e.needs_gapless_addresses],
        usual_gap_limit=USUAL_GAP_LIMIT,
    )


@pages.post("/settings/wallets", "owner", wallet_list)
async def read_wallet(visit: Visit) -> NextStep:
    # A refused text may be a private key or a recovery phrase, which is not to be kept.
    text, visit.form = visit.required("wallet", 2**20), without(visit.form, frozenset({"wallet"}))
    choice = await _choice(visit, text)
    async with visit.unit.disconnected():
        await choice.networks[0].check_wallet(choice.destination, visit.services.settings)
    return NextStep("/settings/wallets/confirm", {**visit.form, "wallet": choice.destination})


@pages.get("/settings/wallets/confirm", "owner")
async def preview_wallet(visit: Visit) -> View:
    if "wallet" not in visit.form:
        return await wallet_list(visit)
    store, choice = visit.store, await _choice(visit, visit.required("wallet", 20_000))
    (network,) = choice.networks
    replaced = store.replaced_by(network, choice.destination)
    same = [each for each in store.wallets if each.destination == choice.destination]
    return View(
        "money/confirm_wallet.html",
        network=network,
        choice=choice,
        addresses=network.addresses_to_check(choice.destination),
        replaced=replaced,
        open_payments=replaced
        and len(await open_payments_paying(visit.unit, store.id, replaced.id)),
        confirmed_on={name for wallet in same if wallet.active for name in wallet.confirmed_on},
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
    choice = await _choice(visit, visit.required("wallet", 20_000))
    for sibling in map(visit.services.catalog.named, visit.ticked("also")):
        if sibling.scope == choice.networks[0].scope:
            sibling.read_wallet(choice.destination)
            choice.networks.append(sibling)
    replaced = await change_wallet(visit.unit, visit.store, choice, visit.actor, visit.now)
    await keep_only(visit.unit, visit.store, choice)
    if replaced and "cancel_open" in visit.form:
        payments = visit.services.payments
        visit.settle(Redirect("/settings/wallets", "wallet"))
        if (await cancel_payments_of(visit.unit, payments, replaced.id, visit.actor)).still_open:
            return Redirect("/settings/wallets", "wallet-still-paid")
    return Redirect("/settings/wallets", "wallet")


async def _choice(visit: Visit, text: str) -> WalletChoice:
    network = visit.services.catalog.named(visit.required("network"))
    start = visit.form.get("start_index", "0")
    if not (
        start.isascii() and start.isdigit() and len(start) < 12 and int(start) <= MAX_START_INDEX
    ):
        raise Invalid("addresses to skip", f"must be a whole number up to {MAX_START_INDEX:,}")
    kind = visit.form.get(network.wallet_kinds.field) if network.wallet_kinds else None
    # Looking through a long text for secrets takes a moment.
    destination = await read_aside(visit.unit, lambda: network.read_wallet(text, kind))
    choice = WalletChoice([network], destination, int(start))
    # Stores with one key share a counter, which a stranger could run far past the gap limit.
    owned = {each.store_id for each in visit.visitor.memberships if each.role == "owner"}
    if not owned.issuperset(await stores_sharing(visit.unit, visit.store, choice)):
        raise Invalid("wallet", "is in use by a store that you do not own")
    return choice
