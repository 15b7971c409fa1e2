"""Gives a payment an amount that is its alone, where payers share the merchant's address."""

import hashlib
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec.structs import replace

from gateway.chain import addresses, tagged_amounts
from gateway.chain.matching import entry_key
from gateway.chain.tagged_amounts import TaggedAmount, Till
from gateway.core.errors import Unavailable
from gateway.core.money import ZERO, from_base_units
from gateway.infra.db.cache import BriefCache
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network
from gateway.networks.shared import SharedNetwork
from gateway.payments.records.offers import Offers
from gateway.payments.rules.aggregator import Choose
from gateway.payments.rules.model import Choice, Payment, Quote, Tagged
from gateway.payments.rules.quoting import still_owed
from gateway.payments.rules.tags import Tags
from gateway.stores.stores import Store, Wallet

# After the payment's expiry. An exchange can take days over a withdrawal.
HELD_FOR = timedelta(days=7)
# Of one asset on one network.
MOST_AMOUNTS_PER_PAYMENT = 50
# With the amounts of other prices. It reaches past the short ones in a sample.
MOST_COMPARED = 50


class Tagger:
    def __init__(self, offers: Offers) -> None:
        self._offers = offers
        self._catalog = offers.catalog
        self._was_restored = BriefCache(_was_restored_lately)

    async def choose(
        self,
        unit: Unit,
        payment: Payment,
        network: SharedNetwork,
        wallet: Wallet,
        quote: Quote,
        has_entry: bool,
        now: datetime,
    ) -> Choose:
        address, last = wallet.destination, payment.choice
        if last and last.tagged and last.tagged.amount and quote in payment.quotes:
            is_same = (last.network, last.asset) == (network.name, quote.asset)
            if is_same and still_owed(payment) in (last.tagged.owed, ZERO):
                return Choose(last, quote)
        # It will be public, and the payment's id opens its checkout.
        digest = hashlib.sha256(f"reference {payment.id}".encode()).digest()
        reference = network.spell_reference(digest)
        untagged = Choice(network.name, quote.asset, address, tagged=Tagged(reference))
        choice = await self._tag(unit, payment, network, untagged, quote, now)
        if choice.tagged and choice.tagged.owed and choice.tagged.amount is None:
            cause = f"network: no amount of {quote.asset} is free on {network.name} at this price"
            raise Unavailable("no_free_amount", cause, 3600)
        if not has_entry:
            key = entry_key(network.match_key_of(address), reference or digest.hex())
            entry = addresses.IssuedAddress(
                network.scope, key, address, payment.id, wallet.id, None, {}, now
            )
            addresses.register(unit, entry)
        return Choose(choice, quote)

    async def tag_the_rest(self, unit: Unit, payment: Payment, now: datetime) -> Choose | None:
        """Once money has come or gone, what is owed needs an amount of its own."""
        choice = payment.choice
        if not choice or not choice.tagged or not payment.is_open or now >= payment.expires_at:
            return None
        network, quote = self._catalog.get(choice.network), payment.latest_quote(choice.asset)
        if not isinstance(network, SharedNetwork) or not quote or quote.asset not in network.assets:
            return None
        if still_owed(payment) in (choice.tagged.owed, ZERO):
            return None
        return Choose(await self._tag(unit, payment, network, choice, quote, now), quote)

    async def has_room(
        self,
        unit: Unit,
        store: Store,
        payment: Payment,
        network: Network,
        asset: str,
        now: datetime,
    ) -> bool:
        """False only where it would need an amount of its own, and none is free."""
        if not isinstance(network, SharedNetwork) or not (wallet := store.wallet_for(network)):
            return True
        try:
            quote = await self._offers.quote_for(unit, payment, network, asset, now)
        except Unavailable:
            return False
        till = _till(network, wallet.destination, asset)
        return (await self._find(unit, payment, network, till, quote))[0] is not None

    async def _tag(
        self,
        unit: Unit,
        payment: Payment,
        network: SharedNetwork,
        choice: Choice,
        quote: Quote,
        now: datetime,
    ) -> Choice:
        owed, till = still_owed(payment), _till(network, choice.address, choice.asset)
        tagged = Tagged(choice.tagged.reference if choice.tagged else None, owed)
        units, is_held = await self._find(unit, payment, network, till, quote)
        if not owed or units is None:
            return replace(choice, tagged=tagged)
        if not is_held:
            place = till.network, till.match_key, till.asset_key
            until = payment.expires_at + HELD_FOR
            tagged_amounts.hold(unit, TaggedAmount(*place, units, payment.id, now, until))
        amount = from_base_units(units, network.assets[choice.asset].decimals)
        overshoot = amount * quote.rate - owed
        return replace(choice, tagged=replace(tagged, amount=amount), overshoot=overshoot)

    async def _find(
        self, unit: Unit, payment: Payment, network: SharedNetwork, till: Till, quote: Quote
    ) -> tuple[int | None, bool]:
        """The amount to ask for, and whether the payment holds it already."""
        due: Decimal = max(still_owed(payment) / quote.rate, quote.least)
        is_after_restore = bool(await self._was_restored.get(unit, ""))
        tags = Tags.above(due, network.assets[quote.asset], quote.usd_rate, is_after_restore)
        sample = tags.sample()
        taken = await tagged_amounts.taken_among(unit, till, sample, payment.id)
        own, free = taken.by_the_payment, None
        if len(own) < MOST_AMOUNTS_PER_PAYMENT:
            if untaken := [each for each in sample if each not in taken.by_others]:
                # Or 26.0043 less an exchange's fee would pay the order that asks for 25.0043.
                cheap = [each for each in untaken if each < tags.least + tags.cent][:MOST_COMPARED]
                apart = await tagged_amounts.first_apart(unit, till, cheap, tags.round_fees)
                free = apart or untaken[0]
            else:
                held = await tagged_amounts.taken_between(unit, till, tags.least, tags.end)
                free = next((each for each in tags.every() if each not in held), None)
        best = tags.best(own, free)
        return best, best in own


def _till(network: SharedNetwork, address: str, symbol: str) -> Till:
    return Till(network.name, network.match_key_of(address), network.assets[symbol].key)


async def _was_restored_lately(unit: Unit, _: str) -> bool:
    sql = "SELECT FROM installation WHERE restored_at > now() - %(held_for)s::interval"
    return bool(await unit.execute(sql, held_for=HELD_FOR))
