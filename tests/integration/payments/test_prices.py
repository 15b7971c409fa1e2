"""Live prices, from local servers that answer as the services do."""

import asyncio
import re
import threading
from datetime import timedelta
from decimal import Decimal

import pytest
import uvloop

from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.infra.db.database import Database
from gateway.infra.events.alerts import clear, raise_once
from gateway.infra.host.settings import RateSettings
from gateway.infra.net.outbound import HttpClient
from gateway.rates.market import Market
from gateway.rates.plan import make_plan
from gateway.stores.stores import NewStore, create_store
from tests.support.commands import tillwatch
from tests.support.gateway import Gateway, in_database, section_for
from tests.support.outside.price_services import PriceServices
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually

EXCHANGES = ["bitstamp", "coinbase", "coingecko", "kraken"]
DAY = timedelta(days=1)


@pytest.fixture
def services():
    with PriceServices() as running:
        yield running


def refresh(services, assets, at_seconds=(0,), database_url=None, **settings):
    """Returns the readings of the last round."""
    plan = make_plan(RateSettings(**services.settings, **settings), assets)
    start = clock.now()

    async def run():
        async with HttpClient() as client:
            market = Market(plan, client)
            for seconds in at_seconds:
                now = start + timedelta(seconds=seconds)
                readings = await market.read(now)
                if database_url:
                    async with Database(database_url) as database, database.unit() as unit:
                        await market.record(unit, readings, now, timedelta(minutes=5))
            return readings

    return uvloop.run(run())


def sources_of(readings, symbol):
    return sorted(each.source for each in readings if each.symbol == symbol)


def test_the_others_carry_on_when_a_source_fails_and_with_none_left_only_old_quotes_fill(
    tmp_path, database_url, chain, services
):
    rates = {**services.settings, "refresh_seconds": 0.2, "max_age_seconds": 2}
    with Gateway(tmp_path, database_url, {"dev-a": section_for(chain)}, rates=rates) as gateway:
        gateway.processes["second worker"] = gateway.launch("worker", gateway.log_file)
        shop, bystander = gateway.add_store(), gateway.add_store(wallets={}, wait=False)
        order = {"amount": "100", "network": "dev-a", "asset": "ETH"}

        def wait_for_sources(names):
            newest = "SELECT sources FROM rate WHERE symbol = 'ETH' ORDER BY since DESC LIMIT 1"
            eventually(lambda: gateway.sql(newest) == [(names,)], lambda: gateway.log)

        def new_quote(**changes):
            # A price lasts two seconds here, so there may be none for a moment.
            return eventually(
                lambda: (r := shop.http.post("/payment", json=order | changes)).is_success and r
            )

        def alerts(store):
            return [each for each in store.items("/event") if each["event"] == "alert.no_rate"]

        def fail_all():
            # Asked pair by pair, it could otherwise leave one price a round younger than the rest.
            services["bitstamp"].instead = (500, b"")
            wait_for_sources(["coinbase", "coingecko", "kraken"])
            for service in services.all.values():
                service.instead = (500, b"")

        for name, fault, value in [
            ("coinbase", "instead", (429, {"errors": [{"id": "rate_limit_exceeded"}]})),
            ("bitstamp", "usd", {"ETH": Decimal(0)}),
            ("coingecko", "age", 3600),
            ("coinbase", "usd", {"ETH": Decimal(200_000)}),
            ("kraken", "instead", (200, {"error": ["EService:Unavailable"]})),
        ]:
            wait_for_sources(EXCHANGES)
            setattr(services[name], fault, value)
            wait_for_sources([each for each in EXCHANGES if each != name])
            assert new_quote().json()["quote"]["amount"] == "0.05"
            services[name].mend()

        quoted, unquoted = new_quote().json(), new_quote(asset="USDC").json()
        before = len(alerts(shop))
        fail_all()
        eventually(lambda: len(alerts(shop)) > before)
        eventually(lambda: shop.http.post("/payment", json=order).status_code == 503)
        assert "no_rate" in shop.http.post("/payment", json=order).text
        gateway.kill("worker", "second worker")
        gateway.start("worker")
        pay_and_confirm(chain, quoted)
        shop.wait_for(quoted, "FILLED")

        # The chain's clock may be behind, so the last price is put well before any block.
        gateway.sql("UPDATE rate SET since = since - %s, checked_at = checked_at - %s", DAY, DAY)
        pay_and_confirm(chain, unquoted, "0.05", "ETH")
        gateway.settle(chain)
        assert Decimal(shop.read(unquoted)["filled_amount"]) == 0
        assert [each["symbols"] for each in alerts(shop)[before:]] == ["ETH,USDC,USDT"]

        for service in services.all.values():
            service.mend()
        shop.wait_for(unquoted, "FILLED")
        eventually(lambda: gateway.sql("SELECT condition FROM standing_alert") == [])
        assert alerts(bystander) == []
        assert gateway.sql("SELECT DISTINCT usd FROM rate WHERE symbol = 'ETH'") == [(2000,)]
        assert "Traceback" not in gateway.log


