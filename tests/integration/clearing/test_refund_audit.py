"""How far the audit lets a reorg excuse refunds that exceed a payment's money."""

from decimal import Decimal

from msgspec.structs import asdict

from gateway.clearing.audit.payments import _refund_faults
from gateway.infra.db.unit import as_json
from gateway.payments.follow_ups.refunds import Refundable
from gateway.payments.rules.model import Hold
from tests.support.gateway import in_database
from tests.support.story import CONFIRMATIONS, Story


def test_the_rest_of_a_lost_deposit_excuses_refunds_once(database_url):
    story = Story()
    name = story.pay("100", spends=("x",))
    story.height -= 4 * CONFIRMATIONS
    story.unmine(name, known=False)
    story.pay("60", spends=("x",), tx_hash=None)
    payment = story.mine(blocks=4 * CONFIRMATIONS)
    assert story.statuses == ["confirmed", "orphaned"]
    columns = {"payment_id": payment.id, "asset_key": "", "inferred": False}
    transfers = [asdict(each.transfer) | columns for each in story.transfers.values()]

    async def faults(unit):
        for table, rows in (("deposit", payment.deposits), ("transfer", transfers)):
            await unit.execute(
                f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %(r)s)",
                r=as_json(rows),
            )
        holds = [Hold("ref", payment.id, "net", "COIN", Decimal(each)) for each in (100, 101)]
        return [await _refund_faults(unit, Refundable(payment, [hold])) for hold in holds]

    assert in_database(database_url, faults) == [
        [],
        ["its refunds are 41 COIN more than its confirmed money."],
    ]
