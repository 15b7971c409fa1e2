"""A submission is one attempt to get a payer's authorization mined, at the store's expense."""

from datetime import UTC, datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.authorizations import register
from gateway.clearing.sending import sendings
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.authorization import Authorization

KIND = "signature"
RECEIVED = "RECEIVED"
SUBMITTED = "SUBMITTED"


class Submission(Struct, frozen=True, kw_only=True):
    id: str
    store_id: str
    payment_id: str
    network: str
    authorization_id: str
    payer: str
    signed: Authorization
    is_open: bool = True
    created_at: datetime
    sent_at: datetime | None = None
    gas_usd: Decimal | None = None
    coin_usd: Decimal | None = None
    has_reverted: bool = False

    @property
    def sending_id(self) -> str:
        return sendings.id_for(self.id)

    @property
    def valid_before(self) -> datetime:
        return datetime.fromtimestamp(self.signed.valid_before, UTC)


async def add(unit: Unit, submission: Submission) -> None:
    sql = "INSERT INTO submission SELECT * FROM json_populate_record(NULL::submission, %(new)s)"
    await unit.execute(sql, new=as_json(submission))


async def load(unit: Unit, submission_id: str) -> Submission:
    sql = "SELECT {fields} FROM submission WHERE id = %(id)s"
    (submission,) = await unit.rows(Submission, sql, id=submission_id)
    return submission


async def of_payment(unit: Unit, payment_id: str) -> list[Submission]:
    """Oldest first."""
    sql = "SELECT {fields} FROM submission WHERE payment_id = %(id)s ORDER BY id"
    return await unit.rows(Submission, sql, id=payment_id)


async def of_sending(unit: Unit, sending: sendings.Sending) -> Submission:
    submissions = await of_payment(unit, str(sending.payment_id))
    (submission,) = [each for each in submissions if each.sending_id == sending.id]
    return submission


async def units_under_way(unit: Unit, submission: Submission) -> int:
    """What else of the payer's token the gateway has sent for, and not yet seen mined."""
    sql = """
        SELECT {fields} FROM submission
        WHERE is_open AND payer = %(payer)s AND network = %(network)s AND sent_at IS NOT NULL
    """
    others = await unit.rows(Submission, sql, payer=submission.payer, network=submission.network)
    return sum(each.signed.units for each in others if each.signed.asset == submission.signed.asset)


async def mined_in(unit: Unit, submission: Submission) -> str | None:
    key, units = submission.authorization_id, submission.signed.units
    return await register.mined_in(unit, submission.payment_id, key, units)


async def close(unit: Unit, submission_id: str, has_reverted: bool) -> Submission:
    (closed,) = await unit.rows_after(
        """
        closed AS (
            UPDATE submission SET is_open = false, has_reverted = %(has_reverted)s
            WHERE id = %(id)s
            RETURNING *
        )
        """,
        Submission,
        "SELECT {fields} FROM closed",
        id=submission_id,
        has_reverted=has_reverted,
    )
    return closed
