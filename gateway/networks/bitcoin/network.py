"""A network of the Bitcoin family: its settings, addresses and payment URIs."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Self

from msgspec import Meta

from gateway.core.errors import Invalid
from gateway.core.money import plain
from gateway.core.validation import convert
from gateway.networks.bitcoin.chains import CHAINS
from gateway.networks.network import (
    Asset,
    Confirmations,
    Derived,
    Network,
    NetworkSettings,
    Payee,
    Urls,
    find_hash,
    url_list,
)
from gateway.networks.set_up import WalletKinds

COIN_DECIMALS = 8
# For the kind of address with the highest.
DUST_LIMITS = {"BTC": 546, "LTC": 5460}
# Within the budget, a round of many open payments takes a while.
ESPLORA_LAG_SECONDS = 900

_EXPLORERS = {
    "bitcoin": "https://mempool.space/tx/",
    "bitcoin-testnet4": "https://mempool.space/testnet4/tx/",
    "bitcoin-signet": "https://mempool.space/signet/tx/",
    "litecoin": "https://litecoinspace.org/tx/",
    "litecoin-testnet": "https://litecoinspace.org/testnet/tx/",
}

# For `rpc_url = "public"`. The chains' own docs name no public node.
PUBLIC_ESPLORA_URLS = {
    "bitcoin": ["https://blockstream.info/api", "https://mempool.space/api"],
    "bitcoin-testnet4": ["https://mempool.space/testnet4/api"],
    "bitcoin-signet": ["https://blockstream.info/signet/api", "https://mempool.space/signet/api"],
    "litecoin": ["https://litecoinspace.org/api"],
    "litecoin-testnet": ["https://litecoinspace.org/testnet/api"],
}

BITCOIN_PRESETS: dict[str, dict[str, Any]] = {
    name: {
        "family": "bitcoin",
        "chain": name,
        "title": chain.title,
        "livemode": chain.livemode,
        "block_seconds": chain.block_seconds,
        # An hour of work on a live chain.
        "confirmations": 3600 // chain.block_seconds if chain.livemode else 3,
        "fast_confirmations": 2 if name == "litecoin" else 1,
        "explorer_tx_url": _EXPLORERS.get(name),
        "max_head_age_seconds": 0 if name.endswith("regtest") else None,
    }
    for name, chain in CHAINS.items()
}


class BitcoinSettings(NetworkSettings, frozen=True, kw_only=True):
    chain: str
    confirmations: Confirmations
    rpc_url: Urls = ()
    cookie_file: str | None = None
    esplora_url: Urls = ()
    esplora_requests_per_hour: Annotated[int, Meta(ge=60)] = 600


class BitcoinNetwork(Network):
    family = "bitcoin"
    sources = "watchers.bitcoin.sources"
    presets = BITCOIN_PRESETS
    public_nodes = MappingProxyType({"rpc_url": {}, "esplora_url": PUBLIC_ESPLORA_URLS})
    node_flags = MappingProxyType(
        {
            "esplora_url": "An Esplora API, for the Bitcoin family.",
            "cookie_file": "Core's .cookie, for a URL with no login.",
        }
    )
    wallet_name = "xpub, descriptor or export file"
    wallet_hint = (
        "For Bitcoin or Litecoin, the account's xpub or descriptor, or your wallet's export."
    )
    wallet_kinds = WalletKinds(
        "script type",
        "A bare xpub does not say.",
        {
            "wpkh": "Native SegWit (wpkh)",
            "tr": "Taproot (tr)",
            "sh-wpkh": "Nested SegWit (sh-wpkh)",
            "pkh": "Legacy (pkh)",
        },
    )
    needs_gapless_addresses = True
    needs_wallet_check = False
    has_steady_clock = False
    is_swept = False
    pays_in_batches = True

    def __init__(self, name: str, settings: BitcoinSettings) -> None:
        super().__init__(name, settings)
        where = f"networks.{name}"
        if settings.chain not in CHAINS:
            raise Invalid(f"{where}.chain", f"must be one of: {', '.join(CHAINS)}")
        self.chain = CHAINS[settings.chain]
        self.chain_key = self.scope = self.chain.name
        self.confirmations = settings.confirmations
        self.coin = Asset(self.chain.coin, COIN_DECIMALS, None, DUST_LIMITS[self.chain.coin])
        self.assets = {self.coin.symbol: self.coin}
        self.rpc_urls = url_list(f"{where}.rpc_url", settings.rpc_url)
        self.cookie_file = Path(settings.cookie_file).expanduser() if settings.cookie_file else None
        self.esplora_urls = url_list(f"{where}.esplora_url", settings.esplora_url)
        self.esplora_requests_per_hour = settings.esplora_requests_per_hour
        if not self.rpc_urls and not self.esplora_urls:
            raise Invalid(where, "needs an rpc_url or an esplora_url")
        self._count_nodes([*self.rpc_urls, *self.esplora_urls])

    @classmethod
    def from_section(cls, name: str, section: Mapping[str, Any]) -> Self:
        if section.get("esplora_url"):
            section = {"lag_after_seconds": ESPLORA_LAG_SECONDS, **section}
        return cls(name, convert(section, BitcoinSettings, f"networks.{name}", from_text=True))

    @staticmethod
    def ask_for_nodes(
        ask_for_urls: Callable[[str], str | list[str]], ask: Callable[[str], str]
    ) -> dict[str, Any]:
        urls = ask_for_urls("RPC URLs of Core (not shown; Enter for Esplora instead)")
        if not urls:
            urls = ask_for_urls("Esplora URLs (not shown; Enter to go back)")
            return {"esplora_url": urls} if urls else {}
        nodes = {"rpc_url": urls}
        each_url = [urls] if isinstance(urls, str) else urls
        lacks_login = any("://" in url and "@" not in url for url in each_url)
        if lacks_login and (cookie := ask("The node's .cookie file (Enter if it needs none)")):
            nodes["cookie_file"] = str(Path(cookie).expanduser().absolute())
        return nodes

    @staticmethod
    def respell(word: str) -> Sequence[str]:
        return [word.lower()]

    # embit is imported on first use: the worker and the watchers never need it.

    def read_wallet(self, text: str, script_type: str | None = None) -> str:
        from gateway.networks.bitcoin.wallet_text import read_wallet_text

        return read_wallet_text(text, self.chain, script_type)

    def read_payee(self, text: str) -> Payee:
        from gateway.networks.bitcoin.payees import read_payee

        return read_payee(text, self.chain)

    def derive(self, destination: str, store_secret: bytes, index: int) -> Derived:
        from gateway.networks.bitcoin.addresses import derive

        address, script = derive(destination, index, self.chain)
        return Derived(address, script, {"descriptor": destination})

    def addresses_to_check(self, destination: str) -> list[str]:
        # multi and sortedmulti of the same keys can agree on the first few, and part later.
        count = 8 if "multi(" in destination else 1
        return [self.derive(destination, b"", index).address for index in range(count)]

    def counter_key(self, destination: str, store_secret: bytes) -> str:
        from embit.descriptor.checksum import add_checksum

        # The same keys in any order give some of the addresses of their sorted form.
        in_order = destination.partition("#")[0].replace("(multi(", "(sortedmulti(")
        return super().counter_key(add_checksum(in_order), store_secret)

    def read_tx_hash(self, text: str) -> str:
        return find_hash(text)

    def payment_uri(self, address: str, asset: Asset, amount: Decimal) -> str:
        """BIP 321."""
        return f"{self.chain.uri_scheme}:{address}?amount={plain(amount)}"
