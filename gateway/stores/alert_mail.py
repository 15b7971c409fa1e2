"""Mails a store's new alerts to its owners and operators, as a handler of the work queue.

They are gathered by kind, so that a flood is one message and buries nothing else.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from email.message import EmailMessage
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from msgspec import Struct

from gateway.core import clock
from gateway.core.ids import id_floor
from gateway.core.text import harmless
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import Alert, note_mailed, pass_over_unmailed
from gateway.infra.events.outbox import URGENT_ALERTS
from gateway.infra.host.settings import SmtpSettings
from gateway.infra.net.mail import MailFailed, new_message, send_mail
from gateway.infra.work import work_queue

log = logging.getLogger(__name__)

RETRY_SECONDS = (10, 60, 300)
LISTED = 5
LISTED_IF_URGENT = 100
# A kind of which this many were mailed lately is a flood, and starts no mail until that is past.
FLOOD = 20
FLOOD_PAUSE = timedelta(minutes=15)
# Setting up mail must not send the alerts of all the months before.
TOO_OLD = timedelta(days=1)


class _Kind(Struct):
    name: str
    ids: list[str]
    first: list[Alert]


class Mailing(work_queue.Claim):
    store_id: str
    store_name: str
    time_zone: str
    recipients: list[str]
    kinds: list[_Kind]


@dataclass
class Outcome:
    verdict: work_queue.Verdict
    mailed: Sequence[_Kind] = ()


class AlertMailer:
    kind = "mail"
    slots_per_lane = 4
    claim_shape = Mailing
    claim_details = f"""
        SELECT claimed.*, store.id AS store_id, store.name AS store_name, time_zone,
               ARRAY(
                   SELECT email FROM membership
                   JOIN account ON account.id = account_id
                   WHERE store_id = store.id AND role IN ('owner', 'operator')
                   UNION
                   SELECT also_tell FROM alert
                   WHERE store_id = store.id AND NOT is_mailed AND also_tell IS NOT NULL
               ) AS recipients,
               ARRAY(
                   SELECT json_build_object(
                       'name', kind,
                       'ids', array_agg(id),
                       'first', (array_agg(alert ORDER BY id))[:CASE
                           WHEN kind IN {URGENT_ALERTS} THEN {LISTED_IF_URGENT} ELSE {LISTED}
                       END]
                   )
                   FROM alert
                   WHERE store_id = store.id AND NOT is_mailed
                   GROUP BY kind
                   ORDER BY kind NOT IN {URGENT_ALERTS}, count(*), kind
               ) AS kinds
        FROM claimed
        JOIN store ON 'mail_' || store.id = claimed.id
    """

    def __init__(self, settings: SmtpSettings, dashboard_url: str) -> None:
        self._settings = settings
        self._dashboard_url = dashboard_url

    async def gather(self, unit: Unit) -> None:
        now = clock.now()
        await pass_over_unmailed(unit, before=now - TOO_OLD)
        store_ids = await unit.column(
            str,
            f"""
            SELECT DISTINCT store_id
            FROM (SELECT DISTINCT store_id, kind FROM alert WHERE NOT is_mailed) AS waiting
            WHERE waiting.kind IN {URGENT_ALERTS} OR NOT EXISTS (
                SELECT FROM alert
                WHERE store_id = waiting.store_id AND kind = waiting.kind
                  AND id >= %(lately)s AND is_mailed
                OFFSET {FLOOD - 1}
            )
            """,
            lately=id_floor("evt", now - FLOOD_PAUSE),
        )
        lanes = {f"mail_{store_id}": "smtp" for store_id in store_ids}
        await work_queue.ensure(unit, self.kind, lanes, hastens=False)

    async def perform(self, claim: Mailing) -> Outcome:
        try:
            if claim.kinds and claim.recipients:
                await send_mail(self._settings, self._message(claim))
        except Exception as error:  # Whatever mail does, payments and webhooks must go on.
            is_expected = isinstance(error, MailFailed)
            log.warning("Alerts could not be mailed: %s", error, exc_info=not is_expected)
            return Outcome(work_queue.failed(claim, RETRY_SECONDS))
        return Outcome(work_queue.finished(claim), claim.kinds)

    async def record(
        self, unit: Unit, lane: work_queue.Lane, outcomes: Sequence[Outcome], still_ours: set[str]
    ) -> None:
        ids = [each for outcome in outcomes for kind in outcome.mailed for each in kind.ids]
        await note_mailed(unit, ids)

    def _message(self, mailing: Mailing) -> EmailMessage:
        titles = ", ".join(map(_title, mailing.kinds))
        message = new_message(self._settings, mailing.recipients, f"{mailing.store_name}: {titles}")
        message.set_content("\n\n".join(self._paragraphs(mailing)))
        return message

    def _paragraphs(self, mailing: Mailing) -> Iterator[str]:
        page = f"{self._dashboard_url}/dashboard/{mailing.store_id}/alerts"
        for kind in mailing.kinds:
            yield _title(kind).upper()
            for alert in kind.first:
                link = self._dashboard_url + alert.link if alert.link else page
                # On one line, so that a name in it cannot pass for another alert.
                text = " ".join(harmless(alert.message).split())
                raised_at = alert.created_at.astimezone(ZoneInfo(mailing.time_zone))
                yield f"{raised_at:%Y-%m-%d %H:%M %Z}: {text}\n{link}"
            if more := len(kind.ids) - len(kind.first):
                yield f"And {more:,} more:\n{page}?{urlencode({'kind': kind.name})}"


def _title(kind: _Kind) -> str:
    return kind.name.replace("_", " ") + (f" ({len(kind.ids):,})" if kind.ids[1:] else "")