def test_each_price_is_stored_once_with_its_sources(services, database_url):
    for service in services.all.values():
        service.usd |= {"DAI": Decimal("0.97")}
    services["coinbase"].usd["KES"] = Decimal("0.008")
    settings = {
        "fixed": {"ETH/USD": "1234"},
        "aliases": {"USDC.e": "USDC"},
        "coingecko_ids": {"DAI": "dai"},
    }
    assets = ["BTC", "ETH", "USDC.E", "DAI"]
    refresh(services, assets, (0, 30), database_url, **settings)
    rows = in_database(
        database_url,
        lambda unit: unit.column(
            str, "SELECT concat_ws(' ', symbol, usd::real, sources) FROM rate"
        ),
    )
    assert sorted(rows) == [
        "BTC 50000 {bitstamp,coinbase,coingecko,kraken}",
        "DAI 0.97 {coingecko}",
        "ETH 1234 {fixed}",
        "EUR 1.25 {coinbase,coingecko}",
        "KES 0.008 {coinbase}",
        "USDC 1 {bitstamp,coinbase,coingecko,kraken}",
        "USDC.E 1 {bitstamp,coinbase,coingecko,kraken}",
    ]


def test_one_source_carries_on_after_a_restart_from_what_several_gave(services, database_url):
    refresh(services, ["ETH"], database_url=database_url)
    for name in ("bitstamp", "coinbase", "coingecko"):
        services[name].instead = (500, b"")
    for price in (2080, 2160):
        services["kraken"].usd["ETH"] = Decimal(price)
        refresh(services, ["ETH"], database_url=database_url)
    history = "SELECT usd FROM rate WHERE symbol = 'ETH' ORDER BY since"
    assert in_database(database_url, lambda unit: unit.column(Decimal, history)) == [2000, 2080]


def test_a_pair_that_a_source_does_not_know_costs_no_other(services):
    readings = refresh(services, ["ETH", "BNB"], (0, 30))
    assert (sources_of(readings, "ETH"), sources_of(readings, "BNB")) == (EXCHANGES, [])
    assert sources_of(readings, "EUR") == ["coinbase", "coingecko", "ecb"]
    queries = [path.partition("?")[2] for path in services["kraken"].paths]
    assert queries == ["pair=BNBUSD,ETHUSD", "", "pair=ETHUSD"]


def test_a_source_that_throttles_is_left_alone(services):
    services["coingecko"].instead = (429, b"", {"Retry-After": "200"})
    services["kraken"].instead = (200, {"error": ["EAPI:Rate limit exceeded"]})
    services["bitstamp"].instead = (400, {"response_code": "400.002"})
    refresh(services, ["ETH"], range(0, 211, 30))
    asked = {name: len(service.paths) for name, service in services.all.items()}
    assert asked == {"coinbase": 8, "kraken": 3, "bitstamp": 3, "coingecko": 2, "ecb": 1}


