"""Tells each store when a network that it takes payments on is not being followed."""

from datetime import datetime

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_fault, load_tip
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import OVERVIEW, clear, raise_once
from gateway.networks.network import Network
from gateway.stores.stores import load_store, store_ids


async def report_network(unit: Unit, network: Network, up_since: datetime, now: datetime) -> None:
    """After the whole gateway was down, the watcher first gets its time to catch up."""
    name = network.name
    fault = await load_fault(unit, name)
    if fault and fault.halted:
        kind, state = "network_halted", "has stopped, and needs the operator"
    elif not is_lagging(network, await load_tip(unit, name), now):
        await clear(unit, f"network_halted:{name}", f"network_lagging:{name}")
        return
    elif now - up_since > network.lag_after:
        kind, state = "network_lagging", "is lagging"
    else:
        return

    cause = fault.message if fault else "its watcher is not running, or is still catching up"
    message = f"{network.title} {state}: {cause}. It is hidden from new checkouts."
    await _tell_stores(unit, name, kind, f"{kind}:{name}", message, now)


async def report_unreadable_gap(unit: Unit, network: Network, now: datetime) -> None:
    """Once for each restore."""
    (restored_at,) = await unit.column(datetime, "SELECT restored_at FROM installation")
    message = (
        f"The node of {network.title} cannot show all the time since the restored backup. Payments "
        "that were both paid and swept in that time may not be found, and then look unpaid. Hold "
        "your shop's orders against the cold wallet's receipts."
    )
    condition = f"history_missing:{network.name}:{restored_at.isoformat()}"
    await _tell_stores(unit, network.name, "history_missing", condition, message, now)


async def _tell_stores(
    unit: Unit, network: str, kind: str, condition: str, message: str, now: datetime
) -> None:
    for store_id in await store_ids(unit):
        store = await load_store(unit, store_id)
        if any(network in wallet.confirmed_on for wallet in store.wallets):
            await raise_once(
                unit,
                condition,
                store_id,
                store.livemode,
                kind,
                message,
                now,
                link=OVERVIEW,
                network=network,
            )
