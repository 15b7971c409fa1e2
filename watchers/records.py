"""What a source may ask of the database, and add to it, beside the blocks that it hands over."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain import addresses, awaited, backfill, tips, transfers
from gateway.chain.addresses import Watched
from gateway.chain.authorizations import register
from gateway.chain.balances import Entry, entries_of
from gateway.chain.model import Block, Sighting, Tip
from gateway.chain.own_wallets import (
    Owner,
    OwnWallet,
    SharedWallet,
    outlets_on,
    owners_of,
    shared_wallets,
)
from gateway.chain.poll_requests import Demand, load_demand
from gateway.chain.unmined import ASK_ABOUT_FOR
from gateway.chain.watchlist import Watchlist
from gateway.clearing.sending.watched import own_wallets, without_sendings
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.unit import LostRace, as_json
from gateway.networks.network import Header, Network, Payee
from gateway.payments.reports.network_alerts import report_unreadable_gap
from gateway.stores.wallets import wallets_to_check

_BUSY = """
    SELECT payment_id FROM expected_transfer WHERE network = %(network)s AND at_most_until > %(now)s
    UNION ALL
    SELECT payment_id FROM transfer WHERE network = %(network)s AND block_height > %(settled)s
    UNION ALL
    SELECT payment_id FROM outflow WHERE network = %(network)s AND block_height > %(settled)s
    UNION ALL
    SELECT payment_id FROM transfer
    WHERE network = %(network)s AND block_height IS NULL AND blockless_since > %(loose_since)s
    UNION ALL
    SELECT payment_id FROM holding WHERE sweep_id IS NOT NULL AND network = %(network)s
"""
_OPEN = """
    SELECT payment.id FROM store JOIN payment ON payment.store_id = store.id
    WHERE store.livemode = %(livemode)s AND status IN ('PENDING', 'PARTIALLY_FILLED')
"""
_ADDRESSES_OF = """
    SELECT match_key, address, issued_at FROM ({}) AS wanted (id), LATERAL (
        SELECT scope, match_key, address, issued_at FROM deposit_address
        WHERE payment_id = wanted.id OFFSET 0
    ) AS issued
    WHERE scope = %(scope)s
"""
# A restore skips many thousands of addresses, so those count as new only for a short while.
_RECENT = f"""
    SELECT match_key FROM deposit_address WHERE issued_at > %(since)s AND scope = %(scope)s
    UNION ALL
    SELECT match_key FROM deposit_address
    WHERE payment_id BETWEEN '{addresses.UNMATCHED}' AND '{addresses.UNMATCHED}~'
      AND scope = %(scope)s AND EXISTS (
          SELECT FROM installation, tip
          WHERE network = %(network)s
            AND restored_at > least(%(now)s - interval '1 hour', coalesce(synced_at, '-infinity'))
      )
