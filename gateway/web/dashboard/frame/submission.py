"""Carries a form out at most once, and answers with a redirect whatever becomes of it."""

import hashlib
from urllib.parse import urlencode

from msgspec.structs import replace

from gateway.core.errors import Conflict, Refusal
from gateway.web.common.problems import describe
from gateway.web.dashboard.frame.answers import Answer, Answers, Note, new_key, without
from gateway.web.dashboard.frame.visit import (
    Confirmation,
    FormHandler,
    NextStep,
    Redirect,
    Unconfirmed,
    Visit,
)

SENT_WITH_OTHER_VALUES = (
    "This form was sent before, with other values, and that was carried out. Nothing was done "
    "this time. To do this as well, send it again."
)
FACTS_CHANGED = "This has changed since you saw it, so nothing was done. Check it again."

_ENVELOPE = frozenset({"csrf", "once", "confirmed"})
# They say who is asking and not what for, so a form with a newer code is still the same form.
_PROOFS = frozenset({"password", "code"})
_NEVER_KEPT = _PROOFS | {"new_password", "repeated"}
# All that the forms before a sign-in show again.
_STRANGERS_FIELDS = ("email", "next")
_MAX_STRANGERS_TEXT = 254


class Submission:
    def __init__(self, visit: Visit, answers: Answers, action: str, form_page: str) -> None:
        """`form_page` is the path and the query of the page that holds the form."""
        self._visit = visit
        self._answers = answers
        self._action = action
        self._form_page = form_page
        self._key = visit.form.get("once") or new_key()
        self._is_spent = False

    async def carry_out(self, handler: FormHandler) -> Answer:
        visit = self._visit
        await self._read_confirmation()
        if repeat := await self._repeat():
            return repeat
        visit.settle = self._spend
        # What a person is asked to confirm has to have passed every check already.
        visit.unit.can_afford_race = False
        try:
            await self._check_proofs()
            outcome = await handler(visit)
        except Unconfirmed as unconfirmed:
            note = self._unfinished(confirmation=unconfirmed.confirmation)
            if visit.confirmed:
                note = replace(note, fault=FACTS_CHANGED, status=409)
        except Refusal as refusal:
            note = self._refused(refusal)
        else:
            if isinstance(outcome, NextStep):
                path = self._visit.link(outcome.path)
                return self._leading_to(path, Note(path, self._key, dict(outcome.form)))
            return self._spend(outcome)
        await visit.unit.discard()
        # What stops it now may be the very effect of its twin, sent a moment earlier.
        return await self._repeat() or self._leading_to(self._form_page, note)

    async def _read_confirmation(self) -> None:
        """What was typed and what was shown come from our own note, not from the browser."""
        visit, name = self._visit, self._visit.form.get("confirmed")
        visit.form = without(visit.form, _ENVELOPE)
        note = await self._answers.note(name, _path_of(self._form_page)) if name else None
        if note and note.action == self._action:
            proofs = {name: value for name, value in visit.form.items() if name in _PROOFS}
            visit.form, visit.confirmed, self._key = note.form | proofs, note.confirmation, note.key

    async def _check_proofs(self) -> None:
        """Before the handler, as each check commits."""
        visit = self._visit
        if visit.confirmed and visit.confirmed.asks_password:
            await visit.confirm_password()
        if visit.confirmed and visit.confirmed.asks_code:
            await visit.confirm_code()

    async def _repeat(self) -> Answer | None:
        try:
            first = await self._answers.first(self._key, self._content())
        except Conflict:
            note = replace(self._unfinished(), key=new_key(), fault=SENT_WITH_OTHER_VALUES)
            return self._leading_to(self._form_page, replace(note, status=409))
        return first and replace(first, location=_with(first.location, repeat="1"))

    def _spend(self, redirect: Redirect) -> Answer:
        location = self._visit.link(redirect.path)
        if redirect.done:
            location = _with(location, done=redirect.done)
        if redirect.secret:
            location = self._leading_to(location, Note(secret=redirect.secret)).location
        # Signing in twice does no harm, and a token is never stored.
        if not self._is_spent and redirect.token is None:
            self._is_spent = True
            self._answers.spend(self._key, self._content(), Answer(location))
        return Answer(location, redirect.token)

    def _content(self) -> object:
        upload = hashlib.sha256(self._visit.upload or b"").hexdigest()
        return self._action, without(self._visit.form, _PROOFS), upload

    def _refused(self, refusal: Refusal) -> Note:
        shown = self._visit.confirmed
        # After a mistyped password or code, the question still stands.
        stands = shown and (shown.asks_password or shown.asks_code)
        note = self._unfinished(shown if stands and not isinstance(refusal, Conflict) else None)
        return replace(note, fault=refusal.detail, status=describe(refusal)[0].status)

    def _unfinished(self, confirmation: Confirmation | None = None) -> Note:
        form = without(self._visit.form, _NEVER_KEPT)
        if self._visit.found_visitor:
            return Note(self._action, self._key, form, confirmation=confirmation)
        kept = {
            name: form[name][:_MAX_STRANGERS_TEXT] for name in _STRANGERS_FIELDS if name in form
        }
        return Note(self._action, form=kept)

    def _leading_to(self, location: str, note: Note) -> Answer:
        return Answer(_with(location, answer=self._answers.keep(note, _path_of(location))))


def _path_of(location: str) -> str:
    return location.partition("?")[0]


def _with(location: str, **query: str) -> str:
    return location + ("&" if "?" in location else "?") + urlencode(query)
