"""What every dashboard request goes through: the sign-in, the role, CSRF and one commit."""

import hmac
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from litestar import Request, Response, Router, route
from litestar.handlers import HTTPRouteHandler

from gateway.core import clock
from gateway.core.errors import Forbidden, NotFound
from gateway.infra.db.unit import Unit
from gateway.stores.sign_ins import find_visitor
from gateway.stores.stores import load_store
from gateway.stores.team import ROLES, reaches
from gateway.web.common import inputs
from gateway.web.common.clients import client_group
from gateway.web.common.downloads import Download
from gateway.web.common.pages import page, see_other
from gateway.web.common.problems import MAX_BODY_BYTES, describe
from gateway.web.common.services import Services
from gateway.web.dashboard.books import pages as books
from gateway.web.dashboard.frame.answers import Answer, Answers, Note, without
from gateway.web.dashboard.frame.submission import Submission
from gateway.web.dashboard.frame.visit import (
    PASSING,
    Form,
    Handler,
    Page,
    Redirect,
    View,
    Visit,
)
from gateway.web.dashboard.money import (
    balances,
    failures,
    own_wallets,
    payout_batches,
    payout_settings,
    payouts,
    provider,
    refund_requests,
    swaps,
    wallets,
)
from gateway.web.dashboard.payments import (
    deliveries,
    endpoints,
    follow_ups,
    links,
    overview,
    pages,
    qr_codes,
    screenings,
    unmatched,
)
from gateway.web.dashboard.processes import (
    cases,
    decisions,
    editors,
    files,
    instances,
    mending,
    tasks,
)
from gateway.web.dashboard.processes import definitions as processes
from gateway.web.dashboard.processes import setup as process_setup
from gateway.web.dashboard.processes import switch as process_switch
from gateway.web.dashboard.rendering import csrf_token, render_problem, render_view
from gateway.web.dashboard.store import (
    account,
    alerts,
    connecting,
    keys,
    screening,
    settings,
    signing_in,
    sites,
    team,
    to_do,
)

PREFIX = "/dashboard"
COOKIE = "tillwatch"
# Far over what any form takes, so that a large file gets the form's message and not a bare 413.
MAX_UPLOAD_BYTES = 30 * 2**20

_PARTS = (signing_in, account, overview, pages, links, unmatched, follow_ups, endpoints, deliveries)
_MONEY = (balances, books, own_wallets, payouts, payout_batches, payout_settings)
_REVIEW = (to_do, alerts, failures, screenings)
_SET_UP = (settings, sites, wallets, swaps, keys, team, screening)
_PROCESSES = (
    processes,
    instances,
    mending,
    tasks,
    decisions,
    editors,
    cases,
    process_setup,
    process_switch,
)
_PROVIDERS = (provider, qr_codes)
_PLUGINS = (connecting, refund_requests)
PAGES = [
    each
    for part in (*_PARTS, *_MONEY, *_REVIEW, *_SET_UP, *_PLUGINS, *_PROVIDERS, *_PROCESSES, files)
    for each in part.pages.all
]
_PAGE_OF = {each.handler: each for each in PAGES if each.method == "GET"}

AnyRequest = Request[Any, Any, Any]


def full_path(described: Page | Form) -> str:
    return f"/{{store}}{described.path}" if described.access in ROLES else described.path


def dashboard_router(services: Services) -> Router:
    def show_problem(_: AnyRequest, error: Exception) -> Response[Any]:
        problem, _headers = describe(error)
        return page(render_problem(services.base_path, problem), problem.status)

    handlers = [_handler(each, services) for each in PAGES]
    return Router(PREFIX, route_handlers=handlers, exception_handlers={Exception: show_problem})


def _handler(described: Page | Form, services: Services) -> HTTPRouteHandler:
    method: Any = described.method

    @route(
        full_path(described).replace("}", ":str}") or "/",
        http_method=method,
        status_code=200,
        request_max_body_size=MAX_UPLOAD_BYTES if described.takes_upload else MAX_BODY_BYTES,
    )
    async def handle(request: AnyRequest) -> Response[Any]:
        # A stranger's upload is not even read.
        if described.takes_upload and not await _is_signed_in(services, request):
            return see_other(f"{services.base_path}{PREFIX}/sign-in")
        form, upload = await _submitted(request, described)
        exchange = _Exchange(described, services, request, form, upload)
        return await services.database.run(exchange.answer)

    return handle


async def _is_signed_in(services: Services, request: AnyRequest) -> bool:
    async with services.database.unit() as unit:
        return await find_visitor(unit, request.cookies.get(COOKIE, ""), clock.now()) is not None


async def _submitted(
    request: AnyRequest, described: Page | Form
) -> tuple[Mapping[str, str], bytes | None]:
    if described.method == "GET":
        return {}, None
    # This also covers the forms that come before there is a sign-in to tie a token to.
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise Forbidden("This form was sent from another site.")
    if not described.takes_upload or request.content_type[0] != "multipart/form-data":
        return inputs.form_fields(await request.body()), None
    typed, files = await inputs.multipart(request)
    for file in files.get("file", []):
        return typed | {"file_name": file.filename[-255:]}, await file.read()
    return typed, None


