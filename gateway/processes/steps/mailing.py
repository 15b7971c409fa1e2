"""Sends a process's mail: that of a mail step, and a task's link for an outsider.

No mail server can say whether it has a message already. So a mark is committed just before one is
handed over, and an attempt that finds the mark fails, where it might otherwise send a second.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta
from email.message import EmailMessage

from gateway.core.errors import Throttled
from gateway.core.ids import id_from
from gateway.flows.failures import was_retried
from gateway.flows.model import Flow, Heartbeat
from gateway.flows.retry_policy import StepError
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.host.settings import Settings, SmtpSettings
from gateway.infra.installation.secrets import Vault
from gateway.infra.requests.rate_limits import Allowance, spend
from gateway.processes.instances import task_links
from gateway.processes.instances.task_actions import record
from gateway.processes.instances.tasks import LogEntry
from gateway.processes.setup.teams import OWNERS, members_of_team
from gateway.processes.steps.job import Job
from gateway.processes.steps.letters import Letter, without_foreign_links
from gateway.stores.accounts import clean_email
from gateway.stores.stores import load_store
from gateway.stores.team import members_of
from gateway.stores.tokens import digest_of

MAILS_AT_ONCE = 4
MAILS_PER_RECIPIENT_A_DAY = 10
# In place of the mark, once the server has said whether it took the mail.
NOT_TAKEN, TAKEN = -1, -2

TEAM_ONLY = "A test store mails only its own team."
UNCONFIRMED = (
    "The mail was being handed to the mail server, and no answer was recorded. It may have gone, "
    "so only a retry by a person sends it again."
)


@dataclass(frozen=True)
class Mailer:
    settings: Settings
    database: Database
    vault: Vault
    turn: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAILS_AT_ONCE))

    async def write(self, unit: Unit, job: Job) -> EmailMessage | None:
        """None where a test store would mail somebody outside its team."""
        await job.borrow_authority(unit)
        store, is_link = await load_store(unit, job.task.store_id), job.task.kind == "human"
        to = clean_email(job.text("mailTo" if is_link else "to"))
        if to not in [each.email for each in await members_of(unit, store.id)]:
            # By hand, a key can mail nobody. So it may not be the one who chose the words.
            if not await _is_an_owners(unit, job):
                raise StepError(
                    "forbidden", "Only a diagram that an owner published mails outsiders."
                )
            if not store.livemode:
                return None
        smtp = self._smtp
        letter = await self._with_link(unit, job, to) if is_link else self._from_step(job, to)
        return letter.as_message(smtp, store, id_from("mail", job.task.id))

    async def send(self, flow: Flow, job: Job, message: EmailMessage, beat: Heartbeat) -> None:
        from gateway.infra.net.mail import MailFailed, send_mail

        is_marked = False

        async def mark() -> None:
            nonlocal is_marked
            # The wait for its turn must not use up the time in which the server can answer.
            await beat()
            await self.database.run(lambda unit: self._mark(unit, flow, job, message["To"]))
            is_marked = True

        try:
            async with self.turn:
                await send_mail(self._smtp, message, once_connected=mark)
        except MailFailed as failure:
            why = f"The mail was not sent. {failure}"
            if not is_marked:
                raise StepError("connection_lost", why) from None
            if failure.code is None:
                raise StepError("mail_unconfirmed", UNCONFIRMED) from None
            await self.database.run(lambda unit: _set_mark(unit, flow, NOT_TAKEN))
            # SMTP's 4xx means "later", as HTTP's 503 does.
            raise StepError("mail_refused", why, 503 if failure.code < 500 else None) from None

    @property
    def _smtp(self) -> SmtpSettings:
        if self.settings.smtp is None:
            raise StepError("no_mail_server", "The gateway's settings have no [smtp] section.")
        return self.settings.smtp

    def _from_step(self, job: Job, to: str) -> Letter:
        return Letter(to, self._checked(job, "subject"), self._checked(job, "message"))

    async def _with_link(self, unit: Unit, job: Job, to: str) -> Letter:
        task = job.task
        # Not random, so that every attempt mails the same link.
        token = self.vault.derive(f"link of {task.id}").hex()
        request, until = self._checked(job, "request"), job.now + task_links.LIFETIME
        link = task_links.Link(task.id, task.store_id, digest_of(token), request, None, until)
        await task_links.store_link(unit, link)
        url = task_links.url_of(self.settings.public_url, token)
        return Letter(to, task.name, f"{request}\n\n{url}")

    def _checked(self, job: Job, name: str) -> str:
        drawn = job.version.model.nodes[job.task.element or ""].settings.get(name, "")
        return without_foreign_links(job.text(name), f"{self.settings.public_url} {drawn}")

    async def _mark(self, unit: Unit, flow: Flow, job: Job, to: str) -> None:
        sql = """
            SELECT mailed_at_retry FROM process_task
            WHERE id = %(id)s AND status = 'open' FOR UPDATE
        """
        marks = await unit.column(object, sql, id=flow.id)
        if not marks:
            raise StepError("withdrawn", "Its instance has gone on without it.")
        if marks == [None]:
            await self._count(unit, job, to)
        elif marks != [NOT_TAKEN]:
            doubt = StepError("mail_unconfirmed", UNCONFIRMED)
            if marks[0] in (flow.retries, TAKEN) or not await was_retried(unit, flow.id, doubt):
                raise doubt
        await _set_mark(unit, flow, flow.retries)

    async def _count(self, unit: Unit, job: Job, to: str) -> None:
        store_id, most = job.task.store_id, self.settings.processes.mails_per_day
        # Most servers put name+anything into one mailbox.
        name, _, domain = to.partition("@")
        mailbox, renews_at = f"{name.partition('+')[0]}@{domain}", job.now + timedelta(days=1)
        shares = {store_id: most, f"{store_id} {mailbox}": MAILS_PER_RECIPIENT_A_DAY}
        try:
            await spend(unit, [Allowance(f"mails {who}", shares[who], renews_at) for who in shares])
        except Throttled:
            raise StepError(
                "too_many_mails",
                f"A store's processes send {most:,} mails a day at most, and "
                f"{MAILS_PER_RECIPIENT_A_DAY} to one address.",
            ) from None


async def _is_an_owners(unit: Unit, job: Job) -> bool:
    """An owner has published its diagram, or has taken it over from whoever did."""
    authors = [job.version.publisher]
    if job.version.publisher.id in job.instance.relieved_ids:
        authors = job.instance.menders
    owners = await members_of_team(unit, job.task.store_id, OWNERS)
    return bool(authors) and all(each.id in owners for each in authors)


async def link_is_seen_to(unit: Unit, job: Job) -> bool:
    """It has been mailed, or a member has replaced or ended it."""
    sql = """
        SELECT FROM process_link JOIN process_task ON id = task_id
        WHERE task_id = %(id)s
          AND (mailed_at_retry = %(taken)s OR maker_id IS NOT NULL OR expires_at <= %(now)s)
    """
    return bool(await unit.execute(sql, id=job.task.id, taken=TAKEN, now=job.now))


async def was_taken(unit: Unit, job: Job) -> bool:
    """The mail went just as another branch failed its instance, which has since been retried."""
    sql = "SELECT FROM process_task WHERE id = %(id)s AND mailed_at_retry = %(taken)s"
    return bool(await unit.execute(sql, id=job.task.id, taken=TAKEN))


async def note_mailed(unit: Unit, flow: Flow, job: Job, message: EmailMessage | None) -> None:
    if message:
        await _set_mark(unit, flow, TAKEN)
    action, note = (f"mailed {message['To']}", None) if message else ("sent nothing", TEAM_ONLY)
    record(unit, job.task, LogEntry(job.now, "The gateway", action, note))
    await unit.flush()


async def _set_mark(unit: Unit, flow: Flow, mark: int) -> None:
    sql = "UPDATE process_task SET mailed_at_retry = %(mark)s WHERE id = %(id)s"
    await unit.execute(sql, id=flow.id, mark=mark)
