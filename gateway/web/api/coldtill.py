"""Coldtill's API, as far as its shop plugins use it. It only translates."""

import re
from decimal import Decimal
from typing import Any

import msgspec
from litestar import Request, Response, Router
from msgspec import Struct

from gateway.core.errors import Unauthorized
from gateway.core.money import nearest_amount
from gateway.core.validation import convert
from gateway.payments.orders import Order
from gateway.web.api import payments
from gateway.web.api.operations import Call, Operations
from gateway.web.api.routes import Surface, handlers_for
from gateway.web.common.problems import describe
from gateway.web.common.services import Services
from gateway.webhooks.signing import ColdtillView

PREFIX = "/coldtill/api/v1"

_THEIR_NAMES = {
    "amount": "amountInUSD",
    "invoice_id": "invoiceID",
    "customer_id": "customerID",
    "customer_email": "customerEmail",
    "return_url": "returnURL",
}
# What shops call everyone who is not signed in. As a customer, each would replace the last.
_GUEST = re.compile(r"0+|-[0-9]+|guest([-_ ]?0)?|anonymous|null|none|undefined|false", re.I)

operations = Operations()


class NewPayment(Struct, rename=_THEIR_NAMES):
    """Other fields are ignored. The types are checked once these have become an `Order`."""

    amount: Any
    invoice_id: Any = None
    customer_id: Any = None
    customer_email: Any = None
    return_url: Any = None


class AnyQuery(Struct):
    """A plugin may add a parameter to get past a cache."""


def coldtill_router(services: Services) -> Router:
    return Router(
        PREFIX,
        route_handlers=handlers_for(Surface(PREFIX, operations, "API-Key", _key), services),
        exception_handlers={Exception: _error_response},
    )


# 200, as that passes both a check for 200 and a check for any 2xx.
@operations.add("POST", "/payment", 200)
async def create_payment(call: Call, body: NewPayment) -> dict[str, str]:
    customer_id = _text(body.customer_id)
    is_guest = isinstance(customer_id, str) and _GUEST.fullmatch(customer_id)
    order = {
        "amount": nearest_amount(body.amount, 2, "USD"),
        "currency": "USD",
        "invoice_id": _text(body.invoice_id),
        "customer_id": None if is_guest else customer_id,
        "customer_email": _text(body.customer_email),
        "return_url": _text(body.return_url),
    }
    payment = await payments.create_payment(call, convert(order, Order))
    host = call.services.settings.public_url
    return {"reference_id": payment.reference_id, "url": payment.url, "host": host}


@operations.add("GET", "/payment/reference/{reference_id}")
async def get_payment(call: Call, query: AnyQuery) -> dict[str, object]:
    payment = await payments.get_payment(call)
    view = msgspec.convert(payment, ColdtillView, from_attributes=True)
    return {
        "referenceID": payment.reference_id,
        "invoiceID": payment.invoice_id,
        "customerID": payment.customer_id,
        "amountInUSD": view.amount_in_usd,
        "paymentState": view.state,
        "deposits": [{"transactionHash": each} for each in view.transaction_hashes],
    }


def _key(header: bytes) -> bytes:
    if not header:
        raise Unauthorized("unauthorized", "API-Key: is required")
    return header


def _text(value: object) -> object:
    """PHP has false and [] for nothing, and may hold an id as an integer or a float."""
    if value is False or value == []:
        return None
    if isinstance(value, int | Decimal) and value is not True:
        return re.sub(r"\.0+$", "", str(value))
    return value.strip() if isinstance(value, str) else value


def _error_response(_: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    problem, headers = describe(error)
    headers.pop("WWW-Authenticate", None)
    # A plugin tries again without its return URL only if the text has their name for it.
    field, colon, cause = problem.detail.partition(":")
    body = msgspec.json.encode({"error": _THEIR_NAMES.get(field, field) + colon + cause})
    return Response(
        body, status_code=problem.status, media_type="application/json", headers=headers
    )
