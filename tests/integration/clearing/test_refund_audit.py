"""How far the audit lets a reorg excuse refunds that exceed a payment's money."""

from decimal import Decimal

import pytest
from msgspec.structs import asdict

from gateway.clearing.audit.payments import _refund_faults
from gateway.infra.db.unit import as_json
from gateway.payments.follow_ups.refunds import Refundable
from gateway.payments.rules.model import Hold
from tests.support.gateway import in_database
from tests.support.story import CONFIRMATIONS, Story


@pytest.mark.parametrize(
    ("bumped", "lost", "replacement", "statuses", "too_much"),
    [
        (None, 100, {"amount": 60, "tx_hash": None}, ["confirmed", "orphaned"], 41),
        (100, 100, {"amount": 60}, ["confirmed"], 41),
        (150, 100, {"amount": 60}, ["confirmed"], 41),
        (100, 150, {"amount": 60}, ["confirmed", "orphaned"], 91),
        (100, 150, {"amount": 150}, ["confirmed", "confirmed"], 1),
        (None, 100, {"amount": 120}, ["confirmed", "confirmed"], 1),
    ],
)
def test_a_lost_deposit_excuses_refunds_of_what_it_was_and_no_more(
    database_url, bumped, lost, replacement, statuses, too_much
):
    story = Story()
    if bumped:
        story.send(bumped, spends=("x",))
    name = story.pay(lost, spends=("x",))
    story.height -= 4 * CONFIRMATIONS
    story.unmine(name, known=False)
    story.pay(spends=("x",), **replacement)
    payment = story.mine(blocks=4 * CONFIRMATIONS)
    assert story.statuses == statuses
    columns = {"payment_id": payment.id, "asset_key": "", "inferred": False}
    transfers = [asdict(each.transfer) | columns for each in story.transfers.values()]

    async def faults(unit):
        for table, rows in (("deposit", payment.deposits), ("transfer", transfers)):
            await unit.execute(
                f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %(r)s)",
                r=as_json(rows),
            )
        excused = max(lost, replacement["amount"])
        amounts = map(Decimal, (excused, excused + 1))
        holds = [Hold("ref", payment.id, "net", "COIN", each) for each in amounts]
        return [await _refund_faults(unit, Refundable(payment, [hold])) for hold in holds]

    assert in_database(database_url, faults) == [
        [],
        [f"its refunds are {too_much} COIN more than its confirmed money."],
    ]
