"""The people who sign in."""

import re
from datetime import datetime

from argon2 import PasswordHasher

from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.infra.database import Unit

MIN_PASSWORD_LENGTH = 12

hasher = PasswordHasher()


def clean_email(text: str) -> str:
    email = text.strip().lower()
    if len(email) > 254 or not re.fullmatch(r"[^@\s\x00]+@[^@\s\x00]+", email):
        raise Invalid("email", "must look like name@example.com")
    return email


def hash_password(password: str) -> str:
    password = password.strip()  # As the sign-in form does.
    if len(password) < MIN_PASSWORD_LENGTH:
        raise Invalid("password", f"must have at least {MIN_PASSWORD_LENGTH} characters")
    return hasher.hash(password)


async def create_owner(
    unit: Unit, store_id: str, email: str, password_hash: str, now: datetime
) -> None:
    await unit.execute(
        """
        WITH owner AS (
            INSERT INTO account (id, email, password_hash, created_at)
            VALUES (%(id)s, %(email)s, %(password_hash)s, %(now)s)
            RETURNING id
        )
        INSERT INTO membership (account_id, store_id, role)
        SELECT id, %(store_id)s, 'owner' FROM owner
        """,
        id=new_id("usr", now),
        email=clean_email(email),
        password_hash=password_hash,
        store_id=store_id,
        now=now,
    )
