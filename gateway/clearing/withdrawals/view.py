"""A store's latest withdrawals, for its Balances page."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.clearing.sending.signers import Purpose
from gateway.clearing.withdrawals.model import NOT_WORTH_ITS_FEE
from gateway.infra.db.unit import Unit

SHOWN_FOR = timedelta(days=7)


class Withdrawn(Struct):
    id: str
    network: str
    asset: str
    wallet: Purpose
    is_to_successor: bool
    # None until it is signed, if it takes all.
    units: int | None
    # Its sending's, once it has one.
    state: str
    failure_code: str | None
    note: str | None
    created_at: datetime


async def latest_withdrawals(unit: Unit, store_id: str, now: datetime) -> list[Withdrawn]:
    """Those that are on their way to a block are listed with the other transactions."""
    return await unit.rows(
        Withdrawn,
        """
        SELECT asked.id, asked.network, asked.asset, signer.purpose AS wallet,
               asked.recipient IS NULL AS is_to_successor,
               coalesce(sending.units, asked.units) AS units,
               flow.state, flow.failure_code, flow.note, asked.created_at
        FROM withdrawal AS asked
        JOIN signer ON signer.id = asked.signer_id
        LEFT JOIN sending ON sending.id = sending_id
        JOIN flow ON flow.id = coalesce(sending.id, asked.id)
        WHERE asked.store_id = %(id)s AND (is_open OR asked.created_at > %(since)s)
          AND flow.state <> 'SIGNED'
          AND (asked.recipient IS NOT NULL OR failure_code IS DISTINCT FROM %(dust)s)
        ORDER BY is_open DESC, asked.id DESC
        LIMIT 50
        """,
        id=store_id,
        since=now - SHOWN_FOR,
        dust=NOT_WORTH_ITS_FEE,
    )
