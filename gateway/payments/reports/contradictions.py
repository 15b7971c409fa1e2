"""Tells the stores when the nodes contradict each other about a deposit."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from gateway.chain.addresses import page_about
from gateway.chain.opinions import Held
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events import alerts
from gateway.networks.network import Network
from gateway.payments.records.order_names import raise_once_for_order


class _Concerned(Struct):
    store_id: str
    livemode: bool
    payment_id: str


async def report_contradiction(
    unit: Unit, network: Network, held: Sequence[Held], now: datetime
) -> None:
    """One alert for each store, until the nodes agree again."""
    for each in await unit.rows(
        _Concerned,
        """
        SELECT store_id, livemode, min(payment_id) AS payment_id
        FROM deposit_address
        JOIN wallet ON wallet.id = wallet_id
        JOIN store ON store.id = store_id
        WHERE deposit_address.scope = %(scope)s
          AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
        GROUP BY store_id, livemode
        """,
        scope=network.scope,
        keys=as_json([transfer.match_key for transfer in held]),
    ):
        where = f" in block {held[0].block_height}" if network.has_blocks else ""
        message = (
            f"The nodes of {network.title} contradict each other about a deposit for "
            f"{each.payment_id}{where}, so it does not count for now. "
            "Look it up in a block explorer, and take the wrong node out of the settings."
        )
        await raise_once_for_order(
            unit,
            _condition(network),
            each.store_id,
            each.livemode,
            "nodes_disagree",
            message,
            now,
            link=page_about(each.payment_id),
            network=network.name,
            payment_id=each.payment_id,
        )


async def clear_contradiction(unit: Unit, network: Network) -> None:
    await alerts.clear(unit, _condition(network))


def _condition(network: Network) -> str:
    return f"nodes_disagree:{network.name}"
