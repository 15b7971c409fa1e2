"""Turns what is stored about a set of payments into the aggregator's facts."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec.structs import replace

from gateway.chain.model import Tip, Transfer
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.payments.providers.terms import terms_of_provider
from gateway.payments.records.expectations import idle_siblings
from gateway.payments.records.fast_cap import lock_allowances
from gateway.payments.records.listed_addresses import reasons_for
from gateway.payments.records.loading import Dossier, Dossiers
from gateway.payments.rules.deposits import mined_time, sent_time
from gateway.payments.rules.model import Facts, NetworkState, Rate, ValuedTransfer
from gateway.rates.book import cross_rate, prices_at
from gateway.stores.stores import Store, load_store

Prices = Mapping[tuple[str, datetime], Decimal]


async def gather_facts(
    unit: Unit, loaded: Dossiers, catalog: Catalog, max_price_age: timedelta, may_confirm_fast: bool
) -> list[Facts]:
    """One `Facts` for each dossier, in order."""
    store_ids = {dossier.payment.store_id for dossier in loaded.dossiers if dossier.has_money}
    stores = {store_id: await load_store(unit, store_id) for store_id in store_ids}
    wanted = {key for dossier in loaded.dossiers for key in _prices_needed(dossier)}
    prices = await prices_at(unit, wanted, max_price_age)
    networks = {tip.network: _network_state(tip, catalog) for tip in loaded.tips}
    allowances = await lock_allowances(unit, stores.values()) if may_confirm_fast else {}
    listed = {
        store.id: await reasons_for(unit, store.id, _senders(loaded, store))
        for store in stores.values()
        if store.screening
    }
    return [
        Facts(
            _valued(dossier, stores[dossier.payment.store_id], catalog, prices),
            _as_read_for(dossier, networks, catalog),
            allowances.get(dossier.payment.store_id),
            stores[dossier.payment.store_id].screening,
            listed.get(dossier.payment.store_id, {}),
        )
        if dossier.has_money
        else Facts((), _as_read_for(dossier, networks, catalog))
        for dossier in loaded.dossiers
    ]


def _senders(loaded: Dossiers, store: Store) -> set[str]:
    its_own = [each for each in loaded.dossiers if each.payment.store_id == store.id]
    transfers = [each for dossier in its_own for each in dossier.transfers]
    # Simulated money has no transfer.
    first = [each.sender for dossier in its_own for each in dossier.payment.deposits]
    first += [each.sender for each in transfers]
    return {*filter(None, first), *(other for each in transfers for other in each.other_senders)}


def _as_read_for(
    dossier: Dossier, networks: Mapping[str, NetworkState], catalog: Catalog
) -> Mapping[str, NetworkState]:
    """A wallet that does not answer holds up its own payments, and no others."""
    for address in dossier.addresses:
        for name in dossier.payment.quoted_networks if address.due_at else ():
            state, network = networks[name], catalog.get(name)
            is_there = network and network.scope == address.scope
            if is_there and address.due_at and state.tip.synced_after(address.due_at):
                tip = replace(state.tip, synced_at=address.due_at)
                networks = {**networks, name: replace(state, tip=tip)}
    return networks


def _network_state(tip: Tip, catalog: Catalog) -> NetworkState:
    if network := catalog.get(tip.network):
        return NetworkState(
            tip,
            network.confirmations,
            network.block_seconds,
            network.lag_after,
            network.fast_confirmations,
            idle_siblings(catalog, network),
        )
    # Taken out of the config: its payments go on from where it was last read.
    return NetworkState(tip, tip.height - tip.confirmed_height + 1, 60, timedelta(0))


def _prices_needed(dossier: Dossier) -> set[tuple[str, datetime]]:
    return {
        (symbol, moment)
        for transfer in dossier.transfers
        for time_of in (sent_time, mined_time)
        if (moment := time_of(transfer, _counts_from(dossier, transfer)))
        for symbol in (transfer.asset, dossier.payment.currency)
    }


def _counts_from(dossier: Dossier, transfer: Transfer) -> datetime:
    """What a person has assigned is the payment's, however old it is."""
    issued = (each.issued_at for each in dossier.addresses if each.match_key == transfer.match_key)
    return transfer.sent_at if transfer.assigned_to else next(issued)


def _valued(
    dossier: Dossier, store: Store, catalog: Catalog, prices: Prices
) -> list[ValuedTransfer]:
    addresses = {address.match_key: address for address in dossier.addresses}
    # What has once counted goes on counting, whatever the store or the config says now.
    known = {(each.network, each.asset) for each in dossier.payment.deposits}
    admitted = {
        (each.network, each.asset) for each in dossier.payment.deposits if not each.excluded
    }
    currency = dossier.payment.currency
    valued = []
    for transfer in dossier.transfers:
        network, place = catalog.get(transfer.network), (transfer.network, transfer.asset)
        of_its_kind = network is not None and network.livemode == store.livemode
        if not of_its_kind and place not in known:
            continue
        is_taken = store.accepts(transfer.asset) or _was_quoted(dossier, transfer.asset)
        address, issued_at = addresses.get(transfer.match_key), _counts_from(dossier, transfer)
        wallet = address and store.wallet(address.wallet_id)
        if wallet and wallet.role == "provider" and not terms_of_provider(wallet).takes(*place):
            is_taken = False
        valued.append(
            ValuedTransfer(
                transfer,
                issued_at,
                not wallet or wallet.can_receive_on(transfer.network),
                _market(prices, transfer.asset, currency, sent_time(transfer, issued_at)),
                _market(prices, transfer.asset, currency, mined_time(transfer, issued_at)),
                is_switched_off=not is_taken and place not in admitted,
            )
        )
    return valued


def _was_quoted(dossier: Dossier, asset: str) -> bool:
    return dossier.payment.latest_quote(asset) is not None


def _market(prices: Prices, asset: str, currency: str, moment: datetime | None) -> Rate | None:
    if moment and (usd := prices.get((asset, moment))) and (unit := prices.get((currency, moment))):
        return market_rate(usd, unit)
    return None


def market_rate(usd_of_asset: Decimal, usd_of_currency: Decimal) -> Rate:
    return Rate(cross_rate(usd_of_asset, usd_of_currency), cross_rate(usd_of_asset, Decimal(1)))
