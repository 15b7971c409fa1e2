"""A pull payment is how a plugin refunds. Here it is a request, which a person has to approve."""

from typing import Annotated

from msgspec import Meta

from gateway.clearing.payouts import refund_requests
from gateway.payments.records.view import amount_text
from gateway.web.api.operations import Call, Operations
from gateway.web.btcpay.invoices import Priced
from gateway.web.btcpay.permissions import ASK_FOR_REFUNDS
from gateway.web.btcpay.stores import Json

Words = Annotated[str, Meta(max_length=900)]

operations = Operations()


class NewPullPayment(Priced, kw_only=True):
    name: Words | None = None
    description: Words | None = None


@operations.add("POST", "/stores/{store}/pull-payments", permission=ASK_FOR_REFUNDS)
async def create_pull_payment(call: Call, body: NewPullPayment) -> Json:
    name, description = body.name or "", body.description or ""
    text, (amount, currency) = " ".join(f"{name} {description}".split()), await body.price(call)
    request, token = await refund_requests.ask(
        call.unit, call.caller, text, amount, currency, call.now
    )
    call.audit(f"Asked for a refund of {amount_text(amount, currency)} {currency}, as {request.id}")
    return {
        "id": request.id,
        "name": name,
        "description": description,
        "amount": amount_text(amount, currency),
        "currency": currency,
        "BOLT11Expiration": "30",
        "autoApproveClaims": False,
        "archived": False,
        "viewLink": f"{call.services.settings.public_url}/btcpay/pull-payments/{token}",
    }
