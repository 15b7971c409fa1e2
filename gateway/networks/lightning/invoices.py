"""Gets invoices from a store's wallet, and believes of them only what it has checked."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from gateway.core import clock
from gateway.infra.net.address_policy import AddressPolicy
from gateway.infra.net.outbound import HttpClient
from gateway.networks.lightning.bolt11 import BadInvoice, Invoice, hash_of, read_invoice
from gateway.networks.lightning.lightning_address import LightningAddress
from gateway.networks.lightning.lnd import Listed, Lnd
from gateway.networks.lightning.lnd_login import LndLogin
from gateway.networks.lightning.wallet import Standing, Wallet
from gateway.networks.network import Issued
from gateway.networks.node import NodeError

SHORTEST_SECONDS = 60
# How far the wallet's clock may be from ours.
CLOCK_ERROR = timedelta(minutes=10)


class FalseProof(NodeError):
    def __init__(self) -> None:
        super().__init__("it calls an invoice paid, but does not show that invoice's preimage")


@dataclass
class Invoices:
    prefix: str
    livemode: bool
    policy: AddressPolicy
    lnd: LndLogin | None
    calls: Counter[str]

    async def __aenter__(self) -> Self:
        self._clients = AsyncExitStack()
        self._guarded = await self._clients.enter_async_context(HttpClient(self.policy))
        own = HttpClient(tls=self.lnd.tls if self.lnd else None)
        self._own = await self._clients.enter_async_context(own)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._clients.aclose()

    async def make(self, destination: str, msat: int | None, until: datetime, memo: str) -> Issued:
        seconds = max(math.ceil((until - clock.now()).total_seconds()), SHORTEST_SECONDS)
        self.calls["make_invoice"] += 1
        made = await self._wallet(destination).make_invoice(msat, seconds, memo)
        try:
            invoice, now = read_invoice(made.invoice), clock.now()
            if invoice.prefix != self.prefix:
                raise BadInvoice(f"is another network's: it begins with ln{invoice.prefix[:8]}")
            if invoice.msat is None or invoice.msat != (msat or invoice.msat):
                raise BadInvoice("is for another amount than was asked for")
            # An old one may have been paid already, by someone else.
            if abs(invoice.created_at - now) > CLOCK_ERROR:
                raise BadInvoice("is not new, or the wallet's clock is wrong")
            if invoice.expires_at < now + timedelta(seconds=SHORTEST_SECONDS / 2):
                raise BadInvoice("has expired, or is about to")
        except BadInvoice as fault:
            raise NodeError(f"its invoice {fault}") from None
        details = made.details | {"msat": str(invoice.msat)}
        return Issued(invoice.text, invoice.payment_hash, invoice.expires_at, details)

    async def look_up(
        self, destination: str, payment_hash: str, details: Mapping[str, str]
    ) -> Standing:
        self.calls["look_up"] += 1
        standing = await self._wallet(destination).look_up(payment_hash, details)
        if standing.state == "paid" and hash_of(standing.preimage) != payment_hash:
            raise FalseProof
        return standing

    async def of_own_node(
        self, since: datetime, until: datetime
    ) -> AsyncIterator[tuple[Listed, Invoice]]:
        """Those of that time that are paid or may yet be, whoever asked for them."""
        self.calls["list_invoices"] += 1
        async for listed in self._own_node().made_between(since, until):
            # A spontaneous payment has no invoice.
            with suppress(BadInvoice):
                invoice = read_invoice(listed.payment_request)
                # Before 0.16, LND takes no notice of the dates.
                is_wanted = since <= invoice.created_at <= until and listed.state != "CANCELED"
                if is_wanted and invoice.prefix == self.prefix and invoice.msat:
                    yield listed, invoice

    def _wallet(self, destination: str) -> Wallet:
        if "@" in destination:
            return LightningAddress(destination, self._guarded, self.livemode)
        return self._own_node()

    def _own_node(self) -> Lnd:
        if self.lnd is None:
            raise NodeError("the settings name no LND node")
        return Lnd(self.lnd, self._own)
