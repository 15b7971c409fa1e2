"""Asks one source no more often than it allows, and keeps its faults from the others."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from gateway.core.clock import EPOCH
from gateway.infra.net.outbound import HttpClient, NoReply
from gateway.rates.model import Reading
from gateway.rates.sources.source import BadReply, Source, Throttled

log = logging.getLogger(__name__)

MAX_REPLY_BYTES = 4_000_000
LONGEST_BACKOFF = timedelta(minutes=10)
LONGEST_RETRY_AFTER = timedelta(days=1)


class Poller:
    def __init__(
        self, source: Source, client: HttpClient, refresh: timedelta, timeout_seconds: float
    ) -> None:
        self._source = source
        self._client = client
        self._refresh = self._backoff = refresh
        self._timeout_seconds = timeout_seconds
        self._next_at = EPOCH
        self._readings: list[Reading] = []
        self.fault: str | None = None
        self.remedy: str | None = None

    async def read(self, now: datetime) -> list[Reading]:
        if now < self._next_at:
            return self._readings
        source, self._readings, self.remedy = self._source, [], None
        try:
            prices = await source.prices(self._get, now)
        except Throttled as error:
            self._backoff = min(2 * self._backoff, LONGEST_BACKOFF)
            self._next_at = now + max(self._backoff, asked_wait(error.retry_after, now))
            self._report("it refuses us, or asks for fewer requests")
        except (NoReply, BadReply) as error:
            self._report(str(error))
        except Exception as error:
            # Whatever a stranger's reply does to a parser, the other sources go on.
            self._report(f"the reply is malformed ({type(error).__name__})")
        else:
            self._readings = [Reading(source.name, key, usd) for key, usd in prices.items() if usd]
            self._backoff = self._refresh
            if source.answer_lasts:
                self._next_at = now + source.answer_lasts
            self._report(None if self._readings else "it has no usable price")
        return self._readings

    async def _get(self, url: str) -> bytes:
        reply = await self._client.request(
            url,
            None,
            self._source.headers,
            seconds=self._timeout_seconds,
            max_bytes=MAX_REPLY_BYTES,
        )
        retry_after = reply.headers.get("retry-after")
        if reply.status != 200:
            self.remedy = self._source.remedy_for(reply.status)
            if retry_after or self._source.is_throttling(reply):
                raise Throttled(retry_after)
            raise BadReply(f"it answers with status {reply.status}")
        if not reply.complete:
            raise BadReply("the reply is cut short or too long")
        return reply.body

    def _report(self, fault: str | None) -> None:
        if fault and fault != self.fault:
            told = f"{fault}. {self.remedy}" if self.remedy else fault
            log.warning("No prices from %s: %s", self._source.name, told)
        elif self.fault and not fault:
            log.info("Prices from %s are back", self._source.name)
        self.fault = fault


def asked_wait(retry_after: str | None, now: datetime) -> timedelta:
    """The header holds seconds or a date."""
    text, wait = (retry_after or "").strip(), timedelta(0)
    with suppress(ValueError, TypeError, OverflowError):
        wait = timedelta(seconds=int(text)) if text.isdigit() else parsedate_to_datetime(text) - now
    return min(wait, LONGEST_RETRY_AFTER)
