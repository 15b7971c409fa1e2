"""Answers a payer's choice of network and asset with a quote and a deposit address."""

from collections.abc import Sequence
from datetime import datetime

from gateway.chain import addresses
from gateway.core.errors import Invalid
from gateway.core.money import from_base_units, plain
from gateway.infra.db.database import Unit
from gateway.networks.network import PerQuoteNetwork
from gateway.payments.records.loading import AddressInUse
from gateway.payments.records.offers import Offers
from gateway.payments.rules.aggregator import Choose
from gateway.payments.rules.model import Choice, Payment
from gateway.payments.rules.quoting import asked_for, new_quote, quote_in_force, still_owed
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
        issued = [address for address in issued if address.scope == network.scope]
        known = max(issued, key=lambda address: address.issued_at, default=None)
        wallet = store.wallet(known.wallet_id) if known else store.wallet_for(network)
        wallet = await self._offers.require_open(unit, store, network, wallet, now)

        quote = quote_in_force(payment, symbol, now)
        if quote is None:
            rate = await self._offers.rate(unit, symbol, payment.currency, now)
            asset, decimals = network.assets[symbol], self._catalog.asset_decimals[symbol]
            least = from_base_units(asset.least_units, asset.decimals)
            quote = new_quote(payment, symbol, decimals, least, rate, now)
        terms = ""
        if isinstance(network, PerQuoteNetwork):
            owed = still_owed(payment)
            amount = asked_for(owed, quote)
            terms = f"{network.name} {symbol} {plain(amount)} {quote.created_at.timestamp()}"
            if known and not owed:
                terms = known.terms
        if known := next((address for address in issued if address.terms == terms), None):
            return Choose(Choice(network.name, symbol, known.address), quote)

        index = await self._numbers.take(unit, wallet.counter_id, network.needs_gapless_addresses)
        if isinstance(network, PerQuoteNetwork):
            asked = network.assets[symbol], amount, quote.expires_at
            async with unit.disconnected():
                derived = await network.issue(wallet.destination, index, *asked)
        else:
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
                terms,
            ),
        )
        return Choose(Choice(network.name, symbol, derived.address), quote)
