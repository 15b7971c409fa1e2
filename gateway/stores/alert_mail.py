"""Mails a store's new alerts to its owners and operators, as a handler of the work queue.

They are gathered, so that an outage that raises a thousand sends one mail.
"""

import asyncio
import logging
import smtplib
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from gateway.core import clock
from gateway.core.ids import id_floor
from gateway.infra import work
from gateway.infra.alerts import Alert
from gateway.infra.database import Unit
from gateway.infra.settings import SmtpSettings

log = logging.getLogger(__name__)

RETRY_SECONDS = (10, 60, 300, 1800)
TIMEOUT_SECONDS = 30
LISTED = 20
# Setting up mail must not send the alerts of all the months before.
TOO_OLD = timedelta(days=1)


class Mailing(work.Claim):
    store_id: str
    store_name: str
    recipients: list[str]
    alerts: list[Alert]


@dataclass
class Outcome:
    verdict: work.Verdict
    mailed: Sequence[Alert] = ()


class AlertMailer:
    kind = "mail"
    slots_per_lane = 4
    claim_shape = Mailing
    claim_details = """
        SELECT claimed.*, store.id AS store_id, store.name AS store_name,
               ARRAY(
                   SELECT email FROM membership
                   JOIN account ON account.id = account_id
                   WHERE store_id = store.id AND role IN ('owner', 'operator')
                   UNION
                   SELECT also_tell FROM alert
                   WHERE store_id = store.id AND NOT is_mailed AND also_tell IS NOT NULL
               ) AS recipients,
               ARRAY(
                   SELECT alert FROM alert
                   WHERE store_id = store.id AND NOT is_mailed
                   ORDER BY kind NOT IN ('wallet_changed', 'team_changed'), id
                   LIMIT 10000
               ) AS alerts
        FROM claimed
        JOIN store ON 'mail_' || store.id = claimed.id
    """

    def __init__(self, settings: SmtpSettings, public_url: str) -> None:
        self._settings = settings
        self._public_url = public_url

    async def gather(self, unit: Unit) -> None:
        await unit.execute(
            """
            WITH passed_over AS (
                UPDATE alert SET is_mailed = true WHERE NOT is_mailed AND id < %(oldest)s
            )
            INSERT INTO work (kind, lane, id)
            SELECT DISTINCT %(kind)s, 'smtp', 'mail_' || store_id FROM alert
            WHERE NOT is_mailed AND id >= %(oldest)s
            ON CONFLICT DO NOTHING
            """,
            kind=self.kind,
            oldest=id_floor("evt", clock.now() - TOO_OLD),
        )

    async def perform(self, claim: Mailing) -> Outcome:
        try:
            if claim.alerts and claim.recipients:
                await asyncio.to_thread(self._send, claim)
        except Exception as error:  # Whatever mail does, payments and webhooks must go on.
            log.warning("Alerts could not be mailed: %s", error)
            return Outcome(work.failed(claim, RETRY_SECONDS))
        return Outcome(work.finished(claim), claim.alerts)

    async def record(
        self, unit: Unit, lane: work.Lane, outcomes: Sequence[Outcome], still_ours: set[str]
    ) -> None:
        ids = [alert.id for outcome in outcomes for alert in outcome.mailed]
        await unit.execute("UPDATE alert SET is_mailed = true WHERE id = ANY(%(ids)s)", ids=ids)

    def _send(self, mailing: Mailing) -> None:
        settings, tls = self._settings, ssl.create_default_context()
        where = settings.host, settings.port
        if settings.security == "tls":
            server: smtplib.SMTP = smtplib.SMTP_SSL(*where, timeout=TIMEOUT_SECONDS, context=tls)
        else:
            server = smtplib.SMTP(*where, timeout=TIMEOUT_SECONDS)
        with server:
            if settings.security == "starttls":
                server.starttls(context=tls)
            if settings.username:
                server.login(settings.username, settings.password)
            server.send_message(self._message(mailing))

    def _message(self, mailing: Mailing) -> EmailMessage:
        alerts = mailing.alerts
        kinds = ", ".join(dict.fromkeys(alert.kind.replace("_", " ") for alert in alerts))
        lines = [
            f"{each.created_at:%Y-%m-%d %H:%M} UTC: {each.message}"
            + (f"\n{self._public_url}{each.link}" if each.link else "")
            for each in alerts[:LISTED]
        ]
        if len(alerts) > LISTED:
            lines.append(f"And {len(alerts) - LISTED} more.")
        lines.append(f"{self._public_url}/dashboard/{mailing.store_id}/alerts")
        message = EmailMessage()
        # Text that looks like an encoded word would be decoded, line breaks and all.
        message["Subject"] = f"{mailing.store_name}: {kinds}".replace("=?", "= ?")
        message["From"] = self._settings.sender
        message["To"] = mailing.recipients
        message["Date"] = formatdate()
        message["Message-ID"] = make_msgid(domain="tillwatch.invalid")
        message.set_content("\n\n".join(lines))
        return message
