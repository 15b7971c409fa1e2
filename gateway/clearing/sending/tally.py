"""What this host's workers have signed, in a file of their own that the database cannot reach.

Only one transaction with a given serial can be mined, so a serial is charged for its dearest one.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from msgspec import Struct

DAY = timedelta(hours=24)
# A transaction that is signed again after this long is charged again.
KEPT = timedelta(days=30)
LOCK_SECONDS = 10

# "payouts" can reach a stranger. "fees" only pay the network.
Pool = Literal["payouts", "fees"]

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS signature (
        slot TEXT NOT NULL,
        call TEXT NOT NULL,
        livemode INTEGER NOT NULL,
        pool TEXT NOT NULL,
        value INTEGER NOT NULL,
        charge INTEGER NOT NULL,
        signed_at REAL NOT NULL
    );
    CREATE INDEX IF NOT EXISTS signature_of_slot ON signature (slot);
    CREATE INDEX IF NOT EXISTS signature_by_time ON signature (signed_at);
"""


class Signature(Struct, frozen=True, kw_only=True):
    """Its amounts are in millionths of a dollar."""

    # The chain, the wallet and the serial.
    slot: str
    # A digest of what it does.
    call: str
    livemode: bool
    value: int
    fee: int


class NoRoom(Exception):
    def __init__(self, pool: Pool, needed: int, left: int) -> None:
        self.pool, self.needed, self.left = pool, needed, left


class Tally:
    """Its methods wait for the disk. They raise `OSError` or `sqlite3.Error` if it fails."""

    def __init__(self, folder: Path, ceilings: dict[Pool, int]) -> None:
        self.file = folder / "signed.sqlite3"
        self._ceilings = ceilings

    def left(self, livemode: bool, pool: Pool, now: datetime) -> int:
        with self._locked() as tally:
            return self._left(tally, livemode, pool, now)

    def charge(self, signature: Signature, now: datetime) -> None:
        """It is on the disk when this returns, unless it raises `NoRoom`."""
        at = now.timestamp()
        with self._locked() as tally:
            earlier = tally.execute(
                "SELECT call, pool, value, charge FROM signature WHERE slot = ?", [signature.slot]
            ).fetchall()
            # A fee bump keeps the value that it had, wherever the price has gone.
            values = (value for call, _, value, _ in earlier if call == signature.call)
            value = next(values, signature.value)
            pool: Pool = "payouts" if value else "fees"
            # What was allowed as a fee must not turn into a payment.
            covered = sum(charge for _, of, _, charge in earlier if of in ("payouts", pool))
            charge = max(value + signature.fee - covered, 0)
            if charge > (left := self._left(tally, signature.livemode, pool, now)):
                raise NoRoom(pool, charge, left)
            tally.execute(
                """
                INSERT INTO signature (slot, call, livemode, pool, value, charge, signed_at)
                VALUES (?, ?, ?, ?, ?, ?, ?)
                """,
                [signature.slot, signature.call, signature.livemode, pool, value, charge, at],
            )
            tally.execute("DELETE FROM signature WHERE signed_at < ?", [(now - KEPT).timestamp()])

    def _left(self, tally: sqlite3.Connection, livemode: bool, pool: Pool, now: datetime) -> int:
        (used,) = tally.execute(
            """
            SELECT coalesce(sum(charge), 0) FROM signature
            WHERE signed_at > ? AND livemode = ? AND pool = ?
            """,
            [(now - DAY).timestamp(), livemode, pool],
        ).fetchone()
        return max(self._ceilings[pool] - int(used), 0)

    @contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        """The workers of one host take turns."""
        self.file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        with closing(sqlite3.connect(self.file, LOCK_SECONDS, isolation_level=None)) as tally:
            # With less, a power cut can bring the journal back and so undo the last commit.
            tally.executescript(f"PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE; {_SCHEMA}")
            yield tally
            tally.execute("COMMIT")
