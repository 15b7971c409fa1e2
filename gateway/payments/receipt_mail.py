"""Mails receipts to payers, as a handler of the work queue."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import EmailMessage

from checkout_ui.model import Receipt
from gateway.core.errors import Invalid
from gateway.core.ids import id_from
from gateway.core.text import harmless
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import Unit
from gateway.infra.host.settings import SmtpSettings
from gateway.infra.net.mail import MailFailed, new_message, send_mail
from gateway.infra.work import work_queue
from gateway.payments.receipts import RECEIPT, receipt_of, storefront_of
from gateway.payments.records.loading import load_shown
from gateway.payments.records.view import Presenter
from gateway.payments.rules.model import Payment
from gateway.stores.accounts import clean_email
from gateway.stores.stores import Store, load_store
from gateway.stores.team import members_of

log = logging.getLogger(__name__)

RETRY_SECONDS = (10, 60, 300, 1800, 7200, 28_800)
HELD_RECHECK_SECONDS = 10


@dataclass
class Outcome:
    verdict: work_queue.Verdict


class ReceiptMailer:
    kind = RECEIPT
    slots_per_lane = 4
    claim_shape = work_queue.Claim
    claim_details = "SELECT * FROM claimed"

    def __init__(self, settings: SmtpSettings, database: Database, presenter: Presenter) -> None:
        self._settings = settings
        self._database = database
        self._presenter = presenter

    async def perform(self, claim: work_queue.Claim) -> Outcome:
        try:
            async with self._database.unit() as unit:
                (shown,) = await load_shown(unit, [claim.id.removeprefix(f"{RECEIPT} ")])
                payment = shown.payment
                store = await load_store(unit, payment.store_id)
                receipt = await receipt_of(unit, payment, store, self._presenter.catalog)
                may_mail = await _may_mail(unit, payment, store)
            if payment.shipping == "hold":
                return Outcome(work_queue.postponed(claim, HELD_RECHECK_SECONDS))
            if receipt and may_mail:
                await send_mail(self._settings, self._message(payment, store, receipt))
        except Invalid:
            log.warning("A receipt was not mailed, as its customer_email is no address")
        except Exception as error:  # Whatever mail does, payments and webhooks must go on.
            is_expected = isinstance(error, (MailFailed, *OUTAGE))
            log.warning("A receipt could not be mailed: %s", error, exc_info=not is_expected)
            return Outcome(work_queue.failed(claim, RETRY_SECONDS))
        return Outcome(work_queue.finished(claim))

    async def record(
        self, unit: Unit, lane: work_queue.Lane, outcomes: Sequence[Outcome], still_ours: set[str]
    ) -> None:
        """The row in the queue was the only record."""

    def _message(self, payment: Payment, store: Store, receipt: Receipt) -> EmailMessage:
        from checkout_ui.reader import reader_for
        from checkout_ui.render import render_receipt_mail

        url = f"{self._presenter.public_url}/pay/{payment.id}/receipt"
        reader = reader_for(payment.receipt_locale or "")
        text = harmless(render_receipt_mail(url, storefront_of(store), receipt, reader))
        to = clean_email(payment.customer_email or "")
        # If a crash or a restore has it sent again, mail programs know it for the same one.
        message = new_message(
            self._settings, [to], text.partition("\n")[0], id_from(RECEIPT, payment.id)
        )
        if store.support and "://" not in store.support:
            message["Reply-To"] = store.support
        message.set_content(text)
        return message


async def _may_mail(unit: Unit, payment: Payment, store: Store) -> bool:
    if store.livemode or not store.mails_receipts:
        return store.mails_receipts
    # Test money is free, so anybody with a test key or link could have any address mailed.
    team = [each.email for each in await members_of(unit, store.id)]
    return clean_email(payment.customer_email or "") in team
