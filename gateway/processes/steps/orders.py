"""The steps that create and read a payment. They go through the same service as the API does."""

from dataclasses import dataclass
from datetime import timedelta
from typing import cast

from gateway.core.errors import NotFound
from gateway.core.validation import convert
from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit
from gateway.infra.requests.rate_limits import Allowance, spend
from gateway.payments.orders import Order
from gateway.payments.records.view import PaymentObject
from gateway.payments.service import Payments
from gateway.processes.decisions import feel
from gateway.processes.engine.variables import from_object
from gateway.processes.steps.job import Job
from gateway.stores.stores import load_store

# By instances that nobody started, as one payment's event can lead to the next payment.
PAYMENTS_PER_HOUR = 1000

_FIELDS = {
    "currency": "currency",
    "invoiceId": "invoice_id",
    "customerId": "customer_id",
    "email": "customer_email",
    "description": "description",
}


@dataclass(frozen=True)
class Orders:
    payments: Payments

    async def create_payment(self, unit: Unit, job: Job) -> feel.Value:
        actor, store = await job.borrow_authority(unit), await load_store(unit, job.task.store_id)
        if job.instance.starter_id is None:
            renews_at = job.now + timedelta(hours=1)
            await spend(
                unit, [Allowance(f"steps' payments {store.id}", PAYMENTS_PER_HOUR, renews_at)]
            )
        payment = await self.payments.create(unit, store, _order(job), job.now)
        job.audit(unit, actor, f"Created the payment {payment.reference_id}")
        return _result(payment)

    async def read_payment(self, unit: Unit, job: Job) -> feel.Value:
        for payment in await self.payments.show(unit, job.task.store_id, [job.text("payment")]):
            return _result(payment)
        raise NotFound("payment")


def _result(payment: PaymentObject) -> feel.Value:
    """A FEEL number has no trailing zeros, and a customer should not read 49.5 USD."""
    fields = cast(dict[str, feel.Value], from_object(payment))
    return fields | {
        "amount_text": f"{payment.amount} {payment.currency}",
        "remaining_text": f"{payment.remaining_amount} {payment.currency}",
    }


def _order(job: Job) -> Order:
    given = job.arguments
    # Left out, it is the store's. An expression that gives null must not be.
    if "currency" in given and not job.text("currency"):
        raise StepError("invalid_request", "currency: is empty")
    fields: dict[str, object] = {
        field: feel.to_text(given[name]).replace("\0", "")
        for name, field in _FIELDS.items()
        if given.get(name) is not None
    }
    if "timeToPay" in given:
        fields["expires_in_seconds"] = int(float(job.text("timeToPay")))
    fields["amount"] = feel.to_text(given["amount"])
    fields["metadata"] = {"instance_id": job.instance.id}
    # This month's invoice must not cancel last month's.
    fields["replace_open"] = False
    return convert(fields, Order)
