"""Delivers webhooks, as a handler of the work queue."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from http import HTTPStatus
from typing import Literal

from msgspec import Struct

from gateway.core import clock
from gateway.core.text import one_line
from gateway.infra.db.unit import Unit
from gateway.infra.events import delivery_rows, endpoint_rows
from gateway.infra.events.alerts import clear, raise_alert
from gateway.infra.events.outbox import DELIVERY
from gateway.infra.host.settings import WebhookSettings
from gateway.infra.installation.secrets import Vault
from gateway.infra.net.outbound import HttpClient, NoReply
from gateway.infra.work import work_queue
from gateway.networks.catalog import Catalog
from gateway.payments.records.order_names import order_of
from gateway.webhooks.btcpay import BACKDROP, Backdrop
from gateway.webhooks.health import failing_condition, hurry_endpoint, track_gone
from gateway.webhooks.signing import Format, bodies_for, headers_for
from gateway.webhooks.urls import masked, without_secrets_of

KEPT_REPLY_BYTES = 1024
HELD_RECHECK_SECONDS = 1
# Turning the endpoint on ends the wait.
DISABLED_RECHECK_SECONDS = 86_400
UNREVIEWED_RECHECK_SECONDS = 0.1
MAX_LOCATION_LENGTH = 500

# What stands between a delivery and its endpoint, if anything. In BTCPay's format, a later event
# says all that an earlier one would have.
GATE = """
    CASE
        WHEN endpoint.deleted_at IS NOT NULL THEN 'stop'
        WHEN delivery.format = 'btcpay' AND (
            SELECT id FROM event AS latest
            WHERE latest.payment_id = delivery.payment_id AND latest.sequence IS NOT NULL
            ORDER BY latest.sequence DESC
            LIMIT 1
        ) <> delivery.event_id THEN 'stop'
        WHEN endpoint.disabled_at IS NOT NULL THEN 'hold'
        WHEN delivery.says_paid THEN (SELECT shipping FROM payment WHERE id = delivery.payment_id)
        ELSE 'go'
    END
