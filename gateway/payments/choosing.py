"""Answers a payer's choice of network and asset with a quote and a deposit address."""

from collections.abc import Sequence
from datetime import datetime

from gateway.chain import addresses
from gateway.core.errors import Invalid
from gateway.core.money import from_base_units
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network, PerQuoteNetwork
from gateway.networks.shared import SharedNetwork
from gateway.payments.issuing import Issuer
from gateway.payments.providers.terms import terms_of_provider
from gateway.payments.records.loading import AddressInUse
from gateway.payments.records.offers import Offers
from gateway.payments.rules.aggregator import Choose
from gateway.payments.rules.model import Choice, Payment
from gateway.payments.rules.quoting import asked_for, still_owed
from gateway.payments.tagging import Tagger
from gateway.stores.address_numbers import AddressNumbers
from gateway.stores.stores import Store, Wallet


class Chooser:
    def __init__(self, offers: Offers) -> None:
        self._offers = offers
        self._catalog = offers.catalog
        self._numbers = AddressNumbers()
        self.tagger = Tagger(offers)
        self._issuer = Issuer(offers, self._numbers)

    def may_call_out(self, store: Store, network_name: str) -> bool:
        """If so, `choose` may commit the unit, and with that give up its locks."""
        return self._issuer.network_for(store, self._catalog.named(network_name)) is not None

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
        if not payment.offers(network.name, symbol):
            raise Invalid("asset", f"this payment takes only: {', '.join(payment.assets or ())}")
        known = next((a for a in issued if a.scope == network.scope and not a.terms), None)
        wallet = _wallet_for(store, payment, network, symbol)
        wallet = store.wallet(known.wallet_id) if known else wallet
        wallet = await self._offers.require_open(unit, store, network, wallet, now)

        quote = await self._offers.quote_for(unit, payment, network, symbol, now)
        if isinstance(network, SharedNetwork):
            return await self.tagger.choose(unit, payment, network, wallet, quote, bool(known), now)
        if isinstance(network, PerQuoteNetwork):
            made = await self._issuer.issue(unit, store, payment, issued, network, quote, now)
            return Choose(Choice(network.name, symbol, made.address, made), quote)
        # The quote may have been made for a network that passes on less.
        asset = network.assets[symbol]
        least = from_base_units(asset.least_units, asset.decimals)
        if asked_for(still_owed(payment) or payment.amount, quote) < least:
            raise Invalid("amount", f"is too small for {network.title}", "amount_too_small")
        beside = await self._issuer.beside(unit, store, payment, issued, network, quote, now)
        if known:
            return Choose(Choice(network.name, symbol, known.address, beside), quote)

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
        return Choose(Choice(network.name, symbol, derived.address, beside), quote)


def _wallet_for(store: Store, payment: Payment, network: Network, symbol: str) -> Wallet | None:
    if payment.provider_id is None or not network.is_swept:
        return store.paid_by_new_addresses(network)
    # For a second, another process's copy of the store may not have it yet.
    pinned = next((each for each in store.outlets if each.id == payment.provider_id), None)
    if pinned and not terms_of_provider(pinned).takes(network.name, symbol):
        raise Invalid("asset", f"the store's provider no longer takes {symbol} on {network.name}")
    return pinned