"""


class _Asked(Struct):
    match_key: str
    asset: str
    units: list[int]


class Records:
    """One node's: what is added through it is put down as that node's word."""

    def __init__(
        self, database: Database, network: Network, watchlist: Watchlist, node_key: str
    ) -> None:
        self.database = database
        self._network = network
        self._watchlist = watchlist
        self._node_key = node_key

    async def ours(self, match_keys: Iterable[str]) -> set[str]:
        return await self._watchlist.ours(match_keys)

    async def awaited(self) -> set[str]:
        """Like `ours`, call it after fetching a block."""
        async with self.database.unit() as unit:
            return await awaited.awaited_on(unit, self._network.name, clock.now())

    async def awaited_units(self) -> dict[tuple[str, str], list[int]]:
        """The amounts that were asked for, by payee and asset."""
        sql = """
            SELECT match_key, asset, array_agg(units) AS units
            FROM awaited_output JOIN sending USING (id, network)
            WHERE network = %(network)s AND until > %(now)s
            GROUP BY match_key, asset
        """
        async with self.database.unit() as unit:
            asked = await unit.rows(_Asked, sql, network=self._network.name, now=clock.now())
        return {(each.match_key, each.asset): each.units for each in asked}

    async def unsettled_payees(self) -> list[Payee]:
        async with self.database.unit() as unit:
            return await awaited.unsettled_payees(unit, self._network.name, clock.now())

    async def lost_payouts(self) -> list[str]:
        async with self.database.unit() as unit:
            return await awaited.lost_transactions(unit, self._network.name)

    async def add_unmined_outputs(self, seen: Sequence[Sighting]) -> None:
        if seen:
            async with self.database.unit() as unit:
                await awaited.record_outputs(unit, self._network.name, seen, None, clock.now())

    async def active_addresses(self, tip: Tip) -> list[Watched]:
        """Of open payments, and where money is loose or not settled."""
        sql = _ADDRESSES_OF.format(f"{_BUSY} UNION {_OPEN}")
        async with self.database.unit() as unit:
            return await unit.rows(Watched, sql, **self._as_of(tip))

    async def active_keys(self, tip: Tip, recent: timedelta, most: int | None) -> set[str]:
        """The same, and the recent ones. With `most`, it stops at that many of each kind."""
        sql = f"""
            SELECT match_key FROM ({_ADDRESSES_OF.format(_BUSY)}) AS busy
            UNION ALL
            (SELECT match_key FROM ({_ADDRESSES_OF.format(_OPEN)}) AS open LIMIT %(most)s)
            UNION ALL
            ({_RECENT} LIMIT %(most)s)
        """
        params = {**self._as_of(tip), "since": clock.now() - recent, "most": most}
        async with self.database.unit() as unit:
            return set(await unit.column(str, sql, **params))

    async def busy_keys(self, tip: Tip) -> set[str]:
        """Where money is expected, loose, not settled or being swept."""
        async with self.database.unit() as unit:
            return set(await unit.column(str, _ADDRESSES_OF.format(_BUSY), **self._as_of(tip)))

    async def own_wallets(self) -> list[OwnWallet]:
        async with self.database.unit() as unit:
            return await own_wallets(unit, self._network)

    async def outlets(self) -> list[str]:
        async with self.database.unit() as unit:
            return await outlets_on(unit, self._network)

    async def shared_wallets(self) -> list[SharedWallet]:
        async with self.database.unit() as unit:
            return await shared_wallets(unit, self._network)

    async def owners_of(self, match_keys: Collection[str]) -> list[Owner]:
        if not match_keys:
            return []
        async with self.database.unit() as unit:
            return await owners_of(unit, self._network, match_keys)

    async def signed(self, ids: Collection[str]) -> dict[str, register.Registered]:
        async with self.database.unit() as unit:
            return await register.find(unit, ids)

    async def signed_and_usable(self, above: int) -> list[register.Registered]:
        async with self.database.unit() as unit:
            return await register.usable_after(unit, self._network.name, above)

    async def cold_wallet_of(self, match_key: str) -> str | None:
        async with self.database.unit() as unit:
            return await register.cold_wallet_of(unit, self._network.scope, match_key)

    async def spare_address(self, cold_wallet: str, mined_at: datetime) -> str | None:
        async with self.database.unit() as unit:
            return await register.spare_address(unit, self._network.scope, cold_wallet, mined_at)

    async def was_verified(self) -> bool:
        """Whether the network has been followed with the very settings that it has now."""
        async with self.database.unit() as unit:
            tip = await tips.load_tip(unit, self._network.name)
        return tip is not None and tip.fingerprint == self._network.fingerprint

    async def is_behind_a_restore(self, tip: Tip) -> bool:
        sql = "SELECT FROM installation WHERE restored_at > %(at)s"
        async with self.database.unit() as unit:
            return bool(await unit.execute(sql, at=tip.synced_at or clock.EPOCH))

    async def report_unreadable_gap(self) -> None:
        async with self.database.unit() as unit:
            await report_unreadable_gap(unit, self._network, clock.now())

    async def has_new_wallet(self) -> bool:
        async with self.database.unit() as unit:
            return bool(await wallets_to_check(unit, self._network, clock.EPOCH))

    async def sweeps_of(self, match_keys: Collection[str]) -> list[str]:
        """The hashes of what the gateway has signed to sweep these addresses."""
        async with self.database.unit() as unit:
            return await unit.column(
                str,
                """
                SELECT DISTINCT hash FROM deposit_address
                JOIN holding USING (payment_id)
                JOIN signed_transaction ON sending_id = sweep_id
                WHERE scope = %(scope)s AND network = %(network)s
                  AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
                """,
                scope=self._network.scope,
                network=self._network.name,
                keys=as_json(list(match_keys)),
            )

    async def entries(self, match_keys: Collection[str], height: int) -> list[Entry]:
        if not match_keys:
            return []
        async with self.database.unit() as unit:
            return await entries_of(unit, self._network, match_keys, height)

    async def demand(self, most_expected: int) -> Demand:
        name, scope = self._network.name, self._network.scope
        async with self.database.unit() as unit:
            return await load_demand(unit, name, scope, most_expected, clock.now())

    async def header_of(self, tip: Tip) -> Header:
        async with self.database.unit() as unit:
            header = await tips.kept_from(unit, tip.network, tip.height)
        if header is None or header.hash != tip.hash:
            raise LostRace(f"another watcher moved the cursor of {tip.network}")
        return header

    async def is_kept(self, header: Header) -> bool:
        async with self.database.unit() as unit:
            return await tips.kept_from(unit, self._network.name, header.height) == header

    async def count_addresses(self) -> int:
        sql = "SELECT count(*) FROM deposit_address WHERE scope = %(scope)s"
        async with self.database.unit() as unit:
            return (await unit.column(int, sql, scope=self._network.scope))[0]

    async def next_to_reconcile(self, count: int, after: str | None = None) -> list[Watched]:
        network = self._network
        async with self.database.unit() as unit:
            return await addresses.next_to_reconcile(
                unit, network.name, network.scope, count, after
            )

    async def record_reconciled(self, last_key: str) -> None:
        async with self.database.unit() as unit:
            await addresses.record_reconciled(unit, self._network.name, last_key)

    async def add_unmined(self, sightings: Mapping[datetime, Sequence[Sighting]]) -> None:
        if any(sightings.values()):
            async with self.database.unit() as unit:
                tip = await tips.load_tip(unit, self._network.name)
                absent_at = tip.synced_at if tip else None
                await transfers.record_unmined(
                    unit, self._network, sightings, absent_at, clock.now()
                )

    async def add_old_blocks(self, tip: Tip, blocks: Sequence[Block]) -> bool:
        blocks = [replace(block, reported_by=self._node_key) for block in blocks]
        async with self.database.unit() as unit:
            blocks = await without_sendings(unit, self._network, blocks)
            return await backfill.store_old_blocks(unit, self._network, tip, blocks, clock.now())

    def _as_of(self, tip: Tip) -> dict[str, object]:
        network, now = self._network, clock.now()
        return {
            "network": network.name,
            "scope": network.scope,
            "livemode": network.livemode,
            "settled": tip.settled_height,
            "now": now,
            "loose_since": now - ASK_ABOUT_FOR,
        }
