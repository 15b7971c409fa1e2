"""Where the adapter is served, who may call it, and its errors."""

from collections.abc import Mapping
from typing import Any

import msgspec
from litestar import Request, Response, Router, get
from litestar.exceptions import MethodNotAllowedException, NotFoundException

from gateway.core.errors import Forbidden, Invalid, Unauthorized
from gateway.stores.api_keys import Caller
from gateway.web.api.operations import Operation
from gateway.web.api.routes import Surface, handlers_for
from gateway.web.btcpay import invoices, pull_payments, stores, webhooks
from gateway.web.btcpay.pages import consent_address, pages_router
from gateway.web.btcpay.permissions import effects_of
from gateway.web.common import inputs
from gateway.web.common.pages import see_other
from gateway.web.common.problems import describe
from gateway.web.common.services import Services
from gateway.web.payer.public_limits import PublicLimits

PREFIX = "/btcpay"
OPERATIONS = [
    *stores.operations,
    *invoices.operations,
    *webhooks.operations,
    *pull_payments.operations,
]

_THEIR_NAMES = {
    "invoice_id": "metadata.orderId",
    "customer_email": "metadata.buyerEmail",
    "description": "metadata.itemDesc",
    "return_url": "checkout.redirectURL",
}
_THEIR_CODES = {"unauthorized": "unauthenticated", "forbidden": "missing-permission"}


def btcpay_router(services: Services, limits: PublicLimits) -> Router:
    @get("/api-keys/authorize")
    async def authorize(request: Request[Any, Any, Any]) -> Response[str]:
        return see_other(consent_address(services, request.scope["query_string"]))

    surface = Surface(f"{PREFIX}/api/v1", OPERATIONS, "Authorization", _key, _admit, _query)
    calls = Router("/api/v1", route_handlers=handlers_for(surface, services))
    return Router(
        PREFIX,
        route_handlers=[authorize, calls, pages_router(services, limits)],
        exception_handlers={Exception: error_response},
    )


def _key(header: bytes) -> bytes:
    scheme, _, key = header.partition(b" ")
    if scheme.lower() != b"token":
        raise Unauthorized("unauthorized", "Authorization: must be token and an API key")
    return key.strip()


def _admit(caller: Caller, operation: Operation, path: Mapping[str, str]) -> None:
    if caller.scope != "btcpay":
        raise Forbidden("Authorization: this takes a key with the scope btcpay")
    if operation.permission and operation.permission not in effects_of(caller.permissions):
        raise Forbidden(f"Authorization: the key lacks the permission {operation.permission}")
    if path.get("store", caller.store.id) != caller.store.id:
        raise Forbidden(f"Authorization: the key is for the store {caller.store.id}")


def _query(encoded: bytes) -> dict[str, Any]:
    fields = inputs.listed_fields(encoded).items()
    return {name: given if name in ("orderId", "status") else given[-1] for name, given in fields}


def error_response(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    problem, headers = describe(error)
    headers.pop("WWW-Authenticate", None)
    status, code = problem.status, _THEIR_CODES.get(problem.code, problem.code.replace("_", "-"))
    body: object = {"code": code, "message": problem.detail}
    if isinstance(error, NotFoundException | MethodNotAllowedException):
        message = "This is Tillwatch, which serves only the calls of BTCPay's shop plugins."
        body = {"code": "not-supported", "message": message}
    elif isinstance(error, Invalid):
        field, _, cause = problem.detail.partition(": ")
        # As the published document has it.
        if request.scope["path"].endswith("/pull-payments"):
            status = 422
        else:
            field = _THEIR_NAMES.get(field, field)
        body = [{"path": field, "message": f"{field}: {cause}"}]
    content = msgspec.json.encode(body)
    return Response(content, status_code=status, media_type="application/json", headers=headers)
