from contextlib import ExitStack, contextmanager

import httpx

from tests.support.commands import another_web
from tests.support.shop import pay
from tests.support.waiting import eventually


@contextmanager
def open_stream(url, payment):
    path = f"/pay/{payment['reference_id']}/events"
    with httpx.stream("GET", url + path, trust_env=False, verify=False, timeout=60) as reply:
        yield reply


def stamps(reply):
    return (line.removeprefix("data: ") for line in reply.iter_lines() if line)


def test_a_stream_tells_of_each_confirmation_and_agrees_with_the_page(gateway, shop, chain):
    payment = shop.quoted()

    def hear_the_pages_stamp(heard):
        page = httpx.get(payment["url"], trust_env=False, timeout=60).text
        assert any(f'data-stamp="{stamp}"' in page for stamp in heard)
        return page

    with open_stream(gateway.url, payment) as reply:
        assert reply.headers["x-accel-buffering"] == "no"
        heard = stamps(reply)
        hear_the_pages_stamp(heard)
        pay(chain, payment)
        gateway.settle(chain)
        first = hear_the_pages_stamp(heard)
        assert 'data-situation="confirming"' in first
        chain.mine()
        gateway.settle(chain)
        assert hear_the_pages_stamp(heard) != first
    with open_stream(gateway.url, {"reference_id": "pay_0"}) as reply:
        assert reply.status_code == 404


def test_streams_are_capped_hold_no_connection_and_end_when_the_server_stops(gateway, shop):
    payment = shop.create()
    # More than Granian's backpressure of 128, which must count only requests that wait their turn.
    variables = {"TILLWATCH_CHECKOUT__MAX_STREAMS": "150", "PGAPPNAME": "capped"}
    with another_web(gateway.config, **variables) as web, ExitStack() as streams:

        def join():
            return streams.enter_context(open_stream(web.url, payment))

        replies = [join() for _ in range(150)]
        assert {reply.status_code for reply in replies} == {200}
        assert join().status_code == 503
        page = f"{web.url}/pay/{payment['reference_id']}"
        assert httpx.get(page, trust_env=False, timeout=60).is_success
        connections = gateway.sql("SELECT FROM pg_stat_activity WHERE application_name = 'capped'")
        assert 1 <= len(connections) <= 8

        replies.pop().close()
        eventually(lambda: join().status_code == 200)

        web.process.terminate()
        # A stream that was cut, and not ended, would raise here.
        assert all(list(stamps(reply)) for reply in replies)
        assert web.process.wait() == 0
