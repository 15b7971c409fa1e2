"""Checks the `[rates]` settings, and works out what to ask of whom."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid
from gateway.core.url_logins import check_own_url
from gateway.infra.host.settings import RateSettings
from gateway.rates.assets import COINGECKO_IDS, KNOWN_ASSETS
from gateway.rates.fixed import fixed_prices
from gateway.rates.model import Price
from gateway.rates.sources.bitstamp import Bitstamp
from gateway.rates.sources.coinbase import Coinbase
from gateway.rates.sources.coingecko import DEMO_INTERVAL, CoinGecko
from gateway.rates.sources.ecb import Ecb
from gateway.rates.sources.kraken import Kraken
from gateway.rates.sources.source import Source, Wanted

SOURCES: dict[str, type[Source]] = {
    kind.name: kind for kind in (Kraken, Coinbase, CoinGecko, Bitstamp, Ecb)
}
# CoinGecko may allow as few as five keyless calls a minute.
SHORTEST_REFRESH_SECONDS = 15


@dataclass(frozen=True)
class Plan:
    fixed: Mapping[str, Price]
    aliases: Mapping[str, str]
    sources: Sequence[Source]
    refresh: timedelta
    timeout_seconds: float


def make_plan(settings: RateSettings, assets: Collection[str]) -> Plan:
    fixed = fixed_prices(settings.fixed)
    ids = _coingecko_ids(settings.coingecko_ids)
    aliases = _aliases(settings.aliases, {*ids, *fixed})
    needed = {aliases.get(asset, asset) for asset in assets if asset not in fixed} - fixed.keys()
    wanted = Wanted(
        known_assets=KNOWN_ASSETS & needed,
        coingecko_ids={symbol: ids[symbol] for symbol in needed if symbol in ids},
        currencies=frozenset(FIAT_DECIMALS.keys() - fixed.keys() - {"USD"}),
    )
    sources = [SOURCES[name](url, wanted) for name, url in _base_urls(settings).items()]
    for source in sources:
        if isinstance(source, CoinGecko) and (key := _coingecko_key(settings)):
            source.use_key(key, settings.coingecko_plan)
    # Money in such an asset would wait for its value for ever, and keep its payment open.
    if unpriced := needed.difference(*(source.symbols for source in sources)):
        cause = "has no source of prices; give it a fixed rate, an alias or a CoinGecko id"
        raise Invalid("rates", f"{min(unpriced)} {cause}")
    return Plan(
        fixed,
        aliases,
        [source for source in sources if source.symbols],
        timedelta(seconds=settings.refresh_seconds),
        settings.timeout_seconds,
    )


def _base_urls(settings: RateSettings) -> dict[str, str]:
    for key, names in (("sources", settings.sources), ("urls", settings.urls)):
        if unknown := [name for name in names if name not in SOURCES]:
            raise Invalid(f"rates.{key}", f"{unknown[0]!r} is not one of: {', '.join(SOURCES)}")
    direct = set(settings.sources) - settings.urls.keys()
    if direct and settings.refresh_seconds < SHORTEST_REFRESH_SECONDS:
        cause = f"must be at least {SHORTEST_REFRESH_SECONDS}, for the services' rate limits"
        raise Invalid("rates.refresh_seconds", cause)
    urls = {name: settings.urls.get(name, SOURCES[name].default_url) for name in settings.sources}
    return {
        name: check_own_url(f"rates.urls.{name}", url).rstrip("/") for name, url in urls.items()
    }


def _coingecko_key(settings: RateSettings) -> str:
    key, is_demo = settings.coingecko_key.strip(), settings.coingecko_plan == "demo"
    if not re.fullmatch(r"[A-Za-z0-9_-]*", key):
        raise Invalid("rates.coingecko_key", "must be the key alone, which begins with CG-")
    if not key and not is_demo:
        raise Invalid("rates.coingecko_key", 'is needed with coingecko_plan = "pro"')
    if key and is_demo and settings.max_age_seconds < DEMO_INTERVAL.seconds:
        cause = (
            f"must be at least {DEMO_INTERVAL.seconds}: a CoinGecko demo key is used that seldom"
        )
        raise Invalid("rates.max_age_seconds", cause)
    return key


def _coingecko_ids(written: Mapping[str, str]) -> dict[str, str]:
    for symbol, coin in written.items():
        if not re.fullmatch(r"[a-z0-9_-]+", coin):
            raise Invalid(f'rates.coingecko_ids."{symbol}"', 'must be an id, such as "usd-coin"')
    return COINGECKO_IDS | {symbol.upper(): coin for symbol, coin in written.items()}


def _aliases(written: Mapping[str, str], priced: Collection[str]) -> dict[str, str]:
    aliases = {symbol.upper(): target.upper() for symbol, target in written.items()}
    for symbol, target in aliases.items():
        where = f'rates.aliases."{symbol}"'
        if symbol in FIAT_DECIMALS:
            raise Invalid(where, "is a currency's code")
        if target in aliases or target not in priced:
            raise Invalid(where, "must name a known asset, or one with an id or a fixed rate")
    return aliases
