"""Signing in and out, and joining a team by invitation."""

import re

from gateway.core.errors import Invalid, Unauthorized
from gateway.stores import accounts, audit, sign_ins, team, two_step
from gateway.stores.stores import load_store
from gateway.web.dashboard.frame.visit import Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/sign-in", "anyone")
async def password_form(visit: Visit) -> View:
    return View("store/sign_in.html", onward=_onward(visit))


@pages.post("/sign-in", "anyone", password_form)
async def check_password(visit: Visit) -> Redirect:
    email, password = visit.form.get("email", ""), visit.form.get("password", "")
    try:
        account = await accounts.check_password(
            visit.unit, email, password, visit.address, visit.now
        )
    except Unauthorized:
        if target := await accounts.find_account(visit.unit, email):
            await _note_failure(visit, target, "Gave a wrong password")
        raise
    return await _sign_in(visit, account, awaits_code=account.sealed_totp_secret is not None)


@pages.get("/code", "awaiting code")
async def code_form(visit: Visit) -> View:
    return View("store/code.html", onward=_onward(visit))


@pages.post("/code", "awaiting code", code_form)
async def check_code(visit: Visit) -> Redirect:
    unit, account, code = visit.unit, visit.account, visit.required("code")
    try:
        vault = visit.services.vault
        if await two_step.check_code(unit, vault, account, code, visit.address, visit.now):
            visit.audit("Used a recovery code")
    except Unauthorized:
        await _note_failure(visit, account, "Gave the right password, and a wrong code")
        raise
    await sign_ins.end_sign_in(unit, account.id, visit.visitor.sign_in_id)
    return await _sign_in(visit, account, awaits_code=False)


@pages.post("/sign-out", "awaiting code", password_form)
async def sign_out(visit: Visit) -> Redirect:
    await sign_ins.end_sign_in(visit.unit, visit.account.id, visit.visitor.sign_in_id)
    return Redirect("/sign-in", token="")


@pages.get("/join/{id}", "anyone")
async def invitation_form(visit: Visit) -> View:
    invitation = await team.find_invitation(visit.unit, visit.id, visit.now)
    return View(
        "store/join.html",
        invitation=invitation,
        store_name=(await load_store(visit.unit, invitation.store_id)).name,
        has_account=await accounts.find_account(visit.unit, invitation.email) is not None,
    )


@pages.post("/join/{id}", "anyone", invitation_form)
async def join(visit: Visit) -> Redirect:
    """Whoever made the link has it too, so it never sets the password of an existing account."""
    unit, now, password = visit.unit, visit.now, visit.required("password")
    invitation = await team.find_invitation(unit, visit.id, now)
    email = invitation.email
    if await accounts.find_account(unit, email):
        account_id = (await accounts.check_password(unit, email, password, visit.address, now)).id
    else:
        if password != visit.form.get("repeated"):
            raise Invalid("password", "is not the same in both fields")
        password_hash = await accounts.hash_password_aside(visit.unit, password)
        account_id = await accounts.create_account(unit, email, password_hash, now)
    await team.remove_invitation(unit, invitation.store_id, invitation.id)
    await team.add_member(unit, invitation.store_id, account_id, invitation.role)
    actor = audit.Actor(email, visit.address)
    audit.record(unit, invitation.store_id, actor, f"Joined as {invitation.role}", now)
    return Redirect("/sign-in", "joined")


async def _sign_in(visit: Visit, account: accounts.Account, awaits_code: bool) -> Redirect:
    unit, now, onward = visit.unit, visit.now, _onward(visit)
    token = await sign_ins.start_sign_in(
        unit, account.id, awaits_code, visit.address, visit.browser, now
    )
    if awaits_code:
        return Redirect(f"/code?next={onward}", token=token)
    audit.record(unit, account.id, audit.Actor(account.email, visit.address), "Signed in", now)
    return Redirect(onward, token=token)


async def _note_failure(visit: Visit, account: accounts.Account, action: str) -> None:
    audit.record(visit.unit, account.id, audit.Actor("Someone", visit.address), action, visit.now)
    await visit.unit.commit()


def _onward(visit: Visit) -> str:
    """The page that was asked for. It can only be one of the dashboard's own."""
    wanted = visit.query.get("next") or visit.form.get("next", "")
    return wanted if re.fullmatch(r"(/[a-z0-9_-]+){1,5}(\?request=[\w-]+)?", wanted, re.A) else ""
