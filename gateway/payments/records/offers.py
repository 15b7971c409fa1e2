"""What a payer can choose from just now, and at what price."""

from datetime import datetime, timedelta
from decimal import Decimal

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_tip
from gateway.core.errors import Invalid, Refusal, Unavailable
from gateway.core.money import from_base_units
from gateway.infra.db.cache import BriefCache
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.payments.records.facts import market_rate
from gateway.payments.rules.model import Payment, Quote, Rate
from gateway.payments.rules.quoting import new_quote, quote_in_force
from gateway.rates.book import ONE, latest_price
from gateway.stores.stores import Store, Wallet


class Offers:
    def __init__(self, catalog: Catalog, max_price_age: timedelta) -> None:
        self.catalog = catalog
        self._max_price_age = max_price_age
        self._tips = BriefCache(load_tip)
        self._prices = BriefCache(latest_price)

    def networks_of(self, store: Store) -> list[Network]:
        """Those that the owner has confirmed a wallet for, lagging or not."""
        return [
            network
            for network in self.catalog.values()
            if network.livemode == store.livemode
            and (wallet := store.wallet_for(network))
            and wallet.can_receive_on(network.name)
        ]

    async def require_open(
        self, unit: Unit, store: Store, network: Network, wallet: Wallet | None, now: datetime
    ) -> Wallet:
        if (
            not wallet
            or network.livemode != store.livemode
            or not wallet.can_receive_on(network.name)
        ):
            raise Invalid(
                "network", f"this store does not take {network.name}", "network_not_offered"
            )
        if is_lagging(network, await self._tips.get(unit, network.name), now):
            raise Unavailable(
                "network_unavailable", f"network: {network.name} is not up to date just now", 10
            )
        checked = network.name in wallet.contract_on or network.name in wallet.codeless_on
        if network.needs_wallet_check and not checked:
            cause = f"network: the new wallet is still being checked on {network.name}"
            raise Unavailable("network_unavailable", cause, 10)
        return wallet

    async def open_networks(self, unit: Unit, store: Store, now: datetime) -> list[Network]:
        networks = []
        for network in self.networks_of(store):
            try:
                await self.require_open(unit, store, network, store.wallet_for(network), now)
            except Refusal:
                continue
            networks.append(network)
        return networks

    async def quote_for(
        self, unit: Unit, payment: Payment, network: Network, symbol: str, now: datetime
    ) -> Quote:
        """The one in force, or else a new one."""
        if quote := quote_in_force(payment, symbol, now):
            return quote
        asset, decimals = network.assets[symbol], self.catalog.asset_decimals[symbol]
        least = from_base_units(asset.least_units, asset.decimals)
        rate = await self.rate(unit, symbol, payment.currency, now)
        return new_quote(payment, symbol, decimals, least, rate, now)

    async def can_quote(self, unit: Unit, asset: str, currency: str, now: datetime) -> bool:
        try:
            await self.rate(unit, asset, currency, now)
        except Unavailable:
            return False
        return True

    async def has_price(self, unit: Unit, symbol: str) -> bool:
        """Whether it has ever had one, however old."""
        return symbol == "USD" or await self._prices.get(unit, symbol) is not None

    async def rate(self, unit: Unit, asset: str, currency: str, now: datetime) -> Rate:
        return market_rate(await self._usd(unit, asset, now), await self._usd(unit, currency, now))

    async def _usd(self, unit: Unit, symbol: str, now: datetime) -> Decimal:
        if symbol == "USD":
            return ONE
        price = await self._prices.get(unit, symbol)
        if price is None or now - price.checked_at > self._max_price_age:
            raise Unavailable(
                "no_rate", f"There is no trustworthy price for {symbol} just now.", 30
            )
        return price.usd
