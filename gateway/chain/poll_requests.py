"""What tells a watcher that asks seldom to ask now: a payer who is paying, or a waiting job."""

from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.infra.db.unit import Unit, Write, as_json
from gateway.networks.network import Network

# Most payers send within this time of a quote. After it, an open checkout has to speak for them.
YOUNG_FOR = timedelta(minutes=5)
SEEN_FOR = timedelta(seconds=45)


class _Expectation(Struct):
    payment_id: str
    network: str
    until: datetime
    at_most_until: datetime


_EXPECT = Write(
    "expectations",
    """
    expectation AS (
        INSERT INTO expected_transfer (payment_id, network, until, at_most_until)
        SELECT DISTINCT ON (payment_id) payment_id, network, until, at_most_until
        FROM json_populate_recordset(NULL::expected_transfer, %(expectations)s)
        ON CONFLICT (payment_id) DO UPDATE
        SET network = excluded.network,
            until = excluded.until,
            at_most_until = excluded.at_most_until
    )
    """,
    shareable=True,
)

_REQUEST = Write(
    "poll_requests",
    """
    requested_poll AS (
        INSERT INTO poll_request AS old (network, after)
        SELECT network, max(after)
        FROM json_populate_recordset(NULL::poll_request, %(poll_requests)s)
        GROUP BY network
        ORDER BY network
        ON CONFLICT (network) DO UPDATE SET after = greatest(old.after, excluded.after)
    )
    """,
)


def expect_transfer(
    unit: Unit, payment_id: str, network: str, now: datetime, at_most_until: datetime
) -> None:
    until = min(now + YOUNG_FOR, at_most_until)
    unit.add(_EXPECT, _Expectation(payment_id, network, until, at_most_until))


async def note_open_checkouts(unit: Unit, payment_ids: Collection[str], now: datetime) -> None:
    await unit.execute(
        """
        UPDATE expected_transfer SET until = least(%(until)s, at_most_until)
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM expected_transfer
            WHERE payment_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
              AND until < least(%(soon)s, at_most_until)
            FOR UPDATE SKIP LOCKED
        ))
        """,
        ids=as_json(list(payment_ids)),
        soon=now + SEEN_FOR / 2,
        until=now + SEEN_FOR,
    )


async def look_again_at(
    unit: Unit, network: Network, match_keys: Collection[str], now: datetime
) -> None:
    """For addresses that are known to hold another amount than our records say."""
    if match_keys and network.polls_on_demand:
        await unit.execute(
            """
            INSERT INTO expected_transfer AS old (payment_id, network, until, at_most_until)
            SELECT payment_id, %(network)s, %(until)s, %(until)s FROM deposit_address
            WHERE scope = %(scope)s
              AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
            ON CONFLICT (payment_id) DO UPDATE
            SET network = excluded.network, until = excluded.until,
                at_most_until = greatest(old.at_most_until, excluded.until)
            WHERE old.until < %(now)s
            """,
            network=network.name,
            scope=network.scope,
            keys=as_json(list(match_keys)),
            now=now,
            until=now + SEEN_FOR,
        )


async def forget_past_expectations(unit: Unit, now: datetime) -> None:
    await unit.execute(
        """
        DELETE FROM expected_transfer
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM expected_transfer WHERE at_most_until < %(now)s FOR UPDATE SKIP LOCKED
        ))
        """,
        now=now,
    )


def request_poll(unit: Unit, network: str, after: datetime) -> None:
    """It stands until the network has been read up to a later time."""
    unit.add(_REQUEST, {"network": network, "after": after})


class Demand(Struct):
    is_requested: bool
    has_checks: bool
    # The addresses whose quotes still run and are not paid, or the first of them.
    expected: list[str]
    # One of them is young, or has its checkout open.
    is_eager: bool
    # The confirmations of the newest transfer that is not settled.
    fewest_confirmations: int | None
    # Money has moved, and a reorg may still undo that.
    is_unsettled: bool
    has_just_reorged: bool


async def load_demand(unit: Unit, network: str, scope: str, most: int, now: datetime) -> Demand:
    demand = await unit.row(
        Demand,
        """
        SELECT EXISTS (
                   SELECT FROM poll_request WHERE network = tip.network AND after >= tip.synced_at
               ) OR synced_at IS NULL OR restart_height IS NOT NULL AS is_requested,
               EXISTS (
                   SELECT FROM transaction_check WHERE network = tip.network AND status = 'pending'
               ) AS has_checks,
               ARRAY(
                   SELECT match_key FROM expected_transfer AS expected, LATERAL (
                       SELECT scope, match_key FROM deposit_address
                       WHERE payment_id = expected.payment_id OFFSET 0
                   ) AS issued
                   WHERE network = tip.network AND at_most_until > %(now)s AND scope = %(scope)s
                   LIMIT %(most)s
               ) AS expected,
               EXISTS (
                   SELECT FROM expected_transfer WHERE network = tip.network AND until > %(now)s
               ) AS is_eager,
               height - newest.block_height + 1 AS fewest_confirmations,
               newest.block_height IS NOT NULL OR loose.is_open OR EXISTS (
                   SELECT FROM outflow
                   WHERE network = tip.network AND block_height > settled_height
               ) OR EXISTS (
                   SELECT FROM wallet_move
                   WHERE network = tip.network AND block_height > settled_height
               ) AS is_unsettled,
               loose.is_fresh AS has_just_reorged
        FROM tip, LATERAL (
            SELECT max(block_height) AS block_height FROM transfer
            WHERE network = tip.network AND block_height > settled_height
        ) AS newest, LATERAL (
            SELECT count(*) FILTER (
                       WHERE greatest(lost_height, displaced_height - 1) >= settled_height
                   ) > 0 AS is_open,
                   count(*) FILTER (WHERE blockless_since > %(fresh)s) > 0 AS is_fresh
            FROM transfer WHERE network = tip.network AND block_height IS NULL
        ) AS loose
        WHERE network = %(network)s
        """,
        network=network,
        scope=scope,
        most=most,
        now=now,
        fresh=now - SEEN_FOR,
    )
    return demand or Demand(True, False, [], False, None, False, False)
