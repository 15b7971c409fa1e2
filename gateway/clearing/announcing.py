"""The events of settlements, refunds and payouts."""

from datetime import datetime
from typing import Protocol

from gateway.infra.db.unit import Unit
from gateway.infra.events import outbox


class Announced(Protocol):
    @property
    def livemode(self) -> bool: ...


def announce(unit: Unit, store_id: str, event_type: str, subject: Announced, now: datetime) -> None:
    # Nested, as shops take a top-level `status` beside a `reference_id` for the payment's.
    body = {"livemode": subject.livemode, event_type.partition(".")[0]: subject}
    outbox.append(unit, outbox.new_event(store_id, event_type, body, now))