def test_a_source_that_hangs_is_left_behind(services):
    released = threading.Event()
    services["kraken"].instead = lambda: released.wait() and (500, b"")
    try:
        readings = refresh(services, ["ETH"], timeout_seconds=2)
    finally:
        released.set()
    assert sources_of(readings, "ETH") == ["bitstamp", "coinbase", "coingecko"]


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b"\xff", b"null", b'{"data": 1, "error": 2}', b"[" * 100_000],
    ids=lambda body: repr(body[:8]),
)
def test_a_malformed_reply_gives_no_price(services, body):
    for service in services.all.values():
        service.instead = (200, body)
    assert refresh(services, ["ETH"]) == []


def test_a_standing_alert_is_raised_once_until_it_is_cleared(database_url):
    async def run():
        async with Database(database_url) as database:
            now = clock.now()
            store = await database.run(lambda unit: create_store(unit, NewStore("A", False), now))

            async def count_after_a_race():
                def complain(unit):
                    return raise_once(
                        unit, "down", store, False, "no_rate", "It is down.", now, link=""
                    )

                await asyncio.gather(*(database.run(complain) for _ in range(4)))
                return await database.run(lambda unit: unit.execute("SELECT FROM event"))

            counts = [await count_after_a_race(), await count_after_a_race()]
            await database.run(lambda unit: clear(unit, "down"))
            return [*counts, await count_after_a_race()]

    assert uvloop.run(run()) == [1, 1, 2]


KEY = "CG-s3cr3tKey"


@pytest.mark.parametrize(("plan", "calls"), [("demo", 2), ("pro", 10)])
def test_a_coingecko_key_goes_to_it_alone_and_a_demo_key_is_spared(services, plan, calls):
    key = {"coingecko_key": f" {KEY}\n", "coingecko_plan": plan}
    readings = refresh(services, ["ETH"], range(0, 300, 30), **key)
    assert sources_of(readings, "ETH") == EXCHANGES
    assert len(services["coingecko"].paths) == calls
    assert services["coingecko"].headers[f"x-cg-{plan}-api-key"] == KEY
    told = [name for name, each in services.all.items() if KEY in str(each.headers)]
    assert (told, KEY in str(services["coingecko"].paths)) == (["coingecko"], False)

    (source,) = make_plan(RateSettings(sources=("coingecko",), **key), ["ETH"]).sources
    assert source.url == f"https://{'pro-' * (plan == 'pro')}api.coingecko.com"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"coingecko_key": f"x-cg-demo-api-key: {KEY}"}, "the key alone"),
        ({"coingecko_plan": "pro"}, "coingecko_key: is needed"),
        ({"coingecko_key": KEY, "max_age_seconds": 60}, "at least 270"),
    ],
)
def test_a_wrong_key_setting_is_named_without_the_key(settings, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        make_plan(RateSettings(**settings), ["ETH"])
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(("status", "remedy"), [(400, "coingecko_plan"), (429, "quota")])
def test_a_refused_key_is_logged_with_its_remedy_and_not_itself(services, caplog, status, remedy):
    services["coingecko"].instead = status, {"error": f"{KEY} is invalid"}
    refresh(services, ["ETH"], coingecko_key=KEY)
    assert remedy in caplog.text
    assert KEY not in caplog.text


def test_doctor_names_the_key_and_the_currencies_that_need_it(services, database_url, tmp_path):
    services["coingecko"].instead = 403, b"blocked"
    services["coinbase"].usd["NGN"] = Decimal("0.0006")
    Gateway(tmp_path, database_url, {}, rates=services.settings)
    new = NewStore("Lagos Tea", livemode=False, currency="NGN")
    in_database(database_url, lambda unit: create_store(unit, new, clock.now()))
    refresh(services, [], database_url=database_url)
    report = tillwatch(tmp_path, "doctor").stdout
    for finding in ("coingecko: it refuses us", "needs NGN", "without CoinGecko: AED, .* NGN"):
        assert re.search(rf"{finding}.*\n +-> Set rates.coingecko_key", report), report
    assert "EUR" not in report
