"""Alerts: events that ask the merchant to look at something."""

import logging
from datetime import datetime

from gateway.infra import events
from gateway.infra.database import Unit

log = logging.getLogger(__name__)


def raise_alert(
    unit: Unit, store_id: str, livemode: bool, kind: str, message: str, now: datetime, **about: str
) -> None:
    log.warning("Alert: %s", message)
    subject = {"livemode": livemode, "message": message, **about}
    events.append(unit, events.new_event(store_id, f"alert.{kind}", subject, now))
