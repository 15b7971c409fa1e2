"""The second step of signing in: a TOTP code, or one of ten recovery codes. Each works once."""

import re
import secrets
from datetime import datetime
from hmac import compare_digest

import pyotp

from gateway.core.errors import Unauthorized
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import Vault
from gateway.stores.accounts import Account
from gateway.stores.guesses import count_guess, forgive_guesses
from gateway.stores.tokens import digest_of

RECOVERY_CODES = 10
# There are only a million codes, so far fewer guesses are allowed than at a password.
GUESSES = 5


def new_totp_secret() -> str:
    return pyotp.random_base32()


def setup_uri(secret: str, email: str) -> str:
    return pyotp.TOTP(secret).provisioning_uri(email, issuer_name="Tillwatch")


async def turn_on(
    unit: Unit, vault: Vault, account_id: str, secret: str, code: str, now: datetime
) -> list[str]:
    """Returns the recovery codes."""
    step = _step_of(secret, _bare(code), now)
    if step is None:
        raise _wrong()
    await turn_off(unit, account_id)
    codes = ["-".join(secrets.token_hex(2) for _ in range(5)) for _ in range(RECOVERY_CODES)]
    await unit.execute(
        """
        WITH codes AS (
            INSERT INTO recovery_code (account_id, digest)
            SELECT %(id)s, unnest(%(digests)s::text[])
        )
        UPDATE account SET sealed_totp_secret = %(sealed)s, last_totp_step = %(step)s
        WHERE id = %(id)s
        """,
        id=account_id,
        digests=[digest_of(_bare(each)) for each in codes],
        sealed=vault.seal(secret.encode(), account_id),
        step=step,
    )
    return codes


async def turn_off(unit: Unit, account_id: str) -> None:
    await unit.execute(
        """
        WITH codes AS (DELETE FROM recovery_code WHERE account_id = %(id)s)
        UPDATE account SET sealed_totp_secret = NULL WHERE id = %(id)s
        """,
        id=account_id,
    )


async def check_code(
    unit: Unit, vault: Vault, account: Account, code: str, address: str, now: datetime
) -> bool:
    """Call it before any change, as it commits. True if it was a recovery code."""
    await count_guess(unit, code_subject(account.id), address, now, per_subject=GUESSES)
    code, sealed = _bare(code), account.sealed_totp_secret
    step = sealed and _step_of(vault.unseal(sealed, account.id).decode(), code, now)
    if step:
        sql = """
            UPDATE account SET last_totp_step = %(step)s
            WHERE id = %(id)s AND last_totp_step < %(step)s
        """
        was_unused = await unit.execute(sql, id=account.id, step=step)
    else:
        sql = "DELETE FROM recovery_code WHERE account_id = %(id)s AND digest = %(digest)s"
        was_unused = await unit.execute(sql, id=account.id, digest=digest_of(code))
    if not was_unused:
        raise _wrong()
    await forgive_guesses(unit, code_subject(account.id), None)
    # It was right and is spent, whatever becomes of the request.
    await unit.commit()
    return not step


async def recovery_codes_left(unit: Unit, account_id: str) -> int:
    sql = "SELECT count(*) FROM recovery_code WHERE account_id = %(id)s"
    (count,) = await unit.column(int, sql, id=account_id)
    return count


def code_subject(account_id: str) -> str:
    return f"code {account_id}"


def _wrong() -> Unauthorized:
    return Unauthorized("wrong_code", "That code is wrong, or has been used.")


def _bare(code: str) -> str:
    return re.sub(r"[\s-]", "", code.lower())


def _step_of(secret: str, code: str, now: datetime) -> int | None:
    """A phone's clock may be a step out, either way."""
    totp = pyotp.TOTP(secret)
    steps = range(totp.timecode(now) - 1, totp.timecode(now) + 2)
    return next(
        (n for n in steps if compare_digest(totp.generate_otp(n).encode(), code.encode())), None
    )
