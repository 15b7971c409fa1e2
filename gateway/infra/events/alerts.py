"""Alerts: events that ask the merchant to look at something."""

import logging
from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from gateway.core.ids import id_floor
from gateway.core.money import unmistakable
from gateway.infra.db.unit import Unit, Write
from gateway.infra.events import outbox
from gateway.infra.events.orders import Order

log = logging.getLogger(__name__)

SHOWN_OF_A_KIND = 3
# The link to the store's first page, which shows how each network is.
OVERVIEW = ""


class Alert(Struct):
    id: str
    store_id: str
    kind: str
    message: str
    created_at: datetime
    # The path of the dashboard's page on which to act. Those of the first release have none.
    link: str | None
    # Someone to mail it to who may no longer be in the team.
    also_tell: str | None = None
    is_read: bool = False
    payment_id: str | None = None


_KEEP = Write(
    "alerts",
    """
    new_alert AS (
        INSERT INTO alert (id, store_id, kind, message, created_at, link, also_tell, payment_id)
        SELECT id, store_id, kind, message, created_at, link, also_tell, payment_id
        FROM json_populate_recordset(NULL::alert, %(alerts)s)
    )
    """,
    shareable=True,
)


def raise_alert(
    unit: Unit,
    store_id: str,
    livemode: bool,
    kind: str,
    message: str,
    now: datetime,
    *,
    link: str,
    order: Order | None = None,
    **about: str,
) -> Alert:
    """`link` is a path in the store's dashboard, such as `/balances`."""
    link = f"/dashboard/{store_id}{link}"
    if order:
        message, about = _naming(order, message), {**about, "payment_id": order.id}
        about |= {"invoice_id": order.invoice_id} if order.invoice_id else {}
    unit.if_committed.append(lambda: log.warning("Alert: %s", message))
    subject = {"livemode": livemode, "message": message, "link": link, **about}
    event = outbox.new_event(store_id, f"alert.{kind}", subject, now)
    outbox.append(unit, event)
    alert = Alert(
        event.id, store_id, kind, message, now, link, payment_id=order.id if order else None
    )
    unit.add(_KEEP, alert)
    return alert


def _naming(order: Order, message: str) -> str:
    name = str(order)
    is_named = name in message or (order.id in name and order.id in message)
    worth = f" ({unmistakable(order.amount)} {order.currency})" if order.amount else ""
    return message if is_named else f"{name}{worth}: {message}"


async def raise_once(
    unit: Unit,
    condition: str,
    store_id: str,
    livemode: bool,
    kind: str,
    message: str,
    now: datetime,
    *,
    link: str,
    **about: str,
) -> None:
    """Says nothing if the store has been told of the condition since it was last cleared."""
    if await mark_standing(unit, [condition], store_id, now):
        raise_alert(unit, store_id, livemode, kind, message, now, link=link, order=None, **about)


async def mark_standing(
    unit: Unit, conditions: Collection[str], store_id: str, now: datetime
) -> list[str]:
    """Returns those that are news to the store, so that one alert can cover several."""
    return await unit.column(
        str,
        """
        INSERT INTO standing_alert (condition, store_id, since)
        SELECT unnest(%(conditions)s::text[]), %(store_id)s, %(now)s
        ON CONFLICT DO NOTHING
        RETURNING condition
        """,
        conditions=sorted(conditions),
        store_id=store_id,
        now=now,
    )


async def clear(unit: Unit, *conditions: str) -> None:
    """They are over, for every store."""
    await unit.execute(
        "DELETE FROM standing_alert WHERE condition = ANY(%(conditions)s)",
        conditions=list(conditions),
    )


async def clear_others(unit: Unit, beginning: str, standing: Collection[str]) -> None:
    """Of the conditions that begin so, only these are not over."""
    await unit.execute(
        """
        DELETE FROM standing_alert
        WHERE starts_with(condition, %(beginning)s) AND condition <> ALL(%(standing)s::text[])
        """,
        beginning=beginning,
        standing=list(standing),
    )


class AlertGroup(Struct):
    kind: str
    unread: int
    newest: list[Alert]
    has_older: bool = False

    @property
    def is_urgent(self) -> bool:
        return self.kind in outbox.URGENT_ALERTS


async def alerts_by_kind(unit: Unit, store_id: str) -> list[AlertGroup]:
    """Unread kinds come first, the urgent among them before the rest, and then the newest."""
    groups = await unit.rows(
        AlertGroup,
        """
        WITH RECURSIVE raised AS (
            SELECT min(kind) AS kind FROM alert WHERE store_id = %(store_id)s
            UNION ALL
            SELECT (
                SELECT min(kind) FROM alert WHERE store_id = %(store_id)s AND kind > raised.kind
            )
            FROM raised WHERE kind IS NOT NULL
        ),
        unread AS (
            SELECT kind, count(*) FROM alert
            WHERE store_id = %(store_id)s AND NOT is_read
            GROUP BY kind
        )
        SELECT kind, coalesce(unread.count, 0) AS unread, ARRAY(
            SELECT alert FROM alert
            WHERE store_id = %(store_id)s AND kind = raised.kind
            ORDER BY id DESC
            LIMIT %(limit)s
        ) AS newest
        FROM raised
        LEFT JOIN unread USING (kind)
        WHERE kind IS NOT NULL
        """,
        store_id=store_id,
        limit=SHOWN_OF_A_KIND + 1,
    )
    for group in groups:
        group.has_older = len(group.newest) > SHOWN_OF_A_KIND
        del group.newest[SHOWN_OF_A_KIND:]
    return sorted(
        groups,
        key=lambda group: (
            group.unread > 0,
            group.unread > 0 and group.is_urgent,
            group.newest[0].id,
        ),
        reverse=True,
    )


async def newest_alerts(
    unit: Unit, store_id: str, kind: str, after: str | None, limit: int
) -> list[Alert]:
    return await unit.rows(
        Alert,
        """
        SELECT {fields} FROM alert
        WHERE store_id = %(store_id)s AND kind = %(kind)s AND id < coalesce(%(after)s, '~')
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        store_id=store_id,
        kind=kind,
        after=after,
        limit=limit,
    )


async def mark_read(unit: Unit, store_id: str, up_to: str, kind: str | None) -> None:
    """One that came after the page was shown stays unread."""
    await unit.execute(
        """
        UPDATE alert SET is_read = true
        WHERE store_id = %(store_id)s AND NOT is_read AND id <= %(up_to)s
          AND kind = coalesce(%(kind)s, kind)
        """,
        store_id=store_id,
        up_to=up_to,
        kind=kind,
    )


async def note_mailed(unit: Unit, ids: list[str]) -> None:
    sql = "UPDATE alert SET is_mailed = true WHERE id = ANY(string_to_array(%(ids)s, ' '))"
    await unit.execute(sql, ids=" ".join(ids))


async def pass_over_unmailed(unit: Unit, before: datetime) -> None:
    sql = "UPDATE alert SET is_mailed = true WHERE NOT is_mailed AND id < %(oldest)s"
    await unit.execute(sql, oldest=id_floor("evt", before))
