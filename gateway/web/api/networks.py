from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.chain import checks
from gateway.chain.checks import CheckObject
from gateway.chain.model import is_lagging
from gateway.chain.tips import load_fault, load_tip
from gateway.core.errors import Invalid, Unavailable
from gateway.core.money import plain
from gateway.networks.network import Asset
from gateway.payments.orders import Symbol
from gateway.payments.view import Amount
from gateway.payments.wallet_report import WalletObject, describe_wallets
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations()


class AssetObject(Struct):
    symbol: str
    decimals: int
    contract: str | None
    usd_rate: Amount | None


class NetworkObject(Struct):
    id: str
    title: str
    livemode: bool
    offered: bool
    lagging: bool
    halted: bool
    fault: str | None
    height: int | None
    synced_at: datetime | None
    finality_tag: str | None
    required_confirmations: int
    assets: list[AssetObject]


@operations.add("GET", "/network")
async def list_networks(call: Call, query: PageQuery) -> Page[NetworkObject]:
    """List the networks of the store's kind, and whether a payer can choose each just now."""
    store = call.store
    offered = await call.services.payments.offers.open_networks(call.unit, store, call.now)
    found = []
    for name, network in sorted(call.services.catalog.items()):
        if network.livemode != store.livemode or name <= (query.after or ""):
            continue
        tip = await load_tip(call.unit, name)
        fault = await load_fault(call.unit, name)
        found.append(
            NetworkObject(
                id=name,
                title=network.title,
                livemode=network.livemode,
                offered=network in offered,
                lagging=is_lagging(network, tip, call.now),
                halted=bool(fault and fault.halted),
                fault=fault.message if fault else None,
                height=tip.height if tip else None,
                synced_at=tip.synced_at if tip else None,
                finality_tag=network.finality_tag,
                required_confirmations=network.confirmations,
                assets=[
                    await _asset(call, asset)
                    for asset in network.assets.values()
                    if store.accepts(asset.symbol)
                ],
            )
        )
    return page_of(found, query, lambda network: network.id)


class CheckRequest(Input):
    network: Symbol
    tx_hash: Annotated[str, Meta(max_length=500)]
    reference_id: Annotated[Symbol, Meta(description="The payment it was meant for.")] | None = None


@operations.add("POST", "/transaction-check", 202)
async def check_transaction(call: Call, body: CheckRequest) -> CheckObject:
    """Have the network's watcher look at a transaction that seems to have been missed."""
    network = call.services.catalog.named(body.network)
    if network.livemode != call.store.livemode:
        raise Invalid("network", f"this store does not take {network.name}", "network_not_offered")
    payment_id = body.reference_id and body.reference_id.strip().lower()
    if payment_id and not await call.services.payments.show(call.unit, call.store.id, [payment_id]):
        raise Invalid("reference_id", "is not a payment of this store")
    tx_hash = network.read_tx_hash(body.tx_hash)
    return await checks.request_check(
        call.unit, call.store.id, network.name, tx_hash, payment_id, call.now
    )


@operations.add("GET", "/transaction-check/{id}")
async def get_transaction_check(call: Call) -> CheckObject:
    """Read what came of a check."""
    return await checks.find_check(call.unit, call.store.id, call.id)


@operations.add("GET", "/wallet")
async def list_wallets(call: Call, query: PageQuery) -> Page[WalletObject]:
    """List the store's wallets, newest first, with the gap limit that each needs."""
    wallets = await describe_wallets(call.unit, call.store, call.services.catalog)
    found = [wallet for wallet in wallets if not query.after or wallet.id < query.after]
    return page_of(found, query, lambda wallet: wallet.id)


async def _asset(call: Call, asset: Asset) -> AssetObject:
    try:
        rate = await call.services.payments.offers.rate(call.unit, asset.symbol, "USD", call.now)
    except Unavailable:
        return AssetObject(asset.symbol, asset.decimals, asset.contract, None)
    return AssetObject(asset.symbol, asset.decimals, asset.contract, plain(rate.in_usd))
