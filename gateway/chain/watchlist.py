"""Tells which of a block's recipients are ours, at a cost that the count of ours barely moves.

A Bloom filter rules out nearly everyone, and the database settles the few that remain.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct

from gateway.chain.addresses import match_keys_after
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit, as_json

# Each half of a key's hash picks a bit. With a million addresses, one stranger in 300 has both.
_FULL_BYTES = 2**22
# Up to this many addresses, a small filter lets through one stranger in 10,000 at most.
_FEW, _SMALL_BYTES = 5_000, 2**17
_PAGE = 50_000


class _News(Struct):
    settled_before: int
    match_keys: list[str]


class BloomFilter:
    def __init__(self) -> None:
        self._bits = bytearray(_SMALL_BYTES)
        self._added = 0

    def add(self, keys: Collection[str]) -> None:
        self._added += len(keys)
        if self._added > _FEW:
            # Whatever the further bits of an earlier key's hash are, they pick one of the copies.
            self._bits *= _FULL_BYTES // len(self._bits)
        bits, mask = self._bits, 8 * len(self._bits) - 1
        for key in keys:
            for number in hash(key) & mask, hash(key) >> 32 & mask:
                bits[number >> 3] |= 1 << (number & 7)

    def likely(self, keys: Iterable[str]) -> list[str]:
        """All that were added, and a few others."""
        bits, mask = self._bits, 8 * len(self._bits) - 1
        return [
            key
            for key in keys
            if bits[(n := hash(key) & mask) >> 3] >> (n & 7) & 1
            and bits[(n := hash(key) >> 32 & mask) >> 3] >> (n & 7) & 1
        ]


class Watchlist:
    def __init__(self, database: Database, scope: str) -> None:
        self._database = database
        self._scope = scope
        self._filter = BloomFilter()
        # Every transaction below this had ended when we last looked.
        self._settled_before: int | None = None

    async def ours(self, match_keys: Iterable[str]) -> set[str]:
        """Call it after fetching a block: an address that the block pays is stored by then."""
        async with self._database.unit() as unit:
            await self._catch_up(unit)
            likely = self._filter.likely(match_keys)
            if not likely:
                return set()
            found = await unit.column(
                str,
                """
                SELECT match_key FROM deposit_address
                WHERE scope = %(scope)s
                  AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
                """,
                scope=self._scope,
                keys=as_json(likely),
            )
        return set(found)

    async def _catch_up(self, unit: Unit) -> None:
        # The upper bound skips numbers from another cluster, which a restored dump holds.
        (news,) = await unit.rows(
            _News,
            """
            SELECT pg_snapshot_xmin(snapshot)::text::bigint AS settled_before, ARRAY(
                SELECT match_key FROM deposit_address
                WHERE issued_by >= %(since)s
                  AND issued_by < pg_snapshot_xmax(snapshot)::text::bigint
            ) AS match_keys
            FROM pg_current_snapshot() AS snapshot
            """,
            since=self._settled_before,
        )
        # A step back means that the URL now leads to another cluster.
        if self._settled_before is None or news.settled_before < self._settled_before:
            await self._load_all(unit)
        self._filter.add(news.match_keys)
        self._settled_before = news.settled_before

    async def _load_all(self, unit: Unit) -> None:
        last = ""
        while keys := await match_keys_after(unit, self._scope, last, _PAGE):
            self._filter.add(keys)
            last = keys[-1]
