"""A shop that is away for days, under the default retry schedule."""

import time
from datetime import timedelta

from tests.support.gateway import Gateway
from tests.support.outside.servers import Receiver
from tests.support.waiting import eventually


def let_pass(gateway, left):
    """Moves the one waiting delivery into the past, with a stop at each scheduled attempt."""
    skip = """
        WITH waiting AS (
            SELECT id, least(scheduled_at - now(), %s) AS step FROM work
            WHERE lease IS NULL AND scheduled_at > now()
            FOR UPDATE
        ),
        older_work AS (
            UPDATE work SET due_at = due_at - step, scheduled_at = scheduled_at - step
            FROM waiting WHERE work.id = waiting.id
        )
        UPDATE delivery SET created_at = created_at - step
        FROM waiting WHERE delivery.id = waiting.id
        RETURNING step
    """
    while left:
        ((step,),) = eventually(lambda left=left: gateway.sql(skip, left))
        left -= step


def test_two_days_down_then_403_then_a_kill_then_200_is_one_delivery(tmp_path, database_url):
    webhooks = {"allow": ["127.0.0.0/8"], "early_retry_seconds": 0.5}
    with Gateway(tmp_path, database_url, {}, webhooks=webhooks) as gateway:
        shop = gateway.add_store()
        with Receiver() as down:
            shop.subscribe(down, events=["payment.cancelled"])
        payment = shop.post(shop.path(shop.create(), "/cancel"))
        let_pass(gateway, timedelta(days=2))
        waiting = shop.delivery(payment, "payment.cancelled")
        scheduled = [each["error"] for each in waiting["attempts"] if not each["early"]]
        assert (waiting["status"], scheduled) == ("pending", 9 * ["could not connect"])

        is_mended = False
        with Receiver(down.port, lambda _: (200 if is_mended else 403, b"")) as back:
            back.secret = down.secret
            eventually(lambda: 403 in answers(shop, payment))
            with gateway.killed("worker", "web"):
                killed_at = int(time.time())
                eventually(lambda: int(time.time()) > killed_at)
                is_mended = True
            delivered = shop.wait_for_delivery(payment, "payment.cancelled", "delivered")

    first, *_, last = back.requests
    assert delivered["attempts"][-1]["status_code"] == 200
    sent = {(each.headers["webhook-id"], each.body) for each in back.requests}
    assert sent == {(waiting["id"], first.body)}
    assert int(last.headers["webhook-timestamp"]) > killed_at
    assert last.headers["webhook-signature"] != first.headers["webhook-signature"]
    assert back.events()[-1]["reference_id"] == payment["reference_id"]


def answers(shop, payment):
    return [each["status_code"] for each in shop.delivery(payment, "payment.cancelled")["attempts"]]
