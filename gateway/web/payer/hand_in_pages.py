"""A task's link, where an outsider hands in files and answers. It works with no script."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from litestar import Request, Response, Router, get, post
from litestar.datastructures import UploadFile
from litestar.exceptions import HTTPException
from litestar.params import FromPath

from checkout_ui import model
from checkout_ui.render import render_hand_in
from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, Refusal
from gateway.infra.db.unit import Unit
from gateway.payments.receipts import storefront_of
from gateway.processes.diagrams.model import FormField
from gateway.processes.documents import kinds, storage
from gateway.processes.instances.handing_in import HandIn
from gateway.stores.stores import load_store
from gateway.web.common import inputs
from gateway.web.common.pages import page, problem_page, reader_of, see_other
from gateway.web.common.services import Services
from gateway.web.payer.public_limits import PublicLimits

AnyRequest = Request[Any, Any, Any]

MAX_FORM_BYTES = storage.MAX_TASK_BYTES + kinds.MB
# Of one link, as each may hold its whole form in memory. The second is for one that has stalled.
FORMS_AT_ONCE = 2
# No field of a diagram has this name.
WHOLE_FORM = ""


@dataclass
class _Sent:
    """What came in one form, and what was wrong with it."""

    typed: Mapping[str, str] = field(default_factory=dict)
    # The code of a refusal, by the name of its field.
    faults: dict[str, str] = field(default_factory=dict)


def hand_in_router(services: Services, limits: PublicLimits) -> Router:
    database = services.database
    turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def shown(request: AnyRequest, token: str, sent: _Sent) -> Response[str]:
        async with database.unit() as unit:
            view = await _view(await HandIn.look_up(unit, token, clock.now()), sent)
        html = render_hand_in(services.base_path, token, view, reader_of(request))
        # Not compressed, as it has both the link's secret and what was typed.
        return page(html, 400 if sent.faults else 200)

    async def add(token: str, to: FormField, part: UploadFile) -> None:
        """Each file is a commit of its own, so that one that is refused loses no other."""
        upload = kinds.read_upload(part.filename, await part.read(kinds.MAX_FILE_BYTES + 1))

        async def store(unit: Unit) -> None:
            held = await HandIn.hold(unit, token, clock.now())
            await held.add(to, upload, services.settings.processes.files_mb)

        await database.run(store)

    async def take(request: AnyRequest, token: str, form: list[FormField], sent: _Sent) -> bool:
        """True if the outsider has finished."""
        sent.typed, parts = await inputs.multipart(request)
        for each in (each for each in form if each.type == "file"):
            for part in parts.get(f"answer:{each.name}", [])[: storage.MAX_FILES_PER_TASK + 1]:
                try:
                    await add(token, each, part)
                except Refusal as refusal:
                    sent.faults[each.name] = refusal.code

        async def go_on(unit: Unit) -> bool:
            held = await HandIn.hold(unit, token, clock.now())
            if file_id := sent.typed.get("remove"):
                await held.take_back(file_id)
            if file_id or "more" in sent.typed or sent.faults:
                return False
            given = {f.name: sent.typed.get(f"answer:{f.name}") for f in form if f.type != "file"}
            sent.faults = dict.fromkeys(await held.unanswered(given), "unanswered")
            if not sent.faults:
                await held.finish(given)
            return not sent.faults

        return await database.run(go_on)

    @get("/{token:str}")
    async def show(request: AnyRequest, token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        return await shown(request, inputs.path_id(token), _Sent())

    @post("/{token:str}", request_max_body_size=MAX_FORM_BYTES)
    async def send(request: AnyRequest, token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        token, sent = inputs.path_id(token), _Sent()
        # Nothing is read from whoever has no open link, or has used it too often.
        async with database.unit() as unit:
            found = await HandIn.look_up(unit, token, clock.now())
            await found.count_form()
        try:
            async with turns.setdefault(token, asyncio.Semaphore(FORMS_AT_ONCE)):
                is_over = found.standing != "open" or await take(request, token, found.form, sent)
        except Conflict:
            is_over = True
        except (HTTPException, Invalid) as error:
            is_too_large = isinstance(error, HTTPException) and error.status_code == 413
            is_over, sent.faults = False, {WHOLE_FORM: "task_full" if is_too_large else "unread"}
        if is_over:
            return see_other(f"{services.base_path}/hand-in/{token}")
        # A reload does no harm, as the same file is stored once.
        return await shown(request, token, sent)

    return Router(
        "/hand-in",
        route_handlers=[show, send],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )


async def _view(hand_in: HandIn, sent: _Sent) -> model.HandIn:
    store = await load_store(hand_in.unit, hand_in.link.store_id)
    view = model.HandIn(storefront_of(store), hand_in.standing)
    if hand_in.standing != "open":
        return view
    files = await hand_in.files()
    view.message, view.fault = hand_in.link.message, sent.faults.get(WHOLE_FORM)
    view.until, view.accepted = store.calendar.local(hand_in.link.expires_at), kinds.ACCEPTED
    view.questions = [
        model.Question(
            name=each.name,
            label=each.label,
            type=each.type,
            choices=each.choices,
            required=each.required,
            typed=sent.typed.get(f"answer:{each.name}", ""),
            files=[(f.id, f.name) for f in files if f.field == hand_in.place_for(each)],
            fault=sent.faults.get(each.name),
        )
        for each in hand_in.form
    ]
    return view
