"""The people who sign in, and their passwords."""

import re
import secrets
import unicodedata
from datetime import datetime
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from msgspec import Struct

from gateway.core.errors import Invalid, Unauthorized
from gateway.core.ids import new_id
from gateway.infra.db.heavy_work import Aside
from gateway.infra.db.unit import Unit
from gateway.stores.guesses import count_guess, forgive_guesses

MIN_PASSWORD_LENGTH = 12

# Narrower than the standard, so that every mail server takes it as it stands.
_EMAIL = r"[a-z0-9_+'-]+(\.[a-z0-9_+'-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)*"

_hasher = PasswordHasher()
# Each hash takes 64 MB and a core, so they take turns.
_hashing = Aside("Too many people are signing in.")


class Account(Struct):
    id: str
    email: str
    password_hash: str
    sealed_totp_secret: str | None


def clean_email(text: str) -> str:
    email = text.strip().lower()
    if len(email) > 254 or not re.fullmatch(_EMAIL, email):
        raise Invalid("email", "must look like name@example.com, without accents")
    return email


def hash_password(password: str) -> str:
    if len(_normalised(password)) < MIN_PASSWORD_LENGTH:
        raise Invalid("password", f"must have at least {MIN_PASSWORD_LENGTH} characters")
    return _hasher.hash(_normalised(password))


async def hash_password_aside(unit: Unit, password: str) -> str:
    return await _hashing.run(unit, lambda: hash_password(password))


async def find_account(unit: Unit, email: str) -> Account | None:
    sql = "SELECT {fields} FROM account WHERE email = %(email)s"
    return await unit.row(Account, sql, email=email.strip().lower())


async def create_account(unit: Unit, email: str, password_hash: str, now: datetime) -> str:
    account_id = new_id("usr", now)
    await unit.execute(
        """
        INSERT INTO account (id, email, password_hash, created_at)
        VALUES (%(id)s, %(email)s, %(password_hash)s, %(now)s)
        """,
        id=account_id,
        email=clean_email(email),
        password_hash=password_hash,
        now=now,
    )
    return account_id


async def set_password(unit: Unit, account_id: str, password_hash: str) -> None:
    sql = "UPDATE account SET password_hash = %(password_hash)s WHERE id = %(id)s"
    await unit.execute(sql, id=account_id, password_hash=password_hash)


async def check_password(
    unit: Unit, email: str, password: str, address: str, now: datetime
) -> Account:
    """Call it before any change, as it commits."""
    email = email.strip().lower()[:254]
    _hashing.require_room()
    await count_guess(unit, password_subject(email), address, now)
    account = await find_account(unit, email)
    if not await _hashing.run(unit, lambda: _matches(account, password)) or not account:
        raise Unauthorized("wrong_password", "The email or the password is wrong.")
    await forgive_guesses(unit, password_subject(email), address)
    # It was right, whatever becomes of the request.
    await unit.commit()
    return account


def password_subject(email: str) -> str:
    return f"password {email}"


def _normalised(password: str) -> str:
    """Keyboards differ in how they write an accent, and pasting adds spaces."""
    return unicodedata.normalize("NFKC", password).strip()


def _matches(account: Account | None, password: str) -> bool:
    try:
        # An unknown email takes as long as a known one.
        return _hasher.verify(
            account.password_hash if account else _decoy_hash(), _normalised(password)
        )
    except VerificationError:
        return False


@cache
def _decoy_hash() -> str:
    return _hasher.hash(secrets.token_hex())
