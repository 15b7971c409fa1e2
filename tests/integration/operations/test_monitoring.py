"""Probes, metrics, logs, `doctor`, stopping, retention, and the dashboard's own address."""

import json
import re
import socket
from datetime import timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler

import psycopg
import pytest
import uvloop

from gateway.core import clock
from gateway.core.ids import new_id
from gateway.demo.run import free_port
from gateway.infra.db.database import Database
from gateway.infra.events.alerts import raise_alert
from gateway.infra.host.settings import RetentionSettings, Settings
from gateway.infra.installation import health
from gateway.operations import retention
from gateway.operations.doctor.findings import Patient
from gateway.operations.doctor.service import check_work
from tests.support.commands import tillwatch
from tests.support.dashboard import PASSWORD, Person, add_person, secret_in
from tests.support.gateway import Gateway, in_database, new_database, section_for
from tests.support.outside.servers import LocalServer, Receiver
from tests.support.probes import http, metrics_at, status_of
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually

MONITORING_PORT, DASHBOARD_PORT = free_port(), free_port()
DASHBOARD = f"http://127.0.0.1:{DASHBOARD_PORT}"


@pytest.fixture(scope="module")
def own(tmp_path_factory, cluster, chain):
    running = Gateway(
        tmp_path_factory.mktemp("monitored"),
        new_database(cluster),
        {"dev-a": section_for(chain)},
        log_format="json",
        # So that no stall cuts off the request that is under way at a stop.
        finish_seconds=300,
        monitoring={"port": MONITORING_PORT},
        dashboard={"port": DASHBOARD_PORT},
    )
    running.settings["web"]["log_requests"] = True
    running.settings["public_url"] += "/shop"
    running.save_settings()
    with running:
        running.shop = running.add_store()
        yield running


def log_lines(gateway):
    return [json.loads(line) for line in gateway.log.split("\n")[:-1]]


def test_by_default_there_are_probes_and_no_metrics(gateway):
    assert http.get(f"{gateway.url}/livez").json() == {"status": "alive"}
    # The probe gives the database only two seconds.
    eventually(lambda: http.get(f"{gateway.url}/readyz").json()["status"] == "ready")
    assert status_of(f"{gateway.url}/metrics") == 404


@pytest.mark.parametrize(
    ("given", "is_kept"),
    [("from-the-proxy-1", True), ("two words here", False), ("x" * 101, False)],
)
def test_a_request_keeps_its_proxys_id_if_that_is_fit_for_a_log(gateway, given, is_kept):
    ids = {
        http.get(f"{gateway.url}/nowhere", headers={"X-Request-Id": given}).headers["x-request-id"]
        for _ in range(2)
    }
    assert (ids == {given}) if is_kept else (len(ids - {given}) == 2)


def test_the_log_has_a_requests_id_and_route_but_not_its_secret_path(own):
    payment = own.shop.create()
    reply = http.get(f"{own.url}/pay/{payment['reference_id']}")
    request_id = reply.headers["x-request-id"]
    (line,) = [each for each in log_lines(own) if each.get("request_id") == request_id]
    assert (line["role"], line["route"], line["status"]) == ("web", "GET /pay/{reference_id}", 200)
    assert payment["reference_id"] not in own.log


def test_the_dashboard_is_on_its_own_address_and_nothing_else_is(own):
    payment = own.shop.create()
    public = ["/api/v1/openapi.json", f"/pay/{payment['reference_id']}"]
    assert [status_of(own.url + path) for path in public] == [200, 200]
    assert [status_of(DASHBOARD + path) for path in public] == [404, 404]
    assert [status_of(own.url + path) for path in ("/", "/dashboard/sign-in")] == [404, 404]

    owner = Person(own, own.shop.store_id, add_person(own, own.shop, signed_in=False).email)
    owner.http.base_url = f"{DASHBOARD}/dashboard"
    assert owner.sign_in().status_code == 303
    page = owner.get(f"~/payments/{payment['reference_id']}").text
    assert f"{own.url}/shop/pay/{payment['reference_id']}" in page
    files = re.findall(r'(?:href|src)="([^"]*/static/[^"]*)"', page)
    assert {status_of(DASHBOARD + path) for path in files} == {200}
    invited = owner.submit(
        "~/settings/team", email="new@example.com", role="viewer", password=PASSWORD
    )
    assert secret_in(invited).startswith(f"{DASHBOARD}/dashboard/join/")


