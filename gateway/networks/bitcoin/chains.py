"""The chains of the Bitcoin family, and the constants in which they differ."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Chain:
    name: str
    title: str
    coin: str
    uri_scheme: str
    livemode: bool
    genesis_hash: str
    block_seconds: int
    pubkey_hash_prefix: bytes
    script_hash_prefix: bytes
    bech32_prefix: str
    # That of xpub or tpub. Nodes take no other in a descriptor, Litecoin's included.
    key_version: bytes


_BITCOIN = Chain(
    name="bitcoin",
    title="Bitcoin",
    coin="BTC",
    uri_scheme="bitcoin",
    livemode=True,
    genesis_hash="000000000019d6689c085ae165831e934ff763ae46a2a6c172b3f1b60a8ce26f",
    block_seconds=600,
    pubkey_hash_prefix=bytes([0]),
    script_hash_prefix=bytes([5]),
    bech32_prefix="bc",
    key_version=bytes.fromhex("0488b21e"),
)
_BITCOIN_TESTNET = replace(
    _BITCOIN,
    name="bitcoin-testnet4",
    title="Bitcoin testnet4",
    livemode=False,
    genesis_hash="00000000da84f2bafbbc53dee25a72ae507ff4914b867c565be350b0da8bf043",
    pubkey_hash_prefix=bytes([111]),
    script_hash_prefix=bytes([196]),
    bech32_prefix="tb",
    key_version=bytes.fromhex("043587cf"),
)
_LITECOIN = Chain(
    name="litecoin",
    title="Litecoin",
    coin="LTC",
    uri_scheme="litecoin",
    livemode=True,
    genesis_hash="12a765e31ffd4059bada1e25190f6e98c99d9714d334efa41a195a7e7e04bfe2",
    block_seconds=150,
    pubkey_hash_prefix=bytes([48]),
    # Litecoin also accepts Bitcoin's 5, but such an address invites paying on the wrong chain.
    script_hash_prefix=bytes([50]),
    bech32_prefix="ltc",
    key_version=_BITCOIN.key_version,
)
_LITECOIN_TESTNET = replace(
    _LITECOIN,
    name="litecoin-testnet",
    title="Litecoin testnet",
    livemode=False,
    genesis_hash="4966625a4b2851d9fdee139e56211a0d88575f59ed816ff5e6a63deb4e3e29a0",
    pubkey_hash_prefix=bytes([111]),
    script_hash_prefix=bytes([58]),
    bech32_prefix="tltc",
    key_version=_BITCOIN_TESTNET.key_version,
)

CHAINS: dict[str, Chain] = {
    chain.name: chain
    for chain in (
        _BITCOIN,
        _BITCOIN_TESTNET,
        replace(
            _BITCOIN_TESTNET,
            name="bitcoin-signet",
            title="Bitcoin signet",
            genesis_hash="00000008819873e925422c1ff0f99f7cc9bbb232af63a077a480a3633bee1ef6",
        ),
        replace(
            _BITCOIN_TESTNET,
            name="bitcoin-regtest",
            title="Bitcoin regtest",
            genesis_hash="0f9188f13cb7b2c71f2a335e3a4fc328bf5beb436012afca590b1a11466e2206",
            bech32_prefix="bcrt",
        ),
        _LITECOIN,
        _LITECOIN_TESTNET,
        replace(
            _LITECOIN_TESTNET,
            name="litecoin-regtest",
            title="Litecoin regtest",
            genesis_hash="530827f38f93b43ed12af0b3ad25a288dc02ed74d6d7857862df51fc56c416f9",
            bech32_prefix="rltc",
        ),
    )
}
