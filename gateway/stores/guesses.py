"""Limits how fast passwords and codes can be tried, across processes and restarts."""

from datetime import datetime, timedelta

from gateway.core.errors import Throttled
from gateway.infra.db.unit import Unit

WINDOW = timedelta(minutes=10)
# One client stops early, so that it alone cannot lock the real person out.
PER_SUBJECT_AND_CLIENT = 10
PER_CLIENT = 50
PER_SUBJECT = 100


async def count_guess(
    unit: Unit, subject: str, address: str, now: datetime, per_subject: int = PER_SUBJECT
) -> None:
    """Call it before any change: it commits, so that the count outlasts a refusal."""
    await unit.lock("guesses")
    counted = await unit.execute(
        """
        INSERT INTO guess (subject, address, made_at)
        SELECT %(subject)s, %(address)s, %(now)s FROM guess
        WHERE (subject = %(subject)s OR address = %(address)s) AND made_at >= %(since)s
        HAVING count(*) FILTER (WHERE subject = %(subject)s) < %(per_subject)s
           AND count(*) FILTER (WHERE address = %(address)s) < %(per_client)s
           AND count(*) FILTER (WHERE subject = %(subject)s AND address = %(address)s) < %(both)s
        """,
        subject=subject,
        address=address,
        now=now,
        since=now - WINDOW,
        per_subject=per_subject,
        per_client=PER_CLIENT,
        both=PER_SUBJECT_AND_CLIENT,
    )
    await unit.commit()
    if not counted:
        raise Throttled("too_many_attempts", "Too many tries. Wait ten minutes.", WINDOW.seconds)


async def forgive_guesses(unit: Unit, subject: str, address: str | None) -> None:
    """Those of one client, or with None, of all."""
    await unit.execute(
        "DELETE FROM guess WHERE subject = %(subject)s AND coalesce(address = %(address)s, true)",
        subject=subject,
        address=address,
    )


async def forget_old_guesses(unit: Unit, now: datetime) -> None:
    await unit.execute("DELETE FROM guess WHERE made_at < %(since)s", since=now - WINDOW)
