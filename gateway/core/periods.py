"""Stretches of time, and how to add one up from stored totals.

Totals are kept in UTC for spans of a few lengths. The shortest is a quarter of an hour, on which
every time zone's midnight falls, so any day or month of any zone is a few rows of each length.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from gateway.core.clock import EPOCH, from_unix_seconds, unix_microseconds

FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)

# In seconds, each a multiple of the next. Stored totals depend on these.
SPANS = (32 * 86400, 86400, 2 * 3600, 15 * 60)


class Period(NamedTuple):
    """It has its start, and not its end."""

    start: datetime = EPOCH
    end: datetime = FAR_FUTURE


class Piece(Struct):
    # Its period's place among those that were asked for.
    period: int
    # Zero for a remainder that is shorter than any span.
    span: int
    since: datetime
    until: datetime


def pieces_of(periods: Sequence[Period]) -> list[Piece]:
    return [
        piece for number, period in enumerate(periods) for piece in _pieces(number, *period, SPANS)
    ]


def _pieces(number: int, start: datetime, end: datetime, spans: Sequence[int]) -> Iterator[Piece]:
    if start >= end:
        return
    for place, span in enumerate(spans):
        first = -(-unix_microseconds(start) // (span * 10**6)) * span
        last = unix_microseconds(end) // (span * 10**6) * span
        if first < last:
            since, until = from_unix_seconds(first), from_unix_seconds(last)
            yield from _pieces(number, start, since, spans[place + 1 :])
            yield Piece(number, span, since, until)
            yield from _pieces(number, until, end, spans[place + 1 :])
            return
    yield Piece(number, 0, start, end)


def spans_around(moment: str) -> str:
    """SQL for the `span` and `starts_at` of each total that a column's time counts in."""
    return f"""LATERAL (
        SELECT span, to_timestamp(floor(extract(epoch FROM {moment}) / span) * span) AS starts_at
        FROM unnest(ARRAY{list(SPANS)}) AS span
    ) AS spans"""
