"""Finds the invoices that LND made after the backup from which the gateway was restored.

They are registered as no payment's, so what is paid to them is booked and listed as unmatched.
"""

import asyncio
import logging
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.chain import addresses
from gateway.chain.addresses import UNMATCHED, IssuedAddress
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.networks.lightning.invoices import CLOCK_ERROR, Invoices
from gateway.networks.lightning.network import OWN_NODE, LightningNetwork
from gateway.networks.node import NodeError
from gateway.stores.wallets import report_failing

log = logging.getLogger(__name__)

# Each start of the watcher looks again for so long, so nothing has to record that it is done.
LOOK_FOR = timedelta(days=30)
RETRY_SECONDS = 60


class _Gap(Struct):
    wallet_id: str
    store_id: str
    store_name: str
    since: datetime
    until: datetime


async def find_lost(database: Database, network: LightningNetwork, invoices: Invoices) -> None:
    async with database.unit() as unit:
        gaps = await _gaps(unit, network.scope)
    while gaps:
        try:
            found = await _made_in(gaps[0], network, invoices)
        except NodeError as error:
            cause = f"its invoices since the backup cannot be listed: {error}"
            log.warning("LND has to be asked again, as %s", cause)
            async with database.unit() as unit:
                store_id, wallet_id = gaps[0].store_id, gaps[0].wallet_id
                await report_failing(unit, store_id, network, wallet_id, cause, clock.now())
            await asyncio.sleep(RETRY_SECONDS)
        else:
            async with database.unit() as unit:
                await addresses.register_unknown(unit, found)
            del gaps[0]


async def _gaps(unit: Unit, scope: str) -> list[_Gap]:
    """From a wallet's last invoice to each restore. One store's name may begin another's."""
    sql = """
        SELECT wallet.id AS wallet_id, store_id, store.name AS store_name, made_at AS until,
               coalesce((
                   SELECT max(issued_at) FROM deposit_address
                   WHERE wallet_id = wallet.id AND index BETWEEN 0 AND first_index - 1
               ), store.created_at) AS since
        FROM wallet JOIN address_skip USING (counter_id) JOIN store ON store.id = store_id
        WHERE scope = %(scope)s AND destination = %(lnd)s AND made_at > %(lately)s
        ORDER BY length(store.name) DESC
    """
    return await unit.rows(_Gap, sql, scope=scope, lnd=OWN_NODE, lately=clock.now() - LOOK_FOR)


async def _made_in(gap: _Gap, network: LightningNetwork, invoices: Invoices) -> list[IssuedAddress]:
    """The node may serve more than this store. A memo begins with the name of its own."""
    return [
        IssuedAddress(
            network.scope,
            invoice.payment_hash,
            invoice.text,
            f"{UNMATCHED}{gap.wallet_id}_{listed.add_index}",
            gap.wallet_id,
            # Below all that the wallet's counter gives.
            -listed.add_index,
            {"msat": str(invoice.msat)},
            invoice.created_at,
            payable_until=invoice.expires_at,
            due_at=invoice.created_at,
        )
        async for listed, invoice in invoices.of_own_node(
            gap.since - CLOCK_ERROR, gap.until + CLOCK_ERROR
        )
        if f"{listed.memo}, ".startswith(f"{gap.store_name}, ")
    ]
