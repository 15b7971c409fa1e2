"""A shop's webhook receiver."""

import sqlite3
from decimal import Decimal

from standardwebhooks.webhooks import Webhook

PAID = ("FILLED", "OVER_FILLED")


def receive(db: sqlite3.Connection, secret: str, headers: dict[str, str], body: bytes) -> None:
    """Answer 2xx once this returns. It raises if the signature is wrong or too old."""
    event = Webhook(secret).verify(body, headers)
    if not event["event"].startswith("payment."):
        return

    # What arrived beyond the price, or too late to count, is for a person to look at.
    set_aside = Decimal(event["filled_amount"])
    if event["status"] in PAID:
        set_aside = max(set_aside - Decimal(event["amount"]), Decimal(0))
    elif event["status"] in ("PENDING", "PARTIALLY_FILLED"):
        set_aside = Decimal(0)

    with db:  # One transaction, so that a crash cannot leave an event half handled.
        # Events come more than once and in any order. Only a newer one counts.
        is_news = db.execute(
            """
            UPDATE orders
            SET sequence = :sequence, status = :status, closed_reason = :closed_reason,
                set_aside = :set_aside
            WHERE reference_id = :reference_id AND sequence < :sequence
            """,
            {**event, "set_aside": str(set_aside)},
        ).rowcount
        # Any body with a paid status will do, so the key on `shipments` makes it once.
        if is_news and event["status"] in PAID:
            db.execute(
                "INSERT OR IGNORE INTO shipments (reference_id) VALUES (:reference_id)",
                event,
            )