"""


class DueDelivery(work_queue.Claim):
    store_id: str
    payment_id: str | None
    event_type: str
    body: str
    format: Format
    backdrop: Backdrop | None
    brief: bool
    gate: Literal["go", "hold", "stop"]
    unreviewed: bool
    # An earlier one of its payment may be on its way, and must not arrive after it.
    has_to_follow: bool
    url: str
    endpoint_id: str
    sealed_secrets: list[str]
    endpoint_failing: bool
    endpoint_disabled: bool


class Attempt(Struct):
    delivery_id: str
    started_at: datetime
    duration_ms: int
    early: bool
    url: str
    headers: dict[str, str]
    status_code: int | None
    error: str | None
    response: str | None

    @property
    def succeeded(self) -> bool:
        return self.status_code is not None and 200 <= self.status_code < 300


@dataclass(slots=True)
class Outcome:
    delivery: DueDelivery
    verdict: work_queue.Verdict
    attempt: Attempt | None = None
    had_nothing_to_say: bool = False

    @property
    def status(self) -> str:
        if self.attempt is None:
            return "dropped"
        return "delivered" if self.attempt.succeeded else "failed"


class Sender:
    kind = DELIVERY
    claim_shape = DueDelivery
    # A reorg that the watcher has stored may not have reached the payment yet: `unreviewed`.
    claim_details = f"""
        SELECT claimed.*, delivery.store_id, delivery.format, delivery.brief, delivery.endpoint_id,
               delivery.payment_id, event.type AS event_type, event.body,
               {GATE} AS gate,
               delivery.says_paid AND (
                   SELECT true FROM chain_change WHERE payment_id = delivery.payment_id LIMIT 1
               ) IS NOT NULL AS unreviewed,
               {BACKDROP} AS backdrop,
               delivery.format = 'btcpay' AND (
                   SELECT true FROM delivery AS other JOIN work USING (id)
                   WHERE other.payment_id = delivery.payment_id AND other.id <> delivery.id
                     AND other.endpoint_id = delivery.endpoint_id
                     AND (work.lease IS NOT NULL OR work.due_at <= now())
                   LIMIT 1
               ) IS NOT NULL AS has_to_follow,
               endpoint.url, failing_since IS NOT NULL AS endpoint_failing,
               disabled_at IS NOT NULL AS endpoint_disabled,
               CASE WHEN old_secret_expires_at > now()
                   THEN ARRAY[sealed_secret, sealed_old_secret]
                   ELSE ARRAY[sealed_secret]
               END AS sealed_secrets
        FROM claimed
        -- The limits keep these look-ups from being planned as walks along a whole index.
        CROSS JOIN LATERAL (SELECT * FROM delivery WHERE id = claimed.id LIMIT 1) AS delivery
        CROSS JOIN LATERAL (SELECT * FROM event WHERE id = delivery.event_id LIMIT 1) AS event
        JOIN endpoint ON endpoint.id = delivery.endpoint_id
        ORDER BY claimed.id
    """

    def __init__(
        self, settings: WebhookSettings, vault: Vault, client: HttpClient, catalog: Catalog
    ) -> None:
        self._catalog = catalog
        self.slots_per_lane = settings.concurrency
        self._settings = settings
        self._client = client
        self._unseal = lru_cache(maxsize=1024)(vault.unseal)

    async def perform(self, claim: DueDelivery) -> Outcome:
        if claim.gate == "stop":
            return Outcome(claim, work_queue.finished(claim))
        if claim.gate == "hold":
            seconds = DISABLED_RECHECK_SECONDS if claim.endpoint_disabled else HELD_RECHECK_SECONDS
            return Outcome(claim, work_queue.postponed(claim, seconds))
        if claim.unreviewed or claim.has_to_follow:
            return Outcome(claim, work_queue.postponed(claim, UNREVIEWED_RECHECK_SECONDS))
        if not (bodies := bodies_for(claim.format, claim.body, claim.backdrop, self._catalog)):
            return Outcome(claim, work_queue.finished(claim), had_nothing_to_say=True)
        # The last says what becomes of the order, so a refusal of one before it does not count.
        for body in bodies:
            if (attempt := await self._attempt(claim, body)).error:
                break
        if attempt.succeeded:
            return Outcome(claim, work_queue.finished(claim), attempt)
        settings = self._settings
        schedule = settings.progress_retry_seconds if claim.brief else settings.retry_seconds
        return Outcome(claim, work_queue.failed(claim, schedule), attempt)

    async def record(
        self, unit: Unit, lane: work_queue.Lane, outcomes: Sequence[Outcome], still_ours: set[str]
    ) -> None:
        # An attempt was made whether or not the lease has held.
        unit.add(
            delivery_rows.ATTEMPTS, *[outcome.attempt for outcome in outcomes if outcome.attempt]
        )
        for outcome in outcomes:
            if not outcome.verdict.finished or outcome.delivery.id not in still_ours:
                continue
            if outcome.had_nothing_to_say:
                unit.add(delivery_rows.NEEDLESS, outcome.delivery.id)
            else:
                unit.add(
                    delivery_rows.ENDINGS, {"id": outcome.delivery.id, "status": outcome.status}
                )
                if outcome.status == "failed":
                    await _alert_of_failure(unit, outcome.delivery)
        await self._track_health(unit, outcomes)

    async def _attempt(self, delivery: DueDelivery, body: bytes) -> Attempt:
        started_at, started = clock.now(), time.monotonic()
        secrets = [
            self._unseal(sealed, delivery.endpoint_id).decode()
            for sealed in delivery.sealed_secrets
        ]
        timestamp = int(started_at.timestamp())
        headers = headers_for(
            delivery.format, delivery.id, delivery.event_type, body, secrets, timestamp
        )
        status_code = error = response = None
        try:
            reply = await self._client.request(
                delivery.url,
                body,
                headers,
                seconds=self._settings.timeout_seconds,
                max_bytes=KEPT_REPLY_BYTES,
            )
            status_code = reply.status
            # PostgreSQL's text cannot hold a NUL.
            response = reply.body.replace(b"\0", b"").decode(errors="replace")
            if 300 <= status_code < 400 and (location := reply.headers.get("location")):
                # Most often the URL lacks its https, its www or its last slash.
                where = one_line(location[:MAX_LOCATION_LENGTH])
                response = f"Location: {where}\n(Redirects are not followed.)\n\n{response}"
        except NoReply as no_reply:
            error = str(no_reply)
        duration_ms = round((time.monotonic() - started) * 1000)
        return Attempt(
            delivery_id=delivery.id,
            started_at=started_at,
            duration_ms=duration_ms,
            early=delivery.early,
            url=masked(delivery.url),
            headers=headers,
            status_code=status_code,
            error=error,
            response=response and without_secrets_of(delivery.url, response),
        )

    async def _track_health(self, unit: Unit, outcomes: Sequence[Outcome]) -> None:
        tried = [(each.delivery, each.attempt.succeeded) for each in outcomes if each.attempt]
        if all(succeeded and not delivery.endpoint_failing for delivery, succeeded in tried):
            return
        endpoint_id, failing = tried[-1][0].endpoint_id, not tried[-1][1]
        changed = await endpoint_rows.note_failing(unit, endpoint_id, failing)
        is_gone = all(
            each.attempt.status_code == HTTPStatus.GONE for each in outcomes if each.attempt
        )
        await track_gone(unit, self._settings, endpoint_id, is_gone, clock.now())
        if changed and not failing:
            await clear(unit, failing_condition(endpoint_id))
            await hurry_endpoint(unit, endpoint_id, self._settings.early_retry_seconds)


async def _alert_of_failure(unit: Unit, delivery: DueDelivery) -> None:
    # An alert about an alert would go round for ever.
    if delivery.brief or delivery.event_type == "alert.delivery_failed":
        return
    (livemode,) = await unit.column(
        bool, "SELECT livemode FROM store WHERE id = %(id)s", id=delivery.store_id
    )
    raise_alert(
        unit,
        delivery.store_id,
        livemode,
        "delivery_failed",
        f"Delivery {delivery.id} of {delivery.event_type} has run out of retries.",
        clock.now(),
        link=f"/deliveries/{delivery.id}",
        order=await order_of(unit, delivery.store_id, delivery.payment_id),
        delivery_id=delivery.id,
        endpoint_id=delivery.endpoint_id,
    )
