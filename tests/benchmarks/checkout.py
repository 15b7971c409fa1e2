"""The checkout's weight, its rate, and what open ones cost the API."""

import re
import socket
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.parse import urlsplit

import httpx

from gateway.web.serving.open_files import make_room_for_streams
from tests.benchmarks.api import baselines, half_paid
from tests.benchmarks.harness.load import load
from tests.benchmarks.harness.stock import at_each_size

OPEN_CHECKOUTS = 2000
MAX_FIRST_VIEW_BYTES = 50_000
POOL_SIZE = 8


def first_view_bytes(client, url):
    """The page and all that it refers to, as they travel."""
    page = client.get(url)
    paths = set(re.findall(r'(?:href|src)="(/(?:static|brand)/[^"]+)"', page.text))
    replies = [page, *(client.get(page.url.join(path)) for path in paths)]
    return sum(reply.raise_for_status().num_bytes_downloaded for reply in replies)


@contextmanager
def open_streams(payments):
    with ExitStack() as streams:
        for payment in payments:
            url = urlsplit(payment["url"])
            stream = streams.enter_context(socket.create_connection((url.hostname, url.port), 30))
            stream.sendall(f"GET {url.path}/events HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
            assert stream.recv(4096).startswith(b"HTTP/1.1 200")
        yield


@at_each_size
def run(stage, report):
    assert make_room_for_streams(OPEN_CHECKOUTS) == OPEN_CHECKOUTS
    gateway, shop = stage.gateway, stage.shop
    sample = half_paid(stage)
    with httpx.Client(trust_env=False) as client:
        for name, payment in ("choosing", shop.create()), ("sending", sample[0]):
            size = first_view_bytes(client, payment["url"])
            is_light = size < MAX_FIRST_VIEW_BYTES
            report.state(f"First view, {name}", f"{size / 1000:.1f} KB", is_light, "< 50 KB")

    ours = partial(load, stage.folder, shop.api_key, gateway.url)
    render = partial(ours, [urlsplit(payment["url"]).path for payment in sample])
    with baselines(stage) as (_, bare_read):
        render()  # Draws the QR codes, which is done once for each payment.
        report.compare("Render and compress a checkout", render, bare_read, 3, at_least=1 / 3)

    payments = [shop.quoted() for _ in range(OPEN_CHECKOUTS)]
    read = partial(ours, [f"/api/v1{shop.path(payment)}" for payment in sample])
    connections = []

    def count_connections():
        return len(gateway.sql("SELECT FROM pg_stat_activity WHERE datname = current_database()"))

    def read_beside_streams():
        before = count_connections()
        with open_streams(payments):
            connections.append(count_connections() - before)
            rate = read()
        # Lets the server finish hanging up, which must not slow the baseline.
        gateway.settle(stage.chain)
        return rate

    name = f"Read a payment beside {OPEN_CHECKOUTS:,} open checkouts"
    report.compare(name, read_beside_streams, read, rounds=3, at_least=0.8)
    added = max(connections)
    report.state("  database connections they add", added, added < POOL_SIZE, f"< {POOL_SIZE}")
