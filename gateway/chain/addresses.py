"""The register of deposit addresses. An address is never reused and never forgotten."""

from datetime import datetime

from msgspec import Struct

from gateway.infra.database import Unit, Write


class IssuedAddress(Struct, frozen=True):
    scope: str
    match_key: str
    address: str
    payment_id: str
    wallet_id: str
    index: int
    derivation: dict[str, str]
    issued_at: datetime


_REGISTER = Write(
    "addresses",
    """
    new_address AS (
        INSERT INTO deposit_address (
            scope, match_key, address, payment_id, wallet_id, index, derivation, issued_at
        )
        SELECT scope, match_key, address, payment_id, wallet_id, index, derivation, issued_at
        FROM json_populate_recordset(NULL::deposit_address, %(addresses)s)
    )
    """,
)


def register(unit: Unit, address: IssuedAddress) -> None:
    unit.add(_REGISTER, address)
