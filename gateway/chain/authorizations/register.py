"""An authorization names no order, so it is given to one payment before anyone else can see it.

Its money goes straight to the cold wallet. It is recorded as a transfer to the payment's deposit
address all the same, with an `authorization_id`, so that all further up treats it as a deposit.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.chain.addresses import UNMATCHED
from gateway.chain.changes import change_and_mark
from gateway.infra.db.unit import Unit, as_json

# None that the gateway takes is valid for longer.
LONGEST_LIFE = timedelta(minutes=20)


class Registered(Struct, frozen=True):
    id: str
    network: str
    payment_id: str
    match_key: str
    asset_key: str
    payer: str
    nonce: str
    valid_before: datetime


async def register(unit: Unit, new: Registered) -> bool:
    """False if it is another payment's."""
    sql = """
        INSERT INTO payer_authorization AS old
        SELECT * FROM json_populate_record(NULL::payer_authorization, %(new)s)
        ON CONFLICT (id) DO UPDATE
        SET valid_before = greatest(old.valid_before, excluded.valid_before)
        WHERE old.payment_id = excluded.payment_id
    """
    return bool(await unit.execute(sql, new=as_json(new)))


async def find(unit: Unit, ids: Collection[str]) -> dict[str, Registered]:
    sql = "SELECT {fields} FROM payer_authorization WHERE id = ANY(%(ids)s)"
    return {each.id: each for each in await unit.rows(Registered, sql, ids=list(ids))}


async def cold_wallet_of(unit: Unit, scope: str, match_key: str) -> str | None:
    """The one that a deposit address pays, itself or through a converter."""
    sql = """
        SELECT cold.watched_as FROM deposit_address AS address
        JOIN wallet ON wallet.id = wallet_id
        JOIN wallet AS cold ON cold.id = coalesce(wallet.cold_wallet_id, wallet.id)
        WHERE address.scope = %(scope)s AND match_key = %(key)s AND cold.role = 'cold'
    """
    return next(iter(await unit.column(str, sql, scope=scope, key=match_key)), None)


async def spare_address(unit: Unit, scope: str, cold_wallet: str, mined_at: datetime) -> str | None:
    """Where to list one as unmatched, if a restore may have lost its record.

    It is the same whenever its block is read again, so the money is listed once.
    """
    sql = """
        SELECT match_key FROM wallet JOIN deposit_address
          ON payment_id BETWEEN %(unmatched)s || wallet.id AND %(unmatched)s || wallet.id || '~'
        WHERE wallet.scope = %(scope)s AND watched_as = %(cold)s AND role = 'cold'
          AND issued_at > %(since)s
          AND EXISTS (SELECT FROM installation WHERE restored_at > %(since)s)
        ORDER BY issued_at, wallet.id, index
        LIMIT 1
    """
    found = await unit.column(
        str, sql, unmatched=UNMATCHED, scope=scope, cold=cold_wallet, since=mined_at - LONGEST_LIFE
    )
    return next(iter(found), None)


async def usable_after(unit: Unit, network: str, height: int) -> list[Registered]:
    """Those that a block above that one of ours can still use."""
    return await unit.rows(
        Registered,
        """
        SELECT {fields} FROM payer_authorization AS signed
        WHERE network = %(network)s AND valid_before > (
            SELECT time FROM block WHERE network = %(network)s AND height <= %(height)s
            ORDER BY height DESC LIMIT 1
        ) AND NOT EXISTS (
            SELECT FROM transfer
            WHERE payment_id = signed.payment_id AND authorization_id = signed.id
              AND block_height <= %(height)s
            OFFSET 0
        )
        """,
        network=network,
        height=height,
    )


async def mined_in(unit: Unit, payment_id: str, authorization_id: str, units: int) -> str | None:
    """The hash of the transaction, ours or a stranger's, in which the token logged its transfer.

    The payer can spend the same nonce on another amount, which counts only as what it is.
    """
    sql = """
        SELECT tx_hash FROM transfer
        WHERE payment_id = %(payment_id)s AND authorization_id = %(id)s AND block_hash IS NOT NULL
          AND units = %(units)s
    """
    found = await unit.column(str, sql, payment_id=payment_id, id=authorization_id, units=units)
    return next(iter(found), None)


async def give_up(unit: Unit, payment_id: str, authorization_id: str) -> None:
    """Its deposit is orphaned at once. It still counts if someone gets it mined after all."""
    await change_and_mark(
        unit,
        """
        changed AS (
            UPDATE transfer SET displaced_height = 0
            WHERE payment_id = %(payment_id)s AND authorization_id = %(id)s AND block_hash IS NULL
            RETURNING payment_id
        )
        """,
        payment_id=payment_id,
        id=authorization_id,
    )
