import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from gateway.core.errors import Invalid
from gateway.infra.host.settings import RateSettings
from gateway.rates.model import LatestPrice, Reading
from gateway.rates.plan import make_plan
from gateway.rates.polling import asked_wait
from gateway.rates.sources.values import parse_json, positive
from gateway.rates.trust import Evidence, decide

NOW = datetime(2026, 1, 2, 12, tzinfo=UTC)


def price_of(values, symbol="ETH", **evidence):
    readings = [Reading(str(n), symbol, Decimal(usd)) for n, usd in enumerate(values.split())]
    price = decide(readings, Evidence(**evidence), NOW)
    return price and str(price.usd)


def stored(usd, hours=0):
    return LatestPrice("ETH", Decimal(usd), NOW - timedelta(hours=hours))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("2000 2002 2004 2030", "2003"),
        ("2000 2002 2004 200000", "2002"),
        ("2000 2002 200000 400000", "2001"),
        ("2000 2002 2500 2502", None),
        ("2000 2100 2200", None),
        ("2000 2100", None),
        ("2000.123456 2000.123456", "2000.12"),
    ],
)
def test_the_price_is_the_median_of_the_sources_that_agree(values, expected):
    assert price_of(values, agreed=Decimal(2000)) == expected


def test_the_last_source_left_must_stay_near_what_several_gave():
    assert price_of("2080", agreed=Decimal(2000)) == "2080"
    assert price_of("2160", agreed=Decimal(2000), latest=stored(2090)) is None
    assert price_of("2000") is None


def test_a_symbols_only_source_is_believed_in_a_jump_only_with_time():
    assert price_of("1500", has_one_source=True) == "1500"
    assert price_of("1500", has_one_source=True, latest=stored(2000)) is None
    assert price_of("1500", has_one_source=True, latest=stored(2000, hours=3)) == "1500"
    assert price_of("20", has_one_source=True, latest=stored(2000, hours=72)) is None


def test_the_central_bank_settles_a_dispute_but_does_not_overrule_agreement():
    assert price_of("1.26 1.5", "EUR", reference=Decimal("1.25")) == "1.26"
    assert price_of("1.5 1.5", "EUR", reference=Decimal("1.25")) == "1.5"
    assert price_of("1.5", "EUR", reference=Decimal("1.25"), has_one_source=True) is None


@pytest.mark.parametrize(
    ("market", "expected"), [("0.99", "1"), ("1.01", "1"), ("0.989", "0.989"), ("1.011", "1.011")]
)
def test_a_stablecoin_counts_at_its_peg_within_one_percent(market, expected):
    assert price_of(f"{market} {market}", "USDC") == expected


def test_a_tiny_move_keeps_the_stored_price():
    assert price_of("2001 2001", latest=stored(2000)) == "2000"
    assert price_of("2003 2003", latest=stored(2000)) == "2003"


@pytest.mark.parametrize("value", ["0", "-1", "NaN", '"Infinity"', "1e999", "true", "null", '"x"'])
def test_a_senseless_number_is_no_price(value):
    assert positive(parse_json(f'{{"usd": {value}}}'.encode()), "usd") is None


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("90", 90), ("Fri, 02 Jan 2026 12:05:00 GMT", 300), ("soon", 0), ("99999999", 86_400)],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert asked_wait(header, NOW) == timedelta(seconds=seconds)


def test_by_default_the_real_services_are_named():
    urls = []

    async def note(url):
        urls.append(url.partition(",aed")[0])
        raise ConnectionError

    for source in make_plan(RateSettings(), ["BTC"]).sources:
        with suppress(ConnectionError):
            asyncio.run(source.prices(note, NOW))
    assert urls == [
        "https://api.kraken.com/0/public/Ticker?pair=XBTUSD",
        "https://api.coinbase.com/v2/exchange-rates?currency=USD",
        "https://api.coingecko.com/api/v3/simple/price?ids=bitcoin&vs_currencies=usd",
        "https://www.bitstamp.net/api/v2/ticker/btcusd/",
        "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-daily.xml",
    ]
    assert make_plan(RateSettings(sources=()), []).sources == []


@pytest.mark.parametrize(
    "mistake",
    [
        {"sources": ("krakken",)},
        {"urls": {"kraken": "proxy"}},
        {"refresh_seconds": 1},
        {"coingecko_ids": {"DAI": "dai&x"}},
        {"aliases": {"USDC.E": "UDSC"}},
        {"aliases": {"EUR": "USDC"}},
    ],
)
def test_a_mistake_in_the_rate_settings_is_named(mistake):
    with pytest.raises(Invalid, match=f"^rates.{next(iter(mistake))}"):
        make_plan(RateSettings(**mistake), ["ETH"])