@pytest.mark.usefixtures("durable_cluster")
def test_doctor_passes_a_sound_gateway_and_asks_for_gas_and_a_backup(own):
    eventually(lambda: own.shop.items("/balance")[0]["gas_wallet_address"])
    result = tillwatch(own.config.parent, "doctor", TILLWATCH_PUBLIC_URL=own.url)
    assert result.returncode == 0, result.stdout + result.stderr
    sound = {"database", "dev-a", "wallets", "prices", "clock", "public URL", "dashboard"}
    assert sound <= set(re.findall(r"^ok +(.+?)  ", result.stdout, re.MULTILINE))
    assert re.search("warning +gas +.* 0x[0-9a-fA-F]{40} .*is empty", result.stdout)
    assert re.search("warning +backup +None has been taken", result.stdout)


@pytest.mark.usefixtures("durable_cluster")
def test_doctor_names_each_fault_with_its_remedy_and_no_secret(
    own, gateway, other_chain, monkeypatch
):
    an_hour_ago = format_datetime(clock.now() - timedelta(hours=1), usegmt=True)
    monkeypatch.setattr(BaseHTTPRequestHandler, "date_time_string", lambda _: an_hour_ago)
    nodes = [f"http://127.0.0.1:{free_port()}/SECRETKEY", other_chain.url]
    with LocalServer(lambda _: (503, b"")) as prices:
        result = tillwatch(
            own.config.parent,
            "doctor",
            TILLWATCH_PUBLIC_URL=gateway.url,
            TILLWATCH_SIGNING_KEY=64 * "a",
            TILLWATCH_NETWORKS__DEV_A__RPC_URL=json.dumps(nodes),
            TILLWATCH_NETWORKS__DEV_A__LIVEMODE="true",
            TILLWATCH_NETWORKS__DEV_A__COIN="BNB",
            TILLWATCH_RATES__SOURCES='["coingecko"]',
            TILLWATCH_RATES__URLS__COINGECKO=prices.url,
        )
    assert result.returncode == 1
    for expected in (
        "fault .* Node 1: eth_chainId: could not connect",
        "fault .* Node 2: it is on chain 31338, but chain_id is 31337",
        "fault .* Test Shop can take no payment",
        "warning .* coingecko: it answers with status 503",
        "fault .* No quote can be given that needs BNB",
        r"fault .* 36\d\d seconds ahead of the price sources",
        "fault .* signing_key: is not the key",
        "fault .* leads to something else",
    ):
        assert re.search(rf"{expected}.*\n +-> \w", result.stdout), result.stdout + result.stderr
    assert "SECRETKEY" not in result.stdout + result.stderr


@pytest.mark.usefixtures("durable_cluster")
def test_a_read_only_database_fails_the_probe_the_metric_and_doctor(own, cluster):
    name = psycopg.conninfo.conninfo_to_dict(own.database_url)["dbname"]
    with psycopg.connect(cluster, autocommit=True) as admin:

        def set_read_only(value):
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(sql, [name])

        set_read_only("on")
        try:
            eventually(lambda: http.get(f"{own.url}/readyz").json()["status"] == "read_only")
            eventually(lambda: metrics_at(MONITORING_PORT).get(("database_writable",)) == 0)
            assert own.shop.http.post("/payment", json={"amount": "5"}).status_code == 503
            doctor = tillwatch(own.config.parent, "doctor")
        finally:
            set_read_only("off")
    assert doctor.returncode == 1
    assert "read-only" in doctor.stdout + doctor.stderr
    assert "Traceback" not in doctor.stderr
    eventually(lambda: own.shop.http.post("/payment", json={"amount": "5"}).is_success)


def test_without_a_worker_the_probe_and_doctor_fail(own, monkeypatch):
    async def examine():
        async with Database(own.database_url) as database:
            patient = Patient(Settings(), own.catalog, database, [], None)
            faults = [each.topic async for each in check_work(patient) if each.level == "fault"]
            status, body = await health.Health(database).answer(health.READINESS)
            return status, json.loads(body)["status"], "worker" in faults

    with own.killed("worker"):
        own.sql("UPDATE installation SET worker_seen_at = now() - interval '1 hour'")
        assert metrics_at(MONITORING_PORT)["worker_silent_seconds",] >= 3600
        # A process that has just started gives the worker time to do so too.
        assert uvloop.run(examine()) == (200, "ready", True)
        monkeypatch.setattr(health, "WORKER_GONE_SECONDS", 0)
        assert uvloop.run(examine()) == (503, "no_worker", True)
    eventually(lambda: metrics_at(MONITORING_PORT)["worker_silent_seconds",] < 3600)


