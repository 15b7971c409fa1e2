"""What every API call goes through: authentication, input, idempotency and one commit."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
from litestar import Request, Response, Router, get, route
from litestar.handlers import HTTPRouteHandler

from gateway.core import clock
from gateway.core.errors import Invalid, NotFound, Refusal, Unauthorized
from gateway.core.validation import convert
from gateway.infra.db.cache import BriefCache
from gateway.infra.db.unit import Unit
from gateway.infra.requests.idempotency import IdempotentRequest
from gateway.stores.api_keys import Caller, find_caller
from gateway.web.api import (
    cases,
    decisions,
    events,
    files,
    follow_ups,
    instances,
    links,
    money,
    networks,
    payments,
    payouts,
    processes,
    screening,
    tasks,
    webhooks,
)
from gateway.web.api.openapi import openapi_document
from gateway.web.api.operations import Call, Input, Operation
from gateway.web.common import inputs
from gateway.web.common.downloads import Download
from gateway.web.common.problems import MAX_BODY_BYTES, problem_response
from gateway.web.common.services import Services

PREFIX = "/api/v1"
OPERATIONS = [
    *payments.operations,
    *links.operations,
    *events.operations,
    *follow_ups.operations,
    *screening.operations,
    *money.operations,
    *payouts.operations,
    *webhooks.operations,
    *networks.operations,
    *processes.operations,
    *instances.operations,
    *tasks.operations,
    *files.operations,
    *decisions.operations,
    *cases.operations,
]

_encode = msgspec.json.Encoder().encode
_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def _admit_by_scope(caller: Caller, operation: Operation, _: Mapping[str, str]) -> None:
    caller.require(operation.method, operation.resource)


@dataclass(frozen=True)
class Surface:
    """A set of operations, with where they are served and how their callers show a key."""

    prefix: str
    operations: Sequence[Operation]
    key_header: str
    # Takes the header's value. Raises `Unauthorized` if that holds no key.
    read_key: Callable[[bytes], bytes]
    # Takes the path's parameters. Raises `Forbidden` if the caller may not make the call.
    admit: Callable[[Caller, Operation, Mapping[str, str]], None] = _admit_by_scope
    read_query: Callable[[bytes], dict[str, Any]] = inputs.form_fields


def _bearer_key(header: bytes) -> bytes:
    scheme, _, key = header.partition(b" ")
    if scheme.lower() != b"bearer":
        raise Unauthorized("unauthorized", "Authorization: must be Bearer and an API key")
    return key.strip()


def api_router(services: Services) -> Router:
    @cache
    def document() -> bytes:
        return _encode(openapi_document(OPERATIONS, PREFIX, services.settings.public_url))

    @get("/openapi.json")
    async def openapi() -> Response[bytes]:
        return Response(document(), media_type="application/json")

    surface = Surface(PREFIX, OPERATIONS, "Authorization", _bearer_key)
    return Router(
        PREFIX,
        route_handlers=[openapi, *handlers_for(surface, services)],
        exception_handlers={Exception: problem_response},
    )


def handlers_for(surface: Surface, services: Services) -> list[HTTPRouteHandler]:
    callers = BriefCache(find_caller)
    return [_handler(surface, operation, services, callers) for operation in surface.operations]


def _handler(
    surface: Surface, operation: Operation, services: Services, callers: BriefCache[Caller]
) -> HTTPRouteHandler:
    method: Any = operation.method

    @route(
        operation.path.replace("}", ":str}"),
        http_method=method,
        status_code=200,
        request_max_body_size=operation.max_body_bytes,
    )
    async def handle(request: Request[Any, Any, Any]) -> Response[Any]:
        exchange = _Exchange(surface, operation, services, callers, request)
        if operation.max_body_bytes > MAX_BODY_BYTES:
            # A stranger's upload is not even read.
            await services.database.run(exchange.authenticate)
        # Read first, so that a slow sender holds no database connection.
        raw = request.scope["query_string"] if method == "GET" else await request.body()
        body = await services.database.run(lambda unit: exchange.answer(unit, raw))
        if isinstance(body, Download):
            return body.response()
        return Response(body, status_code=operation.status, media_type="application/json")

    return handle


class _Exchange:
    def __init__(
        self,
        surface: Surface,
        operation: Operation,
        services: Services,
        callers: BriefCache[Caller],
        request: Request[Any, Any, Any],
    ) -> None:
        self._surface = surface
        self._operation = operation
        self._services = services
        self._callers = callers
        self._headers = dict(request.scope["headers"])
        self._path: dict[str, str] = request.scope["path_params"]
        self._path_id = next((id for name, id in self._path.items() if name != "store"), None)
        self._tried = False

    async def answer(self, unit: Unit, raw_input: bytes) -> bytes | Download:
        """Runs again after a lost race, which is how a repeat finds its first answer."""
        operation, now = self._operation, clock.now()
        caller, key = await self.authenticate(unit)
        is_query = operation.method == "GET"
        fields = (self._surface.read_query if is_query else inputs.json_fields)(raw_input)
        object_id = "" if self._path_id is None else inputs.path_id(self._path_id)
        repeatable = self._idempotent_request(caller, object_id, fields)
        if repeatable and self._tried and (first := await repeatable.first_answer(unit, now)):
            return first
        self._tried = True

        call = Call(self._services, unit, caller, now, object_id, self._path, key)
        try:
            given = convert(fields, operation.input or Input, from_text=True)
            result = await operation.handler(*((call, given) if operation.input else (call,)))
        except Refusal:
            # What refuses it now may be the very effect of its first run.
            if repeatable and (first := await repeatable.first_answer(unit, now)):
                await unit.discard()
                return first
            raise
        if isinstance(result, Download):
            return result
        body = b"" if result is None else _encode(result)
        if repeatable:
            repeatable.remember(unit, body, now)
        return body

    async def authenticate(self, unit: Unit) -> tuple[Caller, str]:
        """The one way in, for every operation of every surface."""
        name = self._surface.key_header
        header = self._headers.get(name.lower().encode(), b"").strip()
        key = self._surface.read_key(header).decode("latin-1")
        caller = await self._callers.get(unit, key)
        if caller is None:
            raise Unauthorized("unauthorized", f"{name}: the API key is not known")
        self._surface.admit(caller, self._operation, self._path)
        if self._operation.needs_processes and not caller.store.has_processes:
            raise NotFound("call while the store has processes switched off")
        return caller, key

    def _idempotent_request(
        self, caller: Caller, object_id: str, fields: object
    ) -> IdempotentRequest | None:
        key = self._headers.get(b"idempotency-key", b"").strip()
        if not key and self._operation.demands_key:
            cause = "is required, so that a repeat of this call cannot pay twice"
            raise Invalid("Idempotency-Key", cause, "idempotency_key_required")
        if not key or self._operation.method != "POST":
            return None
        if not re.fullmatch(rb"[ -~]{1,255}", key):
            raise Invalid("Idempotency-Key", "must have at most 255 printable ASCII characters")
        path = self._surface.prefix + self._operation.path
        fingerprint = hashlib.sha256(_canonical([path, object_id, fields]))
        vault = self._services.vault
        return IdempotentRequest(vault, caller.store.id, key.decode(), fingerprint.hexdigest())
