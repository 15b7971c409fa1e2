"""What is known of one wallet or token account, and when its history is worth listing again.

Providers charge ten times as much for history as for balances.
"""

import time
from dataclasses import dataclass, field

from gateway.networks.solana.addresses import TOKEN_PROGRAMS
from gateway.networks.solana.node import Account
from watchers.solana.history import Cursor, Entry, Listed

# Money that came and left between two looks changes no balance.
LIST_ANYWAY_SECONDS = 600
RISE_PATIENCE_SECONDS = 3600
TOKEN_AMOUNT_AT = slice(64, 72)


def _units(account: Account | None) -> int:
    """Of its token, or else of SOL."""
    if account and account.owner in TOKEN_PROGRAMS:
        return int.from_bytes(account.data[0][TOKEN_AMOUNT_AT], "little")
    return account.lamports if account else 0


@dataclass
class Followed:
    balance: Account | None
    # The last slot at which it was seen to have that balance.
    balance_slot: int
    # Its history after a cursor, as last listed.
    after: Cursor = field(default_factory=Cursor)
    listed: Listed | None = None
    listed_at: float = 0
    is_due: bool = True
    # Some transaction after this slot has changed the balance.
    changed_after: int | None = None
    changed_at: float = 0
    # What it held before the changes that its history lacks.
    explained_units: int = 0

    def note_balance(self, balance: Account | None, slot: int) -> None:
        if balance != self.balance:
            if self.seconds_unexplained is None:
                self.explained_units = _units(self.balance)
            self.changed_after, self.changed_at = self.balance_slot, time.monotonic()
            self.is_due = True
        self.balance, self.balance_slot = balance, slot

    def note_listing(self, after: Cursor, listed: Listed) -> None:
        waited = {each.signature for each in self.untold(after) if not each.is_final}
        # A fork that is given up takes its change back with no transaction.
        if self.changed_at > self.listed_at and waited - {e.signature for e in listed.entries}:
            self.changed_after = None
        self.after, self.listed = after, listed
        self.listed_at, self.is_due = time.monotonic(), False

    @property
    def seconds_unexplained(self) -> float | None:
        """How long its history has lacked a change of balance. An index can be behind a node."""
        entries = self.listed.entries if self.listed else ()
        newest = entries[-1].slot if entries else self.after.told
        if self.changed_after is None or newest > self.changed_after:
            return None
        return time.monotonic() - self.changed_at

    def holds_up_deadlines(self, patience: float) -> bool:
        """A rise may be a payment. A reward comes with no transaction, so even that wait ends."""
        has_risen = _units(self.balance) > self.explained_units
        waited = self.seconds_unexplained
        return waited is not None and waited <= (RISE_PATIENCE_SECONDS if has_risen else patience)

    def needs_listing(self, cursor: Cursor) -> bool:
        if self.is_due or not self.listed or self.listed.is_cut or cursor.told < self.after.told:
            return True
        waited = self.seconds_unexplained
        pause = LIST_ANYWAY_SECONDS if waited is None else min(waited / 3, LIST_ANYWAY_SECONDS)
        return time.monotonic() >= self.listed_at + pause

    def untold(self, cursor: Cursor) -> list[Entry]:
        """One that is not final is told again until it is."""
        entries = self.listed.entries if self.listed else ()
        return [each for each in entries if each.slot > cursor.told]

    def moved(self, cursor: Cursor, last_slot: int | None) -> Cursor:
        """Past all that is final, if it has been told up to that slot."""
        if self.listed is None:
            return cursor
        told = max(cursor.told, self.listed.earlier_slot)
        for each in self.untold(cursor):
            if not each.is_final or (last_slot is not None and each.slot > last_slot):
                return Cursor(told, max(cursor.read, told))
            told = each.slot
        return Cursor(told, max(cursor.read, told if self.listed.is_cut else self.listed.head))
