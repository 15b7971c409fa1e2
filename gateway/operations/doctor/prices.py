"""The price sources, and the clock, which their answers are a witness to."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from gateway.core import clock
from gateway.core.currencies import FIAT_DECIMALS
from gateway.infra.net.outbound import HttpClient, Reply
from gateway.operations.doctor.findings import Finding, Findings, Patient
from gateway.operations.monitoring.metrics import needed_prices
from gateway.rates.book import latest_prices
from gateway.rates.plan import make_plan
from gateway.rates.polling import Poller
from gateway.rates.sources.coingecko import CoinGecko

MAX_SKEW_SECONDS = 10


class _ClockReadingClient(HttpClient):
    def __init__(self) -> None:
        super().__init__()
        self.skews: list[float] = []

    async def request(
        self,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
        *,
        seconds: float,
        max_bytes: int,
    ) -> Reply:
        asked_at = clock.now()
        reply = await super().request(url, body, headers, seconds=seconds, max_bytes=max_bytes)
        with suppress(KeyError, ValueError, TypeError):
            self.skews.append(_skew(asked_at, parsedate_to_datetime(reply.headers["date"])))
        return reply


def _skew(asked_at: datetime, their_time: datetime) -> float:
    """How far ahead we are at least, given that they read their clock while we waited."""
    return (min(max(their_time, asked_at), clock.now()) - their_time).total_seconds()


async def check_prices_and_clock(patient: Patient) -> Findings:
    settings = patient.settings.rates
    plan = make_plan(settings, patient.catalog.asset_decimals)
    client = _ClockReadingClient()
    async with client:
        pollers = [
            Poller(each, client, plan.refresh, plan.timeout_seconds) for each in plan.sources
        ]
        await asyncio.gather(*(poller.read(clock.now()) for poller in pollers))
    for source, poller in zip(plan.sources, pollers, strict=True):
        if poller.fault:
            remedy = poller.remedy or "Let this machine reach it, or take it out of rates.sources."
            yield Finding("warning", "prices", f"{source.name}: {poller.fault}.", remedy)
        else:
            yield Finding("ok", "prices", f"{source.name} answers.")

    # What CoinGecko would give, were it not refusing us, and what to do about that.
    withheld, key_remedy = set[str](), ""
    for source, poller in zip(plan.sources, pollers, strict=True):
        if isinstance(source, CoinGecko) and poller.remedy:
            withheld, key_remedy = set(source.symbols), poller.remedy

    async with patient.database.unit() as unit:
        needed = await needed_prices(unit, patient.catalog)
        latest = await latest_prices(unit, {*needed, *withheld})
        asked_at = clock.now()
        (database_time,) = await unit.column(datetime, "SELECT clock_timestamp()")
        database_skew = _skew(asked_at, database_time)
    fresh = [
        symbol
        for symbol, price in latest.items()
        if (clock.now() - price.checked_at).total_seconds() <= settings.max_age_seconds
    ]
    if missing := [symbol for symbol in needed if symbol not in fresh]:
        text = f"No quote can be given that needs {', '.join(missing)}."
        remedy = "Start tillwatch serve or tillwatch worker, and see that its sources answer."
        if withheld.intersection(missing):
            remedy = f"{key_remedy} {remedy}"
        yield Finding("fault", "prices", text, remedy)
    elif needed:
        yield Finding("ok", "prices", f"Fresh for {', '.join(needed)}.")
    if unpriced := sorted(withheld.intersection(FIAT_DECIMALS).difference(fresh)):
        text = f"These currencies have no price without CoinGecko: {', '.join(unpriced)}."
        yield Finding("warning", "prices", text, key_remedy)
    if fixed := [each for each in needed if each in plan.fixed and patient.is_live]:
        text = f"A live store is paid at a fixed rate for {', '.join(fixed)}."
        yield Finding(
            "warning", "prices", text, "Unless you mean that, take it out of rates.fixed."
        )

    if patient.settings.database_url:
        yield _judge_clock(database_skew, "the database")
    if client.skews:
        # A cache can make a date old, so the best of them counts.
        yield _judge_clock(min(client.skews, key=abs), "the price sources")
    elif not patient.settings.database_url:
        yield Finding("warning", "clock", "No other clock could be read.", "See that NTP is on.")


def _judge_clock(skew: float, other: str) -> Finding:
    if abs(skew) <= MAX_SKEW_SECONDS:
        return Finding("ok", "clock", f"In step with {other}.")
    text = (
        f"This machine is {abs(skew):.0f} seconds {'ahead of' if skew > 0 else 'behind'} {other}."
    )
    return Finding("fault", "clock", text, "Keep every host in step: timedatectl set-ntp true")
