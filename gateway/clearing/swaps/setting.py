"""An owner's choice to settle in a stablecoin. It decides what new deposit addresses pay."""

from datetime import datetime
from decimal import Decimal

import msgspec

from gateway.core.errors import Conflict, Invalid
from gateway.core.money import plain
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.networks.catalog import Catalog
from gateway.networks.converting import SwapChoice, SwapTerms
from gateway.networks.families import SWEPT
from gateway.networks.treasury import SweptNetwork
from gateway.rates.assets import DOLLAR_COINS
from gateway.stores import audit
from gateway.stores.outlets import retire_outlet, set_outlet
from gateway.stores.stores import Store, Wallet, load_store

USUAL = SwapChoice("USDC", Decimal(1), 3600)
# The band has to cover the pool's fee, and is what a hostile caller can take.
BAND_PERCENT = Decimal("0.1"), Decimal(5)
# A stranger's sweep must be able to confirm and be swapped before their notice is due.
WAIT_MINUTES = 45, 1440


def networks_of(store: Store, catalog: Catalog) -> list[SweptNetwork]:
    swept = [each for each in catalog.values() if isinstance(each, SweptNetwork)]
    return [each for each in swept if each.livemode == store.livemode]


def stablecoins_for(store: Store, catalog: Catalog) -> list[str]:
    return sorted({name for e in networks_of(store, catalog) for name in e.pools} & DOLLAR_COINS)


def converter_of(store: Store) -> Wallet | None:
    return next((each for each in store.outlets if each.active and each.role == "converter"), None)


def terms_of(converter: Wallet) -> SwapTerms:
    return msgspec.convert(converter.terms, SwapTerms)


def read_choice(stablecoin: str, band_percent: Decimal, wait_minutes: Decimal) -> SwapChoice:
    if not BAND_PERCENT[0] <= band_percent <= BAND_PERCENT[1] or band_percent * 100 % 1:
        raise Invalid("band", "must be from {} to {} percent, in hundredths".format(*BAND_PERCENT))
    if not WAIT_MINUTES[0] <= wait_minutes <= WAIT_MINUTES[1] or wait_minutes % 1:
        raise Invalid("wait", "must be from {} to {} whole minutes".format(*WAIT_MINUTES))
    return SwapChoice(stablecoin, Decimal(plain(band_percent)), int(wait_minutes) * 60)


async def start_swapping(
    unit: Unit,
    store_id: str,
    catalog: Catalog,
    choice: SwapChoice,
    actor: audit.Actor,
    now: datetime,
) -> Wallet:
    """Gives the converter. One that it replaces goes on serving the addresses issued for it."""
    store = await _locked(unit, store_id)
    networks = networks_of(store, catalog)
    if choice.stablecoin not in stablecoins_for(store, catalog):
        raise Invalid("stablecoin", "has no pool on any of the gateway's networks")
    if (cold := store.wallet_for(networks[0])) is None:
        raise Conflict("no_wallet", f"Set a wallet for {networks[0].title} first.")
    address, terms = SWEPT.converter_for(cold.destination, choice, networks)
    if old := converter_of(store):
        await retire_outlet(unit, old.id)
    wallet_id = await set_outlet(
        unit, store, networks, "converter", address, now, msgspec.to_builtins(terms), cold.id
    )
    change = (
        f"to settle in {choice.stablecoin}, within {plain(choice.band_percent)}%, through the "
        f"converter {address}, which pays {cold.destination}"
    )
    _tell(unit, store, change, actor, now)
    return (await load_store(unit, store_id)).wallet(wallet_id)


async def stop_swapping(unit: Unit, store_id: str, actor: audit.Actor, now: datetime) -> None:
    store = await _locked(unit, store_id)
    if (converter := converter_of(store)) is None:
        raise Conflict("not_swapping", "The store does not swap its takings.")
    await retire_outlet(unit, converter.id)
    _tell(unit, store, "to keep takings as they come", actor, now)


async def _locked(unit: Unit, store_id: str) -> Store:
    await unit.lock(f"wallets {store_id}")
    return await load_store(unit, store_id)


def _tell(unit: Unit, store: Store, change: str, actor: audit.Actor, now: datetime) -> None:
    """As for a cold wallet: it changes where money goes."""
    audit.record(unit, store.id, actor, f"Set the store {change}", now)
    message = f"{actor.name} set the store {change}."
    raise_alert(
        unit, store.id, store.livemode, "wallet_changed", message, now, link="/settings/swaps"
    )
