"""A payout as it is stored, and its states."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from gateway.clearing.sending.sendings import id_for
from gateway.core.errors import NotFound
from gateway.infra.db.unit import Unit, Write, as_json

Kind = Literal["refund", "payout"]
Wallet = Literal["hot_wallet", "own_wallet"]
PayoutState = Literal[
    "AWAITING_ADDRESS",
    "AWAITING_APPROVAL",
    "APPROVED",
    "AWAITING_WALLET",
    "SETTLING",
    "SETTLED",
    "SUCCESS",
    "FAILED",
]

AWAITING_ADDRESS = "AWAITING_ADDRESS"
AWAITING_APPROVAL = "AWAITING_APPROVAL"
APPROVED = "APPROVED"
AWAITING_WALLET = "AWAITING_WALLET"
SETTLING = "SETTLING"
SETTLED = "SETTLED"

PREFIXES: dict[Kind, str] = {"refund": "rfd", "payout": "pyo"}

# For a payer's address, or a second person's approval.
PATIENCE = timedelta(days=30)

_INSERT = Write(
    "new_payouts",
    """
    new_payout AS (
        INSERT INTO payout SELECT * FROM json_populate_recordset(NULL::payout, %(new_payouts)s)
    )
    """,
    shareable=True,
)


class Requester(Struct, frozen=True):
    name: str
    # Accounts and API keys. Neither they nor whoever made such a key can be the second person.
    ids: tuple[str, ...]


class Payout(Struct, kw_only=True):
    id: str
    kind: Kind
    store_id: str
    payment_id: str | None = None
    network: str
    asset: str
    amount: Decimal
    # Set where the merchant's wallet has paid another amount, which is then the one above.
    asked_amount: Decimal | None = None
    # Its worth when it got its address. Limits go by this.
    usd: Decimal | None = None
    address: str | None = None
    match_key: str | None = None
    claim_digest: str | None = None
    note: str | None = None
    requested_by: str
    # Email addresses.
    requesters: list[str]
    requester_ids: list[str]
    approved_by: str | None = None
    # The hash of a transaction that someone says has paid it already.
    paid_by: str | None = None
    doubted_at_retry: int | None = None
    is_open: bool = True
    # It never changes, so the hot wallet and the merchant are never both asked to pay.
    is_from_own_wallet: bool = False

    @property
    def sending_id(self) -> str:
        return sending_id_of(self.id)


def sending_id_of(payout_id: str) -> str:
    """The key of the one effect that moves its money."""
    return id_for(f"{payout_id}:{APPROVED}")


async def load_payout(unit: Unit, store_id: str, payout_id: str) -> Payout:
    sql = "SELECT {fields} FROM payout WHERE id = %(id)s AND store_id = %(store_id)s"
    if payout := await unit.row(Payout, sql, id=payout_id, store_id=store_id):
        return payout
    raise NotFound("refund" if payout_id.startswith("rfd_") else "payout")


def add_payout(unit: Unit, payout: Payout) -> None:
    unit.add(_INSERT, payout)


async def store_payout(unit: Unit, payout: Payout) -> None:
    await unit.execute(
        """
        UPDATE payout
        SET usd = next.usd,
            address = next.address,
            match_key = next.match_key,
            claim_digest = next.claim_digest,
            requesters = next.requesters,
            requester_ids = next.requester_ids,
            paid_by = next.paid_by,
            approved_by = next.approved_by
        FROM json_populate_record(NULL::payout, %(payout)s) AS next
        WHERE payout.id = next.id
        """,
        payout=as_json(payout),
    )


async def lock_reserving(unit: Unit, store_id: str) -> None:
    """Held while a new payout is counted against the balance, which signing does not change."""
    await unit.lock(f"new payouts {store_id}")


async def lock_spending(unit: Unit, store_id: str) -> None:
    """Held while a payout is signed within the store's limit, and by what changes that limit."""
    await unit.lock(f"payouts {store_id}")
