"""A Lightning network: its settings, its stores' wallets, and its payment URIs."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from gateway.core import clock
from gateway.core.errors import Invalid, Unavailable
from gateway.core.money import plain, to_base_units
from gateway.core.validation import convert
from gateway.infra.host.settings import Settings
from gateway.infra.net.address_policy import AddressPolicy
from gateway.networks.network import (
    Asset,
    Issued,
    Network,
    NetworkSettings,
    Payee,
    PerQuoteNetwork,
    as_pasted,
    find_hash,
)
from gateway.networks.node import NodeError

if TYPE_CHECKING:
    from gateway.networks.lightning.invoices import Invoices

BTC = Asset("BTC", 8)
# The wallet of a store that is paid on the node in the settings.
OWN_NODE = "lnd"
# What follows "ln" in an invoice, by the chain beneath.
PREFIXES = {
    "bitcoin": "bc",
    "bitcoin-testnet4": "tb",
    "bitcoin-signet": "tbs",
    "bitcoin-regtest": "bcrt",
}

LIGHTNING_PRESETS: dict[str, dict[str, Any]] = {
    chain.replace("bitcoin", "lightning"): {
        "family": "lightning",
        "chain": chain,
        "title": chain.replace("bitcoin", "Lightning").replace("-", " "),
        "livemode": chain == "bitcoin",
        "block_seconds": 1,
        "poll_seconds": 1.5,
    }
    for chain in PREFIXES
}


class LightningSettings(NetworkSettings, frozen=True, kw_only=True):
    chain: str
    rpc_url: str = ""
    macaroon: str = ""
    tls_cert: str = ""
    allow: tuple[str, ...] = ()


class LightningNetwork(PerQuoteNetwork):
    """All but this file is imported at first use."""

    family = "lightning"
    sources = "watchers.lightning.feed"
    presets = LIGHTNING_PRESETS
    needs_node = False
    wallet_name = f'Lightning address (or "{OWN_NODE}")'
    wallet_hint = (
        "For Lightning, a Lightning address whose provider supports LUD-21, "
        f'or "{OWN_NODE}" for the node in the settings.'
    )
    address_name = "invoice"
    proof_name = "preimage"
    has_blocks = has_steady_clock = needs_wallet_check = is_swept = False
    is_read_by_destination = polls_on_demand = True
    confirmations = node_count = 1
    coin, assets = BTC, MappingProxyType({BTC.symbol: BTC})

    def __init__(self, name: str, settings: LightningSettings) -> None:
        super().__init__(name, settings)
        where = f"networks.{name}"
        if settings.chain not in PREFIXES:
            raise Invalid(f"{where}.chain", f"must be one of: {', '.join(PREFIXES)}")
        self._count_nodes([name])
        self.chain, self.fast_confirmations = settings.chain, None
        self.chain_key = self.scope = settings.chain.replace("bitcoin", "lightning")
        self._policy = AddressPolicy(settings.allow, f"{where}.allow")
        self.lnd = None
        if settings.rpc_url or settings.macaroon:
            from gateway.networks.lightning.lnd_login import read_login

            self.lnd = read_login(where, settings.rpc_url, settings.macaroon, settings.tls_cert)

    @classmethod
    def from_section(cls, name: str, section: Mapping[str, Any]) -> Self:
        return cls(name, convert(section, LightningSettings, f"networks.{name}", from_text=True))

    @staticmethod
    def ask_for_nodes(
        ask_for_urls: Callable[[str], str | list[str]], ask: Callable[[str], str]
    ) -> dict[str, Any]:
        url = ask_for_urls(
            "LND's REST or lndconnect URL (not shown; Enter for a Lightning address)"
        )
        nodes = {"rpc_url": url} if url else {}
        if url and not str(url).lower().startswith("lndconnect:"):
            from gateway.networks.lightning.lnd_login import content_of

            files = {"macaroon": ask("Its invoice.macaroon file")}
            files["tls_cert"] = ask("Its tls.cert file (Enter if it has a public certificate)")
            # A backup holds the settings, but no file that they only name.
            nodes |= {key: content_of(text) for key, text in files.items() if text}
        return nodes

    def invoices(self) -> "Invoices":
        from gateway.networks.lightning.invoices import Invoices

        return Invoices(PREFIXES[self.chain], self.livemode, self._policy, self.lnd, self.calls)

    def read_wallet(self, text: str, kind: str | None = None, /) -> str:
        from gateway.networks.lightning.pasted_text import read_address

        if as_pasted(text).lower() != OWN_NODE:
            return read_address(text)
        if self.lnd is None:
            raise Invalid("wallet", f"[networks.{self.name}] names no LND node")
        return OWN_NODE

    async def check_wallet(self, destination: str, settings: Settings) -> None:
        try:
            await self.try_out(destination)
        except NodeError as error:
            raise Invalid("wallet", f"{destination} cannot be used: {error}") from None

    async def try_out(self, destination: str) -> None:
        """Only an invoice shows a wallet's network. This one is never shown, nor paid."""
        async with self.invoices() as invoices:
            made = await invoices.make(destination, None, clock.now(), "A check by Tillwatch")
            if (await invoices.look_up(destination, made.match_key, made.details)).state != "open":
                raise NodeError("it does not know the invoice that it has just made")

    async def issue(
        self, destination: str, asset: Asset, amount: Decimal, expires_at: datetime, memo: str
    ) -> Issued:
        try:
            async with self.invoices() as invoices:
                return await invoices.make(destination, _msat(amount), expires_at, memo)
        except NodeError as error:
            raise Unavailable("wallet_unavailable", str(error)) from None

    def finds_lost(self, destination: str) -> bool:
        return destination == OWN_NODE

    def read_payee(self, text: str) -> Payee:
        from gateway.networks.lightning.bolt11 import BadInvoice, read_invoice
        from gateway.networks.lightning.pasted_text import invoice_text

        try:
            invoice = read_invoice(invoice_text(text))
        except BadInvoice as fault:
            raise Invalid("address", str(fault)) from None
        if invoice.prefix != PREFIXES[self.chain]:
            raise Invalid("address", f"is an invoice of another network than {self.title}")
        return Payee(invoice.text, invoice.payment_hash)

    def read_alias(self, text: str) -> str | None:
        from gateway.networks.lightning.pasted_text import read_address

        return read_address(text) if "@" in text and "?" not in text else None

    async def address_from(self, alias: str, amount: Decimal) -> str:
        from gateway.infra.net.outbound import HttpClient
        from gateway.networks.lightning.lightning_address import LightningAddress

        # What the operator allows is for the stores' wallets, and a payee is a stranger.
        async with HttpClient(AddressPolicy((), "") if self.livemode else self._policy) as client:
            try:
                payee = LightningAddress(alias, client, self.livemode)
                return (await payee.ask_for_invoice(_msat(amount))).pr
            except NodeError as error:
                raise Invalid("address", f"gave no invoice: {error}") from None

    def why_unpayable(self, address: str, amount: Decimal, at: datetime) -> str | None:
        from gateway.networks.lightning.bolt11 import read_invoice

        # A preimage proves how much was paid only if the invoice names the amount.
        if (invoice := read_invoice(address)).msat != _msat(amount):
            sats = to_base_units(amount, BTC.decimals)
            return f"the invoice must be for exactly {plain(amount)} BTC, or {sats:,} satoshis"
        return "the invoice has expired, or is about to" if invoice.expires_at <= at else None

    def read_tx_hash(self, text: str) -> str:
        """A payment hash or a preimage. An invoice stands for its payment hash."""
        if re.match("(?i)ln|lightning:", as_pasted(text)):
            return self.read_payee(text).match_key
        return find_hash(text)

    @staticmethod
    def respell(word: str) -> Sequence[str]:
        return [word.lower().removeprefix("lightning:")]

    def payment_uri(self, address: str, asset: Asset, amount: Decimal) -> str:
        return f"lightning:{address}"

    def qr_text(self, address: str, asset: Asset, amount: Decimal) -> str:
        """Capitals make a smaller code."""
        return self.payment_uri(address, asset, amount).upper()

    def joins(self, other: Network) -> bool:
        return other.chain_key == self.chain

    def joined_uri(self, uri: str, address: str) -> str:
        """BIP 321."""
        return f"{uri}&lightning={address.upper()}"


def _msat(amount: Decimal) -> int:
    return to_base_units(amount, BTC.decimals) * 1000
