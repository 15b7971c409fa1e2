"""Reads values out of replies. A bad one gives None, so that it costs only its own pair."""

import json
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from gateway.core.clock import unix_microseconds

STALE_AFTER = timedelta(minutes=5)
WIDEST_SPREAD = Decimal("0.02")


def parse_json(body: bytes) -> Any:
    return json.loads(body, parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)


def positive(document: Any, *path: str | int) -> Decimal | None:
    try:
        for step in path:
            if isinstance(document, str):
                return None
            document = document[step]
        if not isinstance(document, str | Decimal):
            return None
        number = Decimal(document)
        return number if Decimal("1e-18") < number < Decimal("1e18") else None
    except (LookupError, TypeError, InvalidOperation):
        return None


def ratio(dividend: Decimal | None, divisor: Decimal | None) -> Decimal | None:
    return dividend / divisor if dividend and divisor else None


def midpoint(bid: Decimal | None, ask: Decimal | None) -> Decimal | None:
    """Better than the last trade, which in a quiet market may be hours old."""
    if bid and ask and abs(ask - bid) <= WIDEST_SPREAD * bid:
        return (bid + ask) / 2
    return None


def is_fresh(unix_seconds: Decimal | None, now: datetime) -> bool:
    if unix_seconds is None:
        return False
    return abs(unix_microseconds(now) // 1_000_000 - unix_seconds) <= STALE_AFTER.seconds