def test_money_that_needs_a_person_is_a_metric(own, chain):
    shop = own.add_store()
    pay_and_confirm(chain, payment := shop.quoted(), "130")
    shop.wait_for(payment, "OVER_FILLED")

    async def change_wallet(unit):
        raise_alert(unit, shop.store_id, False, "wallet_changed", "", clock.now(), link="")

    in_database(own.database_url, change_wallet)
    metrics = metrics_at(MONITORING_PORT)
    (follow_up,) = shop.items("/follow-up")
    assert metrics["follow_ups_open", follow_up["reason"], shop.store_id] == 1
    assert metrics["alerts_unread", "wallet_changed", shop.store_id, "yes"] == 1


def test_the_metrics_show_a_backlog_a_stale_price_and_a_lag(own):
    assert status_of(f"{own.url}/metrics") == 404
    well = metrics_at(MONITORING_PORT)
    assert (well["network_lagging", "dev-a"], well["price_usable", "ETH"]) == (0, 1)
    assert well["work_due", "delivery"] == 0

    with Receiver() as receiver, own.killed("worker", "watch dev-a"):
        own.shop.subscribe(receiver)
        own.expire_now(own.shop.create())
        own.sql("UPDATE work SET due_at = due_at - interval '1 hour'")
        own.sql("UPDATE tip SET synced_at = synced_at - interval '1 hour'")
        own.sql("UPDATE rate SET checked_at = checked_at - interval '1 hour'")
        ill = metrics_at(MONITORING_PORT)
    assert (ill["network_lagging", "dev-a"], ill["price_usable", "ETH"]) == (1, 0)
    assert (ill["work_due", "delivery"], ill["work_due", "review"]) == (1, 1)
    ages = [("network_lag_seconds", "dev-a"), ("work_oldest_due_seconds", "delivery")]
    assert all(ill[age] >= 3600 for age in [*ages, ("price_age_seconds", "ETH")])
    created = ("request_seconds_count", "POST /api/v1/payment", "201")
    assert ill[created] == well.get(created, 0) + 1


def test_without_its_database_a_process_is_alive_and_not_ready(own, cluster):
    name = psycopg.conninfo.conninfo_to_dict(own.database_url)["dbname"]
    with psycopg.connect(cluster, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            admin.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
            )
            eventually(lambda: status_of(f"{own.url}/readyz") == 503)
            assert status_of(f"{own.url}/livez") == 200
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    eventually(lambda: status_of(f"{own.url}/readyz") == 200)
    eventually(lambda: own.shop.http.get("/payment").is_success)


def test_a_request_under_way_is_answered_although_the_process_is_stopping(own):
    body = b'{"amount": "5"}'
    head = (
        f"POST /api/v1/payment HTTP/1.1\r\nHost: gateway\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {own.shop.api_key}\r\nExpect: 100-continue\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", own.settings["web"]["port"])) as connection:
        connection.sendall(head.encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        own.processes["web"].terminate()
        eventually(lambda: status_of(f"{own.url}/livez") is None)
        connection.sendall(body)
        assert connection.recv(10_000).startswith(b"HTTP/1.1 201")
    assert own.processes["web"].wait() == 0


def test_old_attempts_go_and_old_prices_are_thinned(database_url, monkeypatch):
    now = clock.now()
    hour = (now - timedelta(days=7, hours=3)).replace(minute=0, second=0, microsecond=0)
    old, recent = now - timedelta(days=31), now - timedelta(days=29)
    # The last is a resend of an old delivery.
    attempts = [(old, old)] * 5 + [(recent, recent), (old, recent)]
    moments = [hour + timedelta(minutes=20 * step) for step in range(6)]
    fresh = [now - timedelta(seconds=step) for step in (3, 2, 1)]
    monkeypatch.setattr(retention, "BATCH", 2)

    async def apply():
        async with Database(database_url) as database:
            await retention.apply_retention(database, RetentionSettings())

    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.cursor().executemany(
            "INSERT INTO delivery_attempt VALUES (%s, %s, 1, false, '', '{}')",
            [(new_id("dlv", made), tried) for made, tried in attempts],
        )
        connection.cursor().executemany(
            "INSERT INTO rate VALUES (%s, %s, %s, 1, '{}')",
            [(symbol, at, at) for symbol in ("ETH", "EUR") for at in moments + fresh],
        )
        uvloop.run(apply())
        uvloop.run(apply())
        left = connection.execute("SELECT started_at FROM delivery_attempt").fetchall()
        assert left == [(recent,), (recent,)]
        prices = connection.execute("SELECT since FROM rate ORDER BY symbol, since").fetchall()
        assert prices == 2 * [(at,) for at in [*(moments[n] for n in (0, 2, 3, 5)), *fresh]]
