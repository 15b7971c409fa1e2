"""What a page's handler is given, what it answers with, and who may reach it."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

from msgspec import Struct

from gateway.core.errors import Invalid, NotFound, Unauthorized
from gateway.core.money import read_typed
from gateway.infra.db.unit import Unit
from gateway.stores import audit, two_step
from gateway.stores.accounts import Account, check_password
from gateway.stores.sign_ins import Visitor
from gateway.stores.stores import Store
from gateway.stores.team import Role
from gateway.web.common.downloads import Download
from gateway.web.common.services import Services

T = TypeVar("T")

PAGE_SIZE = 50

# A role is in the store that the path names.
Access = Literal["anyone", "awaiting code", "signed in", Role]

# The parts of a query that tell of the last form, and belong in no link.
PASSING = frozenset({"done", "answer", "back", "repeat"})


class Confirmation(Struct):
    """What a person is shown before something that moves money or cannot be undone."""

    question: str
    # By label. A change in any of them voids the confirmation.
    facts: dict[str, str]
    consequence: str
    button: str
    # The page asks for these, and they are checked before the handler runs.
    asks_password: bool = False
    asks_code: bool = False


class Unconfirmed(Exception):
    def __init__(self, confirmation: Confirmation) -> None:
        self.confirmation = confirmation


class Secret(Struct):
    heading: str
    advice: str
    text: str
    # In place of showing it, the page posts these fields to that address.
    goes_to: str | None = None
    fields: list[tuple[str, str]] = []


@dataclass
class Visit:
    services: Services
    unit: Unit
    now: datetime
    address: str
    browser: str
    # Where every link begins.
    home: str
    # The id in the path, after the store's.
    id: str
    query: Mapping[str, str]
    form: Mapping[str, str]
    upload: bytes | None = None
    found_visitor: Visitor | None = None
    found_store: Store | None = None
    # What the visitor has seen and agreed to.
    confirmed: Confirmation | None = None
    # A handler that commits half-way calls it first, so that the form's key is in that commit.
    settle: Callable[["Redirect"], object] = lambda _: None

    @property
    def visitor(self) -> Visitor:
        if self.found_visitor is None:
            raise Unauthorized("unauthorized", "Sign in first.")
        return self.found_visitor

    @property
    def account(self) -> Account:
        return self.visitor.account

    @property
    def store(self) -> Store:
        if self.found_store is None:
            raise NotFound("store")
        return self.found_store

    @property
    def role(self) -> Role | None:
        if self.found_store is None:
            return None
        return next(
            each.role for each in self.visitor.memberships if each.store_id == self.store.id
        )

    @property
    def actor(self) -> audit.Actor:
        return audit.Actor(self.account.email, self.address)

    def link(self, path: str) -> str:
        """The path follows the store's, or else the dashboard's."""
        return self.home + (f"/{self.found_store.id}" if self.found_store else "") + path

    def audit(self, action: str) -> None:
        subject = self.found_store or self.account
        audit.record(self.unit, subject.id, self.actor, action, self.now)

    def required(self, name: str, max_length: int = 2000) -> str:
        label = name.replace("_", " ")
        if name not in self.form:
            raise Invalid(label, "is required")
        if len(self.form[name]) > max_length:
            raise Invalid(label, f"has more than {max_length} characters")
        return self.form[name]

    def number(self, name: str, *units: str) -> Decimal:
        """An amount or any other decimal. Every form reads them here, as people type them."""
        return read_typed(name.replace("_", " "), self.required(name), *units)

    def ticked(self, group: str) -> list[str]:
        """Checkboxes are named `group:value`."""
        return [name.partition(":")[2] for name in self.form if name.startswith(f"{group}:")]

    def confirm(self, confirmation: Confirmation) -> None:
        """Returns only if the visitor has agreed to exactly this, and otherwise asks them.

        All that the handler has done is then undone. So it may act first, and show the result.
        """
        if confirmation != self.confirmed:
            raise Unconfirmed(confirmation)

    async def confirm_code(self) -> None:
        """Call it before any change."""
        code, vault = self.required("code"), self.services.vault
        await two_step.check_code(self.unit, vault, self.account, code, self.address, self.now)

    async def confirm_password(self) -> None:
        """Call it before any change."""
        password = self.form.get("password", "")
        try:
            await check_password(self.unit, self.account.email, password, self.address, self.now)
        except Unauthorized:
            raise Invalid("password", "is wrong") from None

    def paged(self, found: Sequence[T], cursor: Callable[[T], str]) -> dict[str, Any]:
        """`found` was asked for with one more than a page."""
        rows = found[:PAGE_SIZE]
        filters = {name: value for name, value in self.query.items() if name not in PASSING}
        is_first = filters.pop("after", None) is None
        older = (
            "?" + urlencode({**filters, "after": cursor(rows[-1])}) if found[PAGE_SIZE:] else None
        )
        newest = None if is_first else "?" + urlencode(filters)
        return {"rows": rows, "older": older, "newest": newest, "filters": filters}


def whole(fields: Mapping[str, str], name: str) -> int | None:
    """A number in a form or a query, if it was given."""
    if name in fields and not re.fullmatch(r"[0-9]{1,9}", fields[name]):
        raise Invalid(name, "must be a whole number")
    return int(fields[name]) if name in fields else None


class View:
    def __init__(self, template: str, **values: object) -> None:
        self.template = template
        self.values = values
        self.also_allowed: Sequence[str] = ()
        self.status: int | None = None

    def refusing(self, fault: str | None) -> "View":
        """For a page that shows a fault in its own query."""
        self.status = 400 if fault else None
        return self

    def allowing(self, *directives: str) -> "View":
        """Adds to the content security policy of this one page."""
        self.also_allowed = directives
        return self


@dataclass(frozen=True)
class Redirect:
    """The path follows the store's, or else the dashboard's. `done` names a message to show."""

    path: str
    done: str | None = None
    # A new token for the cookie; empty to remove it.
    token: str | None = None
    # It is shown on the way there, to this sign-in alone.
    secret: Secret | None = None


@dataclass(frozen=True)
class NextStep:
    """Nothing is done yet. The page at `path` gets `form`, and holds the form that does it."""

    path: str
    form: Mapping[str, str]


Handler = Callable[[Visit], Awaitable[View | Redirect | Download]]
HandlerT = TypeVar("HandlerT", bound=Handler)
# No form is answered with a page, as reloading that would send the form again.
FormHandler = Callable[[Visit], Awaitable[Redirect | NextStep]]
FormHandlerT = TypeVar("FormHandlerT", bound=FormHandler)


@dataclass(frozen=True)
class Page:
    method: str
    path: str
    access: Access
    handler: Handler
    takes_upload: bool = False
    needs_processes: bool = False


@dataclass(frozen=True)
class Form:
    path: str
    access: Access
    handler: FormHandler
    # The page that holds the form, which is shown again with what was typed if it is refused.
    form_on: Handler
    takes_upload: bool = False
    needs_processes: bool = False
    method: str = "POST"


@dataclass
class Pages:
    all: list[Page | Form] = field(default_factory=list)
    # They are absent from a store that has processes switched off.
    needs_processes: bool = False

    def get(self, path: str, access: Access) -> Callable[[HandlerT], HandlerT]:
        return self._register(lambda handler: Page("GET", path, access, handler))

    def post(
        self, path: str, access: Access, form_on: Handler, takes_upload: bool = False
    ) -> Callable[[FormHandlerT], FormHandlerT]:
        """`form_on` is the handler of a GET, with no id in its path or the same one."""
        return self._register(lambda handler: Form(path, access, handler, form_on, takes_upload))

    def upload_by_script(self, path: str, access: Access) -> Callable[[HandlerT], HandlerT]:
        """It needs no key: no browser sends it again, and it names the revision it replaces."""
        return self._register(lambda handler: Page("POST", path, access, handler, True))

    def _register(self, describe: Callable[[Any], Page | Form]) -> Callable[[T], T]:
        def register(handler: T) -> T:
            self.all.append(replace(describe(handler), needs_processes=self.needs_processes))
            return handler

        return register
