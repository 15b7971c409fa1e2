"""A person's own pages: password, two-step sign-in, sign-ins, and their stores."""

import re

from checkout_ui.qr import qr_code
from gateway.core.errors import Conflict, Forbidden, Invalid, NotFound
from gateway.stores import accounts, audit, sign_ins, two_step
from gateway.stores.stores import NewStore, create_store
from gateway.stores.team import add_member
from gateway.web.dashboard.frame.visit import Pages, Redirect, Secret, View, Visit

pages = Pages()

RECENT_ENTRIES = 10


@pages.get("", "signed in")
async def home(visit: Visit) -> Redirect:
    stores = visit.visitor.memberships
    return Redirect(f"/{stores[0].store_id}" if stores else "/account")


@pages.get("/account", "signed in")
async def account_page(visit: Visit) -> View:
    unit, account_id = visit.unit, visit.account.id
    return View(
        "store/account.html",
        sign_ins=await sign_ins.sign_ins_of(unit, account_id, visit.now),
        codes_left=await two_step.recovery_codes_left(unit, account_id),
        entries=await audit.newest_entries(unit, account_id, None, RECENT_ENTRIES),
    )


@pages.post("/account/password", "signed in", account_page)
async def change_password(visit: Visit) -> Redirect:
    await visit.confirm_password()
    if visit.required("new_password") != visit.form.get("repeated"):
        raise Invalid("new password", "is not the same in both fields")
    password_hash = await accounts.hash_password_aside(visit.unit, visit.form["new_password"])
    await accounts.set_password(visit.unit, visit.account.id, password_hash)
    await sign_ins.end_other_sign_ins(visit.unit, visit.account.id, visit.visitor.sign_in_id)
    visit.audit("Changed the password")
    return Redirect("/account", "password")


@pages.post("/account/sign-ins/{id}/end", "signed in", account_page)
async def end_sign_in(visit: Visit) -> Redirect:
    if not await sign_ins.end_sign_in(visit.unit, visit.account.id, visit.id):
        raise NotFound("sign-in")
    visit.audit("Ended a sign-in")
    return Redirect("/account", "removed")


@pages.get("/account/two-step", "signed in")
async def two_step_form(visit: Visit) -> View | Redirect:
    if visit.account.sealed_totp_secret:
        return Redirect("/account")
    # After a wrong code it stays the one that has been scanned.
    secret = _offered_secret(visit) or two_step.new_totp_secret()
    uri = two_step.setup_uri(secret, visit.account.email)
    return View("store/two_step.html", secret=secret, code=qr_code(uri))


@pages.post("/account/two-step", "signed in", two_step_form)
async def turn_on_two_step(visit: Visit) -> Redirect:
    await visit.confirm_password()
    secret, account = _offered_secret(visit), visit.account
    if account.sealed_totp_secret or secret is None:
        raise Conflict("two_step_is_on", "Reload the page and start again.")
    vault, code = visit.services.vault, visit.required("code")
    codes = await two_step.turn_on(visit.unit, vault, account.id, secret, code, visit.now)
    await sign_ins.end_other_sign_ins(visit.unit, account.id, visit.visitor.sign_in_id)
    visit.audit("Turned on two-step sign-in")
    shown = Secret(
        "Your recovery codes",
        "Each one signs you in once if you lose your phone. Keep them away from it.",
        "\n".join(codes),
    )
    return Redirect("/account", secret=shown)


@pages.post("/account/two-step/off", "signed in", account_page)
async def turn_off_two_step(visit: Visit) -> Redirect:
    await visit.confirm_password()
    await visit.confirm_code()
    await two_step.turn_off(visit.unit, visit.account.id)
    visit.audit("Turned off two-step sign-in")
    return Redirect("/account", "saved")


@pages.get("/new-store", "signed in")
async def store_form(visit: Visit) -> View:
    if not any(membership.role == "owner" for membership in visit.visitor.memberships):
        raise Forbidden("Only an owner of a store can add another.")
    return View("store/new_store.html")


@pages.post("/new-store", "signed in", store_form)
async def add_store(visit: Visit) -> Redirect:
    await store_form(visit)
    is_live = visit.required("kind") == "live"
    zone = visit.form.get("time_zone", "UTC")
    terms = NewStore(visit.required("name"), is_live, visit.required("currency"), time_zone=zone)
    if not await visit.services.payments.offers.has_price(visit.unit, terms.currency):
        raise Invalid("currency", f"there is no rate for {terms.currency}")
    store_id = await create_store(visit.unit, terms, visit.now)
    await add_member(visit.unit, store_id, visit.account.id, "owner")
    audit.record(visit.unit, store_id, visit.actor, "Created the store", visit.now)
    return Redirect(f"/{store_id}", "created")


def _offered_secret(visit: Visit) -> str | None:
    secret = visit.form.get("secret", "")
    return secret if re.fullmatch("[A-Z2-7]{32}", secret) else None
