"""A Tron network: its settings, addresses and payment URIs."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from types import MappingProxyType
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from msgspec import Meta

from gateway.core.errors import Invalid, Unavailable
from gateway.core.money import plain
from gateway.core.validation import convert
from gateway.infra.host.settings import Settings
from gateway.infra.net.outbound import HttpClient
from gateway.networks.network import Asset, Payee, Urls, as_pasted, find_hash, url_list
from gateway.networks.shared import SharedNetwork, SharedSettings
from gateway.networks.tron.addresses import hex_of, parse_address
from gateway.networks.tron.api import TronApi, is_contract
from gateway.networks.tron.chains import CHAINS, PRESETS, TRONGRID_URLS

DECIMALS = 6
# TronGrid shuts a caller out for 30 seconds who exceeds 15, or far fewer without a key.
CALLS_PER_SECOND, KEYLESS_CALLS_PER_SECOND = 10, 2


class TronSettings(SharedSettings, frozen=True, kw_only=True):
    chain: str
    rpc_url: Urls = ()
    trongrid_url: Urls = ()
    trongrid_key: str = ""
    trongrid_calls_per_second: Annotated[int, Meta(ge=1, le=10_000)] | None = None


class TronNetwork(SharedNetwork):
    family = "tron"
    sources = "watchers.tron.sources"
    presets = PRESETS
    public_nodes = MappingProxyType({"rpc_url": {}, "trongrid_url": TRONGRID_URLS})
    node_flags = MappingProxyType({"trongrid_url": "TronGrid, for Tron."})
    wallet_hint = "For Tron, an address of your own that begins with T, and not an exchange's."

    def __init__(self, name: str, settings: TronSettings) -> None:
        super().__init__(name, settings)
        where = f"networks.{name}"
        if settings.chain not in CHAINS:
            raise Invalid(f"{where}.chain", f"must be one of: {', '.join(CHAINS)}")
        self.chain = CHAINS[settings.chain]
        self.chain_key = self.scope = settings.chain
        self.coin, self.usdt = Asset("TRX", DECIMALS), Asset("USDT", DECIMALS, self.chain.usdt)
        self.assets = {each.symbol: each for each in (self.coin, self.usdt)}

        self.trongrid_key = settings.trongrid_key.strip()
        if not re.fullmatch(r"[!-~]*", self.trongrid_key):
            raise Invalid(f"{where}.trongrid_key", "has a character that no key has")
        usual_rate = CALLS_PER_SECOND if self.trongrid_key else KEYLESS_CALLS_PER_SECOND
        self.trongrid_calls_per_second = settings.trongrid_calls_per_second or usual_rate
        nodes = url_list(f"{where}.rpc_url", settings.rpc_url)
        # Read as a plain node, TronGrid would be asked for every block, and without the key.
        self.rpc_urls = [url for url in nodes if not _is_trongrid(url)]
        self.trongrid_urls = [
            *filter(_is_trongrid, nodes),
            *url_list(f"{where}.trongrid_url", settings.trongrid_url),
        ]
        if self.trongrid_key and not nodes and not self.trongrid_urls:
            self.trongrid_urls = TRONGRID_URLS.get(settings.chain, [])
        if not self.rpc_urls and not self.trongrid_urls:
            raise Invalid(where, "needs a trongrid_key, a trongrid_url or an rpc_url")
        self._count_nodes([*self.rpc_urls, *self.trongrid_urls])

    @classmethod
    def from_section(cls, name: str, section: Mapping[str, Any]) -> Self:
        return cls(name, convert(section, TronSettings, f"networks.{name}", from_text=True))

    def apis(self, client: HttpClient) -> dict[str, TronApi]:
        """By URL, the operator's own nodes first. The key goes to TronGrid alone."""
        limits = self.trongrid_key, self.trongrid_calls_per_second
        own = {url: TronApi(client, url, self.calls) for url in self.rpc_urls}
        return own | {url: TronApi(client, url, self.calls, *limits) for url in self.trongrid_urls}

    @staticmethod
    def ask_for_nodes(
        ask_for_urls: Callable[[str], str | list[str]], ask: Callable[[str], str]
    ) -> dict[str, Any]:
        if key := ask_for_urls("TronGrid API key (not shown; Enter for a node instead)"):
            if not isinstance(key, str) or key.lower() == "public" or "://" in key:
                return {"rpc_url": key}
            return {"trongrid_url": "public", "trongrid_key": key}
        urls = ask_for_urls("URLs of java-tron's HTTP API (not shown; Enter to go back)")
        return {"rpc_url": urls} if urls else {}

    @staticmethod
    def respell(word: str) -> Sequence[str]:
        return [word.lower().removeprefix("0x")]

    def read_wallet(self, text: str, kind: str | None = None) -> str:
        return self._spendable("wallet", text)

    async def check_wallet(self, destination: str, settings: Settings) -> None:
        async with HttpClient() as client:
            has_code = await is_contract(self.apis(client).values(), destination)
        if has_code is None:
            cause = f"No node of {self.title} answers, so the address could not be checked."
            raise Unavailable("network_unavailable", cause)
        if has_code:
            raise Invalid("wallet", "is a contract, such as a token's, and not a wallet")

    def read_payee(self, text: str) -> Payee:
        address = self._spendable("address", text)
        return Payee(address, address)

    def _spendable(self, field: str, text: str) -> str:
        text = as_pasted(text)
        uri = re.fullmatch(r"tron:(\w+)(\?.*)?", text, re.IGNORECASE)
        address = parse_address(field, uri[1] if uri else text)
        if any(address == chain.usdt for chain in CHAINS.values()):
            raise Invalid(field, "is the contract of USDT, not a wallet")
        if int(hex_of(address)[2:], 16) < 2**32:
            raise Invalid(field, "nobody can spend from this address")
        return address

    def read_tx_hash(self, text: str) -> str:
        return find_hash(text)

    def payment_uri(self, address: str, asset: Asset, amount: Decimal) -> str:
        """Wallets agree on no way to name a token, and would take its amount for TRX."""
        return f"tron:{address}" if asset.contract else f"tron:{address}?amount={plain(amount)}"

    def qr_text(self, address: str, asset: Asset, amount: Decimal) -> str:
        """TronLink's scanner refuses anything more."""
        return address


def _is_trongrid(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(".trongrid.io")
