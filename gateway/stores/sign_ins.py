"""Sign-ins: the tokens that stand for a checked password, each of which can be revoked."""

import secrets
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.stores.accounts import Account
from gateway.stores.team import Role
from gateway.stores.tokens import digest_of

LIFETIME = timedelta(hours=12)
TIME_FOR_CODE = timedelta(minutes=10)


class Membership(Struct):
    store_id: str
    name: str
    livemode: bool
    role: Role


class SignIn(Struct):
    id: str
    address: str
    browser: str
    created_at: datetime


class Visitor(Struct):
    sign_in_id: str
    # The password was right, and the second step is still to come.
    awaits_code: bool
    account: Account
    memberships: list[Membership]


async def start_sign_in(
    unit: Unit, account_id: str, awaits_code: bool, address: str, browser: str, now: datetime
) -> str:
    """Returns the token."""
    token = secrets.token_urlsafe(32)
    await unit.execute(
        """
        INSERT INTO sign_in (
            id, digest, account_id, awaits_code, address, browser, created_at, expires_at
        ) VALUES (
            %(id)s, %(digest)s, %(account_id)s, %(awaits_code)s, %(address)s, %(browser)s,
            %(now)s, %(expires_at)s
        )
        """,
        id=new_id("sig", now),
        digest=digest_of(token),
        account_id=account_id,
        awaits_code=awaits_code,
        address=address,
        browser=browser[:200],
        now=now,
        expires_at=now + (TIME_FOR_CODE if awaits_code else LIFETIME),
    )
    return token


async def find_visitor(unit: Unit, token: str, now: datetime) -> Visitor | None:
    return await unit.row(
        Visitor,
        """
        SELECT sign_in.id AS sign_in_id, awaits_code, account, ARRAY(
            SELECT json_build_object(
                'store_id', store_id, 'name', name, 'livemode', livemode, 'role', role
            )
            FROM membership
            JOIN store ON store.id = store_id
            WHERE account_id = account.id
            ORDER BY store_id
        ) AS memberships
        FROM sign_in
        JOIN account ON account.id = sign_in.account_id
        WHERE digest = %(digest)s AND expires_at > %(now)s
        """,
        digest=digest_of(token),
        now=now,
    )


async def sign_ins_of(unit: Unit, account_id: str, now: datetime) -> list[SignIn]:
    return await unit.rows(
        SignIn,
        """
        SELECT id, address, browser, created_at FROM sign_in
        WHERE account_id = %(account_id)s AND expires_at > %(now)s AND NOT awaits_code
        ORDER BY id DESC
        """,
        account_id=account_id,
        now=now,
    )


async def end_sign_in(unit: Unit, account_id: str, sign_in_id: str) -> bool:
    sql = "DELETE FROM sign_in WHERE id = %(id)s AND account_id = %(account_id)s"
    return bool(await unit.execute(sql, id=sign_in_id, account_id=account_id))


async def end_other_sign_ins(unit: Unit, account_id: str, keep: str = "") -> None:
    sql = "DELETE FROM sign_in WHERE account_id = %(account_id)s AND id <> %(keep)s"
    await unit.execute(sql, account_id=account_id, keep=keep)


async def forget_expired_sign_ins(unit: Unit, now: datetime) -> None:
    await unit.execute("DELETE FROM sign_in WHERE expires_at <= %(now)s", now=now)
