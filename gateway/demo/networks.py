"""The demo's dev networks by name, each made from its port."""

from collections.abc import Callable

from gateway.demo.dev_chain import DevChain
from gateway.demo.dev_network import DevNetwork
from gateway.demo.lightning_channel import LightningChannel
from gateway.demo.litecoin_chain import LitecoinChain
from gateway.demo.solana.chain import SolanaChain
from gateway.demo.tron_chain import TronChain

DEV_NETWORKS: dict[str, Callable[[int], DevNetwork]] = {
    "dev-a": lambda port: DevChain("dev-a", "Dev chain A", 31337, port),
    "dev-b": lambda port: DevChain("dev-b", "Dev chain B", 31338, port),
    "litecoin-regtest": LitecoinChain,
    "tron-dev": TronChain,
    "solana-dev": SolanaChain,
    "lightning-regtest": LightningChannel,
}
