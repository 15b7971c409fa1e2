"""How each of a store's networks stands."""

from datetime import datetime

from msgspec import Struct

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_fault, load_tip
from gateway.chain.usage import load_usage
from gateway.core.errors import Unavailable
from gateway.core.money import plain
from gateway.infra.db.unit import Unit
from gateway.networks.network import Asset
from gateway.payments.records.offers import Offers
from gateway.payments.records.view import Amount
from gateway.stores.stores import Store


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
    calls_a_day: int
    quota_exhausted: bool
    finality_tag: str | None
    required_confirmations: int
    assets: list[AssetObject]


async def describe_networks(
    unit: Unit, store: Store, offers: Offers, now: datetime
) -> list[NetworkObject]:
    """Those of the store's kind, by name."""
    offered = await offers.open_networks(unit, store, now)
    described = []
    for name, network in sorted(offers.catalog.items()):
        if network.livemode != store.livemode:
            continue
        tip, fault = await load_tip(unit, name), await load_fault(unit, name)
        usage = await load_usage(unit, name, now)
        assets = [asset for asset in network.assets.values() if store.accepts(asset.symbol)]
        described.append(
            NetworkObject(
                id=name,
                title=network.title,
                livemode=network.livemode,
                offered=network in offered,
                lagging=is_lagging(network, tip, now),
                halted=bool(fault and fault.halted),
                fault=fault.message if fault else None,
                height=tip.height if tip and network.has_blocks else None,
                synced_at=tip.synced_at if tip else None,
                calls_a_day=usage.calls_a_day,
                quota_exhausted=usage.is_quota_exhausted,
                finality_tag=network.finality_tag,
                required_confirmations=network.confirmations,
                assets=[await _priced(unit, asset, offers, now) for asset in assets],
            )
        )
    return described


async def _priced(unit: Unit, asset: Asset, offers: Offers, now: datetime) -> AssetObject:
    try:
        usd_rate = plain((await offers.rate(unit, asset.symbol, "USD", now)).in_usd)
    except Unavailable:
        usd_rate = None
    return AssetObject(asset.symbol, asset.decimals, asset.contract, usd_rate)
