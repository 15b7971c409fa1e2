"""Answers a payer's choice of network and asset with a quote and a deposit address."""

from collections.abc import Sequence
from datetime import datetime

from gateway.chain import addresses
from gateway.core.errors import Invalid
from gateway.core.money import from_base_units
from gateway.infra.database import Unit
from gateway.payments.aggregator import Choose
from gateway.payments.loading import AddressInUse
from gateway.payments.model import Choice, Payment
from gateway.payments.offers import Offers
from gateway.payments.quoting import new_quote, quote_in_force
from gateway.stores.address_numbers import AddressNumbers
from gateway.stores.stores import Store


class Chooser:
    def __init__(self, offers: Offers) -> None:
        self._offers = offers
        self._catalog = offers.catalog
        self._numbers = AddressNumbers()

    async def choose(
        self,
        unit: Unit,
        store: Store,
        payment: Payment,
        issued: Sequence[AddressInUse],
        network_name: str,
        symbol: str,
        now: datetime,
    ) -> Choose:
        network = self._catalog.named(network_name)
        symbol = symbol.strip().upper()
        if symbol not in network.assets or not store.accepts(symbol):
            accepted = ", ".join(filter(store.accepts, network.assets))
            raise Invalid("asset", f"on {network.name} it must be one of: {accepted}")
        known = next((address for address in issued if address.scope == network.scope), None)
        wallet = store.wallet(known.wallet_id) if known else store.wallet_for(network)
        wallet = await self._offers.require_open(unit, store, network, wallet, now)

        quote = quote_in_force(payment, symbol, now)
        if quote is None:
            rate = await self._offers.rate(unit, symbol, payment.currency, now)
            asset, decimals = network.assets[symbol], self._catalog.asset_decimals[symbol]
            least = from_base_units(asset.least_units, asset.decimals)
            quote = new_quote(payment, symbol, decimals, least, rate, now)
        if known:
            return Choose(Choice(network.name, symbol, known.address), quote)

        index = await self._numbers.take(unit, wallet.counter_id, network.needs_gapless_addresses)
        derived = network.derive(wallet.destination, bytes.fromhex(store.address_secret), index)
        addresses.register(
            unit,
            addresses.IssuedAddress(
                network.scope,
                derived.match_key,
                derived.address,
                payment.id,
                wallet.id,
                index,
                derived.derivation,
                now,
            ),
        )
        return Choose(Choice(network.name, symbol, derived.address), quote)
