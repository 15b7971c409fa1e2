"""The integration guide's commands and shops, against the real gateway."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gateway.webhooks.signing import headers_for, new_secret
from tests.support.guide import PAY, GoShop, NodeShop, PhpShop, PythonShop
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually


@pytest.fixture(params=[PythonShop, NodeShop, PhpShop, GoShop], ids=lambda kind: kind.title)
def guide(request, tmp_path, gateway, shop):
    running = request.param(tmp_path, gateway, shop)
    running.start()
    yield running
    shop.http.delete(f"/webhook-endpoint/{running.endpoint['id']}")
    running.kill()


def quoted_order(guide, shop, asset="USDC"):
    return shop.post(shop.path(guide.order(), "/quote"), network="dev-a", asset=asset)


def made_up(shop, payment, sequence=5, **changes):
    """A body that the gateway has not sent, so that a test can choose what arrives when."""
    event = {"event": "payment.filled", "status": "FILLED", "filled_amount": "24.00"}
    return json.dumps({**shop.events(payment)[0], **event, "sequence": sequence, **changes})


def signed(guide, body, secrets=None, age=0):
    secrets = secrets or [guide.endpoint["secret"]]
    return headers_for("standard", "dlv_1", "", body.encode(), secrets, int(time.time()) - age)


def send(guide, body, headers=None):
    headers = signed(guide, body) if headers is None else headers
    options = {"trust_env": False, "verify": False, "timeout": 60}
    return httpx.post(f"{guide.url}/webhook", content=body, headers=headers, **options).status_code


def test_the_steps_end_in_one_shipment_however_often_events_are_resent(guide, shop, chain):
    payment = quoted_order(guide, shop, "ETH")
    sent = guide.run(PAY, RPC_URL=chain.url, ADDRESS=payment["quote"]["address"])
    chain.receipt(json.loads(sent)["result"])
    shop.wait_for_delivery(payment, "payment.progress", "delivered")
    assert guide.shipments() == {}

    chain.mine(2)
    shop.wait_for_delivery(payment, "payment.filled", "delivered")
    shipped = guide.shipments()
    assert list(shipped) == [payment["reference_id"]]

    for delivery in shop.items("/delivery"):
        shop.post(f"/delivery/{delivery['id']}/resend")
    shop.post(f"/webhook-endpoint/{guide.endpoint['id']}/test")
    eventually(lambda: {each["status"] for each in shop.items("/delivery")} == {"delivered"})
    assert len(shop.delivery(payment, "payment.filled")["attempts"]) >= 2
    assert (guide.shipments(), guide.reversals()) == (shipped, [])


def test_a_reorg_puts_a_shipped_order_among_the_reversals(guide, shop, chain):
    payment = quoted_order(guide, shop)
    tx_hash = pay_and_confirm(chain, payment)
    shop.wait_for_delivery(payment, "payment.filled", "delivered")
    chain.drop(tx_hash)
    chain.mine()
    shop.wait_for_delivery(payment, "payment.reversed", "delivered")
    assert list(guide.shipments()) == guide.reversals() == [payment["reference_id"]]


def test_only_a_fresh_signature_over_the_very_body_ships(guide, shop):
    payment = guide.order()
    body = made_up(shop, payment)
    good = signed(guide, body)
    refused = [
        {},
        signed(guide, body, [new_secret()]),
        signed(guide, body, age=600),
        signed(guide, body, age=-600),
        signed(guide, body + " "),
        {**good, "webhook-id": "dlv_2"},
        {**good, "webhook-signature": "v1,"},
        {**good, "webhook-signature": "nonsense"},
        {**good, "webhook-timestamp": "now"},
    ]
    assert [send(guide, body, headers) for headers in refused] == len(refused) * [400]
    assert guide.shipments() == {}

    rotating = signed(guide, body, [new_secret(), guide.endpoint["secret"]])
    assert send(guide, body, rotating) == 204
    assert list(guide.shipments()) == [payment["reference_id"]]


def test_a_stale_paid_event_and_a_payment_without_an_order_ship_nothing(guide, shop):
    payment = guide.order()
    reversal = {"event": "payment.reversed", "status": "CANCELLED", "closed_reason": "reversed"}
    bodies = [
        made_up(shop, payment, 10, **reversal),
        made_up(shop, payment, 9),
        made_up(shop, shop.create("0.01", invoice_id=shop.read(payment)["invoice_id"])),
    ]
    assert [send(guide, body) for body in bodies] == [204, 204, 204]
    assert (guide.shipments(), guide.reversals()) == ({}, [payment["reference_id"]])


def test_a_crash_half_way_and_concurrent_copies_end_in_one_shipment(guide, shop):
    payment = guide.order()
    shop.wait_for_delivery(payment, "payment.created", "delivered")
    paid = made_up(shop, payment)
    with guide.unable_to_ship():
        assert send(guide, paid) == 500
        guide.kill()
    guide.start()
    assert guide.shipments() == {}

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(lambda body: send(guide, body), 12 * [paid])) == {204}
        shipped = guide.shipments()
        later = [made_up(shop, payment, n, event="payment.progress") for n in range(6, 12)]
        assert set(pool.map(lambda body: send(guide, body), 2 * later)) == {204}
    assert list(shipped) == [payment["reference_id"]]
    assert guide.shipments() == shipped
