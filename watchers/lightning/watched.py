"""The invoices that are still looked up, and when each is next."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.infra.db.unit import Unit
from gateway.networks.lightning.wallet import Standing

SHORTEST_PAUSE = timedelta(seconds=5)
# Each pause is this share of the invoice's age, so the calls grow only with its logarithm.
PAUSE_WHILE_OPEN, PAUSE_AFTERWARDS = 1 / 20, 1 / 4
# After its expiry, a payment that was under way has nearly always arrived within the first.
# But one can be held, on its way or by the wallet, for 2,016 blocks.
ARRIVES_WITHIN, HELD_AT_MOST = timedelta(minutes=10), timedelta(days=14)
# The one on the checkout, and the one that it has replaced.
EAGER_INVOICES = 2

_WATCHED = """
    SELECT match_key, derivation AS details, issued_at, payable_until, due_at,
           wallet_id, wallet.store_id, destination, payment.id AS payment_id,
           EXISTS (
               SELECT FROM transfer
               WHERE payment_id = issued.payment_id AND match_key = issued.match_key
           ) AS is_recorded,
           payment.id IS NOT NULL AND closed_at IS NULL AS is_awaited,
           array_remove(payment.expires_at || ARRAY(
               SELECT expires_at FROM quote WHERE payment_id = payment.id
           ), NULL) AS deadlines
    FROM ({}) AS issued
    JOIN wallet ON wallet.id = wallet_id
    LEFT JOIN payment ON payment.id = payment_id
"""


class Watched(Struct):
    match_key: str
    details: dict[str, str]
    issued_at: datetime
    payable_until: datetime
    due_at: datetime | None
    wallet_id: str
    store_id: str
    destination: str
    # None if a restore has lost it.
    payment_id: str | None
    is_recorded: bool
    is_awaited: bool
    # The payment's and its quotes'. It matters on which side of each an invoice was paid.
    deadlines: list[datetime]

    @property
    def has_lapsed(self) -> bool:
        """It was still unpaid well after its expiry."""
        return self.due_at is not None and self.due_at > self.payable_until + ARRIVES_WITHIN


def next_look(invoice: Watched, standing: Standing, looked_at: datetime) -> datetime | None:
    """For one that was not paid."""
    overdue = looked_at - invoice.payable_until
    if standing.state == "cancelled" or overdue >= HELD_AT_MOST:
        return None
    if overdue >= ARRIVES_WITHIN:
        pause, end = 3 * overdue, invoice.payable_until + HELD_AT_MOST
    else:
        share = PAUSE_WHILE_OPEN if invoice.is_awaited else PAUSE_AFTERWARDS
        pause = max((looked_at - invoice.issued_at) * share, SHORTEST_PAUSE)
        end = invoice.payable_until + ARRIVES_WITHIN
    return min(looked_at + pause, end, *[each for each in invoice.deadlines if each >= looked_at])


async def to_look_up(unit: Unit, network: str, scope: str, now: datetime) -> list[Watched]:
    """Those that are due, and those of the payers who are paying just now."""
    wanted = """
        SELECT * FROM deposit_address WHERE scope = %(scope)s AND due_at <= %(now)s
        UNION ALL
        SELECT newest.* FROM expected_transfer AS expected, LATERAL (
            SELECT * FROM deposit_address
            WHERE payment_id = expected.payment_id AND scope = %(scope)s
            ORDER BY issued_at DESC
            LIMIT %(most)s
        ) AS newest
        WHERE network = %(network)s AND until > %(now)s AND due_at > %(now)s
    """
    sql = _WATCHED.format(wanted)
    return await unit.rows(Watched, sql, network=network, scope=scope, now=now, most=EAGER_INVOICES)


async def find(unit: Unit, scope: str, payment_hashes: list[str]) -> Watched | None:
    wanted = "SELECT * FROM deposit_address WHERE scope = %(scope)s AND match_key = ANY(%(keys)s)"
    return await unit.row(Watched, _WATCHED.format(wanted), scope=scope, keys=payment_hashes)


async def payees_invoices(unit: Unit, network: str, payment_hash: str) -> list[str]:
    sql = "SELECT address FROM awaited_output WHERE network = %(network)s AND match_key = %(key)s"
    return await unit.column(str, sql, network=network, key=payment_hash)
