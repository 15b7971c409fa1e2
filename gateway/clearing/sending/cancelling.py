"""An owner's request to replace a signed transaction with one that does nothing."""

from datetime import datetime

from msgspec import Struct

from gateway.clearing.sending.following import CONFIRMING
from gateway.clearing.sending.signers import Purpose
from gateway.core.errors import Conflict
from gateway.flows import flows
from gateway.infra.db.unit import Unit


class UnderWay(Struct):
    id: str
    network: str
    purpose: str
    payout_id: str | None
    asset: str | None
    units: int | None
    recipient: str | None
    wallet: Purpose
    serial: int
    note: str | None
    # It has been in a block, as far as is known.
    is_mined: bool
    has_key: bool
    cancel_asked_at: datetime | None
    created_at: datetime


async def under_way(unit: Unit, store_id: str, networks: list[str]) -> list[UnderWay]:
    """What the store's wallets have signed and is not confirmed, in the order of mining."""
    return await unit.rows(
        UnderWay,
        """
        SELECT sending.id, network, sending.purpose, payout_id, asset, units, recipient,
               signer.purpose AS wallet, serial, note, cancel_asked_at, sending.created_at,
               tx_hash IS NOT NULL OR note IS NOT DISTINCT FROM %(confirming)s AS is_mined,
               sealed_key IS NOT NULL AS has_key
        FROM sending
        JOIN signer ON signer.id = signer_id
        JOIN flow ON flow.id = sending.id
        WHERE network = ANY(%(networks)s) AND block_height IS NULL
          AND sending.store_id = %(store_id)s
        ORDER BY network, signer.id, serial
        """,
        store_id=store_id,
        networks=networks,
        confirming=CONFIRMING,
    )


async def ask_to_cancel(unit: Unit, sending: UnderWay, now: datetime) -> None:
    """It settles nothing. The chain takes the one transaction or the other."""
    if sending.is_mined:
        raise Conflict("already_mined", "It has been mined, so it cannot be cancelled.")
    if not sending.has_key:
        raise Conflict("key_lost", "Its wallet's key is lost, so nothing can take its place.")
    if not await unit.execute(
        """
        UPDATE sending SET cancel_asked_at = %(now)s WHERE id = %(id)s AND cancel_asked_at IS NULL
        """,
        id=sending.id,
        now=now,
    ):
        raise Conflict("already_cancelled", "It is already being cancelled.")
    await flows.wake(unit, [sending.id])
