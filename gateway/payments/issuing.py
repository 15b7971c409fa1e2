"""Asks the merchant's wallet for a destination that serves one quote, such as an invoice."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from gateway.chain import addresses
from gateway.core.errors import Conflict, Invalid, Unavailable
from gateway.infra.db.unit import Unit
from gateway.networks.network import Issued, Network, PerQuoteNetwork
from gateway.payments.records.loading import AddressInUse
from gateway.payments.records.offers import Offers
from gateway.payments.rules.model import OneOff, Payment, Quote
from gateway.payments.rules.quoting import asked_for, still_owed, terms_of
from gateway.stores.address_numbers import AddressNumbers
from gateway.stores.stores import Store, Wallet
from gateway.stores.wallets import report_failing

# From one process to one wallet, so that a wallet that hangs cannot use up the room for requests.
MOST_AT_ONCE = 16
WAIT_SECONDS = 10
# Where it would only be a second way to pay, a wallet gets less time, and none after a failure.
SHORT_WAIT_SECONDS = 3
SPARED_FOR_SECONDS = 30
CLOCK_ERROR = timedelta(minutes=1)


class Issuer:
    """It commits the unit before it calls out, so that no lock and no connection is held."""

    def __init__(self, offers: Offers, numbers: AddressNumbers) -> None:
        self._offers = offers
        self._numbers = numbers
        self._under_way = Counter[str]()
        self._spared_until: dict[str, float] = {}

    def network_for(self, store: Store, chosen: Network) -> PerQuoteNetwork | None:
        """The chosen one itself, or one whose destination goes into its payment URI."""
        if isinstance(chosen, PerQuoteNetwork):
            return chosen
        for each in self._offers.networks_of(store):
            if isinstance(each, PerQuoteNetwork) and each.joins(chosen):
                return each
        return None

    async def beside(
        self,
        unit: Unit,
        store: Store,
        payment: Payment,
        issued: Sequence[AddressInUse],
        chosen: Network,
        quote: Quote,
        now: datetime,
    ) -> OneOff | None:
        """A second way to pay, if there is one that lasts as long as the quote."""
        network = self.network_for(store, chosen)
        if network and payment.offers(network.name, quote.asset):
            with suppress(Conflict, Invalid, Unavailable):
                found = await self.issue(unit, store, payment, issued, network, quote, now, True)
                if found.expires_at + CLOCK_ERROR >= quote.expires_at:
                    return found
        return None

    async def issue(
        self,
        unit: Unit,
        store: Store,
        payment: Payment,
        issued: Sequence[AddressInUse],
        network: PerQuoteNetwork,
        quote: Quote,
        now: datetime,
        is_optional: bool = False,
    ) -> OneOff:
        """The one that the payment has for these terms, or else a new one."""
        wallet = store.wallet_for(network)
        wallet = await self._offers.require_open(unit, store, network, wallet, now)
        terms = terms_of(payment, network.name, quote)
        for each in issued:
            fits = each.wallet_id == wallet.id and each.terms.startswith(f"{terms} ")
            # One that its watcher is done with is paid, or was cancelled in the wallet.
            is_live = each.due_at or not network.is_read_by_destination
            if fits and is_live and each.payable_until and each.payable_until > now:
                return OneOff(network.name, each.address, terms, each.payable_until)
        if not still_owed(payment):
            raise Conflict("deposit_confirming", "All that is owed is on its way.", 30)
        is_spared = is_optional and time.monotonic() < self._spared_until.get(wallet.id, 0)
        if is_spared or self._under_way[wallet.id] >= MOST_AT_ONCE:
            raise _unavailable(network)

        # With it go the checkout's allowances, so that a stranger's failed attempts count too.
        await unit.commit()
        try:
            seconds = SHORT_WAIT_SECONDS if is_optional else WAIT_SECONDS
            new = await self._ask(unit, store, payment, network, wallet, quote, seconds)
            if await addresses.is_registered(unit, network.scope, new.match_key):
                raise Unavailable("network_unavailable", "it gave the same invoice twice")
        except Unavailable as error:
            self._spared_until[wallet.id] = time.monotonic() + SPARED_FOR_SECONDS
            await report_failing(unit, store.id, network, wallet.id, error.detail, now)
            await unit.commit()
            raise _unavailable(network, error.detail) from None
        row = addresses.IssuedAddress(
            network.scope,
            new.match_key,
            new.address,
            payment.id,
            wallet.id,
            await self._numbers.take(unit, wallet.counter_id, gapless=False),
            new.details,
            now,
            terms=f"{terms} {len(issued)}",
            payable_until=new.expires_at,
            due_at=now if network.is_read_by_destination else None,
        )
        addresses.register(unit, row)
        return OneOff(network.name, new.address, terms, new.expires_at)

    async def _ask(
        self,
        unit: Unit,
        store: Store,
        payment: Payment,
        network: PerQuoteNetwork,
        wallet: Wallet,
        quote: Quote,
        seconds: float,
    ) -> Issued:
        asset, amount = network.assets[quote.asset], asked_for(still_owed(payment), quote)
        # Not the payment's own id, which opens its checkout.
        memo = ", ".join(filter(None, (store.name, payment.invoice_id)))
        self._under_way[wallet.id] += 1
        try:
            async with unit.disconnected(), asyncio.timeout(seconds):
                return await network.issue(
                    wallet.destination, asset, amount, quote.expires_at, memo
                )
        except TimeoutError:
            cause = f"no answer within {seconds} seconds"
            raise Unavailable("network_unavailable", cause) from None
        finally:
            self._under_way[wallet.id] -= 1


def _unavailable(network: Network, cause: str = "it is busy") -> Unavailable:
    detail = f"network: the store's wallet on {network.name} cannot be used just now: {cause}"
    return Unavailable("wallet_unavailable", detail, 10)
