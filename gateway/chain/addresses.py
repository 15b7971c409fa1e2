"""The register of deposit addresses. An address is never reused and never forgotten."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from gateway.infra.db.unit import Unit, Write, as_json

# Begins the `payment_id` of money that is no payment's: it came to a shared address and matched
# none, or to an address whose payment, if it had one, a restore has lost.
UNMATCHED = "unm_"


class IssuedAddress(Struct, frozen=True):
    scope: str
    match_key: str
    address: str
    payment_id: str
    wallet_id: str
    # None at a shared address.
    index: int | None
    derivation: dict[str, str]
    issued_at: datetime
    terms: str = ""
    payable_until: datetime | None = None
    due_at: datetime | None = None


_FIELDS = ", ".join(IssuedAddress.__struct_fields__)
_INSERT = f"""
    INSERT INTO deposit_address ({_FIELDS})
    SELECT {_FIELDS} FROM json_populate_recordset(NULL::deposit_address, %(addresses)s)
"""
_REGISTER = Write("addresses", f"new_address AS ({_INSERT})", shareable=True)


def register(unit: Unit, address: IssuedAddress) -> None:
    unit.add(_REGISTER, address)


async def register_unknown(unit: Unit, issued: Sequence[IssuedAddress]) -> None:
    """Those that are registered already stay as they are."""
    await unit.execute(f"{_INSERT} ON CONFLICT DO NOTHING", addresses=as_json(issued))


async def is_registered(unit: Unit, scope: str, match_key: str) -> bool:
    sql = "SELECT FROM deposit_address WHERE scope = %(scope)s AND match_key = %(key)s"
    return bool(await unit.execute(sql, scope=scope, key=match_key))


async def record_due(unit: Unit, scope: str, match_key: str, due_at: datetime | None) -> None:
    """For one that is looked up by itself. With None, it is not looked up again."""
    await unit.execute(
        """
        UPDATE deposit_address SET due_at = %(at)s
        WHERE scope = %(scope)s AND match_key = %(key)s
        """,
        scope=scope,
        key=match_key,
        at=due_at,
    )


async def make_due_again(unit: Unit, scope: str, issued_since: datetime, now: datetime) -> None:
    await unit.execute(
        """
        UPDATE deposit_address SET due_at = least(due_at, %(now)s)
        WHERE scope = %(scope)s AND issued_at > %(since)s
        """,
        scope=scope,
        since=issued_since,
        now=now,
    )


async def record_details(unit: Unit, scope: str, match_key: str, details: dict[str, str]) -> None:
    await unit.execute(
        """
        UPDATE deposit_address SET derivation = %(details)s
        WHERE scope = %(scope)s AND match_key = %(key)s
        """,
        scope=scope,
        key=match_key,
        details=as_json(details),
    )


class Watched(Struct):
    match_key: str
    address: str
    issued_at: datetime


async def next_to_reconcile(
    unit: Unit, network: str, scope: str, count: int, after: str | None = None
) -> list[Watched]:
    """Goes round all addresses ever issued, carrying on across restarts."""
    return await unit.rows(
        Watched,
        """
        SELECT match_key, address, issued_at FROM deposit_address
        WHERE scope = %(scope)s
          AND match_key > coalesce(
              %(after)s, (SELECT reconciled_key FROM tip WHERE network = %(network)s)
          )
        ORDER BY match_key
        LIMIT %(count)s
        """,
        network=network,
        scope=scope,
        count=count,
        after=after,
    )


async def record_reconciled(unit: Unit, network: str, last_key: str) -> None:
    """An empty key starts the next round."""
    sql = "UPDATE tip SET reconciled_key = %(key)s WHERE network = %(network)s"
    await unit.execute(sql, network=network, key=last_key)


def page_about(payment_id: str) -> str:
    """Where the dashboard shows the money at an address, for an alert's link."""
    is_unmatched = payment_id.startswith(UNMATCHED)
    return "/follow-ups/unmatched" if is_unmatched else f"/payments/{payment_id}"


async def match_keys_after(unit: Unit, scope: str, last: str, count: int) -> list[str]:
    sql = """
        SELECT match_key FROM deposit_address WHERE scope = %(scope)s AND match_key > %(last)s
        ORDER BY match_key LIMIT %(count)s
    """
    return await unit.column(str, sql, scope=scope, last=last, count=count)
