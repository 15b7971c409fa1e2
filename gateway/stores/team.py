"""Who belongs to a store, in which role, and how they come to."""

import secrets
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from gateway.core.errors import Conflict, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.stores.accounts import clean_email
from gateway.stores.tokens import digest_of

Role = Literal["viewer", "operator", "owner"]
# Each may do all that the one before may.
ROLES: tuple[Role, ...] = ("viewer", "operator", "owner")

INVITATION_LIFETIME = timedelta(days=7)


def reaches(role: Role, needed: Role) -> bool:
    return ROLES.index(role) >= ROLES.index(needed)


class Member(Struct):
    id: str
    email: str
    role: Role
    has_two_step: bool


class Invitation(Struct):
    id: str
    store_id: str
    email: str
    role: Role
    expires_at: datetime


async def members_of(unit: Unit, store_id: str) -> list[Member]:
    return await unit.rows(
        Member,
        """
        SELECT id, email, role, sealed_totp_secret IS NOT NULL AS has_two_step
        FROM membership
        JOIN account ON account.id = account_id
        WHERE store_id = %(store_id)s
        ORDER BY email
        """,
        store_id=store_id,
    )


async def add_member(unit: Unit, store_id: str, account_id: str, role: Role) -> None:
    await unit.execute(
        """
        INSERT INTO membership (account_id, store_id, role)
        VALUES (%(account_id)s, %(store_id)s, %(role)s)
        ON CONFLICT DO NOTHING
        """,
        account_id=account_id,
        store_id=store_id,
        role=role,
    )


async def change_member(unit: Unit, store_id: str, account_id: str, role: Role | None) -> Member:
    """None removes them. Returns the member as they were."""
    await unit.lock(f"team {store_id}")
    members = {member.id: member for member in await members_of(unit, store_id)}
    if account_id not in members:
        raise NotFound("member")
    other_roles = [each.role for each in members.values() if each.id != account_id]
    if "owner" not in (role, *other_roles):
        raise Conflict("last_owner", "A store needs an owner. Make someone else one first.")
    where = {"store_id": store_id, "account_id": account_id}
    # Their open invitations go too, or one of them would be a way back in.
    await unit.execute(
        """
        WITH withdrawn AS (
            DELETE FROM invitation WHERE store_id = %(store_id)s AND invited_by = %(account_id)s
        )
        DELETE FROM membership WHERE store_id = %(store_id)s AND account_id = %(account_id)s
        """,
        **where,
    )
    if role:
        await add_member(unit, store_id, account_id, role)
    return members[account_id]


async def invite(
    unit: Unit, store_id: str, email: str, role: Role, invited_by: str, now: datetime
) -> str:
    """Returns the token for the link."""
    email, token = clean_email(email), secrets.token_hex(24)
    if email in [member.email for member in await members_of(unit, store_id)]:
        raise Conflict("already_a_member", f"{email} is in the team already.")
    await unit.execute(
        """
        WITH outdated AS (
            DELETE FROM invitation WHERE store_id = %(store_id)s AND email = %(email)s
        )
        INSERT INTO invitation (id, digest, store_id, email, role, invited_by, expires_at)
        VALUES (%(id)s, %(digest)s, %(store_id)s, %(email)s, %(role)s, %(by)s, %(expires_at)s)
        """,
        id=new_id("inv", now),
        digest=digest_of(token),
        store_id=store_id,
        email=email,
        role=role,
        by=invited_by,
        expires_at=now + INVITATION_LIFETIME,
    )
    return token


async def invitations_of(unit: Unit, store_id: str, now: datetime) -> list[Invitation]:
    sql = """
        SELECT {fields} FROM invitation
        WHERE store_id = %(id)s AND expires_at > %(now)s
        ORDER BY id
    """
    return await unit.rows(Invitation, sql, id=store_id, now=now)


async def find_invitation(unit: Unit, token: str, now: datetime) -> Invitation:
    sql = "SELECT {fields} FROM invitation WHERE digest = %(digest)s AND expires_at > %(now)s"
    if invitation := await unit.row(Invitation, sql, digest=digest_of(token), now=now):
        return invitation
    raise NotFound("invitation")


async def remove_invitation(unit: Unit, store_id: str, invitation_id: str) -> Invitation:
    sql = "DELETE FROM invitation WHERE id = %(id)s AND store_id = %(store_id)s RETURNING {fields}"
    if invitation := await unit.row(Invitation, sql, id=invitation_id, store_id=store_id):
        return invitation
    raise NotFound("invitation")
