"""Every change to the endpoints that the outbox delivers to. `webhooks` decides on them.

A constant here is a CTE named `changed`, from which its caller selects what it shows.
"""

from datetime import datetime

from gateway.infra.db.unit import Unit

OF_STORE = "id = %(id)s AND store_id = %(store_id)s AND deleted_at IS NULL"
OF_KEY = "api_key_id = %(key_id)s AND store_id = %(store_id)s AND deleted_at IS NULL"

ADD = """
    changed AS (
        INSERT INTO endpoint (id, store_id, url, events, format, sealed_secret, created_at)
        VALUES (%(id)s, %(store_id)s, %(url)s, %(events)s, %(format)s, %(sealed)s, %(now)s)
        RETURNING *
    )
"""
EDIT = f"""
    changed AS (
        UPDATE endpoint
        SET url = coalesce(%(url)s, url),
            format = coalesce(%(format)s, format),
            events = CASE WHEN %(keep_events)s THEN events ELSE %(events)s END
        WHERE {OF_STORE}
        RETURNING *
    )
"""
ENABLE = f"""
    changed AS (
        UPDATE endpoint SET disabled_at = NULL, gone_since = NULL WHERE {OF_STORE} RETURNING *
    )
"""
DELETE = f"changed AS (UPDATE endpoint SET deleted_at = %(now)s WHERE {OF_STORE} RETURNING *)"
ROTATE = f"""
    changed AS (
        UPDATE endpoint
        SET sealed_secret = %(sealed)s,
            sealed_old_secret = sealed_secret,
            old_secret_expires_at = %(overlap_ends)s
        WHERE {OF_STORE}
        RETURNING *
    )
"""
DISABLE_IF_LONG_GONE = """
    changed AS (
        UPDATE endpoint SET disabled_at = now()
        WHERE id = %(id)s AND gone_since <= now() - %(seconds)s * interval '1 second'
          AND disabled_at IS NULL AND deleted_at IS NULL
        RETURNING *
    )
"""


async def disable_those_of(unit: Unit, store_id: str, key_id: str, now: datetime) -> list[str]:
    """Returns their URLs."""
    sql = f"UPDATE endpoint SET disabled_at = %(now)s WHERE {OF_KEY} RETURNING url"
    return await unit.column(str, sql, store_id=store_id, key_id=key_id, now=now)


async def set_plugins_terms(
    unit: Unit,
    endpoint_id: str,
    key_id: str,
    btcpay_events: list[str] | None,
    disabled_at: datetime | None,
    sealed_secret: str | None,
) -> None:
    await unit.execute(
        """
        UPDATE endpoint
        SET api_key_id = %(key_id)s,
            btcpay_events = %(btcpay_events)s,
            disabled_at = %(disabled_at)s,
            sealed_secret = coalesce(%(sealed)s, sealed_secret)
        WHERE id = %(id)s
        """,
        id=endpoint_id,
        key_id=key_id,
        btcpay_events=btcpay_events,
        disabled_at=disabled_at,
        sealed=sealed_secret,
    )


async def note_failing(unit: Unit, endpoint_id: str, failing: bool) -> bool:
    """Whether that is news."""
    sql = """
        UPDATE endpoint SET failing_since = CASE WHEN %(failing)s THEN now() END
        WHERE id = %(id)s AND (failing_since IS NULL) = %(failing)s
    """
    return bool(await unit.execute(sql, id=endpoint_id, failing=failing))


async def note_gone(unit: Unit, endpoint_id: str, is_gone: bool) -> None:
    sql = """
        UPDATE endpoint SET gone_since = CASE WHEN %(is_gone)s THEN now() END
        WHERE id = %(id)s AND (gone_since IS NULL) = %(is_gone)s
    """
    await unit.execute(sql, id=endpoint_id, is_gone=is_gone)
