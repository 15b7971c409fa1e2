"""Signing in with a password, and the tokens that stand for it afterwards."""

import asyncio
import hashlib
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import cache

from argon2.exceptions import VerificationError
from msgspec import Struct

from gateway.core.errors import Unauthorized
from gateway.infra.database import Database, Unit
from gateway.stores.accounts import hasher

LIFETIME = timedelta(hours=12)
MAX_ATTEMPTS = 10
ATTEMPT_WINDOW = timedelta(minutes=10)

# Each check takes 64 MB and a core, so a flood of them must queue.
_password_checks = ThreadPoolExecutor(1)


class _Account(Struct):
    id: str
    password_hash: str


async def sign_in(database: Database, email: str, password: str, now: datetime) -> str:
    """Returns the token."""
    email = email.strip().lower()[:254]
    async with database.unit() as unit:
        await _count_attempt(unit, email, now)
        account = await unit.row(
            _Account, "SELECT id, password_hash FROM account WHERE email = %(email)s", email=email
        )
    loop = asyncio.get_running_loop()
    if not await loop.run_in_executor(_password_checks, _matches, account, password) or not account:
        raise Unauthorized("wrong_password", "The email or the password is wrong.")
    token = secrets.token_urlsafe(32)
    async with database.unit() as unit:
        await unit.execute(
            """
            WITH forgiven AS (DELETE FROM password_attempt WHERE email = %(email)s)
            INSERT INTO sign_in (digest, account_id, expires_at)
            VALUES (%(digest)s, %(account_id)s, %(expires_at)s)
            """,
            email=email,
            digest=_digest(token),
            account_id=account.id,
            expires_at=now + LIFETIME,
        )
    return token


async def sign_out(unit: Unit, token: str) -> None:
    await unit.execute("DELETE FROM sign_in WHERE digest = %(digest)s", digest=_digest(token))


async def stores_of(unit: Unit, token: str, now: datetime) -> list[str]:
    return await unit.column(
        str,
        """
        SELECT store_id FROM sign_in
        JOIN membership USING (account_id)
        WHERE digest = %(digest)s AND expires_at > %(now)s
        ORDER BY store_id
        """,
        digest=_digest(token),
        now=now,
    )


async def forget_expired_sign_ins(unit: Unit, now: datetime) -> None:
    await unit.execute(
        """
        WITH old_attempts AS (DELETE FROM password_attempt WHERE made_at < %(window_start)s)
        DELETE FROM sign_in WHERE expires_at <= %(now)s
        """,
        window_start=now - ATTEMPT_WINDOW,
        now=now,
    )


async def _count_attempt(unit: Unit, email: str, now: datetime) -> None:
    await unit.lock(f"password attempts {email}")
    counted = await unit.execute(
        """
        INSERT INTO password_attempt (email, made_at)
        SELECT %(email)s, %(now)s FROM password_attempt
        WHERE email = %(email)s AND made_at >= %(window_start)s
        HAVING count(*) < %(most)s
        """,
        email=email,
        now=now,
        window_start=now - ATTEMPT_WINDOW,
        most=MAX_ATTEMPTS,
    )
    if not counted:
        raise Unauthorized("too_many_attempts", "Too many tries. Wait ten minutes.")


def _matches(account: _Account | None, password: str) -> bool:
    try:
        # An unknown email takes as long as a known one.
        return hasher.verify(account.password_hash if account else _decoy_hash(), password)
    except VerificationError:
        return False


@cache
def _decoy_hash() -> str:
    return hasher.hash(secrets.token_hex())


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