class _Exchange:
    def __init__(
        self,
        described: Page | Form,
        services: Services,
        request: AnyRequest,
        form: Mapping[str, str],
        upload: bytes | None,
    ) -> None:
        self._page = described
        self._services = services
        self._request = request
        self._form = form
        self._upload = upload
        self._home = services.base_path + PREFIX
        self._path = services.base_path + request.scope["path"]
        self._token = request.cookies.get(COOKIE, "")

    async def answer(self, unit: Unit) -> Response[Any]:
        visit = self._visit(unit)
        if elsewhere := await self._admit(visit):
            return see_other(self._home + elsewhere)
        token = self._token if visit.found_visitor else ""
        answers = Answers(self._services.vault, token, unit, visit.now)
        if isinstance(self._page, Form):
            form_page = self._address_of(_PAGE_OF[self._page.form_on], visit)
            submission = Submission(visit, answers, self._path, form_page)
            return self._redirect(await submission.carry_out(self._page.handler))
        return await self._show(self._page.handler, visit, answers)

    def _visit(self, unit: Unit) -> Visit:
        request = self._request
        path_id = request.scope["path_params"].get("id")
        return Visit(
            services=self._services,
            unit=unit,
            now=clock.now(),
            address=client_group(request.scope, self._services.settings),
            browser=request.headers.get("user-agent", ""),
            home=self._home,
            id=inputs.path_id(path_id) if path_id else "",
            query=inputs.form_fields(request.scope["query_string"]),
            form=self._form,
            upload=self._upload,
        )

    async def _admit(self, visit: Visit) -> str | None:
        """Where to send a visitor who has to sign in first. Raises for one who never may."""
        access = self._page.access
        if access == "anyone":
            return None
        visitor = visit.found_visitor = await find_visitor(visit.unit, self._token, visit.now)
        if visitor is None or (visitor.awaits_code and access != "awaiting code"):
            wanted = self._request.scope["path"].removeprefix(PREFIX)
            if request := visit.query.get("request"):
                wanted += f"?request={request}"
            is_worth_returning_to = self._page.method == "GET" and (access in ROLES or request)
            return "/sign-in" + (f"?{urlencode({'next': wanted})}" if is_worth_returning_to else "")
        given = self._form.get("csrf", "").encode()
        is_ours = hmac.compare_digest(given, csrf_token(self._token).encode())
        lacks_key = isinstance(self._page, Form) and "once" not in self._form
        if self._page.method == "POST" and (lacks_key or not is_ours):
            raise Forbidden("This form is out of date. Go back, reload the page and try again.")
        if access == "awaiting code" or access == "signed in":
            return None

        store_id = self._request.scope["path_params"]["store"]
        role = next((each.role for each in visitor.memberships if each.store_id == store_id), None)
        if role is None:
            raise NotFound("store")
        if not reaches(role, access):
            raise Forbidden(f"This takes the role of {access}. Ask an owner of the store.")
        visit.found_store = await load_store(visit.unit, store_id)
        if self._page.needs_processes and not visit.store.has_processes:
            raise NotFound("page")
        return None

    def _address_of(self, described: Page | Form, visit: Visit) -> str:
        """With the filters that the visitor had on it."""
        store_id = visit.found_store.id if visit.found_store else ""
        path = self._home + full_path(described).format(store=store_id, id=visit.id)
        came_from, _, query = self._request.headers.get("referer", "").partition("?")
        filters = without(dict(parse_qsl(query)), PASSING) if came_from.endswith(path) else {}
        return f"{path}?{urlencode(filters)}" if filters else path

    async def _show(self, handler: Handler, visit: Visit, answers: Answers) -> Response[Any]:
        note, aside = Note(), "repeat" if "repeat" in visit.query else None
        if name := visit.query.get("answer"):
            if (found := await answers.note(name, self._path)) is None:
                aside = "lapsed"
            elif found.key and await answers.is_spent(found.key):
                aside = "spent"
            else:
                note = found
        visit.form = note.form

        outcome: View | Redirect | Download
        if note.secret and note.secret.goes_to:
            # Any site, as a browser holds the shop's own redirects to this too.
            outcome = View("handing_over.html", secret=note.secret).allowing("form-action *")
        elif note.secret:
            outcome = View("shown_once.html", secret=note.secret)
        elif note.confirmation and "back" not in visit.query:
            outcome = View("confirm.html", confirmation=note.confirmation)
        else:
            outcome = await handler(visit)

        if isinstance(outcome, View):
            html = await render_view(visit, outcome, self._token, self._path, note, aside)
            return page(html, outcome.status or note.status, outcome.also_allowed)
        if isinstance(outcome, Download):
            return outcome.response()
        return see_other(visit.link(outcome.path))

    def _redirect(self, answer: Answer) -> Response[Any]:
        response = see_other(answer.location)
        if answer.token is not None:
            response.set_cookie(
                COOKIE,
                answer.token,
                max_age=None if answer.token else 0,
                path=self._home,
                secure=self._services.settings.dashboard_url.startswith("https"),
                httponly=True,
                samesite="lax",
            )
        return response
