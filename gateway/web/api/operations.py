"""One description of each API call, from which come its route and its OpenAPI entry."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar, get_type_hints

from msgspec import Meta, Struct

from gateway.infra.db.unit import Unit
from gateway.stores import audit
from gateway.stores.api_keys import Caller, Scope
from gateway.stores.stores import Store
from gateway.web.common.problems import MAX_BODY_BYTES
from gateway.web.common.services import Services

T = TypeVar("T")
HandlerT = TypeVar("HandlerT", bound=Callable[..., Awaitable[Any]])


@dataclass(slots=True)
class Call:
    services: Services
    unit: Unit
    caller: Caller
    now: datetime
    # The id in the path, where there is one.
    id: str
    path: Mapping[str, str]
    # As the caller showed it.
    key: str = field(repr=False)

    @property
    def store(self) -> Store:
        return self.caller.store

    @property
    def key_id(self) -> str:
        return self.caller.key_id

    @property
    def scope(self) -> Scope:
        return self.caller.scope

    def audit(self, action: str) -> None:
        audit.record(self.unit, self.store.id, audit.Actor(self.key_id), action, self.now)


class Input(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class PageQuery(Input, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: Annotated[str, Meta(description="`next`, or the id of the last item read.")] | None = (
        None
    )


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None


def page_of(found: Sequence[T], query: PageQuery, cursor: Callable[[T], str]) -> Page[T]:
    """`found` was asked for with one more than the limit, which tells whether more follow."""
    items = list(found[: query.limit])
    return Page(items, cursor(items[-1]) if len(found) > query.limit else None)


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]
    # The query string of a GET, or else the JSON body.
    input: type[Struct] | None
    output: Any
    needs_processes: bool = False
    max_body_bytes: int = MAX_BODY_BYTES
    # It moves money, so a caller that could not safely repeat it is refused.
    demands_key: bool = False
    # What a key needs for it, on a surface whose keys have permissions.
    permission: str | None = None

    @property
    def resource(self) -> str:
        return self.path.split("/")[1]

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""


class Operations(list[Operation]):
    def __init__(self, needs_processes: bool = False) -> None:
        """`needs_processes` makes them absent from a store that has processes switched off."""
        self._needs_processes = needs_processes

    def add(
        self,
        method: str,
        path: str,
        status: int = 200,
        max_body_bytes: int = MAX_BODY_BYTES,
        *,
        demands_key: bool = False,
        permission: str | None = None,
    ) -> Callable[[HandlerT], HandlerT]:
        """The handler takes a `Call`, then its input as `body` or `query` if it has any."""

        def register(handler: HandlerT) -> HandlerT:
            hints = get_type_hints(handler)
            shape = hints.get("body") or hints.get("query")
            self.append(
                Operation(
                    method,
                    path,
                    status,
                    handler,
                    shape,
                    hints["return"],
                    self._needs_processes,
                    max_body_bytes,
                    demands_key,
                    permission,
                )
            )
            return handler

        return register
