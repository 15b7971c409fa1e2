"""A Solana cluster: its settings, assets, wallets and Solana Pay links."""

from collections.abc import Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import Annotated, Any, Self

from msgspec import Meta, field

from gateway.core.errors import Invalid
from gateway.core.money import plain
from gateway.core.validation import convert
from gateway.infra.host.settings import Section, Settings
from gateway.networks.network import Asset, Payee, Urls, clean_symbol, url_list
from gateway.networks.shared import SharedNetwork, SharedSettings
from gateway.networks.solana import addresses
from gateway.networks.solana.presets import PUBLIC_RPC_URLS, SOLANA_PRESETS

# The most rent that a wallet has ever had to hold. Less than that may not reach an empty one.
RENT_LAMPORTS = 890_880
SOL = Asset("SOL", 9, least_units=RENT_LAMPORTS)

_KNOWN_MINTS = {
    token["mint"]: symbol
    for preset in SOLANA_PRESETS.values()
    for symbol, token in preset["tokens"].items()
}


class TokenSettings(Section, frozen=True):
    mint: str
    decimals: Annotated[int, Meta(ge=0, le=18)]


class SolanaSettings(SharedSettings, frozen=True, kw_only=True):
    genesis_hash: str
    rpc_url: Urls
    tokens: dict[str, Any] = field(default_factory=dict)


class SolanaNetwork(SharedNetwork):
    family = "solana"
    sources = "watchers.solana.feed"
    presets = SOLANA_PRESETS
    public_nodes = MappingProxyType({"rpc_url": PUBLIC_RPC_URLS})
    wallet_hint = "For Solana, the address of a wallet of your own that holds a little SOL."
    coin = SOL

    def __init__(self, name: str, settings: SolanaSettings) -> None:
        super().__init__(name, settings)
        where = f"networks.{name}"
        self.genesis_hash = settings.genesis_hash.strip()
        self.chain_key = self.scope = f"solana {self.genesis_hash}"
        self.rpc_urls = url_list(f"{where}.rpc_url", settings.rpc_url)
        if not self.rpc_urls:
            raise Invalid(f"{where}.rpc_url", "is empty")
        self._count_nodes(self.rpc_urls)
        if self.max_head_age and not settings.lag_after_seconds:
            # It has been read only as far as the node's own clock.
            self.lag_after += self.max_head_age
        # By mint.
        self.tokens: dict[str, Asset] = {}
        assets = {SOL.symbol: SOL}
        for key, section in settings.tokens.items():
            token = convert(section, TokenSettings, f"{where}.tokens.{key}", from_text=True)
            symbol = clean_symbol(f"{where}.tokens.{key}", key)
            mint = addresses.read_address(f"{where}.tokens.{key}.mint", token.mint)
            if symbol in assets or mint in self.tokens:
                raise Invalid(f"{where}.tokens.{key}", "repeats another asset's symbol or mint")
            assets[symbol] = self.tokens[mint] = Asset(symbol, token.decimals, mint)
        self.assets = assets

    @classmethod
    def from_section(cls, name: str, section: Mapping[str, Any]) -> Self:
        return cls(name, convert(section, SolanaSettings, f"networks.{name}", from_text=True))

    def read_wallet(self, text: str, kind: str | None = None) -> str:
        """One that has no key may be a multisig's vault, which `check_wallet` can tell."""
        return self._spendable("wallet", text)

    def read_payee(self, text: str) -> Payee:
        address = self._spendable("address", text)
        if not addresses.has_a_key(addresses.decode(address)):
            cause = "is mistyped, or is a token account's or a program's; give a wallet's address"
            raise Invalid("address", cause)
        return Payee(address, address)

    def _spendable(self, name: str, text: str) -> str:
        address = addresses.read_address(name, text)
        if address in addresses.UNSPENDABLE:
            raise Invalid(name, "nobody can spend from this address")
        token = self.tokens.get(address)
        if symbol := token.symbol if token else _KNOWN_MINTS.get(address):
            raise Invalid(name, f"is the mint of {symbol}, not a wallet")
        return address

    async def check_wallet(self, destination: str, settings: Settings) -> None:
        """With no checksum, what shows a slip of the finger is that nobody has used the address."""
        from gateway.networks.solana.node import find_account

        account = await find_account(self.rpc_urls, self.genesis_hash, self.title, destination)
        if account is None:
            raise Invalid(
                "wallet",
                f"holds no SOL on {self.title}, so it may be mistyped. Check every character. If "
                "it is right, send it 0.001 SOL first: Solana Pay needs a wallet that holds some",
            )
        if account.owner in addresses.TOKEN_PROGRAMS:
            raise Invalid("wallet", "is a token account or a mint; give the wallet's own address")
        if account.owner != addresses.SYSTEM_PROGRAM or account.data[0] or account.executable:
            raise Invalid("wallet", "is a program's account, not a wallet")

    def read_tx_hash(self, text: str) -> str:
        return addresses.read_signature(text)

    def payment_uri(self, address: str, asset: Asset, amount: Decimal) -> str:
        """A transfer request of Solana Pay."""
        token = f"&spl-token={asset.contract}" if asset.contract else ""
        return f"solana:{address}?amount={plain(amount)}{token}"

    def spell_reference(self, digest: bytes) -> str:
        return addresses.encode(digest)

    def referring_uri(self, address: str, asset: Asset, amount: Decimal, reference: str) -> str:
        return f"{self.payment_uri(address, asset, amount)}&reference={reference}"
