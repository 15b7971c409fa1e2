"""No wait is without an end, and none goes by the clock of the machine that waits."""

import asyncio
import json
import signal
import socket
import subprocess
import threading
import urllib.request
from datetime import UTC, datetime, timedelta

import psutil
import psycopg
import pytest
import uvloop
from litestar import Request, post
from litestar.params import RawBody

from gateway.demo.run import free_port
from gateway.infra.db.connections import Connection
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.heavy_work import read_aside
from gateway.web.app import _application
from gateway.web.serving import bodies
from gateway.web.serving.front import Front
from gateway.web.serving.server import serve_http
from tests.support.diagrams.engine import in_thread
from tests.support.gateway import Gateway, section_for
from tests.support.outside.servers import is_listening
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually


def with_clock(offset):
    """Without `faketime` itself in between, which would outlive its role's kill."""
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True)
    unfaked = "FAKETIME_DONT_FAKE_MONOTONIC=1"
    return ["env", f"LD_PRELOAD={library.strip()}", f"FAKETIME={offset}", unfaked]


def test_payments_fill_on_hosts_with_wrong_clocks_and_the_store_is_told(
    tmp_path, database_url, chain
):
    gateway = Gateway(tmp_path, database_url, {chain.name: section_for(chain)})
    gateway.roles = [f"watch {chain.name}"]
    shop = gateway.add_store(wait=False)
    for role, offset in {"web": "-2h", "worker": "+2h"}.items():
        gateway.processes[role] = gateway.spawn(role, with_clock(offset))
    with gateway:
        eventually(lambda: shop.network(chain.name)["offered"])
        payment = eventually(lambda: gateway.sql("SELECT FROM rate") and shop.quoted())
        age = datetime.now(UTC) - datetime.fromisoformat(payment["created_at"])
        assert timedelta(0) < age < timedelta(minutes=10)
        pay_and_confirm(chain, payment)
        assert not shop.wait_for(payment, "FILLED")["deposits"][0]["late"]
        told = "SELECT message FROM alert WHERE kind = 'clock_wrong' ORDER BY 1"
        (web,), (worker,) = eventually(lambda: len(found := gateway.sql(told)) == 2 and found)
    assert "of web on" in web and "120 minutes behind" in web
    assert "of worker on" in worker and "120 minutes ahead" in worker


def test_a_frozen_database_is_an_outage_and_is_used_again_afterwards(database_url, monkeypatch):
    async def ask(unit):
        return psutil.Process(*await unit.column(int, "SELECT pg_backend_pid()"))

    async def run():
        async with Database(database_url, max_connections=1) as database:
            server = await database.run(ask)
            server.send_signal(signal.SIGSTOP)
            try:
                # Only while it is frozen, as a busy server may take as long.
                with monkeypatch.context() as patch, pytest.raises(OUTAGE):
                    patch.setattr(Connection, "patience_seconds", 0.5)
                    await database.run(ask)
            finally:
                server.send_signal(signal.SIGCONT)
            assert await database.run(ask) != server

    uvloop.run(run())


@pytest.mark.parametrize("has_locked", [False, True])
def test_long_work_lends_its_connection_unless_it_holds_a_lock(database_url, has_locked):
    began, may_end = threading.Event(), threading.Event()

    async def slow(unit):
        await (unit.lock("held") if has_locked else unit.execute("SELECT"))
        await read_aside(unit, lambda: began.set() or may_end.wait())
        await unit.execute("INSERT INTO allowance VALUES ('undone', 1, now())")
        raise KeyError

    async def run():
        async with Database(database_url, max_connections=1) as database:
            working = asyncio.create_task(database.run(slow))
            await asyncio.to_thread(began.wait)
            other = asyncio.create_task(database.run(lambda unit: unit.execute("SELECT")))
            await asyncio.wait([other], timeout=0.3 if has_locked else None)
            assert other.done() != has_locked
            may_end.set()
            with pytest.raises(KeyError):
                await working
            await other

    uvloop.run(run())
    with psycopg.connect(database_url) as connection:
        assert not connection.execute("SELECT FROM allowance").rowcount


def test_a_body_that_stops_coming_gets_408(monkeypatch):
    @post("/")
    async def take(body: RawBody) -> None:
        pass

    monkeypatch.setattr(bodies, "PATIENCE_SECONDS", 0.2)
    app, port = _application([take]), free_port()
    with in_thread(lambda: serve_http(app, "127.0.0.1", port, Front(app, None, []))):
        eventually(lambda: is_listening(port))
        with socket.create_connection(("127.0.0.1", port), timeout=60) as line:
            line.sendall(b"POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 1000\r\n\r\ne")
            answer = line.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 408") and b"did not arrive in time" in answer


def test_a_client_that_hangs_up_within_its_body_is_no_failure_of_the_gateway():
    @post("/")
    async def take(request: Request) -> None:
        await request.body()

    statuses, app, port = [], _application([take]), free_port()
    front = Front(app, None, [lambda route, status, seconds: statuses.append(status)])
    with in_thread(lambda: serve_http(app, "127.0.0.1", port, front)):
        eventually(lambda: is_listening(port))
        with socket.create_connection(("127.0.0.1", port), timeout=60) as line:
            line.sendall(b"POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 1000\r\n\r\ne")
        assert eventually(lambda: statuses) == [400]


@pytest.mark.parametrize("path", ["/api/v1/payment", "/dashboard/sign-in"])
def test_a_client_that_sends_all_before_it_reads_hears_the_413(gateway, shop, path):
    body = json.dumps({"description": 30_000_000 * "x"}).encode()
    request = urllib.request.Request(gateway.url + path, body, dict(shop.http.headers))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert refusal.value.code == 413
