"""The registry: the only module outside a family's folders that imports from them."""

from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.lightning.network import LightningNetwork
from gateway.networks.network import Network
from gateway.networks.solana.network import SolanaNetwork
from gateway.networks.treasury import SweptNetwork
from gateway.networks.tron.network import TronNetwork

FAMILIES: dict[str, type[Network]] = {
    each.family: each
    for each in (EvmNetwork, BitcoinNetwork, LightningNetwork, TronNetwork, SolanaNetwork)
}
# A store has one gas wallet and one hot wallet, so only one family can have a treasury.
SWEPT: type[SweptNetwork] = EvmNetwork


def spellings_of(word: str) -> list[str]:
    """All that an address or a hash may be stored as, whichever family it is of."""
    return sorted({word, *(each for family in FAMILIES.values() for each in family.respell(word))})
