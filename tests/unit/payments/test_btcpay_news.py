"""What a BTCPay plugin is told, from what it knew and what is so now."""

import json
from decimal import Decimal
from types import SimpleNamespace

import pytest

from gateway.networks.catalog import Catalog
from gateway.web.btcpay.invoice_view import rates_paid_at
from gateway.webhooks.btcpay import Backdrop, bodies_for


def event(status, remaining, *deposits, reason=None, late=False):
    transfer = {"network": "n", "asset": "A", "amount": "1", "late": late, "dust": False}
    fields = dict.fromkeys(("invoice_id", "metadata", "quote")) | {
        "event": "payment.progress",
        "timestamp": 1,
        "reference_id": "pay_1",
        "status": status,
        "closed_reason": reason,
        "amount": "100",
        "filled_amount": "0",
        "confirming_amount": "0",
        "remaining_amount": remaining,
        "deposits": [
            transfer | {"id": str(number), "tx_hash": str(number), "status": each}
            for number, each in enumerate(deposits)
        ],
    }
    return json.dumps(fields)


NEW, SENT = event("PENDING", "100"), event("PENDING", "0", "seen")
PAID = event("FILLED", "0", "confirmed")
SHORT = event("CANCELLED", "40", "confirmed", reason="expired")


@pytest.mark.parametrize(
    ("told", "now", "is_restored", "news"),
    [
        (None, NEW, False, "Created"),
        (NEW, NEW, False, ""),
        (SENT, event("PENDING", "0", "confirming"), False, ""),
        (SENT, event("PENDING", "100", "orphaned"), False, ""),
        (NEW, SENT, False, "ReceivedPayment Processing"),
        (NEW, SENT, True, "ReceivedPayment"),
        (SENT, SHORT, True, "PaymentSettled"),
        (NEW, event("CANCELLED", "0", "seen", reason="expired", late=True), True, ""),
        # Some plugins make the order at the first of these.
        (None, PAID, False, "ReceivedPayment PaymentSettled Settled"),
        # As after a reorg that was undone, of which the shop hears nothing.
        (PAID, PAID, False, ""),
        (SENT, SHORT, False, "PaymentSettled Expired"),
        (NEW, event("REPLACED", "100"), False, "Invalid"),
        (NEW, event("PENDING", "40", *200 * ["seen"]), False, 5 * "ReceivedPayment "),
    ],
)
def test_a_plugin_is_told_the_difference(told, now, is_restored, news):
    backdrop = Backdrop("dlv_1", "whe_1", "sto_1", None, Decimal(1), is_restored, told)
    bodies = [json.loads(each) for each in bodies_for(now, backdrop, Catalog({}))]
    assert [each["type"].removeprefix("Invoice") for each in bodies] == news.split()


def test_the_news_that_ships_has_one_id_whichever_delivery_carries_it():
    def ids(delivery_id):
        backdrop = Backdrop(delivery_id, "whe_1", "sto_1", None, Decimal(1), False, SENT)
        return [json.loads(each)["deliveryId"] for each in bodies_for(PAID, backdrop, Catalog({}))]

    assert [a == b for a, b in zip(ids("dlv_1"), ids("dlv_2"), strict=True)] == [False, True]


def test_parts_paid_at_two_rates_add_up_to_the_order_at_the_rate_that_is_shown():
    same = {"place": ("n", "A"), "counts": True, "fills": True}
    parts = [
        SimpleNamespace(amount=Decimal(amount), rate=Decimal(rate), value=amount * rate, **same)
        for amount, rate in ((3, 20), (1, 40))
    ]
    assert 4 * rates_paid_at(parts)["n", "A"] == 100
