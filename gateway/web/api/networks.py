from datetime import datetime

from msgspec import Struct

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_tip
from gateway.core.errors import Unavailable
from gateway.core.money import plain
from gateway.networks.network import Asset
from gateway.payments.view import Amount
from gateway.web.api.operations import Call, Operations, Page, PageQuery, page_of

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
    fault: str | None
    height: int | None
    synced_at: datetime | None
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
        found.append(
            NetworkObject(
                id=name,
                title=network.title,
                livemode=network.livemode,
                offered=network in offered,
                lagging=is_lagging(network, tip, call.now),
                fault=tip.fault if tip else None,
                height=tip.height if tip else None,
                synced_at=tip.synced_at if tip else None,
                required_confirmations=network.confirmations,
                assets=[
                    await _asset(call, asset)
                    for asset in network.assets.values()
                    if store.accepts(asset.symbol)
                ],
            )
        )
    return page_of(found, query, lambda network: network.id)


async def _asset(call: Call, asset: Asset) -> AssetObject:
    try:
        rate = await call.services.payments.offers.rate(call.unit, asset.symbol, "USD", call.now)
    except Unavailable:
        return AssetObject(asset.symbol, asset.decimals, asset.contract, None)
    return AssetObject(asset.symbol, asset.decimals, asset.contract, plain(rate.in_usd))
